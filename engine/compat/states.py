"""The groupings of states in `airflow.utils.state`."""

from enum import StrEnum
from typing import Any

from ..model.states import FAILURES, FINISHED, RUN_ENDED, RunState, TaskState

_COLORS: dict[str | None, str] = {
    None: "lightblue",
    TaskState.SCHEDULED: "tan",
    TaskState.QUEUED: "gray",
    TaskState.RUNNING: "lime",
    TaskState.UP_FOR_RETRY: "gold",
    TaskState.UP_FOR_RESCHEDULE: "turquoise",
    TaskState.DEFERRED: "mediumpurple",
    TaskState.AWAITING_INPUT: "darkorange",
    TaskState.RESTARTING: "violet",
    TaskState.SUCCESS: "green",
    TaskState.FAILED: "red",
    TaskState.UPSTREAM_FAILED: "orange",
    TaskState.SKIPPED: "hotpink",
    TaskState.REMOVED: "lightgrey",
}


def _color(state: str | None) -> str:
    return _COLORS.get(state, "white")


def _text_color(state: str | None) -> str:
    return "white" if state in (TaskState.SUCCESS, TaskState.FAILED) else "black"


_MEMBERS: dict[str, Any] = {
    **TaskState.__members__,
    "NONE": None,
    # No task is ever in this, but files list it among the states that they look for.
    "SHUTDOWN": "shutdown",
    "task_states": (None, *TaskState),
    "dag_states": tuple(RunState),
    "finished": FINISHED,
    "unfinished": frozenset({None, *TaskState}) - FINISHED,
    "finished_dr_states": RUN_ENDED,
    "unfinished_dr_states": frozenset(RunState) - RUN_ENDED,
    "failed_states": FAILURES,
    "success_states": frozenset({TaskState.SUCCESS, TaskState.SKIPPED}),
    "adoptable_states": frozenset({TaskState.QUEUED, TaskState.RUNNING, TaskState.RESTARTING}),
    "terminating_states": frozenset({"shutdown", TaskState.RESTARTING}),
    "state_color": _COLORS,
    "color": staticmethod(_color),
    "color_fg": staticmethod(_text_color),
}
State = type("State", (), _MEMBERS)

_UNDER_WAY = set(TaskState) - FINISHED - {TaskState.RUNNING}
TerminalTIState = StrEnum("TerminalTIState", [state.name for state in TaskState if state in FINISHED])
IntermediateTIState = StrEnum(
    "IntermediateTIState", [state.name for state in TaskState if state in _UNDER_WAY]
)
JobState = StrEnum("JobState", ["RUNNING", "SUCCESS", "RESTARTING", "FAILED"])
