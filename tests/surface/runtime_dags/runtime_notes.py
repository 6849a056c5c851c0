"""How the DAGs beside this file write down what they see, in a form that Airflow and Tideloop can agree on.

RUNTIME_AIRFLOW is the major version, and RUNTIME_NOTES the file to write to. Under Tideloop,
RUNTIME_ANSWERS is what Airflow wrote: it says which names to look at.
"""

import enum
import inspect
import json
import os
import re
from collections.abc import Mapping
from datetime import datetime

import pendulum

IS_3 = os.environ["RUNTIME_AIRFLOW"] == "3"
TODAY = re.compile(r"20(2[5-9]|[3-9]\d)-?\d\d-?\d\d\S*")
"""A time of the test itself. The DAGs' own dates are in 2024."""
INDETERMINATE = {
    *("hostname", "unixname", "pid", "fileloc", "processor_subdir", "log_url", "mark_success_url", "id"),
    *("job_id", "dag_run_id", "dag_hash", "context_carrier", "model_fields", "model_fields_set"),
}
"""Of these, only whether they have a value is noted."""
NAMED_BY = {
    "ti": ("task_id", "run_id", "map_index", "try_number"),
    "run": ("dag_id", "run_id", "state", "data_interval_start"),
    "task": ("task_id", "retries"),
    "dag": ("dag_id", "fileloc"),
    "event": ("source_run_id", "timestamp"),
    "asset": ("uri", "name" if IS_3 else "extra"),
}


def plain(value):
    if type(value).__name__ == "Proxy":
        value = value.__wrapped__
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime):
        return plain(
            f"{'pendulum' if isinstance(value, pendulum.DateTime) else 'datetime'} {value.isoformat()}"
        )
    if isinstance(value, str):
        return TODAY.sub("(now)", value)
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, float):
        return "(seconds)"
    if type(value) is dict:
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    return _named(value)


def _named(value):
    is_accessor = isinstance(value, Mapping) or "Accessor" in type(value).__name__
    for kind, names in {} if is_accessor else NAMED_BY.items():
        if all(hasattr(value, name) for name in names):
            return f"({kind} {plain(getattr(value, 'run_id' if kind == 'run' else names[0]))})"
    return "(object)"


def note(subject, facts):
    with open(os.environ["RUNTIME_NOTES"], "a") as notes:
        notes.write(json.dumps([subject, facts]) + "\n")


def attempt(read):
    try:
        return plain(read())
    except Exception as error:
        return {"raises": str(error) if "RUNTIME_ANSWERS" in os.environ else type(error).__name__}


def ask(subject, **questions):
    note(subject, {name: attempt(question) for name, question in questions.items()})


def _parameters(method):
    """The names, with a star before those that cannot be given by position."""
    return " ".join(
        {each.KEYWORD_ONLY: "*", each.VAR_POSITIONAL: "...", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        + each.name
        for each in inspect.signature(method).parameters.values()
    )


def _names(subject, found):
    if "RUNTIME_ANSWERS" not in os.environ:
        return [name for name in dir(found) if not name.startswith("_")]
    with open(os.environ["RUNTIME_ANSWERS"]) as answers:
        return list(json.load(answers)[subject])


def walk(subject, found, methods=True):
    """Note the value of each public attribute, and the parameters of each method."""

    def read(name):
        value = getattr(found, name)
        if name in INDETERMINATE and value is not None:
            return "(given)"
        return {"takes": _parameters(value)} if callable(value) and inspect.isroutine(value) else value

    facts = {name: attempt(lambda name=name: read(name)) for name in _names(subject, found)}
    is_method = {name for name, fact in facts.items() if isinstance(fact, dict) and "takes" in fact}
    note(subject, {name: fact for name, fact in facts.items() if methods or name not in is_method})


def look(place, context, methods=False):
    note(f"{place}: context", {key: attempt(lambda key=key: context[key]) for key in context})
    walk(f"{place}: ti", context["ti"], methods)
    walk(f"{place}: dag_run", context["dag_run"], methods)
