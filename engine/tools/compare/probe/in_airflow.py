"""Airflow's side of a comparison. Its home and its database are throw-away ones, with the real secrets copied in."""

from __future__ import annotations

import os
import sys
import uuid
from collections.abc import Iterator
from datetime import datetime
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .forking import outline_files
from .outline import Side, keep_from_xcoms, pull_no_xcom

_COPIED_TABLES = ("variable", "connection")
_OWN_BACKENDS = ("EnvironmentVariablesBackend", "MetastoreBackend")


def _find(*places: str) -> Any:
    """Get the first of these, each written as `module:name` below `airflow`, that this release has."""
    for place in places:
        module, _, name = place.partition(":")
        try:
            return getattr(import_module(f"airflow.{module}"), name)
        except (ImportError, AttributeError):
            continue
    raise ImportError(f"This release of Airflow has no airflow.{places[0]}.")


def _nothing(*_: object, **__: object) -> None:
    return None


class _Airflow(Side):
    def __init__(self, now: datetime, folder: str) -> None:
        super().__init__(now)
        self._folder = folder
        self._read: list[tuple[str | None, Any]] = []
        self._bag = _find("dag_processing.dagbag:DagBag", "models.dagbag:DagBag")
        self._moment = import_module("pendulum").instance
        for backend in _find("configuration:ensure_secrets_loaded")():
            self._note_reads(backend.__class__)

    def _note_reads(self, backend: Any) -> None:
        get_variable = backend.get_variable
        get_connection = backend.get_connection

        def read_variable(own: Any, key: str, *more: Any, **options: Any) -> Any:
            value = get_variable(own, key, *more, **options)
            self._read.append((key if backend.__name__ in _OWN_BACKENDS else None, value))
            return value

        def read_connection(own: Any, *more: Any, **options: Any) -> Any:
            found = get_connection(own, *more, **options)
            if found is not None:
                self._read += [(None, found.password), ("extra", found.extra)]
            return found

        backend.get_variable = read_variable
        backend.get_connection = read_connection

    def secrets(self) -> list[tuple[str | None, Any]]:
        return self._read

    def files(self) -> list[str]:
        is_safe = _find("configuration:conf").getboolean("core", "dag_discovery_safe_mode")
        return sorted(_find("utils.file:list_py_file_paths")(self._folder, safe_mode=is_safe))

    def load(self, path: str) -> tuple[list[Any], str | None]:
        bag = self._bag(path)
        errors = [str(error).strip().splitlines()[-1] for error in bag.import_errors.values()]
        return list(bag.dags.values()), "\n".join(errors) or None

    def runs(self, dag: Any, since: datetime | None) -> Iterator[Any]:
        timetable = self._timetable(dag)
        starts = [each.start_date for each in (dag, *dag.tasks) if each.start_date]
        ends = [task.end_date for task in dag.tasks]
        latest = dag.end_date or (max(ends) if ends and all(ends) else None)
        earliest = min(starts, default=None)
        if since is not None:
            earliest = max(since, earliest or since)
        restriction = _find("timetables.base:TimeRestriction")(
            earliest and self._moment(earliest), latest and self._moment(latest), dag.catchup or bool(since)
        )
        info = None
        while True:
            if hasattr(timetable, "next_dagrun_info_v2"):
                info = timetable.next_dagrun_info_v2(last_dagrun_info=info, restriction=restriction)
            else:
                last = info and info.data_interval
                info = timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)
            if info is None:
                return
            yield info

    def _timetable(self, dag: Any) -> Any:
        return dag.timetable


class _Airflow2(_Airflow):
    def __init__(self, now: datetime, folder: str) -> None:
        super().__init__(now, folder)
        self._instance = _find("models.taskinstance:TaskInstance")
        self._instance.xcom_pull = pull_no_xcom
        keep_from_xcoms(_find("models.xcom_arg:XComArg"), _find("models.expandinput:MappedArgument"))

    def assets(self, dag: Any) -> Any:
        return (
            getattr(dag.timetable, "dataset_condition", None)
            or getattr(dag, "dataset_triggers", None)
            or None
        )

    def context(self, task: Any) -> Any:
        start, end = map(self._moment, self.interval)
        run = _find("models.dagrun:DagRun")(
            dag_id=task.dag_id,
            run_id=self.run_id,
            execution_date=start,
            start_date=end,
            data_interval=(start, end),
            run_type="scheduled",
            external_trigger=False,
            conf={},
        )
        run.dag = task.dag
        ti = self._instance(task, run_id=self.run_id)
        ti.dag_run = run
        ti.get_dagrun = lambda *_, **__: run  # pyright: ignore[reportUnknownLambdaType]
        ti.try_number = 1
        # The number of a mapped task's instances is in the database only once its run has begun.
        task.__class__.get_mapped_ti_count = _nothing
        return ti.get_template_context()


class _Airflow3(_Airflow):
    def __init__(self, now: datetime, folder: str) -> None:
        super().__init__(now, folder)
        self._instance = _find("sdk.execution_time.task_runner:RuntimeTaskInstance")
        self._instance.xcom_pull = pull_no_xcom
        keep_from_xcoms(_find("sdk.definitions.xcom_arg:XComArg"))
        keep_from_xcoms(_find("sdk.definitions._internal.expandinput:MappedArgument"))
        # These would ask the API server.
        runner: Any = import_module("airflow.sdk.execution_time.task_runner")
        no_run = SimpleNamespace(
            start_date=None, end_date=None, data_interval_start=None, data_interval_end=None
        )
        runner.get_previous_dagrun_success = lambda _: no_run  # pyright: ignore[reportUnknownLambdaType]
        runner.InletEventsAccessors = runner.AssetStateStoreAccessors = _nothing
        process_params = runner.process_params

        def allow_missing_params(*arguments: Any, **_: object) -> Any:
            return process_params(*arguments, suppress_exception=True)

        runner.process_params = allow_missing_params
        accessors: Any = import_module("airflow.sdk.execution_time.context")
        accessors._set_variable = _find("models.variable:Variable").set

    def _timetable(self, dag: Any) -> Any:
        if hasattr(dag.timetable, "next_dagrun_info"):
            return dag.timetable
        return _find("serialization.encoders:coerce_to_core_timetable")(dag.timetable)

    def assets(self, dag: Any) -> Any:
        condition = getattr(dag.timetable, "asset_condition", None)
        return condition if condition and "Null" not in type(condition).__name__ else None

    def context(self, task: Any) -> Any:
        start, end = map(self._moment, self.interval)
        models: Any = import_module("airflow.sdk.api.datamodels._generated")
        run = models.DagRun.model_construct(
            dag_id=task.dag_id,
            run_id=self.run_id,
            logical_date=start,
            data_interval_start=start,
            data_interval_end=end,
            run_after=end,
            start_date=end,
            end_date=None,
            run_type=models.DagRunType.SCHEDULED,
            conf={},
            consumed_asset_events=[],
            partition_key=None,
        )
        ti = self._instance.model_construct(
            id=uuid.UUID(int=0),
            task_id=task.task_id,
            dag_id=task.dag_id,
            run_id=self.run_id,
            try_number=1,
            max_tries=task.retries,
            task=task,
            start_date=end,
            _ti_context_from_server=models.TIRunContext.model_construct(dag_run=run, max_tries=task.retries),
        )
        return ti.get_template_context()


def _prepare_database(real_url: str | None) -> None:
    """Make Airflow's tables in the throw-away database, and copy the real Variables and connections into it."""
    engine = _find("settings:engine")
    _find("models:import_all_models")()
    tables = _find("models.base:Base").metadata
    sql: Any = import_module("sqlalchemy")
    # Airflow 2's notes refer to a table of the web server's, which is slow to import.
    is_lacking = "ab_user" not in tables.tables
    users = sql.Table("ab_user", tables, sql.Column("id", sql.Integer)) if is_lacking else None
    tables.create_all(engine)
    if users is not None:
        tables.remove(users)
    if real_url is not None:
        with (
            sql.create_engine(real_url, poolclass=sql.pool.NullPool).connect() as real,
            engine.begin() as copy,
        ):
            for name in _COPIED_TABLES:
                # Untyped columns give the values as they are stored, still encrypted.
                rows = real.execute(sql.select(sql.text("*")).select_from(sql.table(name)))
                table = sql.table(name, *map(sql.column, rows.keys()))
                for row in rows:
                    copy.execute(table.insert().values(dict(row._mapping)))
    engine.dispose()


def main(request: dict[str, Any]) -> None:
    release: str = import_module("airflow").__version__
    Path(request["answers"], "release").write_text(release)
    os.environ["AIRFLOW_HOME"] = request[
        "airflow_home"
    ]  # for DAG code, now that Airflow has settled on its own
    sys.path += [folder for folder in request["import_folders"] if folder not in sys.path]
    _prepare_database(request["database"])
    side = _Airflow2 if release.startswith("2.") else _Airflow3
    outline_files(side(datetime.fromisoformat(request["now"]), request["folder"]), request)
