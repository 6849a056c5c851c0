"""Running the projects in tests/projects with the Tideloop of .venv/libraries, which `.ci/libraries` installs."""

import json
import os
import shutil
import subprocess

import pytest

from support.project import ROOT

VENV = ROOT / ".venv/libraries"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "SCARF_NO_ANALYTICS": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
    "AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY": "False",
}


class Workspace:
    """A copy of the projects, one of which is the working folder and the home."""

    def __init__(self, folder, project, **variables):
        if not (VENV / "installed").exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("Run .ci/libraries first.")
        shutil.copytree(ROOT / "tests/projects", folder / "projects")
        self.home = folder / "projects" / project
        self.variables = {
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "PATH": f"{VENV}/bin:{os.environ['PATH']}",
            "TIDELOOP_HOME": str(self.home),
            "DBT_WHEELS": str(VENV / "wheels"),
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",  # Cosmos runs dbt as a file loads.
            **NO_TELEMETRY,
            **variables,
        }

    def run(self, program, *arguments):
        command = [VENV / "bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=self.home, env=self.variables, capture_output=True, text=True, timeout=500
        )
        assert done.returncode == 0, done.stdout + done.stderr + self._logs()
        return done.stdout

    def _logs(self):
        return "".join(path.read_text()[-3000:] for path in self.home.glob("logs/**/*.log"))

    def rows(self, *arguments):
        return json.loads(self.run("tideloop", *arguments, "-o", "json"))

    def catch_up(self):
        self.run("tideloop", "serve", "dags", "--unpause", "--port", "0", "--until-idle")

    def only_run(self, dag_id):
        """The DAG's one run, and the state of each of its tasks."""
        [run] = self.rows("dags", "list-runs", dag_id)
        tasks = self.rows("tasks", "states-for-dag-run", dag_id, run["run_id"])
        return run, {task["task_id"]: task["state"] for task in tasks}

    def log(self, run, task_id):
        return self.run("tideloop", "tasks", "logs", run["dag_id"], task_id, run["run_id"])
