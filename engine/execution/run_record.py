"""The attributes of `dag_run`."""

from __future__ import annotations

import json
from datetime import datetime
from functools import cached_property
from typing import Any

from ..authoring.dag import DAG
from ..authoring.host import Host, current_host, mask_secret
from ..authoring.logs import LoggingMixin
from ..model.instants import Micros
from ..model.records import RunRow
from ..model.requests.dags import GetTriggeringEvents
from ..model.requests.runs import CountClears, GetRunDetails
from ..model.results import RunDetails
from ..model.states import RunType
from .asset_events import AssetEvent, as_events
from .attributes import Record, always, as_date, derived
from .dag_models import DagModel
from .engine_calls import ask
from .stand_ins import OtherDag

UNSAVED = 0
"""The key of a run that code has made, and that is not in the store."""
_CAUSED_BY_ASSETS = (RunType.ASSET_TRIGGERED, RunType.DATASET_TRIGGERED)


class RunRecord(Record, LoggingMixin):
    dumped_fields = (
        *("dag_id", "run_id", "logical_date", "data_interval_start", "data_interval_end", "run_after"),
        *("start_date", "end_date", "clear_number", "run_type", "state", "conf", "triggering_user_name"),
        *("consumed_asset_events", "partition_key", "partition_date", "note", "team_name"),
    )
    dag: DAG
    row: RunRow
    _host: Host | None = None

    @property
    def host(self) -> Host:
        return self._host or current_host()

    def use_host(self, host: Host) -> None:
        self._host = host

    @property
    def is_saved(self) -> bool:
        return self.row.key != UNSAVED

    @property
    def has_code(self) -> bool:
        """False if its `dag` only stands in for one whose file is not loaded here."""
        return not isinstance(self.dag, OtherDag)

    @property
    def names(self) -> tuple[str, str]:
        """How commands are told which run is meant."""
        return self.dag_id, self.run_id

    id = derived(lambda run: run.row.key)
    dag_id = derived(lambda run: run.row.dag_id)
    run_id = derived(lambda run: run.row.run_id)
    run_type = derived(lambda run: run.row.run_type)
    state = derived(lambda run: run.row.state)
    conf = derived(lambda run: run._conf)
    logical_date = derived(lambda run: run.date_at(run.row.logical_date))
    data_interval_start = derived(lambda run: run.date_at(run.row.interval_start))
    data_interval_end = derived(lambda run: run.date_at(run.row.interval_end))
    queued_at = derived(lambda run: run.date_at(run.row.queued_at))
    start_date = derived(lambda run: run.date_at(run.row.started_at))
    end_date = derived(lambda run: run.date_at(run.row.ended_at))
    updated_at = derived(lambda run: run.end_date or run.start_date or run.queued_at)
    last_scheduling_decision = derived(lambda run: run.end_date or run.start_date)
    is_backfill = derived(lambda run: run.row.run_type is RunType.BACKFILL_JOB)
    clear_number = derived(lambda run: run.host.ask(CountClears(run.row.key)) if run.is_saved else 0)
    stats_tags = derived(lambda run: {"dag_id": run.dag_id, "run_type": run.run_type})
    dag_model = derived(lambda run: DagModel(run.dag_id))
    consumed_dataset_events = derived(lambda run: run.consumed_asset_events)
    creating_job_id = always(None)
    dag_hash = always(None)
    partition_key = always(None)
    partition_date = always(None)
    team_name = always(None)

    @cached_property
    def _conf(self) -> dict[str, Any]:
        conf = json.loads(self.row.conf)
        mask_secret(conf, "")
        return conf

    @derived
    def execution_date(self) -> datetime | None:
        self._refuse_in_airflow_3("execution_date", "logical_date")
        return self.logical_date

    @derived
    def run_after(self) -> datetime | None:
        if self.dag.tl_dialect.airflow == 2:
            raise AttributeError("Airflow 2 has no dag_run.run_after. Use dag_run.data_interval_end.")
        return self.date_at(self.row.run_after)

    @derived
    def external_trigger(self) -> bool:
        self._refuse_in_airflow_3("external_trigger", "run_type")
        return self.row.run_type is RunType.MANUAL and not self.row.is_test

    @derived
    def consumed_asset_events(self) -> list[AssetEvent]:
        if self.row.run_type not in _CAUSED_BY_ASSETS:
            return []
        return as_events(self.host.ask(GetTriggeringEvents(self.row.key)))

    @derived
    def note(self) -> str | None:
        return self._found().note if self.is_saved else None

    @derived
    def triggering_user_name(self) -> str | None:
        triggered_by = self._found().triggered_by if self.is_saved else None
        return None if triggered_by is None else triggered_by[0]

    def date_at(self, at: Micros | None) -> datetime | None:
        return as_date(at, self.dag.tl_dialect)

    def _found(self) -> RunDetails:
        return ask(GetRunDetails(self.dag_id, self.run_id))

    def _refuse_in_airflow_3(self, name: str, successor: str) -> None:
        if self.dag.tl_dialect.airflow == 3:
            raise AttributeError(f"Airflow 3 has no dag_run.{name}. Use dag_run.{successor}.")

    def __repr__(self) -> str:
        return f"<DagRun {self.dag_id} @ {self.logical_date}: {self.run_id}, state:{self.state}>"
