"""A real daemon that is short of disk space, descriptors or memory."""

import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import ROOT, TIDELOOP, eventually, needs

ON_A_SMALL_DISK = """
import os, shutil, subprocess, sys
from pathlib import Path
from support.project import Project, eventually

project = Project(Path(sys.argv[1]))
project.home.mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", project.home], check=True)
project.write('''
    with DAG("d", schedule="@once", start_date=START):
        flood = task(lambda: [print("x" * 99_999) for _ in range(99)] and note("flooded"), task_id="flood")
        flood() >> task(note)("next")
    with DAG("old", schedule="@once", start_date=START):
        task(int)()
''')

def fill():
    subprocess.run(f"cat /dev/zero >> {project.home}/filler", shell=True, capture_output=True)

try:
    daemon = project.serve()
    project.cli("dags", "unpause", "old")
    project.cli("dags", "unpause", "d")
    eventually(lambda: "commit_failed" in project.output.read_text())
    assert "disk is full" in project.cli("dags", "why", "d").stdout
    project.cli("db", "clean", "--only-logs", "--clean-before-timestamp", "2100-01-01", "-y")
    eventually(lambda: project.trace() == ["flooded", "next"])

    # The reserve has room for a change, and when that is gone too, a command says what is wrong.
    eventually(lambda: project.cli("pools", "set", "a", "1") and (project.home / "reserve").exists())
    fill()
    project.cli("dags", "pause", "d")
    project.cli("dags", "delete-run", "old", "2024-01-01", "-y")
    fill()
    assert "cannot be written" in project.cli("dags", "pause", "old", ok=False).stderr
    (project.home / "filler").unlink()
    project.cli("stop")

    project.rows("dags", "list")
    fill()
    project.cli("db", "clean", "--only-logs", "--clean-before-timestamp", "2100-01-01", "-y")
finally:
    project.close()
    print(project.output.read_text())
"""


@needs("unshare")
def test_on_a_full_disk_commands_answer_and_the_log_that_filled_it_can_be_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDELOOP_DAGS_FOLDER", str(tmp_path / "dags"))
    monkeypatch.setenv("TRACE", str(tmp_path / "trace"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    command = [
        "unshare",
        "-rmpf",
        "--mount-proc",
        "--kill-child",
        sys.executable,
        "-c",
        ON_A_SMALL_DISK,
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr + done.stdout


def test_too_few_descriptors_cost_no_try(project):
    project.write("""
        with DAG("d", schedule="@once", start_date=START, max_active_tasks=99):
            for number in range(20):
                task(lambda ti: (time.sleep(0.3), print("log"), note(ti.try_number)), task_id=f"p{number}")()
                BashOperator(task_id=f"b{number}", bash_command="sleep 0.3; echo 1 >> $TRACE", executor="thread")
    """)
    done = subprocess.run(
        [TIDELOOP, "serve", "--unpause", "--port", "0", "--until-idle"],
        capture_output=True,
        text=True,
        timeout=100,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (56, 56)),
    )
    assert done.returncode == 0, done.stderr
    assert project.trace() == ["1"] * 40


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_daemon_holds_no_copy_of_a_large_xcom_for_each_reader(project):
    project.write("""
        with DAG("d", schedule=None):
            big = task(lambda: "x" * 8_000_000, task_id="big")()
            task(lambda value: note(len(value)), task_id="first")(big) >> task(wait_for)("go") >> [
                task(lambda value: note(len(value)), task_id=f"read{number}")(big) for number in range(16)
            ]
    """)
    daemon = project.serve("--unpause")

    def peak_megabytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) / 1000

    project.cli("dags", "trigger", "d")
    eventually(project.trace)
    after_one = peak_megabytes()
    project.allow("go")
    eventually(lambda: project.trace() == ["8000000"] * 17)
    assert peak_megabytes() - after_one < 6 * 8
