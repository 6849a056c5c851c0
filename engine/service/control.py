"""Commands by which another process has the leader stop, or give way."""

import math
import os

from ..model.errors import AirflowBadRequest
from .commands import Service, command, command_once


class ControlService(Service):
    @command_once
    async def stop_daemon(self, now: bool = False) -> int:
        """Have the daemon stop, and end its tasks. Return how many are running."""
        backend = self._backend
        if backend.is_embedded and self._runtime.scheduling:
            raise AirflowBadRequest(
                f"The home is led by a program that embeds Tideloop (process {os.getpid()}). Stop that program."
            )
        backend.stop.ask(0 if now else backend.settings.grace_before_ending)
        return backend.count_working()

    @command
    async def give_way(self, dags_folder: str | None) -> str | None:
        """Have an engine that only holds the home for CLI calls leave it to one that schedules this folder.

        Return what has to end first, if anything. None for the folder stands for the one last served.
        """
        backend = self._backend
        runtime = self._runtime
        if runtime.scheduling:
            return None
        ours = runtime.folder and os.path.realpath(runtime.folder.path)
        theirs = os.path.realpath(dags_folder or runtime.usual_folder())
        if backend.commands_that_must_end or not backend.tests.can_be_handed_over(runtime.driver):
            return "a command that cannot be taken over"
        if ours != theirs and (runtime.dispatcher.live or runtime.backfills.active):
            return f"a command that runs DAGs from another folder, {ours}"
        if not backend.is_giving_way:
            backend.tests.hand_over(runtime.driver)
        backend.is_giving_way = True
        backend.stop.ask(math.inf, leaves_tasks=True)
        if backend.count_working(only_bound=True):
            return "the async and thread tasks that a command is running"
        return None
