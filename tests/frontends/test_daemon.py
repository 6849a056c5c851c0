"""A real daemon: signals, crashes, its port and its terminal."""

import json
import os
import pty
import re
import signal
import sqlite3
import subprocess
from collections import Counter
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from support.project import TIDELOOP, eventually, is_alive, needs

CATCHUP = """
    {define} step(ti, ts):
        note(ts, ti.task_id, ti.try_number)
    with DAG("d", schedule="@hourly", start_date=START, end_date=START + timedelta(hours={runs} - 1),
             default_args={{"retries": 9, "retry_delay": 0}}):
        task(step)() >> [task(step)(), task(step)()] >> task(step)()
"""


@pytest.mark.parametrize(("define", "runs"), [("def", 120), ("async def", 6000)])
def test_kill_9_in_mid_catchup_runs_every_interval_exactly_once(project, define, runs):
    project.write(CATCHUP.format(define=define, runs=runs))
    finished_before = set()
    for share in (0.15, 0.35, 0.55):
        daemon = project.serve("--unpause")
        eventually(lambda share=share: len(project.trace()) > 4 * runs * share)
        daemon.kill()
        daemon.wait()
        database = sqlite3.connect(project.home / "tideloop.db")
        finished_before |= set(
            database.execute("SELECT run, task_id, try_number FROM task WHERE state = 'success'")
        )
        assert database.execute("SELECT count(*) FROM run").fetchone()[0] < runs
        database.close()
    project.catch_up()

    listed = project.rows("dags", "list-runs", "d")
    assert len(listed) == len({run["logical_date"] for run in listed}) == runs
    assert {run["state"] for run in listed} == {"success"}
    assert max(Counter(project.trace()).values()) == 1
    assert len({tuple(line.split()[:2]) for line in project.trace()}) == 4 * runs
    database = sqlite3.connect(project.home / "tideloop.db")
    assert finished_before <= set(database.execute("SELECT run, task_id, try_number FROM task"))
    lost_tries = {reason for (reason,) in database.execute("SELECT reason FROM past_try")}
    assert lost_tries == (
        set() if define == "def" else {"The engine stopped while this attempt was running."}
    )
    database.close()


@needs("setsid")
def test_after_kill_9_of_every_python_process_nothing_overlaps_and_callbacks_are_made(project):
    project.write("""
        script = '''
            if [ {{ ti.try_number }} = 1 ]; then
                trap '' TERM; setsid sleep 600 & echo "$$ $!" >> $TRACE; wait
            fi
            for pid in $(head -1 $TRACE); do grep -qs 'State:.[^Z]' /proc/$pid/status && exit 1; done; true
        '''
        with DAG("d", schedule="@once", start_date=START):
            BashOperator(task_id="t", bash_command=script, retries=1, retry_delay=0,
                         on_retry_callback=lambda context: note(context["exception"]))
    """)
    daemon = project.serve("--unpause")
    pids = eventually(project.trace)[0].split()
    above = psutil.Process(int(pids[0])).parents()
    family = above[: above.index(psutil.Process(daemon.pid)) + 1]
    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signum)
    daemon.wait()
    assert all(map(is_alive, pids))
    project.catch_up()
    assert project.trace()[1:] == ["The engine stopped while this attempt was running."]


def test_a_callback_that_a_crash_cut_off_is_made_again_but_its_task_is_not(project):
    project.write("""
        with DAG("d", schedule="@once", start_date=START):
            task(note, on_success_callback=lambda context: (note("callback"), wait_for("go")))("task")
    """)
    daemon = project.serve("--unpause")
    eventually(lambda: "callback" in project.trace())
    [worker] = psutil.Process(daemon.pid).children()
    daemon.kill()
    family = worker.children(recursive=True)
    worker.kill()
    eventually(lambda: not any(is_alive(process.pid) for process in family))
    project.allow("go")
    project.catch_up()
    assert project.trace() == ["task", "callback", "callback"]


def test_ctrl_c_lets_short_tasks_finish_and_stops_long_ones(project, monkeypatch):
    monkeypatch.setenv("TIDELOOP_SHUTDOWN_GRACE", "2")
    project.write("""
        with DAG("d", schedule="@once", start_date=START):
            task(lambda: (note("short"), wait_for("go")), task_id="short")() >> task(note, task_id="next")("next")
            task(lambda: (note("long"), wait_for("never")), task_id="long",
                 on_failure_callback=lambda c: note("told"))()
    """)
    daemon = project.serve("--unpause")
    eventually(lambda: len(project.trace()) == 2)
    family = psutil.Process(daemon.pid).children(recursive=True)
    daemon.send_signal(signal.SIGINT)
    eventually(lambda: "ending 2 running tasks" in project.output.read_text())
    project.allow("go")
    assert daemon.wait() == 0
    assert not any(is_alive(process.pid) for process in family)
    assert project.trace()[2:] == ["told"]
    tasks = {row["task_id"]: row for row in project.rows("tasks", "states-for-dag-run", "d", "2024-01-01")}
    assert (tasks["short"]["state"], tasks["next"]["state"], tasks["long"]["state"]) == (
        "success",
        None,
        "failed",
    )
    assert "engine was stopped" in tasks["long"]["reason"]
    assert "d: 1 failed" in project.catch_up(ok=False).stdout


def test_new_dags_start_paused_and_an_explicit_pause_outlasts_the_flag(project):
    project.write("""
        for name, flag in {"plain": None, "eager": False, "shy": True, "stopped": None}.items():
            with DAG(name, schedule="@once", start_date=START, is_paused_upon_creation=flag):
                task(note)(name)
    """)
    project.cli("serve", project.dags, "--port", "0", "--until-idle")
    assert project.trace() == ["eager"]
    project.cli("dags", "pause", "stopped")
    project.catch_up()
    assert project.trace() == ["eager", "plain"]


def test_the_port_answers_the_health_check_on_loopback(project):
    project.serve()
    url = re.search(r"http://127\.0\.0\.1:\S+", project.output.read_text())[0]
    with build_opener(ProxyHandler({})).open(url) as response:
        assert json.load(response)["scheduler"]["status"] == "healthy"
    with pytest.raises(HTTPError, match="401") as caught:
        build_opener(ProxyHandler({})).open(url + "x")
    caught.value.close()


def test_a_catchup_in_a_terminal_shows_a_bar_and_a_summary(project):
    project.write(CATCHUP.format(define="def", runs=100))
    ours, theirs = pty.openpty()
    command = [TIDELOOP, "serve", "--unpause", "--port", "0", "--until-idle"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert re.search(r"━.*\d+/100", shown.decode())
    assert re.search(r"100 runs ended in [\d.]+ s: 100 succeeded, 0 failed", shown.decode())
