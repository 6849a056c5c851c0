"""What every request passes before its body is read: its host, its origin, its login and its size.

A path takes a login unless it is listed as open. What the user may then do is decided in `permissions`.
"""

import hashlib
import inspect
import ipaddress
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..model.access import rights_of
from ..model.accounts import API_TOKEN_PREFIX, Refusal, Role, User
from ..model.errors import TideloopError
from ..service.services import Services
from .caller import KEY, Caller, caller_of
from .guard import guarded, is_open

Authenticate = Callable[[Request], User | Awaitable[User | None] | None]
Refuse = Callable[[Request, Exception], Awaitable[Response]]

LARGEST_BODY = 4 << 20
LARGEST_OPEN_BODY = 16 << 10
_FOR_PROGRAMS = ("/api/", "/auth/", "/metrics", "/health", "/openapi.json")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "style-src-attr 'unsafe-inline'; img-src 'self' data:; connect-src 'self'; form-action 'self'; "
    "frame-ancestors 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def cookie_name(services: Services) -> str:
    """Name the login cookie. Each home has its own, because browsers share cookies among a host's ports."""
    return f"tideloop_{hashlib.sha256(services.settings.home.encode(errors='replace')).hexdigest()[:8]}"


def prefix_of(request: Request) -> str:
    """Return the path under which the app is mounted."""
    return request.scope.get("root_path", "").rstrip("/")


def own_path(request: Request) -> str:
    """Return the path below the prefix, as the router reads it."""
    path = request.scope["path"]
    prefix = request.scope.get("root_path", "")
    return path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path


def is_for_programs(request: Request) -> bool:
    """Tell a call of the API from a visit to the console."""
    return own_path(request).startswith(_FOR_PROGRAMS)


async def _with_own_login(request: Request) -> Caller:
    if not request.app.state.has_login:
        raise HTTPException(404, "The service that this is part of has its own login.")
    return caller_of(request)


OWN_LOGIN = Depends(_with_own_login)
"""For the routes about users and tokens, which are not there when a host's login stands in for ours."""
WhoHere = Annotated[Caller, OWN_LOGIN]


async def check_password(caller: Caller, name: str, password: str) -> User:
    """Return the user whose password this is, or raise the HTTP error that says why not."""
    match await caller.services.accounts.check_password(name, password, caller.address):
        case User() as user:
            return user
        case Refusal.TOO_MANY:
            raise HTTPException(429, "Too many failed logins. Try again in a minute.", {"Retry-After": "60"})
        case _:
            raise HTTPException(401, "The username or the password is wrong.")


class Gate:
    """Middleware that admits or refuses each request, and adds the security headers to each reply."""

    def __init__(
        self, app: ASGIApp, services: Services, authenticate: Authenticate | None, refuse: Refuse
    ) -> None:
        self._app = app
        self._services = services
        self._authenticate = authenticate
        self._refuse = refuse
        settings = services.settings
        self._base = urlsplit(settings.base_url.lower())
        listed = (_hostname(name) for name in settings.allowed_hosts.replace(",", " ").split())
        self._hosts = {"localhost", "*.localhost", self._base.hostname, *listed}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_head = scope["method"] == "HEAD"
        if is_head:  # the server leaves the body out
            scope = {**scope, "method": "GET"}
        if scope["path"] == scope.get("root_path"):
            scope = {**scope, "path": f"{scope['path']}/"}
        request = Request(scope)
        via = "api" if is_for_programs(request) else "console"
        address = request.client.host if request.client else ""
        caller = Caller(self._services, via, address, is_head)
        scope[KEY] = caller

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            limit = await self._admit(request, caller)
        except (HTTPException, TideloopError) as error:
            response = await self._refuse(request, error)
            return await response(scope, receive, send_guarded)
        await self._app(scope, _limited(receive, limit), send_guarded)
        return None

    async def _admit(self, request: Request, caller: Caller) -> int:
        """Identify the caller and check what they ask. Return the limit on the size of the body."""
        self._check_host(request.headers.get("host", ""))
        if request.method != "GET":
            self._check_origin(request)
        limit = LARGEST_OPEN_BODY
        if not is_open(own_path(request)):
            await self._authorize(caller, await self._identify(request, caller))
            limit = LARGEST_BODY
        length = request.headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > limit):
            raise _too_large(limit)
        return limit

    async def _authorize(self, caller: Caller, user: User) -> None:
        """Give the caller the rights that the user has now, and services that keep to them."""
        if Role.ADMIN in user.roles:
            caller.rights = rights_of(user.roles, {})
        else:
            caller.rights = await self._services.directory.rights_of_roles(user.roles)
        caller.user = user
        caller.services = guarded(self._services, user, caller.rights)

    def _check_host(self, host: str) -> None:
        """Refuse a Host header that is not ours, since another site can point its own name here.

        An IP address is always accepted, because no site can do that with one.
        """
        name = _hostname(host)
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return
        if not any(pattern and fnmatchcase(name, pattern) for pattern in self._hosts):
            raise HTTPException(
                400,
                f"The Host header {host!r:.100} is not this server's. Add it to the setting allowed_hosts.",
            )

    def _check_origin(self, request: Request) -> None:
        """Refuse a request that a page of another site made.

        Browsers say where a request comes from, and no page can make them lie. Programs say nothing.
        """
        site = request.headers.get("sec-fetch-site")
        origin = request.headers.get("origin")
        if site is not None:
            is_own = site in ("same-origin", "none")
        else:
            ours = request.headers.get("host", "").lower(), self._base.netloc
            is_own = origin is None or origin.lower().partition("://")[2] in filter(None, ours)
        if not is_own:
            raise HTTPException(403, "A page of another site cannot change anything here.")

    async def _identify(self, request: Request, caller: Caller) -> User:
        """Find the user by the host's login, a token, a password or the cookie."""
        if self._authenticate is not None:
            answer = self._authenticate(request)
            user = await answer if inspect.isawaitable(answer) else answer
            if user is None:
                raise HTTPException(401, "Log in to the service that this console is part of.")
            return user
        scheme, _, proof = request.headers.get("authorization", "").partition(" ")
        scheme = scheme.lower()
        session = request.cookies.get(cookie_name(self._services))
        if scheme == "bearer":
            token = proof.strip()
            caller.has_api_token = token.startswith(API_TOKEN_PREFIX)
            if caller.has_api_token:
                found = await self._services.tokens.identify_program(token)
            else:
                found = await self._services.accounts.identify(token)
            if found is Refusal.WRONG:
                raise HTTPException(403, "The token is not valid. Get a new one from POST /auth/token.")
        elif scheme == "basic" and caller.via == "api" and not session:
            with suppress(ValueError):
                name, _, password = b64decode(proof).decode().partition(":")
                return await check_password(caller, name, password)
            raise HTTPException(401, "The Authorization header is not a username and password in Base64.")
        else:
            found = await self._services.accounts.identify(session) if session else None
        if isinstance(found, User):
            return found
        why = "The token has expired." if found is Refusal.EXPIRED else "Not authenticated."
        raise HTTPException(401, f"{why} Get a token from POST /auth/token.", {"WWW-Authenticate": "Bearer"})


def _hostname(host: str) -> str:
    """Take the name out of a Host header or a URL. It is empty if that is malformed."""
    if "@" in host:
        return ""
    try:
        name = urlsplit(f"//{host.rpartition('://')[2]}").hostname
    except ValueError:
        return ""
    return (name or "").rstrip(".")


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The request's body is larger than the limit of {limit:,} bytes.")


def _limited(receive: Receive, limit: int) -> Receive:
    """Enforce the size limit while a body is read, for one that does not announce its length."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        return message

    return counted
