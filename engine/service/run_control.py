"""What a program does to a run in flight: cancelling it, and having one of its sensors ask again."""

from ..model.errors import AirflowBadRequest, RunHasEnded
from ..model.plans import Confirmed
from ..model.states import CANCELLED, RunState, TaskState
from ..model.views import RunInfo
from ..runtime import edits
from ..runtime.poking import poke_now
from .backend import Backend
from .commands import Service, command
from .lookup import RunRef
from .repair import RepairService
from .selection import GivenRunState
from .why import why_input


class RunControlService(Service):
    def __init__(self, backend: Backend, repair: RepairService) -> None:
        super().__init__(backend)
        self._repair = repair

    @command
    async def cancel(self, run: RunRef) -> RunInfo:
        """Fail the tasks that are under way. Trigger rules and teardowns go on, and then the run ends as failed.

        Cancelling it again does nothing. A run that has ended otherwise is left alone: that raises `RunHasEnded`.
        """
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        async with self._backend.edit_run(row.key) as edit:
            row = self._find.run(run) if edit.active is None else edit.active.row
            if edit.active is not None and row.ends_as is None:
                edit.cancel()
            elif row.reason != CANCELLED and row.ends_as is not RunState.FAILED:
                raise RunHasEnded(
                    f"The run {row.run_id!r} of {row.dag_id!r} has ended as {row.ends_as or row.state}, "
                    "so there is nothing to cancel."
                )
        await self._runtime.driver.committed()
        return RunInfo.of(self._find.run(run))

    @command
    async def poke(self, run: RunRef, task_id: str, *, map_index: int = -1) -> bool:
        """Have a sensor ask again now, and return whether it was waiting. A deferred task's trigger starts afresh.

        One that is in the middle of a poke makes another right after it. With no `map_index`, all instances ask.
        One that waits for a signal or an answer asks nothing, so poking it is an error.
        """
        runtime = self._runtime
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        self._find.require_task(row, task_id)
        await runtime.driver.caught_up()
        if map_index >= 0:
            self._find.task(row, task_id, map_index)
        active = edits.active_run(runtime.driver, row.key)
        node = self._find.graph(row).nodes.get(task_id)
        instances = runtime.driver.history.instances(row.key, task_id)
        has_deferred = any(each.deferral for each in instances)
        if node is not None and not (node.spec.is_sensor or has_deferred):
            raise AirflowBadRequest(
                f"The task {task_id!r} is not a sensor and has not deferred, so it cannot be poked."
            )
        if active is not None and poke_now(runtime.dispatcher, active, task_id, map_index):
            return True
        for each in instances:
            if each.state is TaskState.AWAITING_INPUT and map_index in (-1, each.map_index):
                raise AirflowBadRequest(f"The task {task_id!r} cannot be poked: {why_input(runtime, each)}.")
        return False

    async def mark_run(
        self, run: RunRef, state: GivenRunState, *, confirmed: Confirmed | None = None, force: bool = False
    ) -> RunInfo:
        """End a run, stopping what is running. Success marks its tasks so; failed skips those not started.

        As in Airflow, the teardowns of what has been set up still run, and the run ends only after them.
        `confirmed` is the result of `preview_mark_run`.

        A run may succeed just before it is marked failed. That raises `RunHasEnded`, unless the caller means it:
        by `force`, by `confirmed`, or by passing a `RunInfo` that shows the success.
        """
        has_seen_success = isinstance(run, RunInfo) and run.state is RunState.SUCCESS
        is_meant = force or has_seen_success or confirmed is not None
        return await self._repair.mark_run(run, state, confirmed=confirmed, spares_success=not is_meant)
