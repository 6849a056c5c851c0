"""Commands for tasks and callbacks that steer runs, as Airflow 2 lets them through its database."""

import json
from collections.abc import Mapping
from typing import Any

from ..model.errors import AirflowBadRequest
from ..model.instants import maybe_datetime
from ..model.records import RunRow, TaskRow
from ..model.states import FINISHED, RUN_ENDED, RunState, RunType, TaskState
from ..runtime import edits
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
        key = await self._prepare(run)
        async with self._backend.edit_run(key) as edit:
            task = self._find.task(self._find.run(run), task_id, map_index)
            if task.state is state:
                return False
            reason = f"The task was set to {state}." if state else None
            edit.set_task_state(task, state, reason)
        await self._runtime.driver.committed()
        return True

    @command
    async def set_run_state(self, run: RunRef, state: RunState) -> None:
        """End a run without marking its tasks, or take up again one that has ended."""
        state = member(RunState, state)
        key = await self._prepare(run)
        async with self._backend.edit_run(key) as edit:
            if self._find.run(run).state is state:
                return
            if state in RUN_ENDED:
                edit.end(state)
            else:
                edit.take_up()
        await self._runtime.driver.committed()

    @command
    async def set_run_conf(self, run: RunRef, conf: Mapping[str, Any] | None) -> None:
        """Replace a run's conf, for the attempts that start from now on."""
        key = await self._prepare(run)
        async with self._backend.edit_run(key) as edit:
            entry = self._runtime.catalog.entries[self._find.run(run).dag_id]
            text = encode_conf(entry, conf)
            edit.set_conf(text if entry.given is None else entry.given.tl_complete_conf(text))
        await self._runtime.driver.committed()

    @command_once
    async def add_run(self, wanted: RunRow) -> RunRow:
        """Create a run of any type, with the id, dates and conf of this row."""
        driver = self._runtime.driver
        is_for_later = wanted.run_after > driver.clock.wall() and wanted.run_after != wanted.logical_date
        run = await create_run(
            self._runtime.planner,
            await self._find.dag(wanted.dag_id),
            json.loads(wanted.conf),
            wanted.run_id or None,
            maybe_datetime(wanted.logical_date),
            run_type=RunType(wanted.run_type),
            run_after=wanted.run_after if is_for_later else None,
        )
        if wanted.interval_start is not None:
            run.row.interval_start = wanted.interval_start
            run.row.interval_end = wanted.interval_end
        if wanted.state in RUN_ENDED:
            run.row.started_at = wanted.started_at
            edits.end_run(driver, run, wanted.state)
        await self._backend.commit()
        return run.row

    @command
    async def put_xcoms(self, run: RunRef, task_id: str, texts: dict[str, str], map_index: int = -1) -> None:
        """Store encoded values as a task instance's XComs."""
        driver = self._runtime.driver
        row = self._find.run(run)
        driver.xcoms.put(TaskRow(row.key, task_id, map_index), texts)
        await self._backend.commit()
        if not edits.is_in_core(driver, row.key):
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

    async def _prepare(self, run: RunRef) -> int:
        """Have a run's DAG known, and what has happened to the run so far stored. Return its key."""
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        await self._runtime.driver.committed()
        return row.key


def _settable(state: str | None) -> TaskState | None:
    """Check that a task may be given this state from outside. One that only asks for a run becomes None."""
    if state is None or state in _RERUN:
        return None
    chosen = member(TaskState, state)
    if chosen not in FINISHED and chosen is not TaskState.UP_FOR_RETRY:
        raise AirflowBadRequest(
            f"A task cannot be set to {chosen}, which only its own attempt brings about. "
            "To have it run, set its state to None."
        )
    return chosen
