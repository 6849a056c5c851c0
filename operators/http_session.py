"""The parts that Tideloop adds to a session of `requests`."""

from __future__ import annotations

import socket
from collections.abc import Collection
from functools import partial
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from .http_errors import too_large
from .http_limits import LIMITS

_CHUNK_BYTES = 1 << 16


class Session(requests.Session):
    """Keeps credentials from another origin. `requests` does so only for the Authorization header."""

    private_headers: Collection[str] = ()

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if self.should_strip_auth(response.url, prepared_request.url or ""):
            for name in self.private_headers:
                prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)


class KeepAliveAdapter(HTTPAdapter):
    """Has the system probe a silent connection, so that a dead peer does not hang a task for ever."""

    __attrs__ = [*HTTPAdapter.__attrs__, "socket_options"]  # noqa: RUF012

    def __init__(self, idle: int, count: int, interval: int) -> None:
        idle_option = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
        self.socket_options = [
            (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
            (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
            (socket.IPPROTO_TCP, idle_option, idle),
            (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, count),
            (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval),
        ]
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, socket_options=self.socket_options, **kwargs)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        if limits := LIMITS.get():
            pool.ConnectionCls = partial(limits.connect, pool.__class__.ConnectionCls)
        return pool


def read_at_most(limit: int, response: requests.Response, **_: Any) -> None:
    """A response hook that reads the body, and fails before it has filled the memory."""
    body = bytearray()
    for chunk in response.iter_content(_CHUNK_BYTES):
        body += chunk
        if len(body) > limit:
            response.close()
            raise too_large(response.url, limit)
    response._content = bytes(body)  # pyright: ignore[reportPrivateUsage]
