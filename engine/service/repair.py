"""Commands that change the past: clearing, marking and deleting."""

import asyncio
import os
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from ..execution.logs import log_prefix
from ..model.errors import AirflowBadRequest
from ..model.records import BackfillState, TaskKey, TaskRow, split_key, task_key
from ..model.states import FAILURES, RUN_ENDED, RunState, TaskState
from ..runtime import repairs
from ..store import history
from .commands import Commands, RunRef, command, command_once
from .selection import date_range, marked_task, select_instances, select_tasks
from .views import RunInfo, TaskRef

_ROWS_PER_COMMIT = 250
_RUNS_PER_DELETE = 100
_UNDER_WAY = frozenset({TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE})
_ANY = frozenset(TaskState)
Work = dict[tuple[str, int], Collection[TaskKey] | None]
"""By DAG id and run key: the tasks to clear, or None for all."""


class RepairCommands(Commands):
    @command_once
    async def clear(
        self,
        dag_id: str,
        task_ids: Collection[TaskKey] | None = None,
        *,
        task_regex: str | None = None,
        run_id: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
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
        dag = (await self._dag(dag_id)).dag
        names = select_instances(dag, task_ids, task_regex, upstream, downstream)
        work: Work = {
            (dag_id, key): names for key in await self._select_runs(dag_id, run_id, start, end, past, future)
        }
        if recursive:
            await self._follow_markers(work)
            await self._follow_subdags(work)
        states = _ANY
        if only_failed or only_running:
            states = {*(FAILURES if only_failed else ()), *(_UNDER_WAY if only_running else ())}
        driver, cleared, in_commit = self._runtime.driver, list[TaskRef](), 0
        for (_, key), wanted in work.items():
            await self._reach(key)
            rows = repairs.current_rows(driver, key)
            chosen = [row for row in rows if row.state in states and _is_among(row, wanted)]
            run = None if preview or not chosen else repairs.take_up(driver, key, rows)
            if chosen and (row := driver.history.run_by_key(key) if run is None else run.row):
                cleared += [TaskRef.of(row, task) for task in chosen]
            if run is not None:
                driver.core.overrule(
                    run, dict.fromkeys(task.key for task in chosen), None, driver.clock.wall()
                )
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
        if state not in (TaskState.SUCCESS, TaskState.FAILED, TaskState.SKIPPED):
            raise AirflowBadRequest(f"A task can be marked success, failed or skipped, not {state!r}.")
        first, state = self._run(run), TaskState(state)
        dag, driver = (await self._dag(first.dag_id)).dag, self._runtime.driver
        if map_index >= 0:
            self._task(first, task_id, map_index)
        names = select_instances(dag, [task_key(task_id, map_index)], None, upstream, downstream) or set()
        after, changed = (select_instances(dag, names, None, False, True) or names) - names, list[TaskRef]()
        for count, key in enumerate(
            await self._select_runs(first.dag_id, first.run_id, None, None, past, future), 1
        ):
            await self._reach(key)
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
            if wanted and not preview and (active := repairs.take_up(driver, key, rows)):
                states: dict[TaskKey, TaskState | None] = {
                    task.key: None
                    for task in rows
                    if task.state in FAILURES and _is_among(task, after) and state is not TaskState.FAILED
                }
                states |= {task.key: state for task in wanted}
                driver.core.overrule(active, states, f"The task was marked {state}.", driver.clock.wall())
            if count % 32 == 0:
                await driver.committed()
        await driver.committed()
        return changed

    @command
    async def mark_run(self, run: RunRef, state: RunState) -> RunInfo:
        """End a run, stopping what is running. Success marks all its tasks so; failed skips those not started."""
        if state not in RUN_ENDED:
            raise AirflowBadRequest(
                f"A run can be marked success or failed, not {state!r}. To run it again, clear it."
            )
        row, driver = self._run(run), self._runtime.driver
        await self._dag(row.dag_id, current=False)
        await self._reach(row.key)
        if (active := repairs.take_up(driver, row.key, repairs.current_rows(driver, row.key))) is not None:
            driver.core.mark_run(active, RunState(state), f"marked {state}", driver.clock.wall())
        await driver.committed()
        return RunInfo.of(self._run(run))

    @command_once
    async def delete_run(self, run: RunRef) -> None:
        """Stop a run, and delete it with its tasks, XComs and logs. Its interval is not scheduled again."""
        row = self._run(run)
        await self._dag(row.dag_id, current=False)
        await self._delete_runs([row.key])

    @command_once
    async def delete_dag(self, dag_id: str) -> int:
        """Delete a DAG's whole history, and return how many runs that was. If its code remains, it is left paused."""
        runtime, entry = self._runtime, await self._dag(dag_id, current=False)
        driver = runtime.driver
        runtime.catalog.set_paused(entry, True)
        for backfill in [each for each in runtime.backfills.active.values() if each.entry is entry]:
            runtime.backfills.set_state(backfill, BackfillState.CANCELLED)
        deleted = 0
        await driver.committed()
        while keys := await runtime.shop.threads.run(driver.history.run_keys, dag_id):
            await self._delete_runs(keys)
            deleted += len(keys)
        runtime.catalog.reset(entry)
        await driver.committed()
        return deleted

    async def _delete_runs(self, keys: list[int]) -> None:
        runtime = self._runtime
        driver = runtime.driver
        for first in range(0, len(keys), _RUNS_PER_DELETE):
            chunk = keys[first : first + _RUNS_PER_DELETE]
            # A row that is still on its way to the store would bring the run back.
            while any(key in driver.core.runs or driver.is_dirty(key) for key in chunk):
                for active in [driver.core.runs[key] for key in chunk if key in driver.core.runs]:
                    driver.core.drop(active, driver.clock.wall())
                await driver.committed()
            await self._delete_rows(chunk)
        runtime.past.ask_again()
        doomed = set(keys)
        await driver.until(
            lambda: not any(each.run.row.key in doomed for each in runtime.attempts.live.values())
        )
        await runtime.shop.threads.run(_remove_logs, driver.settings.home, keys)

    async def _delete_rows(self, keys: list[int]) -> None:
        """For runs that only the store has."""
        driver, last = self._runtime.driver, self._runtime.planner.take_key()
        driver.write(*history.delete_runs(keys), history.save_note(history.LAST_RUN_KEY, str(last)))
        driver.deleting.update(keys)
        deleted = driver.committed()
        deleted.add_done_callback(lambda _: driver.deleting.difference_update(keys))
        await asyncio.shield(deleted)  # a caller that goes away does not make it any less under way

    async def _reach(self, key: int) -> None:
        while not repairs.is_in_reach(self._runtime.driver, key):
            await self._runtime.driver.committed()

    async def _select_runs(
        self,
        dag_id: str,
        run_id: str | None,
        start: datetime | None,
        end: datetime | None,
        past: bool,
        future: bool,
    ) -> list[int]:
        runtime = self._runtime
        first, last = date_range(start, end)
        if run_id is not None:
            if start or end:
                raise AirflowBadRequest("Give either a run or a range of dates, not both.")
            row = self._run((dag_id, run_id))
            if not (past or future):
                return [row.key]
            first = last = row.date
        return await runtime.shop.threads.run(
            runtime.driver.history.run_keys, dag_id, None if past else first, None if future else last
        )

    async def _follow_markers(self, work: Work) -> None:
        """Add the tasks that the markers among these point to, and all that follows those."""
        runtime = self._runtime
        todo: list[tuple[str, int, Collection[TaskKey] | None, int | None]] = [
            (*key, names, None) for key, names in work.items()
        ]
        for count, (dag_id, key, names, depth) in enumerate(todo, 1):
            markers = runtime.catalog.entries[dag_id].dag.spec.markers
            for task_id, marker in markers.items():
                if (names is not None and task_id not in names) or not (
                    row := runtime.driver.history.run_by_key(key)
                ):
                    continue
                if (left := marker.depth if depth is None else depth) == 0:
                    raise AirflowBadRequest(
                        f"The markers go deeper than their recursion_depth, at {dag_id}.{task_id}. Raise it."
                    )
                other_id, other_task, date = marked_task(marker, row)
                other = (await self._dag(other_id)).dag
                reached = select_tasks(other, [other_task], None, upstream=False, downstream=True) or set()
                if (run := runtime.driver.history.run_at(other_id, date)) is None:
                    continue
                known = work.get((other_id, run.key), ())
                if known is not None and not reached <= set(known):
                    work[other_id, run.key] = {*reached, *known}
                    todo.append((other_id, run.key, reached, left - 1))
            if count % _RUNS_PER_DELETE == 0:
                await asyncio.sleep(0)

    async def _follow_subdags(self, work: Work) -> None:
        """Add the SubDAGs of these tasks; and for a SubDAG's tasks, its operator and all that follows that."""
        history, entries = self._runtime.driver.history, self._runtime.catalog.entries
        todo = [(*key, names) for key, names in work.items()]
        for dag_id, key, names in todo:
            spec = entries[dag_id].dag.spec
            if not (spec.subdags or spec.parent) or (row := history.run_by_key(key)) is None:
                continue
            for task_id, child in spec.subdags.items():
                run = history.run_at(child, row.logical_date) if names is None or task_id in names else None
                if run is not None and work.get((child, run.key), ()) is not None:
                    await self._dag(child, current=False)
                    work[child, run.key] = None
                    todo.append((child, run.key, None))
            if spec.parent is not None and (run := history.run_at(spec.parent, row.logical_date)):
                parent = (await self._dag(spec.parent, current=False)).dag
                own = [task_id for task_id, child in parent.spec.subdags.items() if child == dag_id]
                reached = select_tasks(parent, own, None, upstream=False, downstream=True) or set()
                if (
                    own
                    and (known := work.get((spec.parent, run.key), ())) is not None
                    and own[0] not in known
                ):
                    work[spec.parent, run.key] = {*reached, *known}
                    todo.append((spec.parent, run.key, reached - {*own}))


def _is_among(row: TaskRow, wanted: Collection[TaskKey] | None) -> bool:
    return not row.is_surplus and (wanted is None or row.task_id in wanted or row.key in wanted)


def _remove_logs(home: str, keys: list[int]) -> None:
    by_folder: dict[str, set[str]] = {}
    for key in keys:
        by_folder.setdefault(os.path.dirname(log_prefix(home, key)), set()).add(str(key))
    for folder, names in by_folder.items():
        with suppress(FileNotFoundError):
            for name in os.listdir(folder):
                if name.partition(".")[0] in names:
                    os.remove(f"{folder}/{name}")
