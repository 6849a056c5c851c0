"""Limits on the HTTP requests that the engine's own process makes, so that one bad server harms no other task."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from ..engine.authoring.host import current_host
from ..engine.model.settings import Settings

if TYPE_CHECKING:
    from asyncio import Semaphore

SENSOR_TIMEOUT = 60
OPERATOR_TIMEOUT = 3600


class Limits(NamedTuple):
    timeout: float
    """For a request that names none."""
    body_bytes: int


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
    previous = LIMITS.set(Limits(timeout, host.settings.max_http_body_bytes))
    try:
        async with host.shared(Turns).at(conn_id):
            return await host.call(function, *arguments)
    finally:
        LIMITS.reset(previous)
