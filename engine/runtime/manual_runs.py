"""Runs that someone asks for: their ids, dates and conf."""

import json
import re
from datetime import UTC, datetime

from ..core.runs import tasks_outside_their_dates
from ..core.state import Run
from ..model.conf import Conf, conf_text
from ..model.errors import AlreadyExists, BadRunId, DateOutOfRange
from ..model.instants import Micros, maybe_micros, to_datetime
from ..model.schemas import checked_conf
from ..model.specs import DagSpec
from ..model.states import RunType
from ..timetables.base import BuiltinTimetable, Span
from .catalog import Entry
from .planner import Planner

_RUN_ID = re.compile(r"(?!(\.\.?|~)$)[\w.~:+-]{1,250}")  # alone, those three mean something else in a URL
_RESERVED = tuple(f"{kind}__" for kind in RunType if kind is not RunType.MANUAL)


async def create_run(
    planner: Planner,
    entry: Entry,
    conf: Conf | None,
    run_id: str | None,
    logical_date: datetime | None,
    is_test: bool = False,
    run_type: RunType = RunType.MANUAL,
    may_be_empty: bool = True,
    run_after: Micros | None = None,
) -> Run:
    """Create a run, with the dates and id that its DAG's version of Airflow would give it. It is not committed yet.

    One whose date leaves it no task is refused, unless it `may_be_empty`. With `run_after` it waits until then.
    """
    spec = entry.dag.spec
    text = encode_conf(entry, conf)
    if run_id is not None:
        _check_run_id(run_id, run_type)
    if logical_date is not None and logical_date.tzinfo is None:
        logical_date = logical_date.replace(tzinfo=UTC)
    now = planner.now()
    given = maybe_micros(logical_date)
    is_airflow_3 = spec.dialect.airflow == 3
    has_date = given is not None or is_test or not is_airflow_3
    # Airflow 3 takes a manual run's interval and id from the moment of the trigger, and 2 from its date.
    due = now if run_after is None else run_after
    moment = due if given is None or (is_airflow_3 and not is_test) else given

    def infer(timetable: BuiltinTimetable) -> tuple[Span, str | None]:
        covered = timetable.manual_span(moment)
        return covered, timetable.run_id(RunType.MANUAL, covered, logical_date=given or due, run_after=moment)

    covered, own_id = await planner.consult(entry, infer) if has_date else (None, None)
    if moment == due and given != due:
        moment = _unused_moment(planner, entry, run_after, now)
    named_for = logical_date if logical_date is not None and moment == given else to_datetime(moment)
    date = given
    if date is None and has_date:
        date = moment
    run_id = run_id or own_id or _manual_id(named_for)
    if date is not None and not may_be_empty:
        _require_tasks(spec, date, run_type)
    stored_after = moment if run_after is None else run_after
    try:
        run = planner.trigger(entry, run_id, date, covered, stored_after, text, is_test, due > now)
    except AlreadyExists:
        await planner.wait_until_stored()  # Whoever hears that the run exists can then find it.
        raise
    run.row.run_type = run_type
    planner.claim(entry.plan, run.row)  # again, since the schedule keeps clear of the ids of its own type
    return run


def _require_tasks(spec: DagSpec, date: Micros, run_type: RunType) -> None:
    if not spec.tasks or len(tasks_outside_their_dates(spec, date, run_type)) < len(spec.tasks):
        return
    start, end = spec.schedule.earliest, spec.schedule.latest
    if start is not None and date < start:
        where = f"before the start_date of the DAG {spec.dag_id!r}, {to_datetime(start).isoformat()}"
    elif end is not None and date > end:
        where = f"after the end_date of the DAG {spec.dag_id!r}, {to_datetime(end).isoformat()}"
    else:
        where = f"outside the start_date and end_date of each task of the DAG {spec.dag_id!r}"
    raise DateOutOfRange(
        f"The logical date {to_datetime(date).isoformat()} is {where}, so no task would run. "
        "Choose another date, or backfill this one."
    )


def _check_run_id(run_id: str, run_type: RunType) -> None:
    is_reserved = run_type is RunType.MANUAL and run_id.startswith(_RESERVED)
    if is_reserved or not _RUN_ID.fullmatch(run_id):
        raise BadRunId(
            f"The run id {run_id!r:.260} cannot be used. It takes up to 250 letters, digits and _ . ~ : + -, "
            f"and must not be . or .. or ~ alone, nor start with {' or '.join(_RESERVED[:2])}."
        )


def _unused_moment(planner: Planner, entry: Entry, run_after: Micros | None, now: Micros) -> Micros:
    """Take the first moment from `run_after`, or else from now, that names no run.

    Two triggers can share a microsecond, but not a date.
    """
    dag_id = entry.dag.spec.dag_id
    moment = max(now, entry.plan.last_trigger + 1) if run_after is None else run_after
    while not planner.is_free(dag_id, moment, _manual_id(to_datetime(moment))):
        moment += 1
    if run_after is None:
        entry.plan.last_trigger = moment
    return moment


def _manual_id(moment: datetime) -> str:
    return f"manual__{moment.isoformat()}"


def encode_conf(entry: Entry, conf: object) -> str:
    """Check a run's conf against the size limit and the DAG's params, and return it as JSON text."""
    text = conf_text(conf)
    if params := entry.dag.spec.params:
        return json.dumps(checked_conf(params, json.loads(text)))
    return text
