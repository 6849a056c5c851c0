"""Airflow's answers for random DAGs: making them, and keeping them on disk."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from .generator import generate
from .outcomes import fingerprint

HERE = Path(__file__).parent
SAMPLE = HERE / "recorded"
SAMPLED_SCHEDULES = 1500
BATCH = 250
"""How many DAGs one Airflow process and its database take, before both grow slow."""


def python_of(airflow):
    return HERE.parent.parent / f".venv/airflow-{airflow}/bin/python"


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_lines(path, answers):
    path.write_text("".join(json.dumps(answer, separators=(",", ":")) + "\n" for answer in answers))


def dags_file(folder, airflow):
    return folder / f"airflow-{airflow}.jsonl"


def schedules_file(airflow):
    return SAMPLE / f"schedules-{airflow}.jsonl"


def read(folder, airflow):
    """The answers by seed, leaving out any that were recorded for what the generator no longer writes."""
    return {
        answer["seed"]: answer
        for answer in lines_of(dags_file(folder, airflow))
        if answer["source"] == fingerprint(generate(airflow, answer["seed"]))
    }


def record(folder, airflow, seeds):
    """Ask real Airflow about those of the seeds that the folder has no answer for."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = sorted(set(seeds) - read(folder, airflow).keys())
    output = dags_file(folder.resolve(), airflow)
    for start in range(0, len(missing), BATCH):
        with tempfile.TemporaryDirectory() as home:
            ask(airflow, home, "airflow", "db", "migrate")
            ask(airflow, home, "differential.in_airflow", output, *missing[start : start + BATCH])


def ask_about_schedules(airflow, count):
    with tempfile.TemporaryDirectory() as home:
        output = Path(home, "answers")
        ask(airflow, home, "differential.schedules_in_airflow", output, count)
        return lines_of(output)


def renew_sample(airflow, more_seeds):
    """Record the sample that the tests replay, from scratch."""
    path = dags_file(SAMPLE, airflow)
    seeds = {answer["seed"] for answer in lines_of(path)}.union(more_seeds)
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder), airflow, seeds)
        write_lines(path, lines_of(dags_file(Path(folder), airflow)))
    write_lines(schedules_file(airflow), ask_about_schedules(airflow, SAMPLED_SCHEDULES))


def ask(airflow, home, module, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    environment |= {
        "AIRFLOW_HOME": home,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "CRITICAL",
        "DIFFERENTIAL_NOTES": home,
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join([str(HERE.parent), str(HERE)]),
        "PYTHONWARNINGS": "ignore",
        "TZ": "UTC",
    }
    command = [python_of(airflow), "-m", module, *map(str, arguments)]
    result = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
