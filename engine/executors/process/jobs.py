"""The process executor: children that can be stopped, and the commands of tasks in the engine's own process."""

from __future__ import annotations

import asyncio
import errno
import signal
from typing import Any

from ...model.errors import AirflowException, AirflowTaskTimeout, unpack_error
from ...model.records import Command
from ..base import Handler
from .children import Child, Forks
from .loads import RunCommand


class InterruptibleChild(Child):
    def interrupt(self, error: BaseException) -> bool:
        self.signal(signal.SIGALRM if isinstance(error, AirflowTaskTimeout) else signal.SIGTERM)
        return True

    def kill(self) -> bool:
        self.signal(signal.SIGKILL)
        return True


class CommandProcess(InterruptibleChild):
    """Runs a script for a task that is itself in the engine's process."""

    def __init__(self, launcher: Forks, handler: Handler, command: Command) -> None:
        super().__init__(launcher, handler)
        self.result: asyncio.Future[tuple[int, str | None]] = asyncio.get_running_loop().create_future()
        self.send(RunCommand(command))

    def on_message(self, name: str, content: Any) -> None:
        result, error = content
        if error:
            self.result.set_exception(unpack_error(*error))
        else:
            self.result.set_result(tuple(result))

    def on_refusal(self, how: str) -> None:
        self.result.set_exception(OSError(errno.EAGAIN, f"The process for the command {how}."))

    def on_exit(self, how: str) -> None:
        if not self.result.done():
            self.result.set_exception(AirflowException(f"The process that ran the command {how}."))
