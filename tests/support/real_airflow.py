"""Running a script on real Airflow, to compare its answers with ours."""

import os
import subprocess

import pytest

from support.project import ROOT


def python_of(major):
    return ROOT / f".venv/airflow-{major}/bin/python"


def needs_airflow(major):
    is_there = python_of(major).exists()
    return pytest.mark.skipif(
        not (is_there or os.environ.get("CI")), reason="no real Airflow: see .ci/airflow"
    )


def run_on_airflow(major, folder, *arguments):
    """Run Airflow's Python with these arguments, and with a new home in `folder`."""
    environment = os.environ | {"AIRFLOW_HOME": str(folder / "airflow"), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([python_of(major), *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
