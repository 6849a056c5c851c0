"""Commands that change the past: clearing and marking."""

from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial

from ..core.state import Graph
from ..model.dates import When
from ..model.errors import AirflowBadRequest, RunHasEnded, counted
from ..model.plans import Confirmed, RunMarkPlan, change_of, plan_changed, require_same
from ..model.records import TaskKey, task_key
from ..model.states import FAILURES, RUN_ENDED, RunState, TaskState
from ..model.views import RunInfo, TaskRef
from ..runtime.edits import RunEdit
from .commands import Service, command, command_once
from .lookup import RunRef
from .recursion import Work, follow_markers, follow_subdags
from .run_plans import RunPlan, RunPlanner
from .selection import GivenRunState, GivenTaskState, Reach, date_range, member, select_instances

_ROWS_PER_COMMIT = 250
_UNDER_WAY = frozenset(
    {TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE, TaskState.AWAITING_INPUT}
)
_MARKS = (TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED)
_Repairs = Mapping[int, Callable[[RunPlanner], RunPlan]]
"""For the key of each run to repair, how to plan that."""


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
        setups: bool = True,
        preview: bool = False,
        confirmed: Confirmed | None = None,
    ) -> list[TaskRef]:
        """Have tasks run again, with their retries afresh, and return them with the states that they had.

        The runs are the one with `run_id`, widened by `past` and `future`; or those from `start` to `end`; or all.
        A mapped task is cleared whole, unless it is named with an index, as `("load", 3)`.
        As in Airflow, the `setups` and teardowns around a task are cleared with it.
        `recursive` follows ExternalTaskMarkers and SubDAGs into other DAGs.

        With `preview`, nothing changes. Given that result as `confirmed`, it does just that or raises `PlanChanged`.
        """
        dag: Graph = (await self._find.dag(dag_id)).dag
        if run_id is not None:
            dag = self._find.graph(self._find.run((dag_id, run_id)))
        names = select_instances(dag, task_ids, task_regex, Reach(upstream, downstream, setups))
        keys = await self._select_runs(dag_id, run_id, start, end, past, future)
        work: Work = {(dag_id, key): names for key in keys}
        if recursive:
            await follow_markers(self._runtime, self._find.dag, work)
            await follow_subdags(self._runtime, partial(self._find.dag, current=False), work)
        only = (FAILURES if only_failed else frozenset[TaskState]()).union(_UNDER_WAY if only_running else ())
        repairs = {
            key: partial(RunPlanner.clear, wanted=wanted, only=only) for (_, key), wanted in work.items()
        }
        return await self._repair(repairs, preview, confirmed)

    @command
    async def mark_task(
        self,
        run: RunRef,
        task_id: str,
        state: GivenTaskState,
        *,
        map_index: int = -1,
        others: Collection[str] = (),
        past: bool = False,
        future: bool = False,
        upstream: bool = False,
        downstream: bool = False,
        preview: bool = False,
        confirmed: Confirmed | None = None,
    ) -> list[TaskRef]:
        """Set a task to success, failed or skipped, stopping it if it is running. Returns what changes.

        As in Airflow, the failed tasks after it are cleared, so that its run goes on. They are returned too.
        A mapped task is marked whole, unless `map_index` is given. `preview` and `confirmed` are as for `clear`.
        `others` are the ids of more tasks, to be marked in the same step.
        """
        state = member(TaskState, state)
        if state not in _MARKS:
            raise AirflowBadRequest(f"A task can be marked success, failed or skipped, not {state}.")
        first = self._find.run(run)
        await self._runtime.load_dag(first.dag_id)
        # While its file is broken, the DAG as it last loaded will do: a task that hangs must be stoppable.
        await self._find.dag(first.dag_id, current=False)
        dag = self._find.graph(first)
        if map_index >= 0:
            self._find.task(first, task_id, map_index)
        named = [task_key(task_id, map_index), *others]
        names = select_instances(dag, named, None, Reach(upstream, downstream)) or ()
        after = select_instances(dag, names, None, Reach(downstream=True, setups=True)) or ()
        keys = await self._select_runs(first.dag_id, first.run_id, None, None, past, future)
        plan = partial(RunPlanner.mark_tasks, names=names, state=state, after=after)
        return await self._repair(dict.fromkeys(keys, plan), preview, confirmed)

    @command
    async def mark_run(
        self,
        run: RunRef,
        state: GivenRunState,
        *,
        confirmed: Confirmed | None = None,
        spares_success: bool = False,
    ) -> RunInfo:
        """End a run, stopping what is running. Success marks its tasks so; failed skips those not started.

        As in Airflow, the teardowns of what has been set up still run, and the run ends only after them.
        `confirmed` is the result of `preview_mark_run`. With `spares_success`, a run that has succeeded is not failed.
        """
        async with self._planning_mark(run, state) as (edit, plan):
            require_same(confirmed, _as_mark_plan(plan))
            row = self._find.run(run)
            has_succeeded = edit.active is None and row.state is RunState.SUCCESS
            if spares_success and has_succeeded and plan.ends_as is RunState.FAILED:
                raise RunHasEnded(
                    f"The run {row.run_id!r} has succeeded. To mark it failed all the same, pass force=True."
                )
            plan.carry_out(edit)
        await self._runtime.driver.committed()
        return RunInfo.of(self._find.run(run))

    @command
    async def preview_mark_run(self, run: RunRef, state: GivenRunState) -> RunMarkPlan:
        """List the tasks that `mark_run` would mark, and the teardowns that it would leave to run."""
        async with self._planning_mark(run, state) as (_, plan):
            return _as_mark_plan(plan)

    @asynccontextmanager
    async def _planning_mark(
        self, run: RunRef, state: GivenRunState
    ) -> AsyncGenerator[tuple[RunEdit, RunPlan]]:
        state = member(RunState, state)
        if state not in RUN_ENDED:
            raise AirflowBadRequest(
                f"A run can be marked success or failed, not {state}. To run it again, clear it."
            )
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        async with self._backend.edit_run(row.key) as edit:
            yield edit, RunPlanner(self._runtime, edit, self._find.run(run)).mark_run(state)

    async def _repair(self, repairs: _Repairs, preview: bool, confirmed: Confirmed | None) -> list[TaskRef]:
        """Show or carry out a repair. One that was confirmed is checked as a whole before any run is changed."""
        if preview or confirmed is None:
            return await self._go_through(repairs, preview)
        listed = await self._go_through(repairs, is_preview=True)
        require_same(confirmed, listed)
        return await self._go_through(repairs, is_preview=False, allowed=set(map(change_of, listed)))

    async def _go_through(
        self, repairs: _Repairs, is_preview: bool, allowed: set[object] | None = None
    ) -> list[TaskRef]:
        """Plan for each run, and carry that out. Many runs take many commits, so each plan is held to `allowed`."""
        driver = self._runtime.driver
        listed: list[TaskRef] = []
        rows_since_commit = 0
        has_changed = False
        for key, make_plan in repairs.items():
            async with self._backend.edit_run(key) as edit:
                if edit.row is None:
                    continue
                plan = make_plan(RunPlanner(self._runtime, edit, edit.row))
                if allowed is not None and not allowed.issuperset(map(change_of, plan.listed)):
                    has_changed = True
                    break
                if not is_preview:
                    plan.carry_out(edit)
                listed += plan.listed
                rows_since_commit += len(edit.tasks) + 1
            if rows_since_commit > _ROWS_PER_COMMIT:
                rows_since_commit = 0
                await driver.committed()
        await driver.committed()
        if has_changed:
            raise plan_changed(f"It stopped after {counted(len(listed), 'task instance')}")
        return listed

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


def _as_mark_plan(plan: RunPlan) -> RunMarkPlan:
    marked = [task for task in plan.listed if task.becomes is not None]
    return RunMarkPlan(marked, [task for task in plan.listed if task.becomes is None])
