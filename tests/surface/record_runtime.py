"""Runs the DAGs in runtime_dags on a real Airflow, with its scheduler, and records what they saw and how they ended.

Usage: .venv/bin/python tests/surface/record_runtime.py 2|3 PATH/TO/bin/airflow
"""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

HERE = Path(__file__).parent
DAGS = HERE / "runtime_dags"
SECRETS = {"AIRFLOW_VAR_KNOWN": '{"a": 1}', "AIRFLOW_CONN_KNOWN": "http://example.org:81"}
LAST_SUBJECTS = {"run's callback: dag_run", "calls of an event"}


def answers_file(version):
    return HERE / f"runtime_airflow_{version}.json"


def copy_dags(version, folder):
    left_out = ["__pycache__", "steering.py"] if version == "3" else ["__pycache__"]
    shutil.copytree(DAGS, folder, ignore=shutil.ignore_patterns(*left_out), dirs_exist_ok=True)


def read_notes(path):
    return dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}


def ending(run_state, tasks):
    """How a run ended, given each task's id, state and number of tries."""
    return {"run": run_state} | {task_id: [state, tries] for task_id, state, tries in tasks}


def _environment(version, home):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "CORE__DAGS_FOLDER": home / "dags",
        "CORE__LOAD_EXAMPLES": False,
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
        "CORE__PARALLELISM": 1,
        "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "API__HOST": "127.0.0.1",
        "API__PORT": port,
        "API_AUTH__JWT_SECRET": os.urandom(32).hex(),
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    return {
        **inherited,
        **SECRETS,
        **{f"AIRFLOW__{name}": str(value) for name, value in options.items()},
        "AIRFLOW_HOME": str(home),
        "PYTHONPATH": str(home / "dags"),
        "RUNTIME_AIRFLOW": version,
        "RUNTIME_NOTES": str(home / "notes"),
    }


def _query(home, sql, *parameters):
    with closing(sqlite3.connect(home / "airflow.db", timeout=60)) as database:
        return database.execute(sql, parameters).fetchall()


def _is_done(home):
    is_active = _query(home, "SELECT 1 FROM dag_run WHERE state IN ('queued', 'running')")
    return not is_active and read_notes(home / "notes").keys() >= LAST_SUBJECTS


def _endings(home):
    tasks = "SELECT task_id, state, try_number FROM task_instance WHERE dag_id = ? AND run_id = ?"
    runs = _query(
        home, "SELECT dag_id, run_id, state FROM dag_run WHERE dag_id NOT IN ('seeing', 'listening')"
    )
    return {f"end of {dag} {run}": ending(state, _query(home, tasks, dag, run)) for dag, run, state in runs}


def _end(service):
    """With all that it has started, since Airflow's helpers leave its process group."""
    if service.poll() is None:
        for process in [service, *psutil.Process(service.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    service.wait()


def run_airflow(version, airflow, home, is_done, variables=None):
    environment = _environment(version, home) | (variables or {})
    environment["PATH"] = f"{Path(airflow).absolute().parent}:{environment['PATH']}"
    subprocess.run([airflow, "db", "migrate"], env=environment, check=True)
    commands = ["scheduler --skip-serve-logs"]
    if version == "3":
        commands += ["api-server --apps execution", "dag-processor"]
    services = [
        subprocess.Popen([airflow, *command.split()], env=environment, start_new_session=True)
        for command in commands
    ]
    try:
        while not is_done():
            assert all(service.poll() is None for service in services), "Airflow has stopped."
            time.sleep(2)
    finally:
        for service in services:
            _end(service)


def write_answers(file, answers):
    lines = [
        f"{json.dumps(subject)}: {json.dumps(answers[subject], sort_keys=True)}"
        for subject in sorted(answers)
    ]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(version, airflow, home):
    copy_dags(version, home / "dags")
    run_airflow(version, airflow, home, lambda: _is_done(home))
    write_answers(answers_file(version), read_notes(home / "notes") | _endings(home))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], sys.argv[2], Path(folder))
