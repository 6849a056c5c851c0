"""Commands that change the past: clearing and marking."""

from collections.abc import Collection
from functools import partial

from ..model.dates import When
from ..model.errors import AirflowBadRequest
from ..model.records import TaskKey, TaskRow, split_key, task_key
from ..model.states import FAILURES, RUN_ENDED, RunState, TaskState
from ..runtime import edits as repairs
from .commands import Service, command, command_once
from .lookup import RunRef
from .recursion import Work, follow_markers, follow_subdags
from .selection import date_range, member, select_instances
from .views import RunInfo, TaskRef

_ROWS_PER_COMMIT = 250
_UNDER_WAY = frozenset({TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE})
_ANY = frozenset(TaskState)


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
        work: Work = {
            (dag_id, key): names for key in await self._select_runs(dag_id, run_id, start, end, past, future)
        }
        if recursive:
            await follow_markers(self._runtime, self._find.dag, work)
            await follow_subdags(self._runtime, partial(self._find.dag, current=False), work)
        states = _ANY
        if only_failed or only_running:
            states = {*(FAILURES if only_failed else ()), *(_UNDER_WAY if only_running else ())}
        driver, cleared, in_commit = self._runtime.driver, list[TaskRef](), 0
        for (_, key), wanted in work.items():
            await repairs.reach(driver, key)
            rows = repairs.current_rows(driver, key)
            chosen = [row for row in rows if row.state in states and _is_among(row, wanted)]
            if chosen and (row := driver.history.run_by_key(key)):
                cleared += [TaskRef.of(row, task) for task in chosen]
            if chosen and not preview:
                repairs.overrule(driver, key, rows, dict.fromkeys(task.key for task in chosen))
            if (in_commit := in_commit + len(rows) + 1) > _ROWS_PER_COMMIT:
                in_commit = 0
                await driver.committed()
        await driver.committed()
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
        if (state := member(TaskState, state)) not in (
            TaskState.SUCCESS,
            TaskState.FAILED,
            TaskState.SKIPPED,
        ):
            raise AirflowBadRequest(f"A task can be marked success, failed or skipped, not {state}.")
        first = self._find.run(run)
        dag, driver = (await self._find.dag(first.dag_id)).dag, self._runtime.driver
        if map_index >= 0:
            self._find.task(first, task_id, map_index)
        names = select_instances(dag, [task_key(task_id, map_index)], None, upstream, downstream) or set()
        after, changed = (select_instances(dag, names, None, False, True) or names) - names, list[TaskRef]()
        for count, key in enumerate(
            await self._select_runs(first.dag_id, first.run_id, None, None, past, future), 1
        ):
            await repairs.reach(driver, key)
            rows, row = repairs.current_rows(driver, key), driver.history.run_by_key(key)
            if row is None:
                continue
            left_out = {*(row.excluded or ()), *(task.task_id for task in rows)}
            unwritten = [
                TaskRow(key, name) for name in names if isinstance(name, str) and name not in left_out
            ]
            wanted = [
                task for task in (*rows, *unwritten) if _is_among(task, names) and task.state is not state
            ]
            changed += [
                TaskRef.of(row, task) for task in sorted(wanted, key=lambda task: split_key(task.key))
            ]
            if wanted and not preview:
                states: dict[TaskKey, TaskState | None] = {
                    task.key: None
                    for task in rows
                    if task.state in FAILURES and _is_among(task, after) and state is not TaskState.FAILED
                }
                states |= {task.key: state for task in wanted}
                repairs.overrule(driver, key, rows, states, f"The task was marked {state}.")
            if count % 32 == 0:
                await driver.committed()
        await driver.committed()
        return changed

    @command
    async def mark_run(self, run: RunRef, state: RunState) -> RunInfo:
        """End a run, stopping what is running. Success marks all its tasks so; failed skips those not started."""
        if (state := member(RunState, state)) not in RUN_ENDED:
            raise AirflowBadRequest(
                f"A run can be marked success or failed, not {state}. To run it again, clear it."
            )
        row, driver = self._find.run(run), self._runtime.driver
        await self._find.dag(row.dag_id, current=False)
        await repairs.reach(driver, row.key)
        if (active := repairs.take_up(driver, row.key, repairs.current_rows(driver, row.key))) is not None:
            driver.core.mark_run(active, state, f"marked {state}", driver.clock.wall())
        await driver.committed()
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
        runtime = self._runtime
        first, last = date_range(start, end, self._backend.settings.default_timezone)
        if run_id is not None:
            if start or end:
                raise AirflowBadRequest("Give either a run or a range of dates, not both.")
            row = self._find.run((dag_id, run_id))
            if not (past or future):
                return [row.key]
            first = last = row.date
        return await runtime.infra.threads.run(
            runtime.driver.history.run_keys, dag_id, None if past else first, None if future else last
        )


def _is_among(row: TaskRow, wanted: Collection[TaskKey] | None) -> bool:
    return not row.is_surplus and (wanted is None or row.task_id in wanted or row.key in wanted)
