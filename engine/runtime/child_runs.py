"""Runs that a task starts: of another DAG, or of its SubDAG."""

from __future__ import annotations

import json
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

import msgspec

from ..model.errors import AirflowException, DagNotFound, nearest
from ..model.instants import maybe_datetime, to_datetime
from ..model.records import RunRequest, RunRow
from ..model.states import FAILURES, RunState, RunType, TaskState
from ..store import writes
from . import edits as repairs
from .catalog import Entry
from .driver import Driver
from .manual_runs import create_run, encode_conf

if TYPE_CHECKING:
    from .dispatch import Dispatcher


async def start(
    dispatcher: Dispatcher, parent: RunRow, asked: Any, require_current: Callable[[], None]
) -> RunRow:
    """The run is durable when this returns."""
    request, driver = msgspec.convert(asked, RunRequest), dispatcher.driver
    if (entry := await dispatcher.find_dag(request.dag_id)) is None:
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
        if not request.is_subdag:
            _clear(driver, old, frozenset(TaskState), is_test)
        elif old.state is not RunState.SUCCESS:
            _clear(driver, old, FAILURES if old.state is RunState.FAILED else (), is_test)
        row = old
    elif request.is_subdag:
        row = _add_subdag_run(dispatcher, entry, parent, request.conf)
    else:
        conf, moment = json.loads(request.conf), maybe_datetime(date)
        row = (await create_run(dispatcher.planner, entry, conf, request.run_id, moment, is_test)).row
    if request.note:
        driver.write(writes.SaveNote(row.key, "", -1, request.note))
    await driver.committed()
    return driver.history.run_by_key(row.key) or row


async def _existing(dispatcher: Dispatcher, request: RunRequest, date: int | None) -> RunRow | None:
    driver, dag_id = dispatcher.driver, request.dag_id
    while True:
        row = (request.run_id and driver.history.run(dag_id, request.run_id)) or driver.history.run_at(
            dag_id, date
        )
        is_coming = any(
            dispatcher.planner.is_uncommitted(dag_id, name) for name in (request.run_id, date) if name
        )
        if repairs.is_in_reach(driver, row.key) if row else not is_coming:
            return row
        await driver.committed()


def _clear(driver: Driver, row: RunRow, states: Container[TaskState | None], is_test: bool) -> None:
    rows = repairs.current_rows(driver, row.key)
    chosen = [task.key for task in rows if task.state in states and not task.is_surplus]
    repairs.overrule(driver, row.key, rows, dict.fromkeys(chosen), is_test=is_test)


def _add_subdag_run(dispatcher: Dispatcher, entry: Entry, parent: RunRow, conf: str) -> RunRow:
    """It has its parent's dates."""
    planner, date = dispatcher.planner, parent.date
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
