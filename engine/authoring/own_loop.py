"""Awaiting user code where no engine lends its loop: in a test, a script or a notebook."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from ..model.errors import PokeOverdue
from ..model.settings import Settings

T = TypeVar("T")

_clients: dict[asyncio.AbstractEventLoop | None, dict[object, Any]] = {}
_closers: set[AsyncGenerator[None]] = set()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_to_end(work: Awaitable[T], scope: Context) -> T:
    """Await `work` on a new loop, and block until it is done.

    It stays on this thread, where a debugger can follow it, unless a loop is already running here.
    """

    async def awaited() -> T:
        return await work

    def run() -> T:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(awaited(), context=scope)

    if running_loop() is None:
        return run()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def shared(kind: Callable[[Settings], T], settings: Settings) -> T:
    """The running loop's one instance of a client. It is closed when that loop shuts down."""
    loop = running_loop()
    if loop not in _clients:
        _clients[loop] = {}
        if loop is not None:
            _close_at_shutdown(loop)
    clients = _clients[loop]
    if kind not in clients:
        clients[kind] = kind(settings)
    return clients[kind]


def _close_at_shutdown(loop: asyncio.AbstractEventLoop) -> None:
    """Arrange for the loop's clients to be closed when it shuts down.

    asyncio has no hook for a loop's end, but it does close the async generators that have been started.
    """

    async def close_clients() -> AsyncGenerator[None]:
        try:
            yield
        finally:
            _closers.discard(closer)
            for client in _clients.pop(loop).values():
                await client.close()

    closer = close_clients()
    _closers.add(closer)
    with suppress(StopIteration):
        closer.asend(None).send(None)


async def within(poke: Any, seconds: float) -> Any:
    """Await a poke for so long at most. A `TimeoutError` of its own passes through."""
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            return await poke
    except TimeoutError:
        if limit.expired():
            raise PokeOverdue from None
        raise
