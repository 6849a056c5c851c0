"""Answering people while the store cannot be written, where the engine's own code would just wait."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from ..model.errors import HomeError
from .backend import Backend

_LOOK_AGAIN = 0.5
_LOOKS_BEFORE_GIVING_UP = 5


@asynccontextmanager
async def giving_up_if_stuck(backend: Backend, is_change: bool) -> AsyncGenerator[None]:
    """Fail a command that commits have kept failing under. A change first gets the reserve of disk space."""
    loop = asyncio.get_running_loop()
    limit = asyncio.timeout(None)
    trouble = None

    def look(failed_looks: int) -> None:
        nonlocal timer, trouble
        trouble = backend.runtime.driver.trouble if backend.is_leader else None
        if trouble is not None and is_change:
            backend.store.reserve.release()
        failed_looks = 0 if trouble is None else failed_looks + 1
        if failed_looks < _LOOKS_BEFORE_GIVING_UP:
            timer = loop.call_later(_LOOK_AGAIN, look, failed_looks)
        else:
            limit.reschedule(loop.time())

    timer = loop.call_later(_LOOK_AGAIN, look, 0)
    try:
        async with limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        fate = (
            " The change is not stored yet: it may be, once there is room, so check then."
            if is_change
            else ""
        )
        raise HomeError(
            f"The store cannot be written: {trouble}.{fate} If the disk of {backend.settings.home} is full, "
            "make room, as `tideloop db clean --only-logs` does."
        ) from None
    finally:
        timer.cancel()
