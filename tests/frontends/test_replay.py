"""Replaying a task of one home's daemon from another home, over REST."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.project import TIDELOOP
from support.web import served

FLOW = """
with DAG("orders", schedule=None):
    @task
    def fetch():
        return [{"token": "t0ps3cret-token", "at": datetime(2024, 5, 1), "n": n} for n in (4, 0)]
    @task
    def divide(row, ds, params, dag_run, ti):
        stage = Variable.get("stage", "none")
        Variable.set("stage", "changed")
        print("saw", row["token"][::-1], row["at"].month, ds, dag_run.conf, stage, ti.xcom_pull("fetch")[0]["n"])
        ti.xcom_push("extra", os.getpid())
        return 8 // row["n"]
    divide.expand(row=fetch())
    @task
    def steer(dag_run):
        if "TIDELOOP_TOKEN" in os.environ:
            dag_run.get_task_instance("fetch").clear_xcom_data()
    steer()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with served(tmp_path_factory.mktemp("replay"), {"flow.py": FLOW}, 1) as site:
        assert site.finish("orders", "past", logical_date="2024-03-01T00:00:00Z", conf={"a": 1}) == "failed"
        yield site


def test_a_past_instance_runs_again_elsewhere_and_nothing_is_recorded(site):
    def replay(*words, token=site.token, typed=""):
        command = [TIDELOOP, "tasks", "replay", "orders", *words, "--url", site.url, "-S", site.project.dags]
        variables = os.environ | {"TIDELOOP_TOKEN": token}
        done = subprocess.run(command, env=variables, input=typed, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def contents():
        with closing(sqlite3.connect(f"file:{site.project.home}/tideloop.db?mode=ro", uri=True)) as store:
            return [
                store.execute(f"SELECT * FROM {name}").fetchall()
                for name in ("run", "task", "xcom", "secret")
            ]

    before = contents()
    code, output = replay("divide", "2024-03-01", "--map-index", "1", "--pdb", typed="p row['n'] + 41\nq\n")
    assert code == 1
    assert "saw nekot-terc3sp0t 5 2024-03-01 {'a': 1} none 4" in output
    assert "ZeroDivisionError" in output
    assert "(Pdb) 41" in output
    code, output = replay("divide", "past", "--map-index", "0")
    assert code == 0
    assert " none 4" in output
    assert "XCom return_value: 2" in output
    assert "A replay changes nothing" in replay("steer", "past")[1]
    assert "admin's API token" in replay("divide", "past", token="wrong")[1]
    assert "has no run" in replay("divide", "absent")[1]
    refused = site.call(
        "POST",
        "/api/v2/replay/answer",
        {"order": [], "request": "GetSecret", "fields": ["variable", "stage"]},
    )
    assert refused.status == 400
    assert contents() == before
