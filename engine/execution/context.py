"""A task's context. Each value is computed when it is first asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..authoring.arguments import NOTSET
from ..authoring.configuration import conf
from ..authoring.jinja import DATE_FORMATS
from ..authoring.params import ParamsDict
from ..model.errors import ParamValidationError
from ..model.instants import DAY, Micros, maybe_datetime, maybe_pendulum, to_datetime
from ..model.requests.attempts import CountReschedules
from ..model.states import FINISHED, RunState, TaskState
from ..timetables.base import builtin_form
from .accessors import ConnectionAccessor, JsonVariableAccessor, MacrosAccessor, Resources, VariableAccessor
from .asset_events import Inlets, Outlets, Triggers
from .state_store import AssetStates, StateStore
from .task_record import TaskRecord

if TYPE_CHECKING:
    from .instances import TaskInstance
    from .runs import DagRun

_VARIABLES = "DAG_ID TASK_ID DAG_RUN_ID TRY_NUMBER DAG_OWNER DAG_EMAIL EXECUTION_DATE LOGICAL_DATE"
ENVIRONMENT = tuple(f"AIRFLOW_CTX_{name}" for name in _VARIABLES.split())
_AFTER_THE_ATTEMPT = FINISHED | {TaskState.UP_FOR_RETRY}


class TaskContext(dict[str, Any]):
    """A dict, as in Airflow 3. It holds the values computed so far, and a table says how to compute the rest.

    Python's own ways of copying a dict, such as `**context` and `{} | context`, see both,
    because they go through `keys` for a dict whose `__iter__` is overridden.
    """

    def __init__(self, ti: TaskInstance) -> None:
        self.ti = self["ti"] = ti
        self.run = run = ti.dag_run
        airflow = run.dag.tl_dialect.airflow
        if run.row.logical_date is None:
            self._table = _UNDATED
        else:
            self._table = _AIRFLOW_2 if airflow == 2 else _DATED
        # In a file of Airflow's, a function's own parameter of this name must keep its default.
        resources = run.host.resources()
        if airflow is None or resources:
            self["resources"] = Resources(resources or ())

    if not TYPE_CHECKING:  # a dict's own methods would see only what has been computed
        get = MutableMapping.get
        keys = MutableMapping.keys
        items = MutableMapping.items
        values = MutableMapping.values
        popitem = MutableMapping.popitem
        setdefault = MutableMapping.setdefault
        clear = MutableMapping.clear
        __eq__ = MutableMapping.__eq__

        def pop(self, key, default=NOTSET):
            if key not in self and default is not NOTSET:
                return default
            value = self[key]
            del self[key]
            return value

    def __missing__(self, key: str) -> Any:
        value = self[key] = self._table[key](self)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._table or super().__contains__(key)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        super().pop(key, None)
        self._table = {name: make for name, make in self._table.items() if name != key}

    def _keys(self) -> dict[str, Any]:
        return self._table | dict.fromkeys(super().keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A copy or a pickle is a plain dict."""
        return dict, (), None, None, iter(self.items())

    def __repr__(self) -> str:
        return repr(dict(self))

    @property
    def date(self) -> Micros:
        return self.run.row.logical_date or 0

    @cached_property
    def previous_success(self) -> DagRun | None:
        return self.run.get_previous_dagrun(state=RunState.SUCCESS)

    def neighbour(self, direction: int) -> Micros | None:
        """The logical date before or after this one. For a triggered run, Airflow 2 gives the run's own."""
        if self.run.external_trigger:
            return self.date
        if direction < 0:
            return builtin_form(self.run.dag.timetable).previous_date(self.date)
        return (slot := self.run.following()) and slot.start

    def environment(self) -> dict[str, str]:
        return _environment_of(self.ti)


def _environment_of(ti: TaskRecord) -> dict[str, str]:
    """The AIRFLOW_CTX_* variables. One whose value would be empty is left out."""
    run = ti.dag_run.row
    found = {
        "AIRFLOW_CTX_DAG_ID": run.dag_id,
        "AIRFLOW_CTX_TASK_ID": ti.row.task_id,
        "AIRFLOW_CTX_DAG_RUN_ID": run.run_id,
    }
    if ti.row.try_number:
        found["AIRFLOW_CTX_TRY_NUMBER"] = str(ti.row.try_number)
    if ti.task.owner:
        found["AIRFLOW_CTX_DAG_OWNER"] = _joined(ti.task.owner)
    if ti.task.email:
        found["AIRFLOW_CTX_DAG_EMAIL"] = _joined(ti.task.email)
    if run.logical_date is not None:
        name = "EXECUTION_DATE" if ti.dag_run.dag.tl_dialect.airflow == 2 else "LOGICAL_DATE"
        found[f"AIRFLOW_CTX_{name}"] = to_datetime(run.logical_date).isoformat()
    return ti.policy_variables | found if ti.policy_variables else found


def _joined(value: Any) -> str:
    names: Iterable[object] = value
    return ",".join(map(str, names)) if isinstance(value, list | tuple) else str(value)


def task_environment(context: Mapping[str, Any] | None) -> dict[str, str]:
    """For a task's context or a copy of it. One that a test has made up gives none."""
    ti = None if context is None else context.get("ti")
    return _environment_of(ti) if isinstance(ti, TaskRecord) else {}


def save_environment(names: Iterable[str] = ENVIRONMENT) -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in names}


def restore_environment(saved: dict[str, str | None]) -> None:
    for name, value in saved.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _params(context: TaskContext) -> dict[str, Any]:
    run = context.run
    declared = run.dag.params
    if own := context.ti.task.params:
        declared = ParamsDict(declared)
        declared.merge(own)
    given: dict[str, Any] = run.conf if run.host.settings.airflow.dag_run_conf_overrides_params else {}
    try:
        return declared.resolve(given or {})
    except ParamValidationError:
        if context.ti.row.state not in _AFTER_THE_ATTEMPT:
            raise
        return declared.dump() | given  # the callback that tells of this very failure needs its context


def _triggers(context: TaskContext) -> Triggers:
    return Triggers(context.run.consumed_asset_events, context.run.dag.tl_dialect.airflow)


def _reschedules(context: TaskContext) -> int:
    """The engine is asked only where there may have been any: for a sensor that has been started again."""
    row = context.ti.row
    may_have_any = row.due_at not in (None, row.started_at) or getattr(context.ti.task, "reschedule", False)
    return context.run.host.ask(CountReschedules()) if may_have_any and context.ti.is_own else 0


def _key(context: TaskContext) -> str:
    return f"{context.ti.dag_id}__{context.ti.task_id}__{context.get('ds_nodash') or context.ti.run_id}"


_Make = Callable[[TaskContext], Any]


def _of_last_success(column: str) -> _Make:
    return lambda c: c.previous_success and maybe_pendulum(getattr(c.previous_success.row, column))


def _formatted(form: str, date: Callable[[TaskContext], Micros | None]) -> _Make:
    return lambda context: (at := maybe_datetime(date(context))) and DATE_FORMATS[form](at)


_OLD_DAYS: dict[str, Callable[[TaskContext], Micros | None]] = {
    "prev": lambda c: c.neighbour(-1),
    "next": lambda c: c.neighbour(1),
    "yesterday": lambda c: c.date - DAY,
    "tomorrow": lambda c: c.date + DAY,
}
_ALWAYS: dict[str, _Make] = {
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
    "outlet_events": lambda c: Outlets(c.ti),
    "inlet_events": lambda c: Inlets(c.ti),
    "triggering_asset_events": _triggers,
    "task_state_store": lambda c: StateStore(c.run.host, None),
    "asset_state_store": lambda c: AssetStates([*c.ti.task.inlets, *c.ti.task.outlets], c.run.host),
    "macros": lambda c: MacrosAccessor(),
    "var": lambda c: {"value": VariableAccessor(), "json": JsonVariableAccessor()},
    "conn": lambda c: ConnectionAccessor(),
    "prev_start_date_success": _of_last_success("started_at"),
    "prev_end_date_success": _of_last_success("ended_at"),
    "expanded_ti_count": lambda c: c.ti.width,
    "map_index_template": lambda c: c.ti.task.map_index_template,
}
_DATES: dict[str, _Make] = {
    "logical_date": lambda c: maybe_pendulum(c.run.row.logical_date),
    "data_interval_start": lambda c: maybe_pendulum(c.run.row.interval_start),
    "data_interval_end": lambda c: maybe_pendulum(c.run.row.interval_end),
    **{form: _formatted(form, lambda c: c.date) for form in DATE_FORMATS},
    "prev_data_interval_start_success": _of_last_success("interval_start"),
    "prev_data_interval_end_success": _of_last_success("interval_end"),
}
_UNDATED: dict[str, _Make] = {
    **_ALWAYS,
    "task_reschedule_count": _reschedules,
    "partition_key": lambda c: c.run.partition_key,
    "partition_date": lambda c: c.run.partition_date,
}
_DATED = _UNDATED | _DATES
_AIRFLOW_2: dict[str, _Make] = {
    **_ALWAYS,
    **_DATES,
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
