"""Run the team's suite on real Airflow, to confirm that it asks only for what Airflow does.

    python tests/team/on_airflow.py 2 [PYTEST OPTIONS]

It uses the environment that `.ci/airflow` makes, and installs the test tools beside it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
TOOLS = ["pytest", "pytest-mock", "freezegun"]


def run_suite(python, major, folder, *options, **variables):
    """Run a copy of the project in `folder`, as its team would."""
    project = shutil.copytree(HERE / "project", Path(folder, "project"))
    ours = ("AIRFLOW", "TIDELOOP", "PYTEST")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"SHOP_AIRFLOW": str(major), **variables}
    return subprocess.run([python, "-m", "pytest", "-q", *options], cwd=project, env=environment).returncode


def main(major, *options):
    python = HERE.parents[1].absolute() / f".venv/airflow-{major}/bin/python"
    with tempfile.TemporaryDirectory() as folder:
        tools = f"{folder}/tools"
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python, "--target", tools]
        subprocess.run([*install, *TOOLS], check=True)
        path = f"{python.parent}:{os.environ['PATH']}"  # Airflow 2 starts a backfill's tasks by its command
        return run_suite(python, major, folder, *options, PYTHONPATH=tools, PATH=path)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
