"""Answering the engine's questions about users' own timetables, in a process that has loaded their file."""

from typing import NoReturn

from ..authoring.dag import DAG
from ..authoring.host import Host
from ..model.errors import describe, format_error, storable
from ..model.requests.timetables import IsPeriodic, ManualSpan, NextSlot, Question, RunId, TakeQuestion
from ..model.states import RunType
from ..timetables.base import Bounds, UserTimetable


def serve_timetables(host: Host, dags: dict[str, DAG], load_error: str | None) -> NoReturn:
    """Answer questions until the engine ends this process."""
    reply = TakeQuestion()
    while True:
        question = host.ask(reply)
        if question.dag_id not in dags:
            reply = TakeQuestion(error=load_error or "This time its file did not declare the DAG.")
            continue
        try:
            reply = TakeQuestion(_answer(UserTimetable(dags[question.dag_id].timetable), question))
        except BaseException as error:  # It may call sys.exit().
            reply = TakeQuestion(error=storable(f"{describe(error)}\n{format_error(error)}".rstrip()))


def _answer(timetable: UserTimetable, question: Question) -> object:
    match question:
        case IsPeriodic():
            return bool(timetable.periodic)
        case NextSlot(_, last, bounds, now):
            return timetable.next_slot(last, Bounds(*bounds), now)
        case ManualSpan(_, at):
            return timetable.manual_span(at)
        case RunId(_, run_type, covered, dates):
            run_id = timetable.run_id(RunType(run_type), covered, **dates)
            return None if run_id is None else storable(str(run_id))
