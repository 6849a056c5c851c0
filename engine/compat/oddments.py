"""Small Airflow objects that have no counterpart in the native API."""

from typing import Any

from ..authoring.host import current_host
from ..model.errors import DefinitionError
from ..model.states import FAILURES, FINISHED, RUN_ENDED, RunState, TaskState

VERSION = "2.11.2" if current_host().settings.airflow_version == 2 else "3.3.2"

_MEMBERS: dict[str, Any] = {
    **TaskState.__members__,
    "NONE": None,
    "task_states": (None, *TaskState),
    "dag_states": tuple(RunState),
    "finished": FINISHED,
    "unfinished": frozenset({None, *TaskState}) - FINISHED,
    "finished_dr_states": RUN_ENDED,
    "failed_states": FAILURES,
    "success_states": frozenset({TaskState.SUCCESS, TaskState.SKIPPED}),
}
State = type("State", (), _MEMBERS)


class AirflowPlugin:
    """Timetables need no registering here, so a plugin that only lists them has nothing to do."""

    def __init_subclass__(cls) -> None:
        for name in ("macros", "listeners", "priority_weight_strategies", "executors"):
            if getattr(cls, name, None):
                raise DefinitionError(
                    f"The plugin {cls.__name__} sets {name}, which Tideloop does not support."
                )
