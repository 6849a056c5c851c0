"""Starting the process that outlines a folder, in Tideloop or in Airflow, and reading its answers."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from ...model.airflow_config import expand, find_given
from ...model.airflow_options import Key
from ...model.errors import TideloopError, storable
from ...model.masking import redact_urls
from ...model.settings import Settings

_BOOT_AIRFLOW = """
import importlib, json, sys, types
request = json.load(sys.stdin)
sys.path[:] = [entry for entry in sys.path if entry]
package = sys.modules["tideloop_probe"] = types.ModuleType("tideloop_probe")
package.__path__ = [request["probe"]]
importlib.import_module("tideloop_probe.in_airflow").main(request)
"""
_BOTH_SIDES = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0"}
_TIME_TO_DESCRIBE = 120
"""Seconds that a file gets beyond `load_timeout`, for its schedules and templates."""
_DATABASE = Key("database", "sql_alchemy_conn")


class TaskOutline(msgspec.Struct):
    upstream: list[str]
    arguments: dict[str, Any]
    templates: dict[str, Any]
    rendered: dict[str, Any]


class Due(msgspec.Struct):
    runs: int = 0
    is_lower_bound: bool = False
    dates: list[str] = []
    """The first logical date and the last."""


class DagOutline(msgspec.Struct):
    arguments: dict[str, Any]
    runs: dict[str, list[str]]
    tasks: dict[str, TaskOutline]
    schedule: str | None = None
    latest: tuple[int, int] | None = None
    due: Due = msgspec.field(default_factory=Due)
    code: dict[str, str | None] = {}


class FileOutline(msgspec.Struct):
    path: str
    error: str | None = None
    dags: dict[str, DagOutline] = {}
    secrets: list[tuple[str | None, Any]] = []


Outlines = dict[str, FileOutline]
"""By the file's path below its folder."""


class Folder:
    """A DAG folder, as it is at one moment."""

    def __init__(self, path: str, settings: Settings, now: datetime) -> None:
        self.path = os.path.abspath(path)
        self.root = self.path if os.path.isdir(self.path) else os.path.dirname(self.path)
        self._settings = settings
        self._now = now

    def in_tideloop(
        self, files: Sequence[str] = (), latest: dict[str, tuple[int, int] | None] | None = None
    ) -> Outlines:
        """Outline these files, or all. With `latest`, also count the runs that are due after those intervals."""
        command = [sys.executable, "-P", "-m", f"{__package__}.in_tideloop"]
        request = {"files": [f"{self.root}/{file}" for file in files], "latest": latest}
        request["airflow_version"] = self._settings.airflow_version  # pyright: ignore[reportArgumentType]
        with tempfile.TemporaryDirectory(prefix="tideloop-compare-") as answers:
            return self._ask("Tideloop", command, dict(os.environ), request, answers)

    def in_airflow(self, python: str, home: str) -> tuple[str, Outlines]:
        """Return Airflow's release and its outlines. It gets a throw-away home, with the settings of `home`."""
        config = self._airflow_config(home)
        folders = self._settings.import_folders(self.root)
        with tempfile.TemporaryDirectory(prefix="tideloop-compare-") as scratch:
            if os.path.isfile(config):
                shutil.copyfile(
                    config, f"{scratch}/airflow.cfg"
                )  # Airflow adds to a file that lacks its keys.
            policies = [folder for folder in (f"{home}/config", *folders[2:]) if os.path.isdir(folder)]
            if policies:
                os.symlink(policies[0], f"{scratch}/config")
            plugins = (
                _option(Key("core", "plugins_folder"), config, home, self._settings) or f"{home}/plugins"
            )
            environment = os.environ | _throw_away_settings(scratch)
            environment["AIRFLOW__CORE__DAGS_FOLDER"] = self.root
            environment["AIRFLOW__CORE__PLUGINS_FOLDER"] = plugins if os.path.isdir(plugins) else folders[1]
            request: dict[str, Any] = {
                "probe": str(Path(__file__).with_name("probe")),
                "files": [] if self.root == self.path else [self.path],
                "airflow_home": home,
                "import_folders": folders,
                "database": self._real_database(config, home, scratch),
            }
            outlines = self._ask("Airflow", [python, "-c", _BOOT_AIRFLOW], environment, request, scratch)
            return Path(scratch, "release").read_text(), outlines

    def _airflow_config(self, home: str) -> str:
        places = [os.environ.get("AIRFLOW_CONFIG", ""), f"{home}/airflow.cfg"]
        return next(filter(os.path.isfile, places), self._settings.airflow_config_file)

    def _real_database(self, config: str, home: str, scratch: str) -> str | None:
        """Find where Airflow's Variables and connections can be read. None if it has no database yet."""
        url = _option(_DATABASE, config, home, self._settings) or f"sqlite:///{home}/airflow.db"
        if not url.startswith("sqlite"):
            return url
        file = url.partition(":///")[2].partition("?")[0]
        if not (os.path.isfile(file) and os.path.getsize(file)):
            return None
        # With no WAL nobody is using it, and an ordinary reader might leave one behind.
        mode = "mode=ro" if os.path.exists(f"{file}-wal") else "immutable=1"
        os.symlink(os.path.abspath(file), f"{scratch}/real.db")  # Its own path may not survive in a URL.
        return f"sqlite:///file:{scratch}/real.db?{mode}&uri=true"

    def _ask(
        self, who: str, command: list[str], environment: dict[str, str], request: dict[str, Any], answers: str
    ) -> Outlines:
        seconds = math.ceil(self._settings.load_timeout) + _TIME_TO_DESCRIBE
        request |= {"folder": self.path, "now": self._now.isoformat(), "answers": answers, "seconds": seconds}
        # Not a pipe, which a process that a file has started would hold open.
        with tempfile.TemporaryFile() as errors:
            try:
                done = subprocess.run(
                    command,
                    input=json.dumps(request).encode(),
                    env=environment | _BOTH_SIDES,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                )
            except OSError as error:
                raise TideloopError(f"Cannot run {command[0]}: {error.strerror}.") from None
            if done.returncode:
                errors.seek(0)
                raise TideloopError(_why_failed(who, command[0], errors.read().decode(errors="replace")))
        texts = (file.read_text() for file in Path(answers).glob("[0-9]*.json"))
        outlines = (msgspec.convert(json.loads(text), FileOutline) for text in texts)
        by_name = {storable(os.path.relpath(outline.path, self.root)): outline for outline in outlines}
        return dict(sorted(by_name.items()))


def _option(key: Key, config: str, home: str, settings: Settings) -> str | None:
    given = find_given(key, config)
    return given and settings.resolve(given._replace(text=expand(given.text, home)))


def _throw_away_settings(scratch: str) -> dict[str, str]:
    """Turn everything that Airflow writes or sends as it starts and loads files away from the real places."""
    database = f"sqlite:///{scratch}/airflow.db"
    return {
        "AIRFLOW_HOME": scratch,
        "AIRFLOW_CONFIG": f"{scratch}/airflow.cfg",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC": database.replace("sqlite", "sqlite+aiosqlite", 1),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_SCHEMA": "",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_ENGINE_ARGS": "{}",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__BASE_LOG_FOLDER": f"{scratch}/logs",
        "AIRFLOW__LOGGING__DAG_PROCESSOR_MANAGER_LOG_LOCATION": f"{scratch}/logs/manager.log",
        "AIRFLOW__LOGGING__DAG_PROCESSOR_CHILD_PROCESS_LOG_DIRECTORY": f"{scratch}/logs/processor",
        "AIRFLOW__SCHEDULER__CHILD_PROCESS_LOG_DIRECTORY": f"{scratch}/logs/scheduler",
        "AIRFLOW__LOGGING__REMOTE_LOGGING": "False",
        "AIRFLOW__METRICS__STATSD_ON": "False",
        "AIRFLOW__METRICS__OTEL_ON": "False",
        "AIRFLOW__TRACES__OTEL_ON": "False",
        "_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK": "1",
        "_AIRFLOW_PROCESS_CONTEXT": "server",  # Airflow 3 then reads Variables from its database.
    }


def _why_failed(who: str, python: str, errors: str) -> str:
    if "No module named 'airflow'" in errors:
        return f"{python} has no Airflow. Give the Python that your scheduler runs on."
    causes = [line for line in errors.splitlines() if line[:1].isalpha() and ": " in line]
    cause = redact_urls(causes[-1]) if causes else "It gave no reason."
    if cause.startswith(("sqlalchemy.exc.OperationalError", "sqlalchemy.exc.ProgrammingError")):
        return f"Cannot read Airflow's Variables and connections. Check {_DATABASE}. {cause}"
    return f"{who} could not start on {python}. {cause}"
