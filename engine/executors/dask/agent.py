"""What runs in a Dask worker's own process: the Dask task that keeps a seat, and the handlers that engines call."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from ...model.errors import AirflowException
from .link import END, OPEN, TOPIC, Link, Opening, distributed, version
from .session import Session

_PATIENCE = 30
"""Seconds for which a seat is kept for an engine that does not connect."""


async def keep_seat(its_version: str, engine: str, token: str) -> None:
    """Offer the seat to the engine, and keep it until the engine has no more use for it."""
    worker = distributed().get_worker()
    if its_version != version():
        raise AirflowException(
            f"The worker {worker.address} has Tideloop {version()}, and the engine has {its_version}."
        )
    if TOPIC not in worker.extensions:
        worker.extensions[TOPIC] = Agent(worker)
    session = await worker.extensions[TOPIC].session_with(engine, token)
    if session is not None:
        await session.keep_seat(token)


class Agent:
    """An extension of the Dask worker, which has a session for each engine that uses it."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._sessions: dict[str, Session] = {}
        self._ended: deque[str] = deque(maxlen=1000)
        self._opened = asyncio.Event()
        worker.handlers.update({OPEN: self._open, END: self._end})

    async def session_with(self, engine: str, token: str) -> Session | None:
        """Ask an engine to connect until it has. Return None if it does not, or no longer wants the seat."""
        began = time.monotonic()
        called = None
        while True:
            for session in self._sessions.values():
                if session.opening.engine == engine and not session.is_ending:
                    return session
            # Dask does not interrupt a task whose client has gone. It only marks it.
            executing = self._worker.state.executing
            is_wanted = any(token in str(task.key) and task.state != "cancelled" for task in executing)
            if not is_wanted or time.monotonic() > began + _PATIENCE:
                return None
            if called is None or time.monotonic() > called + 1:
                called = time.monotonic()
                self._worker.log_event(TOPIC, {"engine": engine, "address": self._worker.address})
            self._opened.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._opened.wait(), 0.1)

    async def close(self) -> None:
        """End every session. Dask calls this as the worker closes."""
        await asyncio.gather(*(session.end("it was shut down") for session in self._sessions.values()))

    async def _open(self, comm: Any, opening: bytes) -> None:
        session = Session(Link(comm), msgspec.msgpack.decode(opening, type=Opening))
        name = session.opening.session
        self._sessions[name] = session
        self._opened.set()
        try:
            await session.run(self._worker.local_directory)
        finally:
            del self._sessions[name]
            self._ended.append(name)

    async def _end(self, session: str) -> bool:
        """End a session, and say whether nothing of it runs any more. Another worker may have had this address."""
        if session in self._sessions:
            await self._sessions[session].end("its engine gave it up")
            return True
        return session in self._ended
