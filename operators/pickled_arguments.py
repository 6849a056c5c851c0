"""Packing a function's arguments for another Python, which may have neither Tideloop nor the same pendulum."""

import inspect
import io
import pickle
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..engine.authoring.assets import Asset, AssetAlias
from ..engine.authoring.configuration import Configuration
from ..engine.authoring.dag import DAG
from ..engine.authoring.host import current_host
from ..engine.authoring.operator import BaseOperator
from ..engine.authoring.params import ParamsDict
from ..engine.execution.accessors import MacrosAccessor
from ..engine.execution.asset_events import AssetEvent, Triggers
from ..engine.execution.runs import DagRun
from . import guest

_FACTS: dict[type, tuple[str, str]] = {
    DagRun: (
        "dag_run",
        "dag_id run_id run_type conf state logical_date execution_date run_after start_date end_date "
        "data_interval_start data_interval_end external_trigger",
    ),
    DAG: ("dag", "dag_id description owner tags fileloc folder start_date end_date task_ids catchup"),
    BaseOperator: (
        "task",
        "task_id dag_id task_type owner email retries retry_delay pool queue "
        "upstream_task_ids downstream_task_ids",
    ),
    Asset: ("asset", "name uri group extra"),
    AssetAlias: ("alias", "name"),
    AssetEvent: ("event", "uri extra timestamp asset dataset source_dag_id source_run_id source_task_id"),
}
"""For each class, what its objects are called there, and the attributes that they keep."""
_PROTOCOL = 4


def pack(call: dict[str, Any], pickling: Any, folder: Path) -> bytes:
    """The input of the script in `scripts`, for a task that is relaying through `folder`."""

    class Pickler(pickling.Pickler):
        def persistent_id(self, value: object) -> tuple[Any, ...] | None:
            return _recipe(value)

    pickled = io.BytesIO()
    Pickler(pickled, protocol=_PROTOCOL).dump(call)
    source = inspect.getsource(guest)
    payload = {
        "prelude": f"_guest = {{}}; exec({source!r}, _guest); _call = _guest['unpack'](_call, _pickling)",
        "call": pickled.getvalue(),
        "folder": str(folder),
        "settings": pickle.dumps(current_host().settings),
    }
    return pickle.dumps(payload, _PROTOCOL)


def _recipe(value: Any) -> tuple[Any, ...] | None:
    """How `guest` makes a likeness of the value. None for one that is pickled as it is."""
    if isinstance(value, datetime):
        return _date_recipe(value)
    if isinstance(value, ParamsDict | Triggers):
        return "dict", list(value.items())
    if isinstance(value, Configuration):
        return "imported", "airflow.configuration", "conf"
    if isinstance(value, MacrosAccessor):
        return "imported", "airflow", "macros"
    for kind, (label, names) in _FACTS.items():
        if isinstance(value, kind):
            facts = {name: getattr(value, name) for name in names.split() if hasattr(value, name)}
            return "facts", label, {name: _plain(fact) for name, fact in facts.items()}
    return None


def _plain(fact: object) -> object:
    """An enum of Tideloop's becomes its text."""
    return getattr(fact, "value", fact) if isinstance(fact, str) else fact


def _date_recipe(value: datetime) -> tuple[Any, ...] | None:
    modules = type(value).__module__, type(value.tzinfo).__module__
    if not any(module.startswith("pendulum") for module in modules):
        return None
    offset = value.utcoffset()
    moment = datetime.combine(value, datetime.time(value), None if offset is None else timezone(offset))
    return "date", moment, getattr(value, "timezone_name", None)
