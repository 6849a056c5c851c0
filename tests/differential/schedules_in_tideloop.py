"""What our timetables make of the random schedules, held against Airflow's answers."""

from unittest import mock

from tideloop import engine
from tideloop.engine.model import dialects
from tideloop.engine.model.clock import Clock
from tideloop.engine.model.instants import to_micros

from . import schedules
from .comparison import Difference
from .marks import Mark


def ask(airflow, case):
    dialect = getattr(dialects, f"AIRFLOW_{airflow}")
    timetable = schedules.timetable_of(case, engine).in_dialect(dialect)
    restriction = engine.TimeRestriction(case.start, case.end, case.catchup)
    with mock.patch.object(Clock, "wall", lambda _: to_micros(case.now)):
        return schedules.answer(case, timetable, restriction, case.now)


def compare(airflow, seed, theirs):
    """The marks and the faults of one seed."""
    case = schedules.generate(seed)
    ours = ask(airflow, case)
    if ours.items() <= theirs.items():
        return set(), []
    if "slips" in theirs:
        return {Mark[name] for name in theirs["slips"]}, []
    return set(), [Difference("schedule", case, theirs, ours)]
