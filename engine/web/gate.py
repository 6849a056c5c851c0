"""What every request passes before its body is read: its host, its origin, its login, its role and its size.

A path is closed unless it is listed as open, and a viewer may only read, so a new route starts out safe.
"""

import hashlib
import inspect
import ipaddress
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..model.errors import TideloopError
from ..service.accounts import Refusal, User
from ..service.engine import Engine
from .caller import KEY, Caller

Authenticate = Callable[[Request], User | Awaitable[User | None] | None]
Refuse = Callable[[Request, Exception], Awaitable[Response]]

LARGEST_BODY = 4 << 20
LARGEST_OPEN_BODY = 16 << 10
HEALTH_PATHS = ("/api/v2/monitor/health", "/api/v1/health", "/health")
_OPEN = {*HEALTH_PATHS, "/api/v2/version", "/auth/token", "/login", "/logout"}
_FOR_PROGRAMS = ("/api/", "/auth/", "/metrics", "/health", "/openapi.json")
_FOR_ADMINS = ("/actions/", "/variables", "/connections", "/api/v2/variables", "/api/v2/connections")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "style-src-attr 'unsafe-inline'; img-src 'self' data:; connect-src 'self'; form-action 'self'; "
    "frame-ancestors 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def cookie_name(engine: Engine) -> str:
    """Browsers share cookies among a host's ports, so each home has its own."""
    return f"tideloop_{hashlib.sha256(engine.settings.home.encode(errors='replace')).hexdigest()[:8]}"


def prefix_of(request: Request) -> str:
    return request.scope.get("root_path", "").rstrip("/")


def own_path(request: Request) -> str:
    """The path below the prefix, as the router reads it."""
    path, prefix = request.scope["path"], request.scope.get("root_path", "")
    return path[len(prefix) :] if f"{path}/".startswith(f"{prefix}/") else path


def is_for_programs(request: Request) -> bool:
    return own_path(request).startswith(_FOR_PROGRAMS)


async def check_password(caller: Caller, name: str, password: str) -> User:
    match await caller.engine.check_password(name, password, caller.address):
        case User() as user:
            return user
        case Refusal.TOO_MANY:
            raise HTTPException(429, "Too many failed logins. Try again in a minute.", {"Retry-After": "60"})
        case _:
            raise HTTPException(401, "The username or the password is wrong.")


class Gate:
    def __init__(
        self, app: ASGIApp, engine: Engine, authenticate: Authenticate | None, refuse: Refuse
    ) -> None:
        self._app, self._engine, self._authenticate, self._refuse = app, engine, authenticate, refuse
        settings = engine.settings
        self._base = urlsplit(settings.base_url.lower())
        listed = (_hostname(name) for name in settings.allowed_hosts.replace(",", " ").split())
        self._hosts = {"localhost", "*.localhost", self._base.hostname, *listed}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if scope["method"] == "HEAD":  # the server leaves the body out
            scope = {**scope, "method": "GET"}
        request = Request(scope)
        via = "api" if is_for_programs(request) else "console"
        scope[KEY] = caller = Caller(self._engine, via, request.client.host if request.client else "")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            room = await self._admit(request, caller)
        except (HTTPException, TideloopError) as error:
            return await (await self._refuse(request, error))(scope, receive, send_guarded)
        await self._app(scope, _limited(receive, room), send_guarded)
        return None

    async def _admit(self, request: Request, caller: Caller) -> int:
        """Return how large its body may be."""
        self._check_host(request.headers.get("host", ""))
        if request.method != "GET":
            self._check_origin(request)
        path, room = own_path(request), LARGEST_OPEN_BODY
        if path not in _OPEN and not path.startswith("/static/"):
            caller.user, room = await self._identify(request, caller), LARGEST_BODY
            if not caller.is_admin and (request.method != "GET" or path.startswith(_FOR_ADMINS)):
                raise HTTPException(403, f"This takes an admin, and {caller.user.name} is a viewer.")
        length = request.headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > room):
            raise _too_large(room)
        return room

    def _check_host(self, host: str) -> None:
        """A page of another site can have its own name lead here. It cannot do that with an IP address."""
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
        """Browsers say where a request comes from, and no page can make them lie. Programs say nothing."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site is not None:
            is_own = site in ("same-origin", "none")
        else:
            ours = request.headers.get("host", "").lower(), self._base.netloc
            is_own = origin is None or origin.lower().partition("://")[2] in filter(None, ours)
        if not is_own:
            raise HTTPException(403, "A page of another site cannot change anything here.")

    async def _identify(self, request: Request, caller: Caller) -> User:
        if self._authenticate is not None:
            answer = self._authenticate(request)
            if (user := await answer if inspect.isawaitable(answer) else answer) is None:
                raise HTTPException(401, "Log in to the service that this console is part of.")
            return user
        scheme, _, proof = request.headers.get("authorization", "").partition(" ")
        scheme, session = scheme.lower(), request.cookies.get(cookie_name(self._engine))
        if scheme == "bearer":
            found = await self._engine.identify(proof.strip())
            if found is Refusal.WRONG:
                raise HTTPException(403, "The token is not valid. Get a new one from POST /auth/token.")
        elif scheme == "basic" and caller.via == "api" and not session:
            with suppress(ValueError):
                name, _, password = b64decode(proof).decode().partition(":")
                return await check_password(caller, name, password)
            raise HTTPException(401, "The Authorization header is not a username and password in Base64.")
        else:
            found = await self._engine.identify(session) if session else None
        if isinstance(found, User):
            return found
        why = "The token has expired." if found is Refusal.EXPIRED else "Not authenticated."
        raise HTTPException(401, f"{why} Get a token from POST /auth/token.", {"WWW-Authenticate": "Bearer"})


def _hostname(host: str) -> str:
    try:
        return (
            (urlsplit(f"//{host.rpartition('://')[2]}").hostname or "").rstrip(".") if "@" not in host else ""
        )
    except ValueError:
        return ""


def _too_large(room: int) -> HTTPException:
    return HTTPException(413, f"The request's body is larger than the limit of {room:,} bytes.")


def _limited(receive: Receive, room: int) -> Receive:
    """For a body that does not announce its length."""
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > room:
            raise _too_large(room)
        return message

    return counted
