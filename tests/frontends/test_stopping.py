"""The ways in which a real daemon stops, and in which another takes its place."""

import json
import re
import signal
import socket
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from support.project import TIDELOOP, eventually, is_alive, needs
from tideloop.engine.cli.supervisor import can_tasks_outlive
from tideloop.engine.model.settings import Settings

WAITING = """
    with DAG("d", schedule="@once", start_date=START):
        @task(executor={executor!r})
        def work(ti):
            note("begin", ti.try_number, os.getpid())
            wait_for("go")
        work() >> task(note)("next")
"""


def health(project):
    url = re.search(r"http://127\.0\.0\.1:\S+", project.output.read_text())[0]
    try:
        response = build_opener(ProxyHandler({})).open(url)
    except HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response).get("detail")


def work_row(project):
    rows = project.rows("tasks", "states-for-dag-run", "d", "2024-01-01")
    return next(row for row in rows if row["task_id"] == "work")


def test_sigterm_waits_for_a_task_that_cannot_outlive_the_daemon(project):
    project.write(WAITING.format(executor="thread"))
    daemon = project.serve("--unpause")
    eventually(project.trace)
    daemon.terminate()
    eventually(lambda: "Draining: waiting for 1 task" in project.output.read_text())
    assert health(project) == (
        503,
        "The engine is draining: it starts nothing new, and stops after 1 running task.",
    )
    project.allow("go")
    assert daemon.wait() == 0
    assert (len(project.trace()), work_row(project)["state"]) == (1, "success")


@needs("unshare")
def test_as_a_containers_first_process_it_waits_for_process_tasks_too(project):
    project.write(WAITING.format(executor="process"))
    command = [
        "unshare",
        "-rpf",
        "--mount-proc",
        "--kill-child",
        TIDELOOP,
        "serve",
        "--unpause",
        "--port",
        "0",
    ]
    with (
        project.output.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as container,
    ):
        try:
            eventually(project.trace)
            psutil.Process(container.pid).children()[0].terminate()
            eventually(lambda: "Draining: waiting for 1 task" in project.output.read_text())
            project.allow("go")
            assert container.wait(30) == 0
        finally:
            container.kill()
    assert work_row(project)["state"] == "success"


def test_a_units_main_process_leaves_tasks_only_if_the_unit_says_so(monkeypatch):
    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(psutil.Process().ppid()))
    assert can_tasks_outlive(Settings())
    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(psutil.Process().pid))
    assert not can_tasks_outlive(Settings())
    assert can_tasks_outlive(Settings(tasks_outlive_daemon=True))


def test_stop_ends_the_daemon_and_its_tasks(project):
    project.write(WAITING.format(executor="process"))
    assert project.cli("stop").stdout == "No daemon is running.\n"
    daemon = project.serve("--unpause")
    pid = eventually(project.trace)[0].split()[-1]
    daemon.terminate()
    assert (daemon.wait(), is_alive(pid)) == (0, True)
    assert "Leaving 1 task running" in project.output.read_text()
    daemon = project.serve()
    said = project.cli("stop", "--now").stdout
    assert "Ending 1 running task now." in said
    assert not is_alive(pid)
    assert daemon.wait() == 0
    assert "engine was stopped" in work_row(project)["reason"]


def test_a_standby_with_the_same_command_line_takes_over_the_port(project):
    project.write('with DAG("d", schedule=None): task(note)("ran")')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "Choose another with --port" in project.cli("serve", "--port", port, ok=False).stderr
    first = project.serve("--unpause", "--port", port)
    project.serve("--unpause", "--port", port)
    assert "Standing by" in project.output.read_text()
    first.kill()
    eventually(lambda: "Took over" in project.output.read_text())
    assert health(project) == (200, None)
    project.cli("dags", "trigger", "d")
    eventually(lambda: project.trace() == ["ran"])


def test_a_daemon_takes_over_from_a_backfill_which_goes_on(project):
    project.write("""
        with DAG("d", schedule="@daily", start_date=START, end_date=START + timedelta(2), catchup=False,
                 max_active_runs=1, is_paused_upon_creation=True):
            task(lambda ti, ds: (note(ds, ti.try_number), wait_for("go")), task_id="work")()
        with DAG("other", schedule="@once", start_date=START):
            task(note)("scheduled")
    """)
    command = [TIDELOOP, "dags", "backfill", "d", "-s", "2024-01-01", "-e", "2024-01-03"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as backfill:
        try:
            eventually(project.trace)
            project.serve("--unpause")
            eventually(lambda: "scheduled" in project.trace())
            project.allow("go")
            said, _ = backfill.communicate(timeout=30)
        finally:
            backfill.kill()
    assert (backfill.returncode, "3 succeeded" in said) == (0, True)
    assert project.trace() == ["2024-01-01 1", "scheduled", "2024-01-02 1", "2024-01-03 1"]


def test_a_daemon_takes_over_from_dags_test_which_goes_on(project):
    project.write(WAITING.format(executor="process"))
    with subprocess.Popen([TIDELOOP, "dags", "test", "d"], stdout=subprocess.PIPE, text=True) as test:
        try:
            eventually(project.trace)
            project.serve()
            project.allow("go")
            said, _ = test.communicate(timeout=30)
        finally:
            test.kill()
    assert (test.returncode, "ended in success (2 success)" in said) == (0, True)
    assert [line[:7] for line in project.trace()] == ["begin 1", "next"]


@needs("setsid")
@pytest.mark.parametrize("watcher", ["lives", "is killed too"])
def test_what_async_and_thread_tasks_started_does_not_survive_kill_9(project, watcher):
    project.write("""
        import psutil
        SCRIPT = "echo out $AIRFLOW_CTX_TASK_ID; setsid sleep 600 & echo $$ $! >> $TRACE; wait"
        def survivors():
            pids = map(int, open(os.environ["TRACE"]).read().split())
            return [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
        with DAG("d", schedule="@once", start_date=START, default_args={"retries": 1, "retry_delay": 0}):
            @task
            async def awaiting(ti):
                if ti.try_number == 1:
                    await (await asyncio.create_subprocess_shell(SCRIPT)).wait()
                assert not survivors()
            @task(executor="thread")
            def plain(ti):
                if ti.try_number == 1:
                    os.system(SCRIPT)
                assert not survivors()
            awaiting(), plain()
    """)
    daemon = project.serve("--unpause")
    eventually(lambda: len(project.trace()) == 2)
    pids = " ".join(project.trace()).split()
    logs = project.home / "logs"
    eventually(
        lambda: sorted(path.read_text() for path in logs.rglob("*.log")) == ["out awaiting\n", "out plain\n"]
    )
    if watcher == "is killed too":
        [shell] = [
            each for each in psutil.Process(daemon.pid).children() if "tideloop-watcher" in each.cmdline()
        ]
        shell.send_signal(signal.SIGKILL)
    daemon.kill()
    if watcher == "lives":
        eventually(lambda: not any(map(is_alive, pids)))
    else:
        assert all(map(is_alive, pids))
        project.catch_up()
