"""`DagModel`: what the engine knows of a DAG, as opposed to what its file says."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any

from ..authoring.host import current_host
from ..model.errors import AirflowNotFoundException
from ..model.instants import to_micros, to_pendulum
from ..model.refusals import refuses
from ..model.requests.dags import GetDag, GetNextRun, ListDags, SetPaused
from ..model.states import RunType
from ..model.views import DagInfo
from ..timetables.base import DataInterval
from .attributes import Record, always, derived
from .engine_calls import ask
from .searches import runs_with, tracked


class Tag(str):
    """Airflow 3 gives a tag as text, and 2 as an object with a name."""

    @property
    def name(self) -> str:
        return str(self)


@refuses("DagModel")
class DagModel(Record):
    dumped_fields = (
        *("dag_id", "is_paused", "bundle_name", "bundle_version"),
        *("relative_fileloc", "owners", "tags", "next_dagrun"),
    )

    def __init__(self, dag_id: str) -> None:
        self._dag_id = dag_id

    @cached_property
    def _facts(self) -> DagInfo:
        return ask(GetDag(self._dag_id))

    @cached_property
    def _next_run(self) -> dict[str, datetime]:
        upcoming = ask(GetNextRun(self._dag_id))
        if upcoming is None:
            return {}
        return {name: to_pendulum(to_micros(date)) for name, date in upcoming if date is not None}

    dag_id = derived(lambda model: model._dag_id)
    safe_dag_id = derived(lambda model: model.dag_id.replace(".", "__dot__"))
    is_paused = derived(lambda model: model._facts.is_paused)
    is_active = derived(lambda model: model._facts.is_loaded)
    fileloc = derived(lambda model: model._facts.fileloc)
    description = derived(lambda model: model._facts.description)
    owners = derived(lambda model: ", ".join(model._facts.owners))
    tags = derived(lambda model: [Tag(name) for name in model._facts.tags])
    max_active_runs = derived(lambda model: model._facts.max_active_runs)
    max_active_tasks = derived(lambda model: model._facts.max_active_tasks)
    max_consecutive_failed_dag_runs = derived(lambda model: model._facts.max_consecutive_failed_dag_runs)
    next_dagrun = derived(lambda model: model._next_run.get("logical_date"))
    next_dagrun_create_after = derived(lambda model: model._next_run.get("run_after"))
    next_dagrun_data_interval_start = derived(lambda model: model._next_run.get("logical_date"))
    next_dagrun_data_interval_end = derived(lambda model: model._next_run.get("data_interval_end"))
    schedule_interval = derived(
        lambda model: None if model.timetable_summary == "None" else model.timetable_summary
    )
    timetable_summary = derived(lambda model: model._facts.schedule)
    has_import_errors = derived(lambda model: not model._facts.is_loaded)
    bundle_name = always("dags-folder")
    bundle_version = always(None)

    @property
    def relative_fileloc(self) -> str:
        return os.path.relpath(
            self.fileloc, current_host().settings.dags_folder or os.path.dirname(self.fileloc)
        )

    @property
    def next_dagrun_data_interval(self) -> DataInterval | None:
        if self.next_dagrun is None:
            return None
        return DataInterval(self.next_dagrun, self.next_dagrun_data_interval_end)

    @classmethod
    def get_dagmodel(cls, dag_id: str, session: Any = None) -> DagModel | None:
        model = cls(dag_id)
        try:
            model._facts  # noqa: B018 - it raises for a DAG that is not there
        except AirflowNotFoundException:
            return None
        return tracked(session, [model])[0]

    get_current = get_dagmodel

    @classmethod
    def get_paused_dag_ids(cls, dag_ids: Iterable[str], session: object = None) -> set[str]:
        return {dag.dag_id for dag in ask(ListDags()) if dag.is_paused}.intersection(dag_ids)

    def get_is_paused(self, *, session: object = None) -> bool:
        return self.is_paused

    def get_is_active(self, *, session: object = None) -> bool:
        return self.is_active

    def set_is_paused(self, is_paused: bool, including_subdags: bool = True, session: object = None) -> None:
        ask(SetPaused(self.dag_id, bool(is_paused)))
        self.__dict__.pop("_facts", None)

    def get_last_dagrun(self, session: object = None, include_externally_triggered: bool = False) -> Any:
        kinds = set(RunType) if include_externally_triggered else set(RunType) - {RunType.MANUAL}
        return next(iter(runs_with({"dag_id": self.dag_id, "run_type": kinds}, latest=1)), None)

    def store(self) -> None:
        """Store what code has assigned. A session calls this."""
        assigned = self._take_assigned(["is_paused"])
        if "is_paused" in assigned:
            self.set_is_paused(assigned["is_paused"])

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"
