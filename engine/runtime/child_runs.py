"""Runs that a task starts: of another DAG, or of its SubDAG."""

from __future__ import annotations

import json
from collections.abc import Callable, Container
from typing import TYPE_CHECKING

from ..model.errors import AirflowException, DagNotFound, nearest
from ..model.instants import maybe_datetime, to_datetime
from ..model.records import RunRequest, RunRow
from ..model.states import FAILURES, RunState, RunType, TaskState
from ..store import writes
from . import receipts
from .catalog import Entry
from .driver import Driver
from .edits import edit_run, is_in_reach
from .manual_runs import create_run, encode_conf

if TYPE_CHECKING:
    from .dispatch import Dispatcher


async def start(
    dispatcher: Dispatcher, parent: RunRow, request: RunRequest, require_current: Callable[[], None]
) -> RunRow:
    """Create the run that a task asks for, or have the existing one run again. It is durable on return."""
    driver = dispatcher.driver
    entry = await dispatcher.find_dag(request.dag_id)
    if entry is None:
        hint = nearest(request.dag_id, dispatcher.catalog.entries)
        raise DagNotFound(f"There is no DAG {request.dag_id!r} to trigger, or its file does not load.{hint}")
    if request.refuses_paused and entry.is_paused:
        raise AirflowException(f"The DAG {request.dag_id!r} is paused. Unpause it.")
    date = parent.date if request.is_subdag else request.logical_date
    # With no daemon, nothing else would run the child that a `dags test` waits for.
    is_test = parent.is_test and request.is_awaited
    old = await _existing(dispatcher, request, date) if request.resets or request.is_subdag else None
    require_current()
    if old is not None:
        await _run_again(driver, old, request.is_subdag, is_test)
        row = old
    elif request.is_subdag:
        row = _add_subdag_run(dispatcher, entry, parent, request.conf)
    else:
        conf = json.loads(request.conf)
        run = await create_run(
            dispatcher.planner,
            entry,
            conf,
            request.run_id,
            maybe_datetime(date),
            is_test,
            run_after=request.run_after,
        )
        row = run.row
    if old is None:
        row.caller = parent.caller
    receipts.issue_pending(row.key)
    if request.note:
        driver.write(writes.SaveNote(row.key, "", -1, request.note))
    await driver.committed()
    return driver.history.run_by_key(row.key) or row


async def _existing(dispatcher: Dispatcher, request: RunRequest, date: int | None) -> RunRow | None:
    """Find the run with the request's id or date, waiting for any commit that would change the answer."""
    driver = dispatcher.driver
    dag_id = request.dag_id
    names = [name for name in (request.run_id, date) if name]
    while True:
        row = driver.history.run(dag_id, request.run_id) if request.run_id else None
        row = row or driver.history.run_at(dag_id, date)
        if row is not None and is_in_reach(driver, row.key):
            return row
        if row is None and not any(dispatcher.planner.is_uncommitted(dag_id, name) for name in names):
            return None
        await driver.committed()


async def _run_again(driver: Driver, old: RunRow, is_subdag: bool, is_test: bool) -> None:
    """Clear a triggered run whole. Of a SubDAG's run, clear only the tasks that made it fail."""
    states: Container[TaskState | None]
    if not is_subdag:
        states = frozenset(TaskState)
    elif old.state is RunState.SUCCESS:
        return
    elif old.state is RunState.FAILED:
        states = FAILURES
    else:
        states = ()
    async with edit_run(driver, old.key) as edit:
        edit.clear((task for task in edit.tasks if task.state in states and not task.is_surplus), is_test)


def _add_subdag_run(dispatcher: Dispatcher, entry: Entry, parent: RunRow, conf: str) -> RunRow:
    """Create a SubDAG's run, with the dates of its parent."""
    planner = dispatcher.planner
    date = parent.date
    row = RunRow(
        planner.take_key(),
        entry.dag.spec.dag_id,
        f"{RunType.SCHEDULED}__{to_datetime(date).isoformat()}",
        RunType.SCHEDULED,
        date,
        parent.interval_start,
        parent.interval_end,
        parent.run_after,
        planner.now(),
        encode_conf(entry, json.loads(conf)),
        parent.is_test,
    )
    return planner.add(entry.plan, row).row
