"""Small Airflow objects that have no counterpart in the native API."""

import os
from typing import NamedTuple

from ..authoring.configuration import conf
from ..authoring.host import current_host
from ..model.dialects import RELEASES

VERSION = RELEASES[current_host().settings.airflow_version or 3]
Context = dict
"""Tests make a context by calling this."""


def __getattr__(name: str) -> str | None:
    """The folders are known only once a file is being loaded, which may be after this module is imported."""
    if name == "AIRFLOW_HOME":
        return get_airflow_home()
    if name in ("DAGS_FOLDER", "PLUGINS_FOLDER"):
        return conf.get("core", name.lower(), None)
    raise AttributeError(name)


def get_airflow_home() -> str:
    return os.environ.get("AIRFLOW_HOME") or conf.get("core", "airflow_home", current_host().settings.home)


def get_base_airflow_version_tuple() -> tuple[int, ...]:
    return tuple(map(int, RELEASES[3].split(".")))


class ParsingContext(NamedTuple):
    """Always empty, so that a file declares all its DAGs: one load serves many tasks."""

    dag_id: str | None = None
    task_id: str | None = None


class AssetWatcher:
    """An asset refuses its `watchers` by name, and says what to do instead."""

    def __init__(self, name: str, trigger: object) -> None:
        self.name = name
        self.trigger = trigger
