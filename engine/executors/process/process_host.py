"""The host of an attempt that has a process to itself, and so may block."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...authoring.host import is_pending
from ...execution.context import TaskContext
from ...execution.run import AttemptHost
from ...execution.shell import run_command
from ...model.records import Command
from ...model.settings import Settings

_services: dict[object, Any] = {}


class OwnProcessHost(AttemptHost):
    is_forked = True
    _runner: Any = None

    def write_bytes(self, data: bytes) -> None:
        raise NotImplementedError

    def begin(self, context: TaskContext) -> None:
        self.context = context
        for name, value in context.environment().items():
            os.environ[name] = value

    async def resolve(self, value: Any) -> Any:
        if not is_pending(value):
            return value
        asyncio: Any = import_module("asyncio")  # most tasks never need it
        if asyncio._get_running_loop() is not None:
            return await value
        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(_awaited(value))

    def shared(self, kind: Callable[[Settings], Any]) -> Any:
        if kind not in _services:
            _services[kind] = kind(self.settings)
        return _services[kind]

    def run_command(self, command: Command) -> tuple[int, str | None]:
        return run_command(command, self.write_bytes)


async def _awaited(value: Any) -> Any:
    return await value
