"""What Airflow says about its own installation: its version and its folders."""

import os

from ..authoring.configuration import conf
from ..authoring.host import current_host
from ..model.dialects import RELEASES

VERSION = RELEASES[current_host().settings.airflow_version or 3]


def __getattr__(name: str) -> str | None:
    """Look a folder up when it is asked for, since the settings may be read after this module is imported."""
    if name == "AIRFLOW_HOME":
        return get_airflow_home()
    if name in ("DAGS_FOLDER", "PLUGINS_FOLDER"):
        return conf.get("core", name.lower(), None)
    raise AttributeError(name)


def get_airflow_home() -> str:
    return os.environ.get("AIRFLOW_HOME") or conf.get("core", "airflow_home", current_host().settings.home)


def get_base_airflow_version_tuple() -> tuple[int, ...]:
    return tuple(map(int, RELEASES[3].split(".")))
