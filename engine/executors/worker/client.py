"""The engine's side of its link to a worker, wherever that is."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from ...model.errors import EngineStopped
from ..process.children import Child
from .protocol import (
    LAUNCHER,
    Closed,
    Deadline,
    Ending,
    Exited,
    Forget,
    Fork,
    ForkAttempt,
    FromEngine,
    FromJob,
    FromWorker,
    Held,
    Hello,
    Link,
    Output,
    Renew,
    Reply,
    Retire,
    Said,
    Send,
    Serve,
    Signal,
    Taken,
    Ticket,
    decode_from_worker,
)

Committed = Callable[[], asyncio.Future[None]]
"""Gives a future that is done once all that has happened so far is durable."""


def after_commit(committed: Committed, action: Callable[[], None]) -> None:
    """Do something once the next commit is durable, and never if the engine stops first."""

    def act(commit: asyncio.Future[None]) -> None:
        if commit.exception() is None:
            action()

    with suppress(EngineStopped):
        committed().add_done_callback(act)


class WorkerLost(ChildProcessError):
    """The worker can start nothing more."""


class WorkerClient:
    """Starts processes on a worker, or takes up those that an earlier engine started there."""

    is_remote = False

    def __init__(self, name: str, committed: Committed) -> None:
        self.name = name
        self.is_settled = False
        """This engine answers for all its attempts."""
        self.is_dead = asyncio.Event()
        self._committed = committed
        self.launcher = JobLine(self, LAUNCHER, None)
        self.why_lost: str | None = None
        self.is_heard = asyncio.Event()
        """Set once it has said hello, or is known to be dead."""
        self.survivors: list[Survivor] = []
        """The attempts that it held for an earlier engine."""
        self.is_accounted_for = False
        """It ran no attempt but those, and those whose ends are committed."""
        self.link: Link[FromWorker, FromEngine] | None = None
        self._lines: dict[int, JobLine] = {}
        self._jobs = count(LAUNCHER + 1)

    def __str__(self) -> str:
        return "a worker process"

    def reach(self) -> None:
        """Begin to make contact with the worker of an earlier engine."""
        raise NotImplementedError

    def settle(self) -> None:
        """Hear that this engine has committed what became of the attempts that the worker did not hold."""
        self.is_settled = True
        if self.is_dead.is_set():
            self.remove_record()

    def remove_record(self) -> None:
        """Remove what tells a later engine of this worker."""
        raise NotImplementedError

    def on_waiting(self, job: int) -> None:
        """An attempt has given up its slots."""

    def send(self, message: FromEngine, size: int = 0) -> None:
        if self.link is not None:
            self.link.send(message, size)

    def fork(self, child: Child, order: Callable[[int], Fork]) -> JobLine:
        if self.why_lost is not None:
            raise WorkerLost(f"The worker is lost: {self.why_lost}.")
        line = JobLine(self, next(self._jobs), child)
        self._lines[line.job] = line
        self.send(order(line.job))
        return line

    def open_link(
        self, write: Callable[[bytes], None], is_congested: Callable[[], bool] = bool
    ) -> Link[FromWorker, FromEngine]:
        self.link = Link[FromWorker, FromEngine](write, decode_from_worker, self.receive, is_congested)
        return self.link

    def receive(self, message: FromWorker) -> None:
        match message:
            case Said() | Output() | Closed() | Exited() if message.job not in self._lines:
                pass  # It is the fork server of an earlier engine.
            case Said() | Output() | Closed():
                self._lines[message.job].receive(message)
            case Exited():
                self._lines.pop(message.job).receive(message)
            case Hello(attempts):
                self.hear_of(attempts, is_whole=True)
                self.is_heard.set()
            case Renew(asked_at):
                self.on_renew(asked_at)
            case Ending(why):
                self.why_lost = self.why_lost or why

    def on_renew(self, asked_at: float) -> None:
        """Only a worker on another machine asks for a lease."""

    def hear_of(self, attempts: list[Held], is_whole: bool) -> None:
        self.is_accounted_for = is_whole
        for held in attempts:
            survivor = Survivor(self, held)
            self.survivors.append(survivor)
            self._lines[held.job] = survivor  # Its output may follow, even if it has exited.

    def lose(self, how: str) -> None:
        """Report the end of every process. Call it only once they are dead, since a retry may start at once."""
        self.link = None
        lines = self._lines
        self._lines = {}
        for job, line in lines.items():
            line.receive(Exited(job, how))
        self.is_heard.set()
        self.is_dead.set()
        if self.is_settled:
            after_commit(self._committed, self.remove_record)

    def write_to_all(self, text: str) -> None:
        for line in self._lines.values():
            if line.child is not None:
                line.child.handler.write(text)


class JobLine:
    """A process on the worker, and the fork server that it may become."""

    def __init__(self, worker: WorkerClient, job: int, child: Child | None) -> None:
        self.worker = worker
        self.job = job
        self.child = child
        self._is_open = True

    @property
    def name(self) -> str:
        return f"{self.worker.name} {self.job}"

    @property
    def is_usable(self) -> bool:
        return self._is_open and self.worker.why_lost is None

    def send(self, data: bytes) -> None:
        self.worker.send(Send(self.job, data))

    def reply(self, number: int, data: bytes, lasts: bool) -> None:
        self.worker.send(Reply(self.job, number, data, lasts), len(data))

    def signal(self, signum: int) -> None:
        self.worker.send(Signal(self.job, signum))

    def set_deadline(self, seconds: float) -> None:
        self.worker.send(Deadline(self.job, seconds))

    def note_waiting(self) -> None:
        self.worker.on_waiting(self.job)

    def forget(self) -> None:
        self.worker.send(Forget(self.job))

    def become_parent(self) -> JobLine:
        self.worker.send(Serve(self.job))
        return self

    def fork(self, child: Child) -> JobLine:
        return self.worker.fork(child, lambda job: Fork(job, self.job))

    def fork_attempt(self, child: Child, ticket: Ticket | None, log: str | None) -> JobLine:
        log = None if self.worker.is_remote else log
        return self.worker.fork(child, lambda job: ForkAttempt(job, self.job, ticket, log))

    def retire(self) -> None:
        if self._is_open:
            self._is_open = False
            self.worker.send(Retire(self.job))

    def receive(self, message: FromJob) -> None:
        child = self.child
        if child is None:
            return
        match message:
            case Said(_, number, data):
                child.on_frame(number, data)
            case Output(_, data):
                child.handler.write(data)
                self.worker.send(Taken(self.job))
            case Closed():
                self._is_open = False
                child.on_close()
            case Exited(_, how, has_begun):
                self._is_open = False
                self.child = None
                if has_begun:
                    child.on_exit(how)
                else:
                    child.on_refusal(how)


class Survivor(JobLine):
    """An attempt of an earlier engine. What it has to say waits until a child is made for it."""

    def __init__(self, worker: WorkerClient, held: Held) -> None:
        super().__init__(worker, held.job, None)
        self.held = held
        self._backlog: list[FromJob] | None = []

    def hand_to(self, child: Child) -> None:
        """Have the child hear all that the attempt has said and done so far."""
        backlog = self._backlog or []
        self._backlog = None
        self.child = child
        output = [message for message in backlog if isinstance(message, Output)]
        rest = [message for message in backlog if not isinstance(message, Output)]
        for message in (*output, *self.held.said, *filter(None, [self.held.exit]), *rest):
            self.receive(message)

    def receive(self, message: FromJob) -> None:
        if self._backlog is None:
            super().receive(message)
        else:
            self._backlog.append(message)
