"""Sending a request over aiohttp, on the engine's loop. `requests` builds it, and reads its response."""

from __future__ import annotations

import asyncio
import os
import ssl
import time
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from http.client import HTTPMessage
from io import BytesIO
from typing import Any, NamedTuple
from urllib.request import Request as CookieRequest
from urllib.response import addinfourl

import aiohttp
import requests
from requests.models import DEFAULT_REDIRECT_LIMIT
from requests.utils import get_encoding_from_headers, get_environ_proxies, select_proxy
from yarl import URL

from ..engine.authoring.connection_uris import base_url_of, join_url
from ..engine.authoring.connections import Connection
from ..engine.authoring.host import HOST, current_host, mask_secret
from ..engine.model.errors import AirflowException
from ..engine.model.settings import Settings
from .http_connection import as_headers, headers_in, options_in, placed
from .http_errors import shown, too_large
from .http_limits import Turns
from .http_session import Session

_HARMLESS_HEADERS = frozenset(
    {"accept", "accept-encoding", "accept-language", "content-length", "content-type", "user-agent"}
)
_BYTE_ORDER_MARKS = {BOM_UTF8: "utf-8-sig", BOM_UTF16_BE: "utf-16", BOM_UTF16_LE: "utf-16"}
_LONGEST_HEADER = 1 << 16
"""As in `requests`. aiohttp's own 8 KB is too little for some cookies and security policies."""


class Reply(NamedTuple):
    response: requests.Response
    is_error: bool
    """Its status is an error, and the option `check_response` does not say to pass over that."""


class Client:
    """The one client that an engine's native HTTP operators and sensors share."""

    def __init__(self, settings: Settings) -> None:
        self._most_bytes = settings.max_http_body_bytes
        self._turns = Turns(settings)
        self._session = aiohttp.ClientSession(
            # aiohttp's own limit counts all hosts together, so one hung host would starve the others.
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=("Content-Type",),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        self._environment_proxies = cache(get_environ_proxies)
        self._tls_context = cache(_tls_context)

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self,
        conn_id: str,
        method: str,
        timeout: float,
        *,
        endpoint: str | None,
        data: Any,
        headers: Mapping[str, Any],
        extra_options: Mapping[str, Any],
        **request_kwargs: Any,
    ) -> Reply:
        """Send a request that is given as to HttpHook's `run`. `timeout` is for one that names none."""
        connection = await Connection.async_get(conn_id)
        extra = connection.extra_dejson
        options: dict[str, Any] = {"timeout": timeout} | options_in(extra, extra_options)
        base_url = base_url_of(connection)
        if endpoint and base_url.endswith("/"):
            endpoint = endpoint.lstrip("/")
        address = join_url(base_url, endpoint)
        # The wait for a turn does not count against the timeout, and holds no prepared request in memory.
        async with self._turns.at(_origin(address)):
            content = request_kwargs | placed(method.upper(), data)
            request = _prepare(
                method, address, headers_in(extra) | dict(headers), _login(connection), **content
            )
            mask_secret(dict(request.headers))
            response = await self._follow(request, options)
        return Reply(response, response.status_code >= 400 and options.get("check_response", True))

    async def _follow(self, request: requests.PreparedRequest, options: dict[str, Any]) -> requests.Response:
        """Send a request, and then those that its redirects lead to."""
        response = await self._exchange(request, options)
        if not (response.is_redirect and options.get("allow_redirects", True)):
            return response
        request.prepare_cookies({})
        history: list[requests.Response] = []
        most = options.get("max_redirects", DEFAULT_REDIRECT_LIMIT)
        session = Session()
        session.trust_env = False
        # Any header may be a credential, whatever it is called.
        session.private_headers = {name.lower() for name in request.headers} - _HARMLESS_HEADERS
        while response.is_redirect:
            if len(history) >= most:
                raise AirflowException(f"{shown(response.url)} redirects more than {most} times.")
            history.append(response)
            session.cookies.update(response.cookies)
            redirects: Any = session.resolve_redirects(response, response.request, yield_requests=True)
            request = next(redirects)
            if session.should_strip_auth(response.url, request.url or ""):
                options = options | {"cert": None}
            response = await self._exchange(request, options)
        response.history = history
        return response

    async def _exchange(
        self, request: requests.PreparedRequest, options: dict[str, Any]
    ) -> requests.Response:
        address = request.url or ""
        tls = await self._tls(options) if address.startswith("https") else True
        limit = _total(options["timeout"])
        started = time.monotonic()
        # aiohttp shares one lookup of a name among all who wait for it, so no attempt may own and cancel it.
        disowned = HOST.set(None)
        try:
            async with (
                asyncio.timeout(limit),
                self._session.request(
                    request.method or "",
                    # yarl would turn %2F back into a slash, which breaks a signed address.
                    URL(address, encoded=True).with_user(None),
                    headers={name: _text(value) for name, value in request.headers.items()},
                    data=request.body,
                    ssl=tls,
                    proxy=self._proxy(address, options),
                    allow_redirects=False,
                    middlewares=() if request.method in ("GET", "HEAD") else (_only_once,),
                ) as raw,
            ):
                elapsed = timedelta(seconds=time.monotonic() - started)
                return _response(request, raw, await self._read(raw), elapsed)
        except TimeoutError:
            raise AirflowException(
                f"{shown(address)} did not answer in full within {limit:g} s. "
                "To allow longer, set extra_options={'timeout': seconds}."
            ) from None
        except aiohttp.ClientError as error:
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise AirflowException(
                f"The request to {shown(address)} failed: {type(error).__name__}: {cause}"
            ) from None
        finally:
            HOST.reset(disowned)

    async def _read(self, raw: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in raw.content.iter_any():
            body += chunk
            if len(body) > self._most_bytes:
                raise too_large(str(raw.url), self._most_bytes)
        return bytes(body)

    def _proxy(self, address: str, options: Mapping[str, Any]) -> str | None:
        proxies: dict[str, str] = options.get("proxies", {})
        if options.get("trust_env", True):
            proxies = self._environment_proxies(_origin(address), proxies.get("no_proxy")) | proxies
        proxy = select_proxy(address, proxies) if proxies else None
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None

    async def _tls(self, options: Mapping[str, Any]) -> ssl.SSLContext | bool:
        verify = options.get("verify", True)
        if verify is True and options.get("trust_env", True):
            verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
        if verify is True and not options.get("cert"):
            return True
        return await current_host().call(self._tls_context, verify, options.get("cert"))


def _prepare(
    method: str,
    address: str,
    headers: Mapping[str, Any],
    login: Any,
    params: Any = None,
    data: Any = None,
    json: Any = None,
) -> requests.PreparedRequest:
    """Take the steps of `prepare` but for the cookie jar, which costs the most and only a redirect needs."""
    request = requests.PreparedRequest()
    request.prepare_method(method)
    request.prepare_url(address, params)
    request.prepare_headers({name: value for name, value in as_headers(headers).items() if value is not None})
    request.prepare_body(data, None, json)
    if login or "@" in address:
        request.prepare_auth(login)
    return request


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep aiohttp from sending a PUT or DELETE again when its connection closes: the server may have acted."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


def _response(
    request: requests.PreparedRequest, raw: aiohttp.ClientResponse, body: bytes, elapsed: timedelta
) -> requests.Response:
    response = requests.Response()
    response.request = request
    response.url = request.url or ""
    response.status_code = raw.status
    response.reason = raw.reason or ""
    response.elapsed = elapsed
    for name, value in raw.raw_headers:
        key = _text(name)
        earlier = response.headers.get(key)
        response.headers[key] = _text(value) if earlier is None else f"{earlier}, {_text(value)}"
    response.raw = BytesIO(body)
    response.encoding = _encoding(response)
    if "Set-Cookie" in raw.headers:
        message = HTTPMessage()
        for cookie in raw.headers.getall("Set-Cookie"):
            message["Set-Cookie"] = cookie
        source: Any = addinfourl(BytesIO(), message, response.url)
        with source:
            response.cookies.extract_cookies(source, CookieRequest(response.url))
    return response


def _encoding(response: requests.Response) -> str | None:
    """Take the charset that the body or the server names. With none it is UTF-8 if it can be, and else Latin-1."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if response.content.startswith(mark):
            return encoding
    if "charset" in response.headers.get("Content-Type", "").lower():
        return get_encoding_from_headers(response.headers)
    try:
        response.content.decode()
    except UnicodeDecodeError:
        return "ISO-8859-1"
    return "utf-8"


def _origin(address: str) -> str:
    scheme, _, rest = shown(address).partition("://")
    server = rest.partition("/")[0]
    if scheme.lower() not in ("http", "https") or not server:
        raise AirflowException(
            f"{shown(address)!r} is no HTTP address. Check the connection's host and schema."
        )
    return f"{scheme}://{server}"


def _login(connection: Connection) -> Any:
    """Give the login as UTF-8. From text, `requests` makes Latin-1 and refuses what that lacks."""
    return (connection.login.encode(), (connection.password or "").encode()) if connection.login else None


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _total(timeout: float | tuple[float | None, float | None]) -> float | None:
    """Add up the two parts of a timeout. It is for the whole exchange, so a dripping body cannot outlast it."""
    if not isinstance(timeout, tuple):
        return timeout
    connecting, reading = timeout
    return None if reading is None else (connecting or 0) + reading


def _tls_context(verify: bool | str, cert: str | tuple[str, str] | None) -> ssl.SSLContext:
    if not isinstance(verify, str):
        context = ssl.create_default_context()
    elif os.path.isdir(verify):
        context = ssl.create_default_context(capath=verify)
    else:
        context = ssl.create_default_context(cafile=verify)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if cert:
        context.load_cert_chain(*([cert] if isinstance(cert, str) else cert))
    return context
