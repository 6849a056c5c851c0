"""Each command, with the daemon up and down."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.project import TIDELOOP, eventually, needs, utc
from tideloop.engine.cli.exchange import read_file
from tideloop.engine.model.dates import read_date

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


def test_repairing_and_inspecting(place):
    def state(task_id):
        return place.cli("tasks", "state", "orders", task_id, "2024-01-01").stdout.strip()

    place.cli("dags", "backfill", "orders", "-s", "2024-01-01", "-c", '{"word": "yo"}')
    assert place.cli("dags", "state", "orders", "2024-01-01").stdout == 'success, {"word": "yo"}\n'
    assert [
        row["task_id"] for row in place.rows("tasks", "clear", "orders", "-t", "say", "-d", "--dry-run")
    ] == ["after", "say"]
    assert "pass -y" in place.cli("tasks", "clear", "orders", ok=False).stderr
    assert state("after") == "success"
    assert place.cli("tasks", "clear", "orders", "-t", "after", "-y").stdout.startswith(
        "Cleared 1 task instance."
    )
    assert state("after") == "None"
    assert "paused" in place.cli("tasks", "why", "orders", "after", "2024-01-01").stdout
    assert "paused" in place.rows("dags", "why", "orders")[0]["why"]
    place.cli("tasks", "mark", "orders", "after", "2024-01-01", "failed")
    assert place.rows("dags", "state", "orders", "2024-01-01")[0]["state"] == "failed"
    assert (
        place.rows("dags", "mark", "orders", "2024-01-01", "success")[0]["state"]
        == state("after")
        == "success"
    )
    assert place.rows("dags", "details", "orders")[0]["end_date"] == "2024-01-03T00:00:00+00:00"
    assert place.cli("dags", "show", "orders").stdout == "say (BashOperator)\n└─▶ after (@task)\n"
    assert place.cli("dags", "backfill", "orders", "-s", "Jnauary", ok=False).stderr.count("\n") == 1
    assert place.rows("dags", "delete", "orders", "-y") == [{"dag_id": "orders", "runs_deleted": 1}]


@needs("dot")
def test_a_picture_keeps_labels_as_text(project):
    project.write("""
        from airflow.utils.edgemodifier import Label
        from airflow.utils.task_group import TaskGroup
        with DAG("d", schedule=None):
            with TaskGroup("outer"), TaskGroup("inner"):
                task(int)() >> Label('a "b" <c>\\\\') >> task(str)()
    """)
    project.cli("dags", "show", "d", "--save", project.root / "d.svg")
    assert "a &quot;b&quot; &lt;c&gt;\\" in (project.root / "d.svg").read_text()


def test_logs_can_be_followed_through_a_retry(project):
    project.write("""
        with DAG("d", schedule="@once", start_date=START):
            @task(retries=1, retry_delay=0)
            def work(ti):
                print("try", ti.try_number), note("started"), wait_for("go")
                assert ti.try_number == 2
            work()
    """)
    project.serve("--unpause")
    eventually(project.trace)
    with subprocess.Popen(
        [TIDELOOP, "tasks", "logs", "d", "work", "2024-01-01", "-f"], stdout=subprocess.PIPE, text=True
    ) as logs:
        assert logs.stdout.readline() == "try 1\n"
        project.allow("go")
        assert logs.stdout.read().endswith("AssertionError\ntry 2\n")


def test_completion_offers_commands_and_dag_ids(project):
    def offers(words):
        env = os.environ | {
            "_TIDELOOP_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        return subprocess.run([TIDELOOP], env=env, capture_output=True, text=True).stdout

    project.write(FLOW)
    project.cli("dags", "list")
    assert "_TIDELOOP_COMPLETE" in project.cli("completion", "bash").stdout
    assert (offers("tideloop dags unp"), offers("tideloop dags trigger or")) == (
        "plain,unpause\n",
        "plain,orders\n",
    )


def test_exports_import_again_unchanged(project, monkeypatch):
    for key, value in {"text": "é", "version": "1.10", "number": "5", "quoted": '"a"', "nan": "NaN"}.items():
        project.cli("variables", "set", key, value, *(["--description", "why"] if key == "text" else []))
    project.cli("connections", "add", "db", "--conn-uri", "postgres://me:p%40ss@db:5/x?mode=ro")
    project.cli("pools", "set", "night", "3", "after dark")
    names = {"variables": ["v.json"], "pools": ["p.json"], "connections": ["c.json", "c.yaml", "c.env"]}
    files = [(kind, project.root / name) for kind, each in names.items() for name in each]
    for kind, file in files:
        project.cli(kind, "export", file)
        assert file.stat().st_mode & 0o077 == 0
    for number, (kind, file) in enumerate(files):
        monkeypatch.setenv("TIDELOOP_HOME", str(project.root / f"home{number}"))
        project.cli(kind, "import", file)
        project.cli(kind, "export", again := file.with_stem("again"))
        assert again.read_text() == file.read_text()
        if kind == "variables":
            assert project.cli("variables", "get", "version").stdout == "1.10\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("v.json", '{"a": "é"}'.encode("utf-16")),
        ("v.JSON", '{\r\n"a": "é"}\r\n'.encode("utf-8-sig")),
        ("v.env", "a=é  # note\n".encode()),
        ("v.env", 'a="é" # note\n'.encode()),
        ("v.yml", "a: é\r\n".encode("utf-8-sig")),
        (".env", "# note\r\n\r\nexport a = 'é'\r\n".encode("utf-8-sig")),
    ],
)
def test_import_files_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_file(str(tmp_path / name)) == {"a": "é"}


def test_an_unknown_option_is_never_taken_for_a_value(project):
    refusal = project.cli("pools", "set", "night", "3", "--include-waiting", ok=False).stderr
    assert "No such option: --include-waiting" in refusal
    project.cli("pools", "set", "day", "-1")
    project.cli("variables", "set", "flags", "--", "--force")
    assert project.cli("variables", "get", "flags").stdout == "--force\n"
    assert "night" not in project.cli("pools", "list").stdout


def test_a_bad_import_stores_nothing(project):
    for kind, text, words in [
        ("connections", '{"good": "http://a", "bad": {"conn_typ": "http"}}', "Did you mean 'conn_type'"),
        ("variables", '{"good": 1, "": 2}', "1 to 250 characters"),
        ("variables", '{"a": 1, "a": 2}', "stands twice"),
        ("pools", '{"good": {"slots": 1}, "bad": {"slots": -5}}', "-1 or more slots"),
    ]:
        (project.root / "in.json").write_text(text)
        assert words in project.cli(kind, "import", project.root / "in.json", ok=False).stderr
        assert "good" not in project.cli(kind, "list").stdout
