"""Writes down what real Airflow's classes offer. Run it with that Airflow's Python and a scratch AIRFLOW_HOME."""

import inspect
import json
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path

import samples

UNKNOWN = "?"


def plain(value):
    """A value in a form that can be compared between products, or UNKNOWN."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} s"
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(type(value), "node_id"):
        return f"<{value.node_id}>"
    return UNKNOWN


def parameters(function):
    """As `a b= * c`, where `=` marks a default and `*` the end of those that can be given by position."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and not each.name.startswith("_"):
            words.append(each.name + ("" if each.default is each.empty else "="))
    return " ".join(words)


def arguments(kind):
    """The names that the constructors of a class and its bases take."""
    constructors = [vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)]
    words = {word for each in constructors for word in parameters(each).split()}
    return sorted({word.rstrip("=") for word in words} - {"*", "self"})


def describe(sample):
    found = {"arguments": arguments(type(sample)), "methods": {}, "values": {}}
    for name in dir(sample):
        if name.startswith("_"):
            continue
        try:
            value = getattr(sample, name)
        except Exception:  # it needs Airflow's database
            value = object()
        if inspect.ismethod(value) or (inspect.isfunction(value) and value is not samples.answer):
            found["methods"][name] = parameters(value)
        else:
            found["values"][name] = plain(value)
    return found


def without_base(found, base):
    """What every operator has is written down once."""
    return {
        "arguments": [name for name in found["arguments"] if name not in base["arguments"]],
        **{
            part: {name: each for name, each in found[part].items() if base[part].get(name, ...) != each}
            for part in ("methods", "values")
        },
    }


if __name__ == "__main__":
    import airflow

    version = int(airflow.__version__[0])
    built = samples.build(version)
    recorded = {name: describe(sample) for name, sample in sorted(built.items())}
    for name, sample in built.items():
        if name != "BaseOperator" and isinstance(sample, type(built["BaseOperator"])):
            recorded[name] = without_base(recorded[name], recorded["BaseOperator"])
    text = json.dumps(recorded, indent=1).replace(str(Path(__file__).parent), "HERE")
    Path(__file__).with_name(f"classes-{version}.json").write_text(text + "\n")
