"""Commands for tasks and callbacks that steer runs, as Airflow 2 lets them through its database."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from ..model.errors import AirflowBadRequest
from ..model.instants import Micros, maybe_datetime
from ..model.records import RunRow, TaskRow
from ..model.states import FINISHED, RUN_ENDED, RunState, RunType, TaskState
from ..runtime import edits as repairs
from ..runtime.manual_runs import create_run, encode_conf
from ..store import writes
from .commands import Service, command, command_once
from .lookup import RunRef
from .selection import member

_RERUN = (TaskState.SCHEDULED, TaskState.QUEUED, TaskState.RESTARTING)
"""The states that only ask for a task to run, as having none does."""


class SteeringService(Service):
    @command
    async def set_task_state(
        self, run: RunRef, task_id: str, state: TaskState | None, map_index: int = -1
    ) -> bool:
        """Give one task instance a state, and return whether it had another.

        Unlike a mark, this clears no other task, and a run that has ended stays as it ended.
        """
        state = _settable(state)
        driver = self._runtime.driver
        stored = await self._reachable_run(run)
        row = self._find.task(stored, task_id, map_index)
        if row.state is state:
            return False
        reason = f"The task was set to {state}." if state else None
        now = driver.clock.wall()
        if (active := repairs.active_run(driver, stored.key)) is None:
            row.state = state
            row.reason = reason
            _date_finished(row, now)
            driver.write(writes.SaveRows(tasks=[row]))
        else:
            driver.core.set_states(active, {row.key: state}, reason, now)
            if row.key in active.tasks:
                _date_finished(active.tasks[row.key].row, now)
        await driver.committed()
        return True

    @command
    async def set_run_state(self, run: RunRef, state: RunState) -> None:
        """End a run without marking its tasks, or take up again one that has ended."""
        state = member(RunState, state)
        driver = self._runtime.driver
        row = await self._reachable_run(run)
        if row.state is state:
            return
        active = repairs.take_up(driver, row.key, repairs.current_rows(driver, row.key))
        if active is not None and state in RUN_ENDED:
            repairs.end_run(driver, active, state)
        await driver.committed()

    @command
    async def set_run_conf(self, run: RunRef, conf: Mapping[str, Any] | None) -> None:
        """Replace a run's conf, for the attempts that start from now on."""
        driver = self._runtime.driver
        row = await self._reachable_run(run)
        row.conf = encode_conf(self._runtime.catalog.entries[row.dag_id], conf)
        if (live := driver.core.runs.get(row.key)) is None:
            driver.write(writes.SaveRows(runs=[row]))
        else:
            driver.core.set_conf(live, row.conf)
        await driver.committed()

    @command_once
    async def add_run(self, fields: list[Any]) -> RunRow:
        """Create a run of any type, with the id, dates and conf in these fields of a `RunRow`."""
        wanted = msgspec.convert(fields, RunRow)
        driver = self._runtime.driver
        run = await create_run(
            self._runtime.planner,
            await self._find.dag(wanted.dag_id),
            json.loads(wanted.conf),
            wanted.run_id or None,
            maybe_datetime(wanted.logical_date),
            run_type=RunType(wanted.run_type),
        )
        if wanted.interval_start is not None:
            run.row.interval_start = wanted.interval_start
            run.row.interval_end = wanted.interval_end
        if wanted.state in RUN_ENDED:
            run.row.started_at = wanted.started_at
            repairs.end_run(driver, run, wanted.state)
        await driver.committed()
        return run.row

    @command
    async def put_xcoms(self, run: RunRef, task_id: str, texts: dict[str, str], map_index: int = -1) -> None:
        """Store encoded values as a task instance's XComs."""
        driver = self._runtime.driver
        row = self._find.run(run)
        driver.xcoms.put(TaskRow(row.key, task_id, map_index), texts)
        await driver.committed()
        if row.key not in driver.core.runs:
            driver.xcoms.forget_run(row.key)

    @command
    async def remove_xcoms(
        self, run: RunRef, task_id: str, map_index: int | None = None, key: str | None = None
    ) -> None:
        """Delete a task's XComs. None stands for any index, and any key."""
        driver = self._runtime.driver
        row = self._find.run(run)
        await driver.committed()  # or a value that is still on its way would be stored after the delete
        driver.xcoms.forget_values(row.key, task_id, map_index, key)
        await self._backend.write(writes.DeleteXComs(row.key, task_id, map_index, key))

    async def _reachable_run(self, run: RunRef) -> RunRow:
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        await self._runtime.driver.committed()  # so that the store has what has happened so far
        await repairs.reach(self._runtime.driver, row.key)
        return self._find.run(run)


def _settable(state: str | None) -> TaskState | None:
    if state is None or state in _RERUN:
        return None
    chosen = member(TaskState, state)
    if chosen not in FINISHED and chosen is not TaskState.UP_FOR_RETRY:
        raise AirflowBadRequest(
            f"A task cannot be set to {chosen}, which only its own attempt brings about. "
            "To have it run, set its state to None."
        )
    return chosen


def _date_finished(row: TaskRow, now: Micros) -> None:
    if row.state in FINISHED:
        row.started_at = row.started_at or now
        row.ended_at = row.ended_at or now
