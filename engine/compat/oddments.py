"""Small Airflow objects that have no counterpart in the native API."""

import os
from typing import Any, NamedTuple

from ..authoring.configuration import conf
from ..authoring.host import current_host
from ..model.dialects import RELEASES
from ..model.states import FAILURES, FINISHED, RUN_ENDED, RunState, TaskState

VERSION = RELEASES[current_host().settings.airflow_version or 3]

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


AIRFLOW_HOME = os.environ.get("AIRFLOW_HOME") or conf.get(
    "core", "airflow_home", current_host().settings.home
)
DAGS_FOLDER, PLUGINS_FOLDER = (conf.get("core", name, None) for name in ("dags_folder", "plugins_folder"))


class RemovedInAirflow3Warning(DeprecationWarning):
    """DAG files import this to silence it."""


def get_hostname() -> str:
    return os.uname().nodename


class ParsingContext(NamedTuple):
    """Always empty, so that a file declares all its DAGs: one load serves many tasks."""

    dag_id: str | None = None
    task_id: str | None = None


class AssetWatcher:
    """An asset refuses its `watchers` by name, and says what to do instead."""

    def __init__(self, name: str, trigger: object) -> None:
        self.name, self.trigger = name, trigger
