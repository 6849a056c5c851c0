"""Limits on the HTTP requests that the engine's own process makes, so that one bad server harms no other task."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ..engine.authoring.host import current_host
from ..engine.model.errors import AirflowTaskTerminated
from ..engine.model.settings import Settings

if TYPE_CHECKING:
    from asyncio import Semaphore

SENSOR_TIMEOUT = 60
OPERATOR_TIMEOUT = 3600


class Limits:
    """What the requests of one call on a thread keep to, and the means to end them."""

    def __init__(self, timeout: float, body_bytes: int) -> None:
        self.timeout = timeout
        """For a request that names none."""
        self.body_bytes = body_bytes
        self._connections: list[Any] = []
        self._is_stopped = False

    def connect(self, kind: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Make a connection of urllib3's, and remember it."""
        if self._is_stopped:
            raise AirflowTaskTerminated("The task was told to stop.")
        self._connections.append(kind(*args, **kwargs))
        return self._connections[-1]

    def stop(self) -> None:
        """Wake the thread from a server that does not answer. A thread cannot be killed, and would hold up a retry."""
        import socket

        self._is_stopped = True
        for connection in self._connections:
            if (link := connection.sock) is not None:
                with suppress(OSError):  # it has just been closed
                    socket.socket.shutdown(link, socket.SHUT_RDWR)  # beneath TLS, which the thread is using


LIMITS: ContextVar[Limits | None] = ContextVar("tideloop_http_limits", default=None)
"""What HttpHook keeps to. A task that has its own process has none, as in Airflow."""


class Turns:
    """Lets only so many requests go to one server at once."""

    def __init__(self, settings: Settings) -> None:
        self._size = settings.http_requests_per_host
        self._by_server: dict[str, Semaphore] = {}

    def at(self, server: str) -> Semaphore:
        from asyncio import Semaphore

        if server not in self._by_server:
            self._by_server[server] = Semaphore(self._size)
        return self._by_server[server]

    async def close(self) -> None:
        pass


async def call_with_limits(
    conn_id: str, timeout: float, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Call a function that blocks on `requests`. From the engine's loop it waits its turn for a thread."""
    host = current_host()
    if not host.is_on_loop:
        return await host.call(function, *arguments)
    limits = Limits(timeout, host.settings.max_http_body_bytes)
    previous = LIMITS.set(limits)
    try:
        async with host.shared(Turns).at(conn_id):
            return await host.call(function, *arguments)
    finally:
        limits.stop()
        LIMITS.reset(previous)
