"""Commands that change the past: clearing and marking."""

from collections.abc import Collection
from functools import partial

from ..model.dates import When
from ..model.errors import AirflowBadRequest
from ..model.records import RunRow, TaskKey, TaskRow, split_key, task_key
from ..model.states import FAILURES, RUN_ENDED, RunState, TaskState
from ..model.views import RunInfo, TaskRef
from ..runtime.edits import RunEdit
from .commands import Service, command, command_once
from .lookup import RunRef
from .recursion import Work, follow_markers, follow_subdags
from .selection import date_range, member, select_instances

_ROWS_PER_COMMIT = 250
_UNDER_WAY = frozenset({TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE})
_RUNS_PER_COMMIT = 32
_MARKS = (TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED)


class RepairService(Service):
    @command_once
    async def clear(
        self,
        dag_id: str,
        task_ids: Collection[TaskKey] | None = None,
        *,
        task_regex: str | None = None,
        run_id: str | None = None,
        start: When | None = None,
        end: When | None = None,
        past: bool = False,
        future: bool = False,
        upstream: bool = False,
        downstream: bool = False,
        recursive: bool = False,
        only_failed: bool = False,
        only_running: bool = False,
        preview: bool = False,
    ) -> list[TaskRef]:
        """Have tasks run again, with their retries afresh, and return them with the states that they had.

        The runs are the one with `run_id`, widened by `past` and `future`; or those from `start` to `end`; or all.
        A mapped task is cleared whole, unless it is named with an index, as `("load", 3)`.
        `recursive` follows ExternalTaskMarkers and SubDAGs into other DAGs. With `preview`, nothing changes.
        """
        dag = (await self._find.dag(dag_id)).dag
        names = select_instances(dag, task_ids, task_regex, upstream, downstream)
        keys = await self._select_runs(dag_id, run_id, start, end, past, future)
        work: Work = {(dag_id, key): names for key in keys}
        if recursive:
            await follow_markers(self._runtime, self._find.dag, work)
            await follow_subdags(self._runtime, partial(self._find.dag, current=False), work)
        states = _states_to_clear(only_failed, only_running)
        cleared: list[TaskRef] = []
        rows_since_commit = 0
        for (_, key), wanted in work.items():
            async with self._backend.edit_run(key) as edit:
                chosen = [task for task in edit.tasks if task.state in states and _is_among(task, wanted)]
                if chosen and edit.row is not None:
                    cleared += [TaskRef.of(edit.row, task) for task in chosen]
                if chosen and not preview:
                    edit.clear(chosen)
                rows_since_commit += len(edit.tasks) + 1
            if rows_since_commit > _ROWS_PER_COMMIT:
                rows_since_commit = 0
                await self._runtime.driver.committed()
        await self._runtime.driver.committed()
        return cleared

    @command
    async def mark_task(
        self,
        run: RunRef,
        task_id: str,
        state: TaskState,
        *,
        map_index: int = -1,
        past: bool = False,
        future: bool = False,
        upstream: bool = False,
        downstream: bool = False,
        preview: bool = False,
    ) -> list[TaskRef]:
        """Set a task to success, failed or skipped, stopping it if it is running. Returns what changes.

        As in Airflow, the failed tasks after it are cleared, so that its run goes on.
        A mapped task is marked whole, unless `map_index` is given.
        """
        state = member(TaskState, state)
        if state not in _MARKS:
            raise AirflowBadRequest(f"A task can be marked success, failed or skipped, not {state}.")
        first = self._find.run(run)
        dag = (await self._find.dag(first.dag_id)).dag
        if map_index >= 0:
            self._find.task(first, task_id, map_index)
        names = select_instances(dag, [task_key(task_id, map_index)], None, upstream, downstream) or set()
        with_descendants = select_instances(dag, names, None, upstream=False, downstream=True) or names
        keys = await self._select_runs(first.dag_id, first.run_id, None, None, past, future)
        changed: list[TaskRef] = []
        for count, key in enumerate(keys, 1):
            async with self._backend.edit_run(key) as edit:
                if edit.row is None:
                    continue
                chosen = _to_mark(edit.row, edit.tasks, names, state)
                in_order = sorted(chosen, key=lambda task: split_key(task.key))
                changed += [TaskRef.of(edit.row, task) for task in in_order]
                if chosen and not preview:
                    _mark(edit, chosen, state, after=with_descendants - names)
            if count % _RUNS_PER_COMMIT == 0:
                await self._runtime.driver.committed()
        await self._runtime.driver.committed()
        return changed

    @command
    async def mark_run(self, run: RunRef, state: RunState) -> RunInfo:
        """End a run, stopping what is running. Success marks all its tasks so; failed skips those not started."""
        state = member(RunState, state)
        if state not in RUN_ENDED:
            raise AirflowBadRequest(
                f"A run can be marked success or failed, not {state}. To run it again, clear it."
            )
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        async with self._backend.edit_run(row.key) as edit:
            edit.mark(state)
        await self._runtime.driver.committed()
        return RunInfo.of(self._find.run(run))

    async def _select_runs(
        self,
        dag_id: str,
        run_id: str | None,
        start: When | None,
        end: When | None,
        past: bool,
        future: bool,
    ) -> list[int]:
        """Find the keys of one run and its past or future, or else of the runs in a range of dates."""
        runtime = self._runtime
        first, last = date_range(start, end, self._backend.settings.default_timezone)
        if run_id is not None:
            if start or end:
                raise AirflowBadRequest("Give either a run or a range of dates, not both.")
            row = self._find.run((dag_id, run_id))
            if not (past or future):
                return [row.key]
            first = last = row.date
        if past:
            first = None
        if future:
            last = None
        return await runtime.infra.threads.run(runtime.driver.history.run_keys, dag_id, first, last)


def _states_to_clear(only_failed: bool, only_running: bool) -> set[TaskState]:
    states: set[TaskState] = set()
    if only_failed:
        states.update(FAILURES)
    if only_running:
        states.update(_UNDER_WAY)
    return states or set(TaskState)


def _to_mark(run: RunRow, tasks: list[TaskRow], names: set[TaskKey], state: TaskState) -> list[TaskRow]:
    """Pick the named task instances that lack the state. Those that have no row yet are among them."""
    accounted_for = {*(run.excluded or ()), *(task.task_id for task in tasks)}
    unwritten = [
        TaskRow(run.key, name) for name in names if isinstance(name, str) and name not in accounted_for
    ]
    return [task for task in (*tasks, *unwritten) if _is_among(task, names) and task.state is not state]


def _mark(edit: RunEdit, chosen: list[TaskRow], state: TaskState, after: set[TaskKey]) -> None:
    """Mark task instances. Unless they are marked failed, clear the failed ones that come `after` them."""
    states: dict[TaskKey, TaskState | None] = {}
    if state is not TaskState.FAILED:
        states = {task.key: None for task in edit.tasks if task.state in FAILURES and _is_among(task, after)}
    states |= {task.key: state for task in chosen}
    edit.set_states(states, f"The task was marked {state}.")


def _is_among(row: TaskRow, wanted: Collection[TaskKey] | None) -> bool:
    return not row.is_surplus and (wanted is None or row.task_id in wanted or row.key in wanted)
