"""`dag.test()`, and Airflow 2's `dag.run()` and `task.run()`."""

from __future__ import annotations

import re
from collections.abc import Generator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from ..authoring.arguments import NOTSET
from ..authoring.configuration import verify_settings
from ..authoring.dag import DAG
from ..authoring.defaults import in_default_zone
from ..authoring.host import HOST, current_host, now
from ..authoring.operator import BaseOperator
from ..authoring.secret_files import LocalFilesystemBackend
from ..authoring.secret_search import searched_first
from ..execution.instances import DagRun, TaskInstance
from ..model.errors import AirflowException
from ..model.instants import to_datetime, to_micros
from ..model.records import RunRow, TaskRow
from ..model.refusals import refusal
from ..model.requests.attempts import FreeSlots
from ..model.states import RunState, RunType
from ..timetables.base import builtin_form
from . import output
from .host import sandbox_host
from .instances import run_instance
from .sandbox import Sandbox
from .scheduled import ScheduledHost


class BackfillUnfinished(AirflowException):
    """A run of `dag.run()` has failed."""


def try_dag(dag: DAG, *args: Any, **kwargs: Any) -> DagRun:
    """`dag.test()`. Airflow 3 puts `run_after` before the arguments that the two share."""
    if args and dag.tl_dialect.airflow != 3:
        args = (kwargs.pop("run_after", None), *args)
    return _try_dag(dag, *args, **kwargs)


def _try_dag(
    dag: DAG,
    run_after: datetime | None = None,
    logical_date: datetime | None = NOTSET,
    run_conf: Mapping[str, Any] | None = None,
    conn_file_path: str | None = None,
    variable_file_path: str | None = None,
    use_executor: bool = False,
    mark_success_pattern: re.Pattern[str] | str | None = None,
    session: object = None,
    *,
    execution_date: datetime | None = None,
) -> DagRun:
    if logical_date is NOTSET or (logical_date is None and dag.tl_dialect.airflow != 3):
        logical_date = execution_date or now()
    wanted = _manual_run(dag, logical_date, run_after)
    with _testing(dag, use_executor, mark_success_pattern) as sandbox, ExitStack() as stack:
        if conn_file_path or variable_file_path:
            files = LocalFilesystemBackend(variable_file_path, conn_file_path)
            stack.enter_context(searched_first(files))
        row = sandbox.call(sandbox.engine.run_anew(wanted, run_conf, partial(_relay, sandbox)))
    return DagRun.from_row(dag, row, sandbox_host())


_try_dag.__qualname__ = "DAG.test"  # for Python's own error about an unknown argument


def _manual_run(dag: DAG, logical_date: datetime | None, run_after: datetime | None) -> RunRow:
    """Airflow 2 names a run for its logical date, and 3 for when it may start."""
    date = logical_date and to_micros(in_default_zone(logical_date))
    if run_after is None and dag.tl_dialect.airflow != 3:
        run_after = logical_date
    due = to_micros(in_default_zone(run_after or now()))
    start, end = (None, None) if date is None else builtin_form(dag.timetable).manual_span(date)
    run_id = f"{RunType.MANUAL}__{to_datetime(due).isoformat()}"
    return RunRow(0, dag.dag_id, run_id, RunType.MANUAL, date, start, end, due, to_micros(now()))


def backfill_dag(
    dag: DAG,
    start_date: datetime | None = None,
    end_date: datetime | None = None,
    mark_success: bool = False,
    local: bool = False,
    donot_pickle: bool = True,
    ignore_task_deps: bool = False,
    ignore_first_depends_on_past: bool = True,
    pool: str | None = None,
    delay_on_limit_secs: float = 1.0,
    verbose: bool = False,
    conf: Mapping[str, Any] | None = None,
    rerun_failed_tasks: bool = False,
    run_backwards: bool = False,
    run_at_least_once: bool = False,
    continue_on_failures: bool = False,
    disable_retry: bool = False,
    executor: object = None,
) -> None:
    """`dag.run()`: the schedule's dates, one after another. Its tasks run here, whatever the executor and pool."""
    if ignore_task_deps:
        raise refusal("DAG.run", "ignore_task_deps")
    start = start_date or dag.start_date or now()
    runs = _runs_between(dag, RunType.BACKFILL_JOB, start, end_date or now(), align=True)
    if run_at_least_once and not runs:
        runs = _runs_between(dag, RunType.BACKFILL_JOB, start, start, align=False)
    failed: list[str] = []
    with _testing(dag, False, ".*" if mark_success else None, not disable_retry) as sandbox:
        log = partial(_relay, sandbox)
        for wanted in reversed(runs) if run_backwards else runs:
            work = sandbox.engine.run_to_end(wanted, conf, rerun_failed_tasks, log)
            if (row := sandbox.call(work)).state is not RunState.SUCCESS:
                failed.append(row.run_id)
            if failed and not continue_on_failures:
                break
    if failed:
        raise BackfillUnfinished(f"Some task instances failed, in these runs: {', '.join(failed)}.")


def try_task(
    task: BaseOperator,
    start_date: datetime | None = None,
    end_date: datetime | None = None,
    ignore_first_depends_on_past: bool = True,
    wait_for_past_depends_before_skipping: bool = False,
    ignore_ti_state: bool = False,
    mark_success: bool = False,
    test_mode: bool = False,
    session: object = None,
) -> None:
    """`task.run()`: this task alone, at each of its DAG's dates in the range."""
    dag = task.dag
    start = start_date or task.start_date
    if start is None:
        raise AirflowException(f"The task {task.task_id!r} has no start_date. Pass one to run().")
    runs = _runs_between(dag, RunType.MANUAL, start, end_date or task.end_date or now(), align=False)
    for wanted in runs:
        run = dag.get_dagrun(to_datetime(wanted.date)) or DagRun.from_row(dag, wanted, sandbox_host())
        run_instance(
            TaskInstance.from_row(task, TaskRow(run.row.key, task.task_id), run),
            ignore_depends_on_past=ignore_first_depends_on_past and wanted is runs[0],
            ignore_ti_state=ignore_ti_state,
            mark_success=mark_success,
            test_mode=test_mode,
        )


def _runs_between(dag: DAG, kind: RunType, start: datetime, end: datetime, align: bool) -> list[RunRow]:
    runs: list[RunRow] = []
    for info in dag.iter_dagrun_infos_between(in_default_zone(start), in_default_zone(end), align=align):
        first, last = map(to_micros, info.data_interval)
        run_id = f"{kind}__{to_datetime(first).isoformat()}"
        runs.append(RunRow(0, dag.dag_id, run_id, kind, first, first, last, last, to_micros(now())))
    return runs


@contextmanager
def _testing(
    dag: DAG, use_executor: bool, marked: re.Pattern[str] | str | None, may_retry: bool = True
) -> Generator[Sandbox]:
    host = sandbox_host()
    verify_settings(host.settings)
    sandbox = host.sandbox
    if isinstance(caller := current_host(), ScheduledHost):  # a task tests another DAG
        caller.ask(FreeSlots())
    token = HOST.set(host)  # or an Engine in this process would answer
    try:
        if marked is not None:
            sandbox.marked[dag.dag_id] = re.compile(marked).fullmatch
        folders = host.settings.import_folders(dag.folder) if use_executor else None
        sandbox.adopt(dag, folders, may_retry)
        with output.shown(host.masker):
            yield sandbox
    finally:
        sandbox.marked.pop(dag.dag_id, None)
        HOST.reset(token)


def _relay(sandbox: Sandbox, text: str) -> None:
    """What triggers and tasks in other processes log."""
    sandbox.post(partial(sandbox_host().write, text))
