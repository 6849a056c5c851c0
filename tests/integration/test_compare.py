"""`tideloop compare`, against real Airflow and between two folders."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import pytest

from support.real_airflow import needs_airflow, python_of

SAME = """
    import os, uuid
    from datetime import datetime
    from airflow import DAG
    from airflow.decorators import task, task_group
    from airflow.models.param import Param
    from airflow.models import Variable
    from airflow.operators.bash import BashOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from helper import LIMIT
    Variable.set("written", "by the file")
    with DAG("same", start_date=datetime.min, schedule="@daily", catchup=False, params={"n": LIMIT}):
        @task(doc="Its own.")
        def names():
            "Not its doc."
            open(os.environ["TRACE"], "w").write("ran")
        @task
        def greet(name, day):
            "Nor this."
        script = BashOperator(task_id="script", bash_command="run.sh", env={"ID": "{{ run_id }}"})
        script >> greet.partial(day="{{ ds }}").expand(name=names())
        @task_group
        def each(name):
            greet(name, "{{ params.n }}")
        each.expand(name=["a"])
        ExternalTaskSensor(task_id="wait", external_dag_id="other")
        BashOperator(task_id="fresh", bash_command=f"echo {uuid.uuid4()}")
    with DAG("asks", schedule=None, catchup=False, params={"n": 1, "must": Param(type="string")}):
        BashOperator(task_id="a", bash_command="{{ params.n }} {{ params.must }}")
"""
DIFFERENT = """
    import sys
    from datetime import datetime
    from airflow import DAG
    from airflow.operators.bash import BashOperator
    LOGIN = {"DB": "{{ conn.db.host }} {{ conn.db.password }}"}
    ours = "tideloop" in sys.modules
    with DAG("different", start_date=datetime(2024, 1, 1), schedule=f"0 {int(ours)} * * *", catchup=True):
        a = BashOperator(task_id="a", bash_command="{{ var.value.stage }} {{ var.value.api_token }}", env=LOGIN)
        b = BashOperator(task_id="b", bash_command="true", retries=int(ours))
        if ours:
            a >> b
            BashOperator(task_id="c", bash_command="true")
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def make_airflow_home(home):
    home.mkdir()
    (home / "airflow.cfg").write_text("[core]\ndefault_task_retries = 2\n")
    with closing(sqlite3.connect(home / "airflow.db")) as database, database:
        database.execute("CREATE TABLE variable (id, key, val, is_encrypted)")
        columns = "id, conn_id, conn_type, host, password, is_encrypted, is_extra_encrypted"
        database.execute(f"CREATE TABLE connection ({columns})")
        database.execute("INSERT INTO connection VALUES (1, 'db', 'generic', 'old', 'their-pa55', 0, 0)")
        database.execute(
            "INSERT INTO variable VALUES (1, 'stage', 'prod', 0), (2, 'api_token', 'their-t0ken', 0)"
        )


@pytest.mark.parametrize("major", [pytest.param(major, marks=needs_airflow(major)) for major in (2, 3)])
def test_it_shows_what_differs_from_airflow_and_nothing_else(project, monkeypatch, major):
    make_airflow_home(project.root / "airflow")
    monkeypatch.setenv("AIRFLOW_HOME", str(project.root / "airflow"))
    monkeypatch.setenv("TIDELOOP_AIRFLOW_VERSION", str(major))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project.write(SAME, "same.py", prelude="")
    project.write(DIFFERENT, "different.py", prelude="")
    project.write("LIMIT = 3", "helper.py", prelude="")
    project.write(
        "echo {{ params.n }} {{ macros.ds_add(ds, 1) }} {{ ti.xcom_pull('names') }}", "run.sh", prelude=""
    )
    project.write("import tideloop  # a DAG for Airflow", "only_ours.py", prelude="")
    (project.root / "variables.json").write_text('{"stage": "test", "api_token": "our-t0ken"}')
    project.cli("variables", "import", project.root / "variables.json")
    project.cli("connections", "add", "db", "--conn-uri", "generic://me:our-pa55@new")
    before = contents(project.root)

    result = project.cli("compare", project.dags, "--airflow", python_of(major), "-o", "json", ok=False)
    rows = json.loads(result.stdout)
    assert [(row["kind"], row["dag_id"], row["task_id"], row["name"]) for row in rows] == [
        ("file", None, None, None),
        ("schedule", "different", None, "first runs"),
        ("schedule", "different", None, "next runs"),
        *[("argument", "different", "a", "priority_weight_total")] * (major == 2),
        ("template", "different", "a", "bash_command"),
        ("template", "different", "a", "env"),
        ("edge", "different", "b", "a"),
        ("argument", "different", "b", "retries"),
        ("task", "different", "c", None),
    ]
    assert "No module named 'tideloop'" in rows[0]["before"]
    assert [(row["before"], row["after"]) for row in rows if row["kind"] == "template"] == [
        ("prod ***", "test ***"),
        ({"DB": "old ***"}, {"DB": "new ***"}),
    ]
    assert [line for line in result.stderr.splitlines() if line.startswith("Not compared")] == [
        "Not compared: same.fresh.bash_command. It changes from one load to the next."
    ]
    assert contents(project.root) == before


def test_it_shows_what_a_pull_request_changes(project):
    start = (datetime.now(UTC) - timedelta(days=3)).date()
    source = dedent(f"""
        from pathlib import Path
        start = datetime.fromisoformat("{start}")
        with DAG("orders", start_date=start, end_date=start + timedelta(days=0), schedule="@daily"):
            a = BashOperator(task_id="a", bash_command="cat " + str(Path(__file__).parent.parent / "data"))
            BashOperator(task_id="fixed", bash_command="cat {project.root}/main/data")
            a >> BashOperator(task_id="b", bash_command="true")
            @task
            def load():
                return 1
            load()
        steady = DAG("steady", start_date=START, schedule="@yearly")
    """)
    project.write(source)
    old = shutil.copytree(project.dags, project.root / "main/dags")
    assert project.cli("compare", old, project.dags).stdout.startswith("No differences")

    for before, after in (("days=0", "days=1"), ('"b"', '"c"'), ("return 1", "return 2")):
        source = source.replace(before, after)
    project.write(
        source + 'new = DAG("new", start_date=START, end_date=START + timedelta(days=4), schedule="@daily")'
    )
    said = project.cli("compare", old, project.dags, ok=False).stdout
    for line in (
        "new (flow.py)\n  DAG added\n  5 runs would start, for 2024-01-01T00:00:00+00:00 to 2024-01-05",
        "task b: removed\n  edge a >> b: removed\n  task c: added\n  edge a >> c: added",
        "task load: its code has changed",
        f"1 run would start, for {start + timedelta(days=1)}T00:00:00+00:00\n",
    ):
        assert line in said
    assert "steady" not in said and "bash_command" not in said


def test_it_says_what_is_wrong_with_its_arguments(project):
    assert "Give either" in project.cli("compare", project.dags, ok=False).stderr
    assert "no Python at" in project.cli("compare", project.dags, "--airflow", "absent", ok=False).stderr
    assert "Neither side has a DAG" in project.cli("compare", project.dags, project.dags, ok=False).stderr
