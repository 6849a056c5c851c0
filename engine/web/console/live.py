"""Telling open pages when to fetch themselves again.

A page is sent only that something has changed, so no backlog can build up for a browser that is slow or gone.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import until_stopped
from .view import Still, Words

router = APIRouter()
_STREAM_LIFE = 10.0
"""Seconds. The browser then connects again, which checks its login again and lets a host server shut down."""
_SHORTEST_PAUSE = 0.3
_LONGEST_PAUSE = 8.0
_SHARE = 1 / 50
"""The share of the time that all refreshes together may take."""


class Pace:
    """Spaces out the refreshes of open pages: the more they cost, the rarer they get.

    The cost is the processor time that passes while any is under way, since waiting for a disk or a child is free.
    """

    def __init__(self) -> None:
        self._under_way = 0
        self._since = 0.0
        self._not_before = 0.0

    def __enter__(self) -> None:
        if not self._under_way:
            self._since = time.process_time()
        self._under_way += 1

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        used = time.process_time()
        owed = max(self._not_before, now) + (used - self._since) / _SHARE
        self._not_before = min(owed, now + _LONGEST_PAUSE)
        self._since = used
        self._under_way -= 1

    def wait(self) -> float:
        """Return how many seconds the next refresh must wait."""
        return max(0.0, self._not_before - time.monotonic())


class Timed:
    """Middleware that charges the cost of each refresh to a `Pace`."""

    def __init__(self, app: ASGIApp, pace: Pace) -> None:
        self._app = app
        self._pace = pace

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (b"x-fragment", b"refresh") not in scope.get("headers", ()):
            return await self._app(scope, receive, send)
        with ExitStack() as timing:
            timing.enter_context(self._pace)

            async def send_untimed(message: Message) -> None:
                timing.close()  # the page is made, and how long the browser takes to read it costs nothing
                await send(message)

            await self._app(scope, receive, send_untimed)
        return None


@router.get("/events")
async def events(view: Still, since: Words = "") -> Response:
    """Send a server-sent event whenever something has changed."""
    services = view.services
    pace = view.request.app.state.pace
    seen = view.request.headers.get("last-event-id", since)
    await services.events.revision()  # an engine that has stopped gets a status, not an empty stream

    async def changes() -> AsyncGenerator[bytes]:
        nonlocal seen
        yield b"retry: 200\n\n"
        ends = time.monotonic() + _STREAM_LIFE
        while time.monotonic() < ends:
            left = ends - time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(services.events.revision(seen), left)
                await asyncio.sleep(pace.wait())
                seen = await services.events.revision()
                yield f"id: {seen}\ndata: changed\n\n".encode()
                await asyncio.sleep(_SHORTEST_PAUSE)

    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(until_stopped(changes()), media_type="text/event-stream", headers=unbuffered)
