"""Every module and name of Airflow 2.11 and 3.3, and where each name is defined.

The table is recorded from the real ones. It is read only once a name is asked for that Tideloop's own tables lack.
"""

import os
from functools import cache
from typing import NamedTuple

from ..model import own_files


class Origin(NamedTuple):
    """Where a name is defined. For a top-level module, such as `json`, `module` is empty."""

    module: str
    name: str

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}".lstrip(".")

    @property
    def is_airflows(self) -> bool:
        return self.module.partition(".")[0] == "airflow"


class _Row(NamedTuple):
    defined: str = ""
    imported: str = ""


def _whole(path: str) -> str:
    return f"airflow{path}".rstrip(".") if path.startswith(".") else path


@cache
def modules() -> dict[str, _Row]:
    rows = own_files.read_table(f"{os.path.dirname(__file__)}/airflow_modules.tsv")
    return {_whole(module): _Row(defined, imported) for module, defined, imported in rows}


def _definitions(module: str) -> dict[str, list[str]]:
    entries = (entry.split(":") for entry in modules().get(module, _Row()).defined.split())
    return {name: bases for name, *bases in entries}


@cache
def names_in(module: str) -> dict[str, Origin]:
    found = {name: Origin(module, name) for name in _definitions(module)}
    for group in modules().get(module, _Row()).imported.split():
        origin, _, entries = group.partition(":")
        for entry in entries.split(","):
            name, _, original = entry.partition("=")
            found[name] = Origin(_whole(origin), original or name)
    return found


def exception_bases(origin: Origin) -> list[str]:
    """The dotted paths of an exception's bases. Anything else has none."""
    return [_whole(base) for base in _definitions(origin.module).get(origin.name, ())]
