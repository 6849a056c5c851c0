"""Runs the DAGs in top_level on a real Airflow, and records what their tasks saw of their files' top-level code.

Usage: .venv/bin/python tests/surface/record_top_level.py 2|3 PATH/TO/bin/airflow
"""

import shutil
import sys
import tempfile
from pathlib import Path

from record_runtime import read_notes, run_airflow, write_answers

HERE = Path(__file__).parent
LAST_SUBJECTS = {"calls", "4th step"}


def answers_file(version):
    return HERE / f"top_level_airflow_{version}.json"


def set_up(root):
    """Copy the project into a folder, and return the environment that it needs."""
    shutil.copytree(
        HERE / "top_level", root, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    return {
        "PYTHONPATH": str(root / "site-packages"),
        "TOP_OUTSIDE": str(root / "outside"),
        "RUNTIME_NOTES": str(root / "notes"),
    }


def record(version, airflow, home):
    run_airflow(
        version, airflow, home, lambda: read_notes(home / "notes").keys() >= LAST_SUBJECTS, set_up(home)
    )
    write_answers(answers_file(version), read_notes(home / "notes"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(sys.argv[1], sys.argv[2], Path(folder))
