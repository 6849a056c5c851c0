"""Prints what the DAG files named as arguments declare, as JSON. It runs on Airflow and on Tideloop alike."""

import json
import os
import sys
from pathlib import Path
from runpy import run_path

DAG_FIELDS = ["description", "catchup", "max_active_runs", "max_active_tasks", "start_date", "end_date"]
TASK_FIELDS = [
    *("owner", "retries", "retry_delay", "execution_timeout", "trigger_rule", "priority_weight", "pool"),
    *("bash_command", "env", "append_env", "poke_interval", "timeout", "mode", "soft_fail"),
    *("external_dag_id", "external_task_id", "select", "vars", "py_requirements"),
]


def plain(value):
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else getattr(value, "value", value)


def fields(thing, names):
    found = {name: plain(getattr(thing, name, None)) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def task_outline(task):
    return {
        "class": task.task_type,
        "group": task.task_group.group_id,
        "upstream": sorted(task.upstream_task_ids),
        "outlets": [outlet.name for outlet in task.outlets],
        **fields(task, TASK_FIELDS),
    }


def dag_outline(dag):
    tasks = {task.task_id: task_outline(task) for task in dag.tasks}
    return {"tags": sorted(dag.tags), **fields(dag, DAG_FIELDS), "tasks": tasks}


outlines = {}
for file in map(os.path.abspath, sys.argv[1:]):
    sys.path.append(str(Path(file).parent))
    for value in run_path(file).values():
        if not isinstance(value, type) and hasattr(value, "task_dict") and hasattr(value, "tags"):
            outlines[value.dag_id] = dag_outline(value)
print(json.dumps(outlines, sort_keys=True, default=str))
