"""Airflow's packages, for libraries that ask `importlib.metadata` which version is installed."""

import os
import re
from importlib.metadata import Distribution
from pathlib import Path

from ..model.dialects import RELEASES
from .names import own_object
from .packages import SDK_VERSION, STANDARD_PROVIDER_VERSION

VERSIONS = {
    "apache-airflow": own_object("airflow", "__version__"),
    "apache-airflow-core": RELEASES[3],
    "apache-airflow-task-sdk": SDK_VERSION,
    "apache-airflow-providers-standard": STANDARD_PROVIDER_VERSION,
}


class BuiltIn(Distribution):
    """A package that is not on the disk, since Tideloop stands in for it."""

    def __init__(self, name: str, version: str) -> None:
        self._metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(path)


def built_in(name: str) -> list[Distribution]:
    name = re.sub(r"[-_.]+", "-", name).lower()
    return [BuiltIn(name, VERSIONS[name])] if name in VERSIONS else []
