"""Airflow's JSON: `WebEncoder` for any value, and `SerializedDAG` for tests of a DAG's round trip.

The engine keeps DAGs in another form. A DAG that comes back has the structure and plain attributes, but no code.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextvars import Context as Scope
from dataclasses import asdict, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn, cast

from ..authoring.arguments import NOTSET
from ..authoring.dag import DAG, Airflow2DAG, Airflow3DAG
from ..authoring.host import configured_host
from ..authoring.operator import BaseOperator
from ..authoring.params import Param
from ..authoring.task_group import TaskGroup
from ..imports.dotted_paths import import_string
from ..model import values
from ..model.errors import AirflowBadRequest, AirflowException, XComError
from ..model.refusals import refuses
from ..model.states import TriggerRule
from ..timetables.base import Timetable
from ..timetables.builtin import BUILTIN
from .dates import convert_to_utc, is_naive

Data = dict[str, Any]

_VERSION = 1
_LONGEST_VALUE = 1 << 24
_DAG_CLASSES = {2: Airflow2DAG, 3: Airflow3DAG, None: DAG}
_DAG_ARGUMENTS = (
    *("description", "start_date", "end_date", "catchup", "max_active_runs", "max_active_tasks"),
    *("dagrun_timeout", "doc_md", "dag_display_name", "is_paused_upon_creation", "fail_fast"),
    *("max_consecutive_failed_dag_runs", "render_template_as_native_obj"),
)
_TASK_ATTRIBUTES = (
    *("owner", "email", "email_on_failure", "email_on_retry", "start_date", "end_date", "retries"),
    *("retry_delay", "retry_exponential_backoff", "max_retry_delay", "execution_timeout", "sla", "pool"),
    *("pool_slots", "queue", "priority_weight", "weight_rule", "depends_on_past", "wait_for_downstream"),
    *("max_active_tis_per_dag", "max_active_tis_per_dagrun", "do_xcom_push", "doc_md", "ui_color"),
    *("is_setup", "is_teardown", "on_failure_fail_dagrun", "executor_config"),
)


def _plain(value: Any) -> Any:
    """Make a value fit for JSON.

    Code, and whatever else no XCom could hold, is kept as its name or its text.
    """
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in cast("Mapping[Any, Any]", value).items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in cast("list[Any]", value)]
    try:
        values.encode(value, _LONGEST_VALUE)
    except XComError:
        return getattr(value, "__qualname__", None) or str(value)
    return value


def _encode(value: Any) -> Any:
    return json.loads(values.encode(_plain(value), _LONGEST_VALUE))


def _decode(data: Any) -> Any:
    return values.decode(json.dumps(data))


@refuses("SerializedBaseOperator")
class SerializedBaseOperator(BaseOperator):
    """A task that has been read back."""

    def execute(self, context: object) -> NoReturn:
        raise AirflowException(f"The task {self.task_id!r} was read from JSON, and so has no code to run.")

    @staticmethod
    def serialize_operator(op: BaseOperator) -> Data:
        fields = [name for name in op.template_fields if hasattr(op, name)]
        return {
            "task_id": op.task_id,
            "task_type": op.task_type,
            "operator_name": op.operator_name,
            "trigger_rule": str(op.trigger_rule),
            "downstream_task_ids": sorted(op.downstream_task_ids),
            "template_fields": fields,
            **{name: _encode(getattr(op, name)) for name in (*_TASK_ATTRIBUTES, *fields)},
        }

    serialize_mapped_operator = serialize_operator

    @staticmethod
    def deserialize_operator(encoded_op: Data) -> SerializedBaseOperator:
        """Make a task from its data. It joins no DAG, even if one is open."""
        task = Scope().run(SerializedBaseOperator, task_id="unnamed")
        task.task_id = encoded_op["task_id"]
        vars(task)["task_type"] = encoded_op["task_type"]
        vars(task)["operator_name"] = encoded_op["operator_name"]
        task.trigger_rule = TriggerRule(encoded_op["trigger_rule"])
        fields = encoded_op["template_fields"]
        vars(task)["template_fields"] = fields
        vars(task).update({name: _decode(encoded_op[name]) for name in (*_TASK_ATTRIBUTES, *fields)})
        return task


@refuses("SerializedDAG")
class SerializedDAG:
    @staticmethod
    def serialize_dag(dag: DAG) -> Data:
        """Turn a DAG into plain data. It raises for a DAG that the engine would not accept."""
        dag.validate()
        tasks = map(SerializedBaseOperator.serialize_operator, dag.tasks)
        return {
            "dag_id": dag.dag_id,
            "_dag_id": dag.dag_id,  # Airflow 2's key
            "airflow": dag.tl_dialect.airflow,
            "fileloc": dag.fileloc,
            "tags": sorted(dag.tags),
            "timetable": _serialize_timetable(dag.timetable),
            "default_args": _encode(dag.default_args),
            "params": {name: _serialize_param(param) for name, param in dag.params.declared.items()},
            "tasks": [{"__type": "operator", "__var": task} for task in tasks],
            "task_group": _serialize_group(dag.task_group),
            "edge_info": _encode(dag.edge_info),
            **{name: _encode(getattr(dag, name)) for name in _DAG_ARGUMENTS},
        }

    @staticmethod
    def deserialize_dag(encoded_dag: Data) -> DAG:
        data = encoded_dag
        dag = _DAG_CLASSES[data["airflow"]](
            data["dag_id"],
            schedule=_deserialize_timetable(data["timetable"]),
            tags=data["tags"],
            default_args=_decode(data["default_args"]),
            params={name: _deserialize_param(param) for name, param in data["params"].items()},
            auto_register=False,
            **{name: _decode(data[name]) for name in _DAG_ARGUMENTS},
        )
        dag.fileloc = data["fileloc"]
        tasks = {task["__var"]["task_id"]: task["__var"] for task in data["tasks"]}
        _fill_group(dag.task_group, data["task_group"], tasks)
        for task_id, task in tasks.items():
            for child in task["downstream_task_ids"]:
                dag.set_dependency(task_id, child)
        dag.edge_info = _decode(data["edge_info"])
        return dag

    @staticmethod
    def to_dict(var: DAG) -> Data:
        return {"__version": _VERSION, "dag": SerializedDAG.serialize_dag(var)}

    @staticmethod
    def from_dict(serialized_obj: Data) -> DAG:
        SerializedDAG.validate_schema(serialized_obj)
        return SerializedDAG.deserialize_dag(serialized_obj["dag"])

    @staticmethod
    def to_json(var: DAG) -> str:
        return json.dumps(SerializedDAG.to_dict(var))

    @staticmethod
    def from_json(serialized_obj: str) -> DAG:
        return SerializedDAG.from_dict(json.loads(serialized_obj))

    @staticmethod
    def bulk_write_to_db(bundle_name: str, bundle_version: object, dags: Iterable[Any], **_: object) -> None:
        """Have a test's store know these DAGs."""
        for dag in dags:
            configured_host().adopt_dag(dag if isinstance(dag, DAG) else dag.dag)

    @staticmethod
    def validate_schema(serialized_obj: str | Data) -> None:
        data: Data = json.loads(serialized_obj) if isinstance(serialized_obj, str) else serialized_obj
        needed = {"dag_id", "airflow", "timetable", "tasks", "task_group", *_DAG_ARGUMENTS}
        if data.get("__version") != _VERSION or not needed <= data.get("dag", {}).keys():
            raise AirflowBadRequest(
                "This is not what SerializedDAG.to_dict gives here. Serialize the DAG again."
            )


def _serialize_timetable(timetable: Timetable) -> Data:
    kind = type(timetable)
    is_builtin = BUILTIN.get(kind.__name__) is kind
    name = kind.__name__ if is_builtin else f"{kind.__module__}.{kind.__qualname__}"
    return {"__type": name, "__var": json.loads(json.dumps(timetable.serialize()))}


def _deserialize_timetable(data: Data) -> Timetable:
    name = data["__type"]
    kind = BUILTIN.get(name) or import_string(name)
    return kind.deserialize(data["__var"])


def _serialize_param(param: Param) -> Data:
    default = {} if param.value is NOTSET else {"default": _encode(param.value)}
    return {**default, "description": param.description, "schema": _encode(param.schema)}


def _deserialize_param(data: Data) -> Param:
    default = _decode(data["default"]) if "default" in data else NOTSET
    return Param(default, data["description"], **_decode(data["schema"]))


def _serialize_group(group: TaskGroup) -> Data:
    """A group's children by name. A task is None there, since the tasks are listed elsewhere."""
    children = group.children.items()
    return {
        name: _serialize_group(child) if isinstance(child, TaskGroup) else None for name, child in children
    }


def _fill_group(group: TaskGroup, children: Data, tasks: dict[str, Data]) -> None:
    for name, inner in children.items():
        if inner is None:
            group.dag.add_task(SerializedBaseOperator.deserialize_operator(tasks[name]), group)
            continue
        label = name.removeprefix(group.child_id(""))
        has_prefix = all(child.startswith(f"{name}.") for child in inner)
        child = TaskGroup(label, prefix_group_id=has_prefix, parent_group=group, dag=group.dag)
        _fill_group(child, inner, tasks)


class WebEncoder(json.JSONEncoder):
    """Writes any value for a person to read. What it writes cannot be read back."""

    def default(self, o: Any) -> Any:
        if isinstance(o, datetime) and is_naive(o):
            o = convert_to_utc(o)
        if isinstance(o, date):
            return o.isoformat()
        if isinstance(o, Decimal):
            return int(o) if o == o.to_integral_value() else float(o)
        if isinstance(o, bytes):
            return o.decode(errors="backslashreplace")
        if hasattr(o, "tolist"):  # NumPy's numbers and arrays
            return o.tolist()
        if is_dataclass(o) and not isinstance(o, type):
            return asdict(o)
        return repr(o)
