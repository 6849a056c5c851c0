"""The one HTTP client that an engine's HTTP operators and sensors share."""

from __future__ import annotations

import asyncio
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from ..engine.authoring.host import current_host
from ..engine.model.errors import AirflowException
from ..engine.model.instants import SECOND, to_micros
from ..engine.model.settings import Settings

_HARMLESS_HEADERS = frozenset({"accept", "accept-encoding", "accept-language", "content-type", "user-agent"})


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
        self.links = {
            str(name): {key: str(value) for key, value in link.items()} for name, link in raw.links.items()
        }

    @property
    def ok(self) -> bool:
        return self.status_code < 400

    def __bool__(self) -> bool:
        return self.ok

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, "replace")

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
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=no_limit
        )
        self._turns: dict[URL, asyncio.Semaphore] = {}
        self._proxy_for, self._tls = cache(_proxy_from_environment), cache(_tls_context)

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request) -> Response:
        for _ in range(request.max_redirects + 1):
            response = await self._exchange(request)
            location = response.headers.get("Location")
            if not (
                request.allow_redirects and location and response.status_code in (301, 302, 303, 307, 308)
            ):
                return response
            request = _redirected(request, response, location)
        raise AirflowException(f"{_shown(request.url)} redirects more than {request.max_redirects} times.")

    async def _exchange(self, request: Request) -> Response:
        url = URL(request.url)
        if url.scheme not in ("http", "https") or not url.host:
            raise AirflowException(
                f"{_shown(request.url)!r} is no HTTP address. Check the connection's host."
            )
        origin, tls = url.origin(), True
        if url.scheme == "https" and (request.verify is not True or request.cert):
            tls = await current_host().call(self._tls, request.verify, request.cert)
        proxy = (request.proxies or {}).get(url.scheme) or (
            self._proxy_for(origin) if request.trust_env else None
        )
        if origin not in self._turns:
            self._turns[origin] = asyncio.Semaphore(self._settings.http_requests_per_host)
        try:
            async with (
                self._turns[origin],  # waiting for a turn does not count against the timeout
                asyncio.timeout(request.timeout),
                self._session.request(
                    request.method,
                    url,
                    params=request.params,
                    headers=request.headers,
                    data=request.data,
                    json=request.json,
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


def _redirected(request: Request, response: Response, location: str) -> Request:
    here = URL(response.url)
    there = here.join(URL(location))
    request = replace(request, url=str(there), params=None)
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
    context = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if cert:
        context.load_cert_chain(*([cert] if isinstance(cert, str) else cert))
    return context
