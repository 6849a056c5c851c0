"""What a check learns from the project around a DAG folder: its requirements, and where its own modules lie."""

import os
import shlex
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...model.errors import TideloopError
from ...model.files import read_text
from ...model.findings import Finding
from ...model.layout import project_of
from ..install.airflow_packages import AIRFLOW, meant_by_extras
from ..install.installed import Installed
from ..install.pip_settings import PipSettings
from ..install.requirement_files import Wanted, applies, parse
from .import_names import package_with

_DEEPEST = 3
_MOST_FOLDERS = 2000
_NO_CODE = {"node_modules", "site-packages", "__pycache__", "logs"}


class Project:
    def __init__(self, dags_folder: str) -> None:
        self._dags_folder = dags_folder
        self._top = project_of(dags_folder) or dags_folder

    def explain(self, found: Finding) -> Finding:
        """Give a missing module its fix: the folder to put on the path, or the package to install."""
        if found.kind != "module":
            return found
        missing = f"There is no module {found.name}."
        folder = self._modules.get(found.name)
        package = package_with(found.wanted or found.name)
        if package is not None:
            return replace(found, message=f"{missing} Run `tideloop install {package}`.", package=package)
        if folder is not None:
            fix = f"It is in {folder}: set PYTHONPATH={shlex.quote(folder)} for `check` and for `serve`."
            return replace(found, message=f"{missing} {fix}")
        return found

    @cached_property
    def _modules(self) -> dict[str, str]:
        """For each module and package near the DAG folder, the closest folder from which it could be imported."""
        places: dict[str, str] = {}
        folders = [(self._dags_folder, 1), (os.path.dirname(self._dags_folder), 0)]
        for count, (folder, depth) in enumerate(folders):
            names = os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else []
            if count > _MOST_FOLDERS or "pyvenv.cfg" in names:
                continue
            modules = [name.removesuffix(".py") for name in names if name.endswith(".py")]
            if modules:
                places.setdefault(os.path.basename(folder), os.path.dirname(folder))
            for module in modules:
                places.setdefault(module, folder)
            below = (f"{folder}/{name}" for name in sorted(names) if name[0] != "." and name not in _NO_CODE)
            if depth < _DEEPEST:
                folders += ((path, depth + 1) for path in below if os.path.isdir(path))
        return places

    def unmet_files(self) -> list[str]:
        """List its requirements files that name something which is not installed."""
        files = dict.fromkeys(f"{folder}/requirements.txt" for folder in (self._top, self._dags_folder))
        return [file for file in files if os.path.isfile(file) and _is_unmet(file)]

    def unmet_dependencies(self) -> list[str]:
        """List the dependencies in its `pyproject.toml` that are not installed."""
        file = Path(self._top, "pyproject.toml")
        try:
            table: dict[str, Any] = tomllib.loads(read_text(file)) if file.is_file() else {}
        except (OSError, ValueError) as error:
            raise TideloopError(f"Cannot read {file}, which must be TOML in UTF-8: {error}") from None
        return _lacking(table.get("project", {}).get("dependencies", []))


def _is_unmet(file: str) -> bool:
    wanted = Wanted(PipSettings.configured(), skips_constraints=True)
    try:
        wanted.read_requirements(file)
        return bool(_lacking(wanted.requirements))
    except TideloopError:
        return True  # Installing it says what is wrong.


def _lacking(lines: list[str]) -> list[str]:
    """Keep those that are not met. The pin of a package that Tideloop itself needs may have had to be left out."""
    installed = Installed()
    own_needs = installed.closure("tideloop")
    lacking: list[str] = []
    for line in lines:
        requirement = parse(line)
        if requirement is None or not applies(requirement):
            continue
        if requirement.name in AIRFLOW:
            lacking += _lacking(meant_by_extras(requirement))
        elif not installed.has(requirement.name):
            lacking.append(line)
        elif requirement.name not in own_needs:
            is_met = requirement.specifier.contains(installed.version(requirement.name), prereleases=True)
            lacking += [] if is_met else [line]
    return lacking
