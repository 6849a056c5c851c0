"""The process executor: attempts and commands, each in a child process."""

from __future__ import annotations

import asyncio
import signal
from typing import Any

import msgspec

from ...model.errors import AirflowException, AirflowTaskTimeout, unpack_error
from ...model.records import Command, Ending, Order, Outcome
from ...model.requests.attempts import ReportOutcome
from ...model.requests.base import Request, unpack_request
from ..base import AttemptHandler, Handler
from .children import Child, Forks
from .loads import RunAttempt, RunCommand, Source


class _Interruptible(Child):
    def interrupt(self, error: BaseException) -> bool:
        self.signal(signal.SIGALRM if isinstance(error, AirflowTaskTimeout) else signal.SIGTERM)
        return True

    def kill(self) -> bool:
        self.signal(signal.SIGKILL)
        return True


class AttemptProcess(_Interruptible):
    def __init__(
        self, parent: Forks, handler: AttemptHandler, order: Order, source: Source | None = None
    ) -> None:
        """With a `source`, the parent is the launcher, and the attempt loads the file for itself."""
        self._attempt: AttemptHandler | None = handler
        self._has_ended_well = False
        self._is_calling_back = order.callbacks_only
        super().__init__(parent, handler)
        self.send(order if source is None else RunAttempt(source, order))

    def on_message(self, name: str, content: Any) -> None:
        if name == "called_back":
            self._is_calling_back = False
        elif name == "tell":
            self.handler.answer(unpack_request(*content))
        elif name == "finish":
            outcome = msgspec.convert(content, Outcome)
            self._note_outcome(outcome, has_callbacks=False)
            if self._attempt is not None:
                self._attempt.record_outcome(outcome)
        else:
            super().on_message(name, content)

    def on_request(self, request: Request[Any]) -> None:
        if isinstance(request, ReportOutcome):
            self._note_outcome(request.outcome, has_callbacks=True)
        super().on_request(request)

    def _note_outcome(self, outcome: Outcome, has_callbacks: bool) -> None:
        self.line.drain_output()
        self._has_ended_well = outcome.ending is Ending.SUCCESS or outcome.ending is Ending.DEFERRED
        self._is_calling_back = has_callbacks

    def on_close(self) -> None:
        # It may stay as the keeper of a background job, which is no longer the task.
        if self._has_ended_well and not self._is_calling_back:
            self.line.drain_output()
            self.on_exit("ended")

    def on_exit(self, how: str) -> None:
        attempt = self._attempt
        if attempt is not None:
            self._attempt = None
            if self._is_calling_back:
                attempt.repeat_callbacks()
            attempt.exited(f"The task's process {how}.")


class CommandProcess(_Interruptible):
    """Runs a script for a task that is itself in the engine's process."""

    def __init__(self, launcher: Forks, handler: Handler, command: Command) -> None:
        super().__init__(launcher, handler)
        self.result: asyncio.Future[tuple[int, str | None]] = asyncio.get_running_loop().create_future()
        self.send(RunCommand(command))

    def on_message(self, name: str, content: Any) -> None:
        self.line.drain_output()
        result, error = content
        if error:
            self.result.set_exception(unpack_error(*error))
        else:
            self.result.set_result(tuple(result))

    def on_exit(self, how: str) -> None:
        if not self.result.done():
            self.result.set_exception(AirflowException(f"The process that ran the command {how}."))
