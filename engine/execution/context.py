"""A task's context. Each value is computed when it is first asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from datetime import datetime
from functools import cached_property
from typing import Any

from ..authoring.arguments import NOTSET
from ..authoring.configuration import conf
from ..authoring.connections import Connection
from ..authoring.params import ParamsDict
from ..authoring.variables import Variable
from ..model.errors import AirflowNotFoundException
from ..model.instants import DAY, Micros, maybe_datetime, maybe_pendulum, to_datetime
from ..model.lookup import by_name
from ..model.states import RunState, RunType
from ..timetables.base import builtin_form
from .asset_events import Inlets, Outlets, Triggers
from .instances import DagRun, TaskInstance
from .kept import AssetStates, StateStore

DATE_FORMATS: dict[str, Callable[[datetime], str]] = {
    "ds": lambda at: at.strftime("%Y-%m-%d"),
    "ds_nodash": lambda at: at.strftime("%Y%m%d"),
    "ts": lambda at: at.isoformat(),
    "ts_nodash": lambda at: at.strftime("%Y%m%dT%H%M%S"),
    "ts_nodash_with_tz": lambda at: at.isoformat().replace("-", "").replace(":", ""),
}
ENVIRONMENT = tuple(
    f"AIRFLOW_CTX_{name}"
    for name in (
        "DAG_ID",
        "TASK_ID",
        "DAG_RUN_ID",
        "TRY_NUMBER",
        "DAG_OWNER",
        "EXECUTION_DATE",
        "LOGICAL_DATE",
    )
)


class TaskContext(MutableMapping[str, Any]):
    def __init__(self, ti: TaskInstance) -> None:
        self.ti, self.run = ti, ti.dag_run
        self._values: dict[str, Any] = {"ti": ti}
        if self.run.dag.dialect.airflow == 2 and self.run.row.logical_date is not None:
            self._table = _AIRFLOW_2
        else:
            self._table = _UNDATED if self.run.row.logical_date is None else _DATED

    def __getitem__(self, key: str) -> Any:
        known = self._values
        if key not in known:
            known[key] = self._table[key](self)
        return known[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values or key in self._table

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._values.pop(key, None)
        self._table = {name: make for name, make in self._table.items() if name != key}

    def __iter__(self) -> Iterator[str]:
        return iter(self._table | self._values)

    def __len__(self) -> int:
        return len(self._table | self._values)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))

    @property
    def date(self) -> Micros:
        return self.run.row.logical_date or 0

    @cached_property
    def previous_success(self) -> DagRun | None:
        return self.run.get_previous_dagrun(RunState.SUCCESS)

    def neighbour(self, direction: int) -> Micros | None:
        """The logical date before or after this one. For a triggered run, Airflow 2 gives the run's own."""
        if self.run.external_trigger:
            return self.date
        if direction < 0:
            return builtin_form(self.run.dag.timetable).previous_date(self.date)
        return (slot := self.run.following()) and slot.start

    def environment(self) -> dict[str, str]:
        """The AIRFLOW_CTX_* variables."""
        row, run = self.ti.row, self.run.row
        facts = run.dag_id, row.task_id, run.run_id, str(row.try_number), str(self.ti.task.owner)
        found = dict(zip(ENVIRONMENT, facts, strict=False))
        if run.logical_date is not None:
            name = ENVIRONMENT[-2 if self.run.dag.dialect.airflow == 2 else -1]
            found[name] = to_datetime(run.logical_date).isoformat()
        return found


def save_environment(names: Iterable[str] = ENVIRONMENT) -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in names}


def restore_environment(saved: dict[str, str | None]) -> None:
    for name, value in saved.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def task_environment(context: object) -> dict[str, str]:
    return context.environment() if isinstance(context, TaskContext) else {}


class _Lookup:
    """`var.value`, `var.json` and `conn`: read by attribute or item, or by `get` with a default."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key == "_read":
            raise AttributeError(key)
        return self._read(key)

    def get(self, key: str, default: Any = NOTSET) -> Any:
        try:
            return self._read(key)
        except (KeyError, AirflowNotFoundException):
            if default is NOTSET:
                raise
            return default


class _Resources(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise AirflowNotFoundException(
            f"There is no resource {name!r}. Pass it as Engine(resources=...); it reaches loop and thread tasks only."
        )


def _params(context: TaskContext) -> dict[str, Any]:
    declared = context.run.dag.params
    if own := context.ti.task.params:
        declared = ParamsDict(declared)
        declared.merge(own)
    return declared.resolve(context.run.conf)


def _triggers(context: TaskContext) -> Triggers:
    run = context.run
    has_any = run.row.run_type in (RunType.ASSET_TRIGGERED, RunType.DATASET_TRIGGERED)
    return Triggers(run.host.ask("run_causes", run.row.key) if has_any else [], run.dag.dialect.airflow == 2)


def _key(context: TaskContext) -> str:
    return f"{context.ti.dag_id}__{context.ti.task_id}__{context.get('ds_nodash') or context.ti.run_id}"


_Make = Callable[[TaskContext], Any]


def _of_last_success(name: str) -> _Make:
    return lambda context: context.previous_success and getattr(context.previous_success, name)


def _formatted(form: str, date: Callable[[TaskContext], Micros | None]) -> _Make:
    return lambda context: (at := maybe_datetime(date(context))) and DATE_FORMATS[form](at)


_OLD_DAYS: dict[str, Callable[[TaskContext], Micros | None]] = {
    "prev": lambda c: c.neighbour(-1),
    "next": lambda c: c.neighbour(1),
    "yesterday": lambda c: c.date - DAY,
    "tomorrow": lambda c: c.date + DAY,
}
_UNDATED: dict[str, _Make] = {
    "dag": lambda c: c.run.dag,
    "dag_run": lambda c: c.run,
    "task": lambda c: c.ti.task,
    "ti": lambda c: c.ti,
    "task_instance": lambda c: c.ti,
    "run_id": lambda c: c.run.run_id,
    "try_number": lambda c: c.ti.try_number,
    "params": _params,
    "task_instance_key_str": _key,
    "inlets": lambda c: list(c.ti.task.inlets),
    "outlets": lambda c: list(c.ti.task.outlets),
    "outlet_events": lambda c: Outlets(c.ti.task),
    "inlet_events": lambda c: Inlets(c.ti.task, c.run.host),
    "triggering_asset_events": _triggers,
    "task_state_store": lambda c: StateStore(c.run.host, None),
    "asset_state_store": lambda c: AssetStates(c.ti.task, c.run.host),
    "macros": lambda c: by_name("engine.execution.macros"),
    "var": lambda c: {
        "value": _Lookup(Variable.get),
        "json": _Lookup(lambda key: Variable.get(key, deserialize_json=True)),
    },
    "conn": lambda c: _Lookup(Connection.get),
    "resources": lambda c: _Resources(c.run.host.resources() or {}),
    "expanded_ti_count": lambda c: c.ti.width,
    "map_index_template": lambda c: c.ti.task.map_index_template,
}
_DATED: dict[str, _Make] = {
    **_UNDATED,
    "logical_date": lambda c: c.run.logical_date,
    "data_interval_start": lambda c: c.run.data_interval_start,
    "data_interval_end": lambda c: c.run.data_interval_end,
    **{form: _formatted(form, lambda c: c.date) for form in DATE_FORMATS},
    **{
        f"prev_{name}_success": _of_last_success(name)
        for name in ("data_interval_start", "data_interval_end", "start_date", "end_date")
    },
}
_AIRFLOW_2: dict[str, _Make] = {
    **_DATED,
    "execution_date": lambda c: c["logical_date"],
    "prev_execution_date": lambda c: maybe_pendulum(c.neighbour(-1)),
    "next_execution_date": lambda c: maybe_pendulum(c.neighbour(1)),
    "prev_execution_date_success": _of_last_success("logical_date"),
    **{
        f"{day}_{form}": _formatted(form, date)
        for day, date in _OLD_DAYS.items()
        for form in ("ds", "ds_nodash")
    },
    "triggering_dataset_events": _triggers,
    "conf": lambda c: conf,
    "test_mode": lambda c: c.run.host.test_mode,
}
CONTEXT_KEYS = frozenset({*_AIRFLOW_2, "templates_dict", "exception", "reason"})
