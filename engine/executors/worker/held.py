"""A worker's jobs. Most only have their bytes passed on. Of an attempt it holds all that the next engine needs."""

from __future__ import annotations

import asyncio
import signal
import time
from collections import deque
from typing import TYPE_CHECKING

import msgspec

from ...model.records import Ending
from ...model.requests.attempts import ReportOutcome, ReportUnwound
from ...model.requests.secrets import Mask
from ...store.log_writer import LogWriter
from ..process.forkserver import CANNOT_FORK
from ..process.frames import HEADER, decode, frame
from .forks import Parent, Process, describe_exit
from .protocol import (
    ANSWERED,
    Closed,
    Deadline,
    Exited,
    Forget,
    ForJob,
    ForkAttempt,
    Held,
    Output,
    Reply,
    Retire,
    Said,
    Send,
    Serve,
    Signal,
    Stopped,
    Taken,
    Ticket,
)

if TYPE_CHECKING:
    from .server import Worker

_WINDOW = 1 << 20
"""Bytes of output that may wait for an engine. Beyond that a task that prints waits, as it does on a full pipe."""
_NO_ANSWER = frame((None, None))


class _OutcomeStart(msgspec.Struct, array_like=True):
    """As much of an `Outcome` as a worker needs."""

    ending: Ending


_split_frame = msgspec.msgpack.Decoder(tuple[str, msgspec.Raw]).decode
_read_outcome = msgspec.msgpack.Decoder(_OutcomeStart).decode
_read_reported_outcome = msgspec.msgpack.Decoder(tuple[_OutcomeStart]).decode


class Job:
    """A load or a command. It ends with its engine."""

    ticket: Ticket | None = None
    process: Process | None = None
    """None once the job has ended."""
    server: Parent | None = None
    """The fork server that its process has turned into."""

    def __init__(self, worker: Worker, number: int) -> None:
        self.number = number
        self._worker = worker
        self._frames = 0
        self._untaken: deque[bytes] = deque()
        self._untaken_size = 0

    def receive(self, message: ForJob) -> None:
        process = self.process
        match message:
            case Taken() if self._untaken:
                was_held_up = self._untaken_size > _WINDOW
                self._untaken_size -= len(self._untaken.popleft())
                if process is not None and was_held_up and self._untaken_size <= _WINDOW:
                    process.follow_output(True)
            case Send() | Reply() if process is not None:
                process.send(message.frame)
            case Signal(_, signum):
                self.signal(signum)
            case Serve() if process is not None:
                self.server = process.become_parent()
            case Retire() if self.server is not None:
                self.server.retire()
            case _:
                pass

    def signal(self, signum: int) -> None:
        if self.process is not None:
            self.process.signal(signum)

    def lose_engine(self) -> None:
        if self.server is None:
            self.signal(signal.SIGKILL)
        else:
            self.server.retire()

    def on_data(self, buffer: bytearray) -> None:
        while len(buffer) >= HEADER.size and self.process is not None:
            end = HEADER.size + HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            data = bytes(buffer[:end])
            del buffer[:end]
            self.process.drain_output()
            name, content = _split_frame(memoryview(data)[HEADER.size :])
            if name != "idle":
                self._frames += 1
                self._on_frame(name, content, Said(self.number, self._frames, data))
            elif self.process.park():
                self.end("ended")
            else:
                self.process.send(frame(None))

    def on_output(self, data: bytes) -> None:
        self._worker.tell(Output(self.number, data))
        self._untaken.append(data)
        self._untaken_size += len(data)
        if self._untaken_size > _WINDOW and self.process is not None:
            self.process.follow_output(False)

    def on_close(self) -> None:
        self._worker.tell(Closed(self.number))

    def on_exit(self, code: int | None) -> None:
        if code == CANNOT_FORK:
            self._worker.refuse(self, describe_exit(code))
        else:
            self.end(describe_exit(code))

    def end(self, how: str, has_begun: bool = True) -> None:
        self.process = None
        self._worker.tell(Exited(self.number, how, has_begun))
        self._worker.drop(self)

    def _on_frame(self, name: str, content: msgspec.Raw, said: Said) -> None:
        if name == Mask.__name__:
            self._worker.masker.add(decode(content)[0], self)
        self._worker.tell(said, len(said.frame))


class HeldAttempt(Job):
    """An attempt, which is held until an engine has committed what it came to."""

    exit: Exited | None = None
    news_since: float | None = None
    """Since when it has had an outcome or an exit that is only in memory."""
    _ending: Ending | None = None
    _stopped: Stopped | None = None
    _deadline: float | None = None
    _was_signalled = False
    _timer: asyncio.TimerHandle | None = None
    _outcome_call: int | None = None

    def __init__(self, worker: Worker, order: ForkAttempt) -> None:
        super().__init__(worker, order.job)
        self.ticket = order.ticket
        self._log = None
        if order.log is not None:
            self._log = LogWriter(order.log, worker.settings.max_log_bytes, worker.masker, None)
        self._is_calling_back = order.ticket is None or order.ticket.callbacks_only
        self._said: dict[int, Said] = {}
        """Its frames by their numbers, but for the calls that have been answered for good."""
        self._lasting: dict[bytes, int] = {}

    @property
    def is_working(self) -> bool:
        """It may still come to an outcome."""
        is_for_callbacks = self.ticket is not None and self.ticket.callbacks_only
        return self.exit is None and self._ending is None and not is_for_callbacks

    def describe(self, ticket: Ticket) -> Held:
        time_left = None if self._deadline is None else self._deadline - time.monotonic()
        said = list(self._said.values())
        return Held(
            self.number, ticket, said, self.exit, time_left, self._stopped, self._outcome_call is not None
        )

    def repeat_output(self) -> None:
        """Send a new engine the output that the last one is not known to have logged."""
        for data in self._untaken:
            self._worker.tell(Output(self.number, data))

    def receive(self, message: ForJob) -> None:
        match message:
            case Forget():
                self.ticket = None
                if self.exit is not None:
                    self._worker.drop(self)
            case Deadline(_, seconds):
                self._deadline = time.monotonic() + seconds
                if not self._was_signalled:
                    self._set_timer(None)
            case Reply():
                self._note_reply(message)
                super().receive(message)
            case _:
                super().receive(message)

    def signal(self, signum: int) -> None:
        if signum == signal.SIGALRM:
            if self._stopped is not None:
                return
            self._stopped = Stopped.TIMED_OUT
        self._was_signalled = True
        super().signal(signum)

    def stop(self, why: Stopped) -> None:
        """Interrupt the task, and kill it if it has not ended soon after."""
        if self.is_working and not self._was_signalled:
            self.signal(signal.SIGALRM if why is Stopped.TIMED_OUT else signal.SIGTERM)
            self._stopped = why
            self._kill_after(self._worker.settings.killed_task_cleanup_time)

    def note_stop(self, why: Stopped) -> None:
        """Have its coming death put down to this."""
        if self.is_working and self._stopped is None:
            self._stopped = why

    def lose_engine(self) -> None:
        """Take over the engine's timers."""
        if self.ticket is None:
            self.signal(signal.SIGKILL)
        elif not self.is_working or self._timer is not None:
            return
        elif self._was_signalled:
            self._kill_after(self._worker.settings.killed_task_cleanup_time)
        elif self._deadline is not None:
            left = self._deadline - time.monotonic()
            self._set_timer(asyncio.get_running_loop().call_later(left, self.stop, Stopped.TIMED_OUT))

    def on_output(self, data: bytes) -> None:
        if self._log is None:
            super().on_output(data)
            return
        self._log.write(data)
        if self._ending is not None and not self._is_calling_back:
            self._log.close()

    def on_close(self) -> None:
        # The process may stay as the keeper of a background job, which is no longer the task.
        has_ended_well = self._ending is Ending.SUCCESS or self._ending is Ending.DEFERRED
        if has_ended_well and not self._is_calling_back and self.process is not None:
            self.process.drain_output()
            self.end("ended")

    def end(self, how: str, has_begun: bool = True) -> None:
        if self._log is not None:
            self._log.close()
        if self.exit is not None:
            return
        self.process = None
        self.exit = Exited(self.number, how, has_begun)
        self._set_timer(None)
        self._worker.tell(self.exit)
        if self.ticket is None:
            self._worker.drop(self)
        else:
            self._note_news()

    def _on_frame(self, name: str, content: msgspec.Raw, said: Said) -> None:
        self._said[said.number] = said
        if name == "finish":
            self._note_outcome(_read_outcome(content).ending, has_callbacks=False)
        elif name == ReportOutcome.__name__:
            self._outcome_call = said.number
            self._note_outcome(_read_reported_outcome(content)[0].ending, has_callbacks=True)
        elif name == "called_back":
            self._is_calling_back = False
        super()._on_frame(name, content, said)
        if name == ReportUnwound.__name__ and self._timer is not None:
            self._kill_after(self._worker.settings.callback_timeout)
        if not self._worker.is_attended and name in (Mask.__name__, ReportUnwound.__name__):
            self.receive(Reply(self.number, said.number, _NO_ANSWER, lasts=True))

    def _note_outcome(self, ending: Ending, has_callbacks: bool) -> None:
        self._ending = ending
        self._is_calling_back = has_callbacks
        self._deadline = None
        self._set_timer(None)
        if self._log is not None:
            self._log.close()
        self._note_news()

    def _note_reply(self, reply: Reply) -> None:
        said = self._said.pop(reply.number, None)
        if said is not None and reply.lasts:
            self._said.pop(self._lasting.get(said.frame, ANSWERED), None)  # Its last time is enough.
            self._lasting[said.frame] = reply.number
            self._said[reply.number] = Said(self.number, ANSWERED, said.frame)
        if reply.number == self._outcome_call:  # The outcome is committed, and the callbacks begin.
            self.news_since = None
            self._stopped = None
            self._was_signalled = False

    def _note_news(self) -> None:
        self.news_since = self.news_since or time.monotonic()
        self._worker.note_news()

    def _kill_after(self, seconds: float) -> None:
        self._set_timer(asyncio.get_running_loop().call_later(seconds, self.signal, signal.SIGKILL))

    def _set_timer(self, timer: asyncio.TimerHandle | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = timer
