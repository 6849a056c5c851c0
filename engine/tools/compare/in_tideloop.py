"""Tideloop's side of a comparison. It is run as a program, and reads its request from standard input."""

import hashlib
import inspect
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from ...authoring.dag import DAG
from ...authoring.expansions import GroupArgument
from ...authoring.host import Host, process_wide
from ...authoring.operator import BaseOperator
from ...authoring.placeholders import Mappable
from ...execution.context import TaskContext
from ...execution.instances import DagRun, TaskInstance
from ...executors.process.loads import load_timeout_message
from ...loading.discovery import Finder
from ...loading.due_runs import due_runs, latest_due
from ...loading.importer import Importer, load_and_describe
from ...model.errors import ParamValidationError
from ...model.instants import to_datetime, to_micros, to_pendulum
from ...model.records import RunRow, TaskRow
from ...model.requests.base import Answer, Request, handles
from ...model.requests.runs import GetPreviousRun, GetPreviousScheduledRun
from ...model.settings import Settings, export_environment, load_settings
from ...model.specs import DagSpec
from ...model.states import RunState, RunType
from ...model.time_limit import time_limit
from ...store.snapshot import take_snapshot
from ..home_copy import HomeCopy
from .probe.forking import outline_files
from .probe.outline import Side, keep_from_xcoms, pull_no_xcom

_COUNTING_SECONDS = 2.0


class _CopyHost(HomeCopy, Host):
    """A home with the real one's Variables and connections, in which nothing has run."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(take_snapshot(settings.store_file, settings.key_file))
        self.settings = settings

    def write(self, text: bytes | str) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """What a file prints is no part of the comparison."""

    def ask(self, request: Request[Answer]) -> Answer:
        return self.answer(request)

    @handles(GetPreviousRun)
    def _previous_run(self, request: GetPreviousRun) -> None:
        return None

    @handles(GetPreviousScheduledRun)
    def _previous_scheduled_run(self, request: GetPreviousScheduledRun) -> None:
        return None


class _Tideloop(Side):
    def __init__(self, request: dict[str, Any], host: _CopyHost, importer: Importer) -> None:
        super().__init__(datetime.fromisoformat(request["now"]))
        self._folder: str = request["folder"]
        self._latest: dict[str, list[int] | None] | None = request["latest"]
        """When two folders are compared: by DAG, the interval of the latest run under the old one."""
        self._host = host
        self._importer = importer
        self._specs: dict[str, DagSpec] = {}

    def files(self) -> list[str]:
        return Finder(self._folder, self._host.settings).find()

    def load(self, path: str) -> tuple[list[Any], str | None]:
        settings = self._host.settings
        with time_limit(settings.load_timeout, load_timeout_message(settings)):
            dags, specs, error = load_and_describe(self._importer, path)
        self._specs = {spec.dag_id: spec for spec in specs}
        for dag in dags.values():
            dag.resolve_template_files()
        return list(dags.values()), error and error.partition("\n")[0].removeprefix(f"{path}:").lstrip(
            "0123456789: "
        )

    def runs(self, dag: DAG, since: datetime | None) -> Iterator[Any]:
        restriction = dag.tl_restriction()
        if since is not None:
            earliest = max(since, restriction.earliest or since)
            restriction = restriction._replace(earliest=to_pendulum(to_micros(earliest)), catchup=True)
        return dag.tl_infos(restriction)

    def assets(self, dag: DAG) -> Any:
        return dag.tl_asset_condition

    def context(self, task: BaseOperator) -> TaskContext:
        start, end = map(to_micros, self.interval)
        row = RunRow(0, task.dag_id, self.run_id, RunType.SCHEDULED, start, start, end, end, end)
        row.state = RunState.RUNNING
        row.started_at = end
        run = DagRun.from_row(task.dag, row, self._host)
        context = TaskContext(TaskInstance.from_row(task, TaskRow(0, task.task_id, -1, try_number=1), run))
        try:
            context["params"]
        except (
            ParamValidationError
        ):  # Whoever triggers a run has to give one, and the others can still be shown.
            context["params"] = task.dag.params.dump() | task.params.dump()
        return context

    def secrets(self) -> list[tuple[str | None, Any]]:
        return [(None, secret) for secret in self._host.masker.secrets()]

    def more_about(self, dag: DAG) -> dict[str, Any]:
        """Add what only another folder in Tideloop can be held against."""
        if self._latest is None:
            return {}
        spec = self._specs[dag.dag_id]
        latest = self._latest.get(dag.dag_id)
        now = to_micros(self.now)
        due = due_runs(dag, spec, now, _COUNTING_SECONDS, (latest[0], latest[1]) if latest else None)
        dates = [to_datetime(slot.start).isoformat() for slot in (due.first, due.last) if slot]
        return {
            "schedule": spec.schedule.summary,
            "latest": latest_due(dag, spec, now, _COUNTING_SECONDS),
            "due": {"runs": due.runs, "is_lower_bound": due.is_lower_bound, "dates": dates},
            "code": {task.task_id: _digest_of_code(task) for task in dag.tasks},
        }


def _digest_of_code(task: BaseOperator) -> str | None:
    with suppress(OSError, TypeError, AttributeError):
        function: Any = getattr(task, "python_callable", None) or task.operator_class.execute
        return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:8]
    return None


def main(request: dict[str, Any]) -> None:
    folder: str = request["folder"]
    settings = load_settings(dags_folder=folder, airflow_version=request["airflow_version"])
    export_environment(settings)
    host = _CopyHost(settings)
    process_wide.append(host)
    keep_from_xcoms(Mappable, GroupArgument)
    TaskInstance.xcom_pull = pull_no_xcom  # pyright: ignore[reportAttributeAccessIssue]
    importer = Importer(settings.import_folders(folder if os.path.isdir(folder) else os.path.dirname(folder)))
    with importer.installed():
        outline_files(_Tideloop(request, host, importer), request)


if __name__ == "__main__":
    main(json.load(sys.stdin))
