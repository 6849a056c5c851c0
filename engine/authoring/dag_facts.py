"""What Airflow's DAGs tell about themselves. The engine reads none of it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from ..timetables.cron import PRESETS
from .computed import computed
from .configuration import conf

if TYPE_CHECKING:
    from .dag import DAG
    from .operator import BaseOperator


class DagFacts:
    allow_future_exec_dates = False
    allowed_run_types = None
    last_loaded = None
    partial = False
    pickle_id = None

    @property
    def _tl_dag(self) -> DAG:
        return cast("DAG", self)

    @computed
    def _dag_id(self) -> str:
        """Airflow 2's private name for the id, which the library gusty reads."""
        return self._tl_dag.dag_id

    @computed
    def safe_dag_id(self) -> str:
        return self._dag_id.replace(".", "__dot__")

    @computed
    def full_filepath(self) -> str:
        return self._tl_dag.fileloc

    @computed
    def relative_fileloc(self) -> Path | str:
        path = Path(self._tl_dag.fileloc)
        folder = conf.get("core", "dags_folder")
        relative = path.relative_to(folder) if path.is_relative_to(folder) else path
        return str(relative) if self._tl_dag.tl_dialect.airflow == 3 else relative

    @computed
    def filepath(self) -> str:
        return str(self.relative_fileloc)

    @computed
    def normalized_schedule_interval(self) -> Any:
        schedule = self._tl_dag.schedule_interval
        if not isinstance(schedule, str):
            return schedule
        return None if schedule == "@once" else PRESETS.get(schedule, schedule)

    @computed
    def has_on_failure_callback(self) -> bool:
        return self._tl_dag.on_failure_callback is not None

    @computed
    def has_on_success_callback(self) -> bool:
        return self._tl_dag.on_success_callback is not None

    @computed
    def task_count(self) -> int:
        return len(self._tl_dag.task_dict)

    @computed
    def teardowns(self) -> list[BaseOperator]:
        return [task for task in self._tl_dag.tasks if task.is_teardown]

    @computed
    def tasks_upstream_of_teardowns(self) -> list[BaseOperator]:
        return [
            task for teardown in self.teardowns for task in teardown.upstream_list if not task.is_teardown
        ]

    def get_default_view(self) -> str:
        return self._tl_dag.default_view

    def iter_invalid_owner_links(self) -> Iterator[tuple[str, str]]:
        for owner, link in self._tl_dag.owner_links.items():
            parts = urlsplit(link)
            if not (parts.path if parts.scheme == "mailto" else parts.scheme and parts.netloc):
                yield owner, link

    def get_tree_view(self) -> str:
        """Each path through the DAG, with a task a line."""
        lines: list[str] = []
        pending = [
            (0, task) for task in sorted(self._tl_dag.roots, key=lambda task: task.task_id, reverse=True)
        ]
        while pending:
            depth, task = pending.pop()
            lines.append(f"{'    ' * depth}{task}\n")
            pending += [(depth + 1, child) for child in reversed(task.downstream_list)]
        return "".join(lines)

    def tree_view(self) -> None:
        print(self.get_tree_view(), end="")
