"""The life of a worker: it serves the engine that started it, and later ones until its last attempt has ended."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from ...model.errors import describe
from ...model.masking import Masker
from ...model.settings import Settings
from ..process.channel import Channel
from .forks import Parent
from .held import HeldAttempt, Job
from .protocol import (
    LAUNCHER,
    End,
    Ending,
    Fork,
    ForkAttempt,
    FromEngine,
    FromWorker,
    Held,
    Hello,
    Lease,
    Link,
    Renew,
    Secrets,
    Stopped,
    decode_from_engine,
)

_UNKEPT = 1.0
"""Seconds for which an outcome may wait for its commit before it is put on disk."""
_REFUSAL_PAUSE = 0.25
"""An attempt that the system has no room for is started again, and this keeps that from spinning."""


class Spool(Protocol):
    """Where a worker keeps attempts that have ended, for an engine that finds it gone."""

    def keep(self, held: Held) -> bool:
        """Put an attempt on disk, and say whether that worked."""
        ...

    def discard(self, job: int) -> None: ...


class Worker:
    def __init__(
        self,
        settings: Settings,
        launcher: Parent,
        kill_all: Callable[[], None],
        spool: Spool | None,
        is_leased: bool,
    ) -> None:
        """`kill_all` returns once every process below the worker is dead."""
        self.settings = settings
        self.masker = Masker()
        self._loop = asyncio.get_running_loop()
        self.done: asyncio.Future[bool] = self._loop.create_future()
        """Whether every attempt that it still held at its end is in the spool."""
        self.on_detach: Callable[[], object] = bool
        self._launcher = launcher
        self._kill_all = kill_all
        self._spool = spool
        self._is_leased = is_leased
        self._jobs: dict[int, Job] = {}
        self._spooled: set[int] = set()
        self._channel: Channel | None = None
        self._link: Link[FromEngine, FromWorker] | None = None
        self._ungreeted: Link[FromEngine, FromWorker] | None = None
        """An engine's link is first here, and from the hello on in `_link`."""
        self._has_started = False
        self._is_draining = False
        """It starts nothing new, and exits with its last attempt."""
        self._ending: Stopped | None = None
        self._is_killed = False
        self._expiry: asyncio.TimerHandle | None = None
        self._sweep: asyncio.TimerHandle | None = None
        launcher.on_start = self._launcher_started
        launcher.channel.on_close = self._launcher_died
        if is_leased:
            self._expire_in(settings.dask_lease)
            self._renew()

    @property
    def is_attended(self) -> bool:
        """An engine is there to answer calls."""
        return self._link is not None and self._ending is None

    def attach(self, channel: Channel) -> None:
        """Serve this engine. The last one may have died with orders on their way, which come first."""
        if self._channel is not None:
            self._channel.drain()
        self._channel = channel
        link = Link[FromEngine, FromWorker](channel.send, decode_from_engine, self._receive)
        channel.on_data = link.on_data
        channel.on_close = self._detach
        self._ungreeted = link
        if not self._is_leased and self._ending is None:
            self._expire_in(None)
        self._move_on()

    def end(self, why: Stopped, grace: float) -> None:
        """Stop the attempts, and exit once they have ended or `grace` seconds have passed."""
        self._ending = self._ending or why
        self._is_draining = True
        if grace:
            for attempt in self._attempts():
                attempt.stop(why)
            self._expire_in(grace)
            self._move_on()
        else:
            self._finish()

    # For its jobs

    def tell(self, message: FromWorker, size: int = 0) -> None:
        if self._link is not None:
            self._link.send(message, size)

    def refuse(self, job: Job, how: str) -> None:
        """Report that a job could get no process."""
        job.process = None
        self._loop.call_later(_REFUSAL_PAUSE, job.end, how, False)

    def drop(self, job: Job) -> None:
        self._jobs.pop(job.number, None)
        if job.number in self._spooled and self._spool is not None:
            self._spooled.remove(job.number)
            self._spool.discard(job.number)
        if self._is_draining:
            self._loop.call_soon(self._move_on)

    def note_news(self) -> None:
        """An attempt has an outcome or has exited."""
        if self._is_draining:
            self._loop.call_soon(self._move_on)
        if self._sweep is None:
            self._sweep = self._loop.call_later(_UNKEPT, self._keep_uncommitted)

    # Its engines

    def _receive(self, message: FromEngine) -> None:
        match message:
            case Fork():
                self._fork(message)
            case Secrets(texts):
                self.masker.add(texts, Masker())  # They are held only while they are recent.
            case Lease(asked_at):
                self._expire_in(asked_at + self.settings.dask_lease - time.monotonic())
            case End(grace):
                self.end(Stopped.ENDED, grace)
            case _:
                job = self._jobs.get(message.job)
                if job is not None:
                    job.receive(message)

    def _fork(self, order: Fork) -> None:
        job = HeldAttempt(self, order) if isinstance(order, ForkAttempt) else Job(self, order.job)
        self._jobs[job.number] = job
        above = self._jobs.get(order.parent)
        parent = self._launcher if order.parent == LAUNCHER else above and above.server
        if parent is None or not parent.is_usable:
            job.end("could not be started: its parent process had ended", has_begun=False)
            return
        try:
            job.process = parent.fork(job)
        except OSError as error:
            self.refuse(job, f"could not be started ({describe(error)})")

    def _greet(self, link: Link[FromEngine, FromWorker]) -> None:
        self._link = link
        self._ungreeted = None
        if self._is_leased:
            link.send(Renew(time.monotonic()))
        link.send(Hello([attempt.describe(attempt.ticket) for attempt in self._attempts() if attempt.ticket]))
        for attempt in self._attempts():
            attempt.repeat_output()

    def _detach(self) -> None:
        self._channel = None
        self._link = None
        self._ungreeted = None
        self._is_draining = True
        self.on_detach()
        for job in list(self._jobs.values()):
            job.lose_engine()
        for process in list(self._launcher.parked):
            process.dismiss()
        if not self._is_leased and self._ending is None:
            self._expire_in(self.settings.orphan_timeout)
        self._loop.call_soon(self._move_on)

    def _renew(self) -> None:
        self.tell(Renew(time.monotonic()))
        self._loop.call_later(self.settings.dask_lease / 6, self._renew)

    def _expire_in(self, seconds: float | None) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        self._expiry = None if seconds is None else self._loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        # At the end of a lease the engine may start the retries, so there is no time to clean up.
        has_grace = self._ending is None and not self._is_leased
        self.end(Stopped.ORPHANED, self.settings.killed_task_cleanup_time if has_grace else 0)

    # Its end

    def _attempts(self) -> Iterator[HeldAttempt]:
        return (job for job in list(self._jobs.values()) if isinstance(job, HeldAttempt))

    def _launcher_started(self) -> None:
        self._has_started = True
        self._move_on()

    def _launcher_died(self) -> None:
        if not self._is_killed:
            self.tell(Ending("its launcher was killed"))
            self._is_draining = True
            self._has_started = True
            self._kill()
            self._move_on()

    def _move_on(self) -> None:
        """Greet an engine that waits, keep what no engine will hear, and exit if nothing is left to do."""
        if self.done.done():
            return
        if self._ungreeted is not None and self._has_started and not self._has_doomed_jobs():
            self._greet(self._ungreeted)
        if not self._is_draining:
            return
        attempts = list(self._attempts())
        if self._channel is None:
            self._keep(time.monotonic())
        if self._ending is not None:
            is_over = not any(attempt.is_working for attempt in attempts)
        elif self._channel is None:
            is_over = all(attempt.exit is not None and attempt.news_since is None for attempt in attempts)
        else:
            is_over = not attempts
        if is_over:
            self._finish()

    def _has_doomed_jobs(self) -> bool:
        """Say whether something that ends with its engine has yet to die, such as the command of a thread task."""
        jobs = self._jobs.values()
        return self._is_draining and any(job.ticket is None and job.server is None for job in jobs)

    def _keep_uncommitted(self) -> None:
        self._sweep = None
        self._keep(time.monotonic() - _UNKEPT)
        if any(attempt.news_since for attempt in self._attempts()):
            self.note_news()

    def _keep(self, older_than: float) -> None:
        for attempt in self._attempts():
            is_due = attempt.news_since is not None and attempt.news_since <= older_than
            if is_due and attempt.ticket is not None and self._spool is not None:
                self._spooled.add(attempt.number)
                if self._spool.keep(attempt.describe(attempt.ticket)):
                    attempt.news_since = None

    def _kill(self) -> None:
        if not self._is_killed:
            self._is_killed = True
            self._kill_all()
            self._launcher.channel.drain()
            self._launcher.died()

    def _finish(self) -> None:
        if self.done.done():
            return
        link = self._link
        self._link = None  # An engine hears of these deaths from the spool, or as the loss of the worker.
        for attempt in self._attempts():
            attempt.note_stop(self._ending or Stopped.ENDED)
        self._kill()
        for attempt in self._attempts():
            attempt.end("was never started", has_begun=False)  # Any that was has ended by now.
        self._keep(time.monotonic())
        if link is not None:
            link.send(Ending("its lease ran out" if self._ending is Stopped.ORPHANED else "it was shut down"))
            link.flush()
        self.done.set_result(not any(attempt.news_since for attempt in self._attempts()))
