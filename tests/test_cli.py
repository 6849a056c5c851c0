"""Each command, with the daemon up and down."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import TIDELOOP, eventually, utc
from tideloop.engine.cli.options import read_date

FLOW = """
    with DAG("orders", schedule="@daily", start_date=START, end_date=datetime(2024, 1, 3), params={"word": "hi"}):
        say = BashOperator(task_id="say", bash_command="echo {{ params.word }} {{ ds }} {{ var.value.get('v', '-') }}")
        task(note, task_id="after")(say.output)
"""


@pytest.fixture(params=["down", "up"])
def place(request, project):
    project.write(FLOW)
    if request.param == "up":
        project.serve()
    return project


def test_dags_commands(place):
    assert [(dag["dag_id"], dag["is_paused"]) for dag in place.rows("dags", "list")] == [("orders", True)]
    assert place.rows("dags", "list-import-errors") == []
    upcoming = place.cli("dags", "next-execution", "orders", "-n", "2").stdout
    assert upcoming.split() == ["2024-01-01T00:00:00+00:00", "2024-01-02T00:00:00+00:00"]
    triggered = place.cli(
        "dags", "trigger", "orders", "-r", "mine", "-e", "2024-01-01 12:00", "-c", '{"word": "yo"}'
    )
    assert "paused" in triggered.stderr
    assert [(run["run_id"], run["state"]) for run in place.rows("dags", "list-runs", "-d", "orders")] == [
        ("mine", "queued")
    ]
    assert "[say] hi 2024-01-02 -" in place.cli("dags", "test", "orders", "2 Jan 2024").stdout
    assert place.trace() == ["hi 2024-01-02 -"]
    assert "This starts 3 runs" in place.cli("dags", "unpause", "orders").stdout
    assert place.rows("dags", "pause", "^ord", "--treat-dag-id-as-regex", "-y") == [
        {"dag_id": "orders", "is_paused": True}
    ]
    assert "Did you mean 'orders'" in place.cli("dags", "trigger", "order", ok=False).stderr
    assert "JSON object" in place.cli("dags", "trigger", "orders", "-c", "{'a': 1}", ok=False).stderr
    bad = place.write("1 / 0", "bad.py")
    assert [row["filepath"] for row in place.rows("dags", "list-import-errors", ok=False)] == [str(bad)]


def test_tasks_commands(place):
    place.cli("variables", "set", "v", "stored")
    assert place.cli("tasks", "list", "orders").stdout == "after\nsay\n"
    assert "echo hi 2024-01-02 stored\n" in place.cli("tasks", "render", "orders", "say", "2024-01-02").stdout
    assert (
        "\nyo 2024-01-02 stored\n"
        in place.cli("tasks", "test", "orders", "say", "2024-01-02", "-t", '{"word": "yo"}').stdout
    )
    assert place.rows("dags", "list-runs", "orders") == []
    for _ in range(2):
        place.cli("dags", "test", "orders", "2024-01-02")
    place.cli("tasks", "test", "orders", "after", "manual__2024-01-02T00:00:00+00:00")
    assert place.trace() == ["hi 2024-01-02 stored"] * 3
    assert [row["state"] for row in place.rows("tasks", "states-for-dag-run", "orders", "2024-01-02")] == [
        "success"
    ] * 2
    assert place.cli("tasks", "logs", "orders", "say", "2024-01-02").stdout.count("\nhi 2024-01-02") == 1
    assert (
        "Did you mean 'say'" in place.cli("tasks", "render", "orders", "sya", "2024-01-02", ok=False).stderr
    )
    place.cli("tasks", "test", "orders", "say", "2024-01-02", "-t", '{"word": "; exit 3;"}', ok=False)


def test_variables_and_connections(place):
    place.cli("variables", "set", "limit", "-1")
    assert place.cli("variables", "get", "limit").stdout == "-1\n"
    assert place.cli("variables", "list", "-o", "yaml").stdout == "- key: limit\n"
    place.cli("variables", "delete", "limit")
    assert "does not exist" in place.cli("variables", "get", "limit", ok=False).stderr
    place.cli(
        "connections",
        "add",
        "db",
        "--conn-json",
        '{"conn_type": "postgres", "password": "hunter22", "port": "5"}',
    )
    assert "already exists" in place.cli("connections", "add", "db", "--conn-type", "http", ok=False).stderr
    assert "hunter22" not in place.cli("connections", "list").stdout
    assert place.rows("connections", "get", "db")[0]["get_uri"] == "postgres://:hunter22@:5"
    place.cli("connections", "delete", "db")
    assert place.rows("connections", "list") == []


def test_calls_at_the_same_time_share_a_home_with_a_long_path(project, monkeypatch):
    monkeypatch.setenv("TIDELOOP_HOME", str(project.root / ("long" * 40)))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: project.cli("variables", "set", f"v{n}", n), range(6)))
    assert len(project.rows("variables", "list")) == 6


def test_the_folder_that_was_served_is_remembered(project, monkeypatch):
    monkeypatch.delenv("TIDELOOP_DAGS_FOLDER")
    project.write(FLOW)
    assert "TIDELOOP_DAGS_FOLDER" in project.cli("tasks", "list", "orders", ok=False).stderr
    project.catch_up()
    assert project.cli("tasks", "list", "orders").stdout == "after\nsay\n"


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_test_run_is_not_taken_up_later(project, signum):
    project.write("""
        with DAG("d", schedule=None):
            first = task(lambda: (note("first"), wait_for("go")), task_id="first", retries=1, retry_delay=0)
            first() >> task(note)("second")
    """)
    with subprocess.Popen([TIDELOOP, "dags", "test", "d"], stderr=subprocess.DEVNULL) as test:
        eventually(project.trace)
        test.send_signal(signum)
    project.allow("go")
    project.cli("serve", "--unpause", "--port", "0", "--until-idle", ok=signum is signal.SIGINT)
    assert project.trace() == ["first"]
    assert [run["state"] for run in project.rows("dags", "list-runs", "d")] == ["failed"]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31",
        " 2024-01-31t00:00z",
        "20240131",
        "2024/1/31",
        "31.01.2024",
        "Jan 31, 2024",
        "2024-01-31 09:00+09:00",
    ],
)
def test_dates_as_people_type_them(text):
    assert read_date(text) == utc(2024, 1, 31)


@pytest.mark.parametrize(
    "text", ["01/02/2024", "Jan 31", "2024-02-30", "2024-31-01", "soon", "2024-01-31 09:00 XYZ"]
)
def test_a_date_that_is_unclear_is_refused(text):
    with pytest.raises(ValueError, match="2024-01-31"):
        read_date(text)
