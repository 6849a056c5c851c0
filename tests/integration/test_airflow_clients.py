"""airflowctl and apache-airflow-client 2, in an environment of their own, against a real daemon."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.web import served

FLOWS = """
from airflow.datasets import Dataset, DatasetAlias
ORDERS = Dataset("s3://shop/orders")
with DAG("etl", schedule=None, tags=["shop"]):
    @task(outlets=[ORDERS])
    def numbers():
        return [1, 2]
    @task
    def double(x):
        return 2 * x
    double.expand(x=numbers())
with DAG("daily", schedule="@daily", start_date=START, catchup=False, is_paused_upon_creation=True):
    task(note)("daily")
with DAG("both", schedule=[ORDERS, Dataset("s3://shop/stock")], start_date=START):
    task(note, pool="absent")("both")
with DAG("aliased", schedule=DatasetAlias("latest"), start_date=START):
    task(note)("aliased")
"""
OPTIONS = {"AIRFLOW__API__EXPOSE_CONFIG": "True", "AIRFLOW__CORE__TEST_CONNECTION": "Enabled"}
FAILING = {
    # In these, airflowctl gets the reply that Airflow's schema describes, and then fails by itself.
    "dags get-tags": "To tabulate non-dictionary data",
    "backfill create-dry-run": "validation errors for BackfillResponse",
    **dict.fromkeys(
        ["assets materialize", "connections test", "backfill pause", "backfill unpause", "backfill cancel"],
        "no attribute 'output'",
    ),
    # This is not served, and airflowctl does not read the body of a 501.
    "connections create-defaults": "ResponseNotRead",
}


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    packages = ["apache-airflow-ctl==0.1.5", "apache-airflow-client==2.10.0"]
    install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", folder / "site"]
    subprocess.run([*install, *packages], check=True)
    environment = {"PYTHONPATH": folder / "site", "AIRFLOW_HOME": folder, "AIRFLOW_CLI_DEBUG_MODE": "true"}

    def drive(name):
        script = Path(__file__).parent / "clients" / name
        command = [sys.executable, "-S", script, site.url, site.password]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    with served(folder, {"flows.py": FLOWS, "broken.py": "raise ValueError('no good')"}, 4, OPTIONS) as site:
        yield drive


def test_airflowctl(drive):
    result = drive("drive_airflowctl.py")
    assert result["untried"] == []
    assert result["failed"].keys() == FAILING.keys(), result["failed"]
    assert all(words in result["failed"][name] for name, words in FAILING.items()), result["failed"]


def test_the_client_for_airflow_2(drive):
    result = drive("drive_client_2.py")
    assert result["failed"] == {}
    assert [
        name for name in result["untried"] if not name.rstrip("s").endswith(("user", "role", "permission"))
    ] == []
