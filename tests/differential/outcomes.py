"""What is written down of a run, in the same form for Airflow and for Tideloop."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

LOGICAL_DATE = datetime(2024, 1, 2, tzinfo=UTC)
RUN_ID = "by_hand"


def fingerprint(source):
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def plain(value):
    """Turn a value into JSON. A lazy sequence becomes a list, and a tuple stays apart from one."""
    if isinstance(value, str):
        return str(getattr(value, "value", value))
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return {"set": sorted(value)}
    if isinstance(value, tuple):
        return {"tuple": [plain(item) for item in value]}
    if isinstance(value, Sequence):
        return [plain(item) for item in value]
    return f"<{type(value).__name__}>"


def instance_name(task_id, map_index):
    return task_id if map_index is None or map_index < 0 else f"{task_id}[{map_index}]"


def task_of(name):
    """The task id in `id[index]#try` or `id key`."""
    return re.split(r"[\[# ]", name)[0]


def read_notes(dag_id):
    path = Path(os.environ["DIFFERENTIAL_NOTES"], dag_id)
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def outcome(state, edges, instances, xcoms, notes):
    return {
        "state": state,
        "edges": {task_id: sorted(upstream) for task_id, upstream in sorted(edges.items())},
        "tasks": {name: [state, tries, label] for name, state, tries, label in sorted(instances)},
        "xcoms": {f"{name} {key}": value for name, key, value in xcoms},
        "notes": notes,
    }
