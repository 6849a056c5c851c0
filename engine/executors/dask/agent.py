"""What runs in a Dask worker's own process: its Dask tasks, and the handlers that engines call."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Any

import msgspec

from ...model.errors import AirflowException
from ..process.frames import frame
from .link import END, OPEN, TAKE_UP, TOPIC, Ended, Opening, distributed, version
from .session import Session

_PATIENCE = 3
"""Seconds for which a seat is kept for an engine that does not connect. One that is only slow asks again."""
_REMEMBERED = 1000
"""How many ended sessions a worker can answer for."""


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


async def keep_worker(session: str, job: str) -> None:
    """Keep an adaptive cluster from retiring this worker while an attempt waits here without a seat.

    Dask spares a worker that has a long-running task, and such a task takes none of its threads.
    """
    worker = distributed().get_worker()
    if TOPIC in worker.extensions:
        events = distributed().worker_state_machine
        [key] = [task.key for task in worker.state.executing if str(task.key).endswith(f"{session}-{job}")]
        worker.handle_stimulus(events.SecedeEvent(key=key, compute_duration=0, stimulus_id=f"{TOPIC}-{job}"))
        await worker.extensions[TOPIC].outlast_attempt(session, int(job))


class Agent:
    """An extension of the Dask worker, which has a session for each engine that uses it."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._sessions: dict[str, Session] = {}
        self._ended: dict[str, Ended] = {}
        self._opened = asyncio.Event()
        worker.handlers.update({OPEN: self._open, TAKE_UP: self._take_up, END: self._end})

    async def session_with(self, engine: str, token: str) -> Session | None:
        """Ask an engine to connect until it has. Return None if it does not, or no longer wants the seat."""
        began = time.monotonic()
        called = None
        while True:
            for session in self._sessions.values():
                if session.opening.engine == engine and session.takes_seats:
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

    async def outlast_attempt(self, session: str, job: int) -> None:
        if session in self._sessions:
            await self._sessions[session].outlast_attempt(job)

    async def close(self) -> None:
        """End every session. Dask calls this as the worker closes."""
        await asyncio.gather(*(session.end("it was shut down") for session in self._sessions.values()))

    async def _open(self, comm: Any, opening: bytes) -> None:
        session = Session(msgspec.msgpack.decode(opening, type=Opening))
        name = session.opening.session
        self._sessions[name] = session
        self._opened.set()
        try:
            self._ended[name] = await session.run(comm, self._worker.local_directory)
        finally:
            del self._sessions[name]
        if len(self._ended) > _REMEMBERED:
            del self._ended[next(iter(self._ended))]

    async def _take_up(self, comm: Any, session: str) -> None:
        """Connect an engine to the session of an earlier one, or tell it how that ended."""
        if session in self._sessions:
            await self._sessions[session].take_up(comm)
        elif session in self._ended:
            await comm.write(frame([self._ended[session]]))
        await comm.close()

    async def _end(self, session: str) -> bool:
        """End a session, and say whether nothing of it runs any more. Another worker may have had this address."""
        if session in self._sessions:
            await self._sessions[session].end("its engine gave it up")
            return True
        return session in self._ended
