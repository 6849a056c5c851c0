"""The one HTTP client that an engine's HTTP operators and sensors share."""

from __future__ import annotations

import asyncio
import json
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from ..engine.authoring.host import HOST, current_host
from ..engine.model.errors import AirflowException
from ..engine.model.instants import SECOND, to_micros
from ..engine.model.settings import Settings

_HARMLESS_HEADERS = frozenset({"accept", "accept-encoding", "accept-language", "content-type", "user-agent"})
_LONGEST_HEADER = 1 << 16
"""As in `requests`. aiohttp's own 8 KB is too little for some cookies and security policies."""


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict[str, str])
    params: Any = None
    data: Any = None
    json: Any = None
    timeout: float = 60
    """For the whole exchange with each host, so that a dripping body cannot outlast it."""
    verify: bool | str = True
    cert: str | tuple[str, str] | None = None
    allow_redirects: bool = True
    max_redirects: int = 30
    proxies: Mapping[str, str] | None = None
    trust_env: bool = True


class Response:
    """What `response_check` and `response_filter` get. It reads like a response of `requests`."""

    def __init__(self, raw: aiohttp.ClientResponse, content: bytes) -> None:
        self.status_code, self.reason, self.headers = raw.status, raw.reason, raw.headers
        self.url, self.content, self.encoding = str(raw.url), content, raw.charset or "utf-8-sig"
        self._raw = raw

    @cached_property
    def links(self) -> dict[str, dict[str, str]]:
        """Not read until asked for, since aiohttp raises on a malformed header."""
        links = self._raw.links.items()
        return {str(name): {key: str(value) for key, value in link.items()} for name, link in links}

    @property
    def ok(self) -> bool:
        return self.status_code < 400

    def __bool__(self) -> bool:
        return self.ok

    @property
    def text(self) -> str:
        try:
            return self.content.decode(self.encoding, "replace")
        except LookupError:  # the server names a charset that does not exist
            return self.content.decode("utf-8-sig", "replace")

    def json(self, **options: Any) -> Any:
        return json.loads(self.text.removeprefix("\ufeff"), **options)

    def raise_for_status(self) -> None:
        if not self.ok:
            raise AirflowException(f"{self.status_code}:{self.reason}")

    def retry_after(self) -> float | None:
        """The seconds that a busy server asks to be left alone."""
        if self.status_code not in (429, 503) or not (value := self.headers.get("Retry-After", "").strip()):
            return None
        try:
            if value.isdecimal():
                return min(float(value), 1e9)
            return max(0, to_micros(parsedate_to_datetime(value)) - current_host().now()) / SECOND
        except ValueError:
            return None

    def __repr__(self) -> str:
        return f"<Response [{self.status_code}]>"


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # aiohttp's own limit counts all hosts together, so one hung host would starve the others.
        connector = aiohttp.TCPConnector(limit=0)
        no_limit = aiohttp.ClientTimeout(total=None)
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=no_limit,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        self._turns: dict[URL, asyncio.Semaphore] = {}
        self._proxy_for, self._tls = cache(_proxy_from_environment), cache(_tls_context)

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request) -> Response:
        cookies: aiohttp.CookieJar | None = None  # they last for one request and its redirects
        for _ in range(request.max_redirects + 1):
            response = await self._exchange(request, cookies)
            location = response.headers.get("Location")
            if not (
                request.allow_redirects and location and response.status_code in (301, 302, 303, 307, 308)
            ):
                return response
            if "Set-Cookie" in response.headers:
                cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False) if cookies is None else cookies
                told = response.headers.getall("Set-Cookie")
                cookies.update_cookies_from_headers(told, URL(response.url, encoded=True))
            request = _redirected(request, response, location)
        raise AirflowException(f"{_shown(request.url)} redirects more than {request.max_redirects} times.")

    async def _exchange(self, request: Request, cookies: aiohttp.CookieJar | None) -> Response:
        url = _address(request)
        if url.scheme not in ("http", "https") or not url.host:
            raise AirflowException(
                f"{_shown(request.url)!r} is no HTTP address. Check the connection's host."
            )
        origin, tls = url.origin(), True
        if url.scheme == "https":
            verify = request.verify
            if verify is True and request.trust_env:
                verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
            if verify is not True or request.cert:
                tls = await current_host().call(self._tls, verify, request.cert)
        proxy = (request.proxies or {}).get(url.scheme) or (
            self._proxy_for(origin) if request.trust_env else None
        )
        if proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        if (
            "authorization" in request.headers
        ):  # aiohttp refuses to choose, and `requests` takes the connection's
            url = url.with_user(None)
        headers = request.headers
        if cookies is not None and (morsels := cookies.filter_cookies(url).values()):
            headers = {"cookie": "; ".join(f"{each.key}={each.value}" for each in morsels), **headers}
        if origin not in self._turns:
            self._turns[origin] = asyncio.Semaphore(self._settings.http_requests_per_host)
        # aiohttp shares one lookup of a name among all who wait for it, so no attempt may own and cancel it.
        disowned = HOST.set(None)
        try:
            async with (
                self._turns[origin],  # waiting for a turn does not count against the timeout
                asyncio.timeout(request.timeout),
                self._session.request(
                    request.method,
                    url,
                    headers=headers,
                    data=request.data,
                    json=request.json if request.data is None else None,
                    # aiohttp would call text and bytes by a type of its own, and some servers then refuse them.
                    skip_auto_headers=() if _is_typed(request) else ("Content-Type",),
                    ssl=tls,
                    proxy=proxy,
                    allow_redirects=False,
                ) as raw,
            ):
                return Response(raw, await self._read(raw))
        except TimeoutError:
            raise AirflowException(
                f"{_shown(request.url)} did not answer in full within {request.timeout:g} s. "
                "To allow longer, set extra_options={'timeout': seconds}."
            ) from None
        except aiohttp.ClientError as error:
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise AirflowException(
                f"The request to {_shown(request.url)} failed: {type(error).__name__}: {cause}"
            ) from None
        finally:
            HOST.reset(disowned)

    async def _read(self, raw: aiohttp.ClientResponse) -> bytes:
        body, limit = bytearray(), self._settings.max_http_body_bytes
        async for chunk in raw.content.iter_any():
            body += chunk
            if len(body) > limit:
                raise AirflowException(
                    f"The response of {_shown(str(raw.url))} is over {limit:,} bytes. "
                    "Download it in a Python task, or raise the setting max_http_body_bytes."
                )
        return bytes(body)


def _address(request: Request) -> URL:
    """Escapes stay as they were written. yarl would turn %2F back into a slash, which breaks a signed address."""
    try:
        parts, params = urlsplit(request.url), request.params or ""
        more = params.decode() if isinstance(params, bytes) else params
        query = "&".join(
            filter(None, (parts.query, more if isinstance(more, str) else urlencode(more, True)))
        )
        rest = quote(
            f"{parts.path}?{query}" if query else parts.path, "!$%&'()*+,/:;=?@[]~", errors="surrogateescape"
        )
        start = URL(f"{parts.scheme}://{parts.netloc}" if parts.netloc else "")
        return URL(str(start) + re.sub("%(?![0-9A-Fa-f]{2})", "%25", rest), encoded=True)
    except ValueError as error:
        raise AirflowException(f"{_shown(request.url)!r} is no HTTP address: {error}.") from None


def _is_typed(request: Request) -> bool:
    """Whether the body is a form or JSON."""
    return request.json is not None if request.data is None else not isinstance(request.data, str | bytes)


def _redirected(request: Request, response: Response, location: str) -> Request:
    request = replace(request, url=urljoin(response.url, location), params=None)
    here, there = URL(response.url), _address(request)
    if (response.status_code == 303 and request.method != "HEAD") or (
        response.status_code < 303 and request.method == "POST"
    ):
        kept = {
            name: value for name, value in request.headers.items() if not name.lower().startswith("content-")
        }
        request = replace(request, method="GET", data=None, json=None, headers=kept)
    is_upgrade = (here.scheme, here.port, there.scheme, there.port) == ("http", 80, "https", 443)
    if here.host == there.host and (is_upgrade or (here.scheme, here.port) == (there.scheme, there.port)):
        return request
    # Any header may be a credential, whatever it is called.
    kept = {name: value for name, value in request.headers.items() if name.lower() in _HARMLESS_HEADERS}
    return replace(request, headers=kept, cert=None)


def _shown(url: str) -> str:
    """An address for a message: without the parts that may hold a secret."""
    scheme, slashes, rest = url.partition("?")[0].rpartition("//")
    return scheme + slashes + rest.rpartition("@")[2]


def _proxy_from_environment(origin: URL) -> str | None:
    return None if proxy_bypass(origin.host or "") else getproxies().get(origin.scheme)


def _tls_context(verify: bool | str, cert: str | tuple[str, str] | None) -> ssl.SSLContext:
    trusted = verify if isinstance(verify, str) else None
    is_folder = trusted is not None and os.path.isdir(trusted)
    context = ssl.create_default_context(
        cafile=None if is_folder else trusted, capath=trusted if is_folder else None
    )
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if cert:
        context.load_cert_chain(*([cert] if isinstance(cert, str) else cert))
    return context
