"""The inside of a plugin's own process, which calls its listeners for all that no attempt's process tells them."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn

from ...authoring.assets import Asset, AssetAlias
from ...authoring.dag import DAG
from ...execution.instances import DagRun, TaskInstance
from ...execution.listeners import Listeners, SchedulerJobRunner
from ...execution.stand_ins import OtherDag, task_of
from ...loading.importer import Importer, load_and_describe
from ...model.files import Signature, signature
from ...model.records import RunRow
from ...model.requests.listening import Hook, Notice, ReportListenerFailure, TakeNotice
from .host import ProcessHost
from .importing import install_importer
from .loads import ServeListeners

_FILES_KEPT = 64


def serve_listeners(host: ProcessHost, job: ServeListeners) -> NoReturn:
    """Pass notices on until the engine stops, or the plugin is edited."""
    importer = install_importer(host, job.source)
    listeners = Listeners([job.source.path], host)
    for name in listeners.unsupported:
        host.ask(ReportListenerFailure(f"Tideloop does not support the hook {name}, and never calls it."))
    while True:
        notice = host.ask(TakeNotice(listeners.hooks))
        listeners.call(notice.hook, **_arguments(notice, host, importer))
        if notice.hook is Hook.STOPPING:
            host.leave()


def _arguments(notice: Notice, host: ProcessHost, importer: Importer) -> dict[str, Any]:
    """Make every argument that the hook has in Airflow 2 or 3."""
    if notice.run is not None:
        dag: Any = _LazyDag(notice, notice.run, partial(_dags_in, importer, notice.file))
        run = DagRun.from_row(dag, notice.run, host)
        row = notice.task
        if row is None:
            return {"dag_run": run, "msg": notice.text}
        ti = TaskInstance.from_row(task_of(dag, run.dag_id, row.task_id), row, run)
        return {"previous_state": notice.previous_state, "task_instance": ti, "error": row.reason}
    if notice.asset is not None:
        return _asset_arguments(notice)
    if notice.file:
        return {"filename": notice.file, "stacktrace": notice.text}
    return {"component": SchedulerJobRunner()}


def _asset_arguments(notice: Notice) -> dict[str, Any]:
    known = notice.asset
    assert known is not None
    asset = Asset(known.name, known.uri, group=known.group, extra=json.loads(known.extra))
    row = notice.event
    event = row and SimpleNamespace(
        asset=asset,
        extra=json.loads(row.extra),
        source_dag_id=row.dag_id,
        source_task_id=row.task_id,
        source_run_id=row.run_id,
        source_map_index=None if row.task_id is None else row.map_index,
        source_aliases=[
            AssetAlias(term.removeprefix("alias:")) for term in row.terms if term.startswith("alias:")
        ],
        partition_key=None,
        partition_date=None,
    )
    return {"asset": asset, "dataset": asset, "asset_event": event}


@lru_cache(_FILES_KEPT)
def _dags_in(importer: Importer, path: str, _version: Signature) -> dict[str, DAG]:
    return load_and_describe(importer, path).dags


class _LazyDag(OtherDag):
    """A run's DAG. Its file is loaded only when a listener looks inside, which most never do."""

    def __init__(self, notice: Notice, run: RunRow, load: Callable[..., dict[str, DAG]]) -> None:
        self.dag_id = run.dag_id
        self.fileloc = notice.file
        self.tl_dialect = notice.dialect
        self._load = partial(load, signature(notice.file))

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return DAG if self.dag_id in self._load() else OtherDag

    def __getattr__(self, name: str) -> Any:
        dag = None if name.startswith("__") else self._load().get(self.dag_id)
        return super().__getattr__(name) if dag is None else getattr(dag, name)
