"""A real daemon that runs out of disk space or of descriptors."""

import resource
import subprocess
import sys

from support.project import ROOT, TIDELOOP, needs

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
    daemon = project.serve("--unpause")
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
