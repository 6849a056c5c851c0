"""What tests share: a DAG folder with a home, a real daemon, and waiting for real processes."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from support.warm_starts import TIDELOOP, run_fresh, run_warm
from tideloop.engine import Engine
from tideloop.engine.executors.worker.folder import Folder

ROOT = Path(__file__).parents[2]
PRELUDE = """\
import asyncio, os, signal, subprocess, sys, time
from datetime import datetime, timedelta
from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator
START = datetime(2024, 1, 1)
def note(*words):
    with open(os.environ["TRACE"], "a") as trace:
        trace.write(" ".join(map(str, words)) + "\\n")
def wait_for(name):
    while not os.path.exists(f"{os.environ['TRACE']}.{name}"):
        time.sleep(0.01)
"""
PRELUDE_LINES = PRELUDE.count("\n")


def needs(program):
    return pytest.mark.skipif(
        not (shutil.which(program) or os.environ.get("CI")), reason=f"{program} is not installed"
    )


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


async def soon(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)


def is_alive(pid):
    """A process shows as a zombie once its main thread has ended, but has its sockets until the last one has."""
    try:
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


async def finish(engine, dag_id, conf=None, **options):
    return await engine.wait(await engine.trigger(dag_id, conf, **options))


async def states(engine, run):
    return {task.task_id: task.state for task in await engine.task_instances(run)}


async def reasons(engine, run):
    return {task.task_id: task.reason for task in await engine.task_instances(run) if task.reason}


class Project:
    def __init__(self, root):
        self.root, self.home, self.dags = root, root / "home", root / "dags"
        self.trace_file, self.output = root / "trace", root / "daemon.log"
        self.dags.mkdir()
        self.trace_file.touch()
        self._daemons = []

    def write(self, body, name="flow.py", prelude=PRELUDE):
        path = self.dags / name
        path.parent.mkdir(exist_ok=True)
        draft = self.root / "draft"
        draft.write_text(prelude + dedent(body).lstrip("\n"))
        return draft.replace(path)

    def trace(self):
        return self.trace_file.read_text().splitlines()

    def allow(self, name):
        """Let a task that called `wait_for(name)` go on."""
        Path(f"{self.trace_file}.{name}").touch()

    def engine(self, **options):
        return Engine(self.home, self.dags, **options)

    def cli(self, *arguments, ok=True):
        """Beside a daemon a call is light, so there it starts from nothing, which tests its own imports."""
        result = (run_fresh if self._daemons else run_warm)(list(map(str, arguments)))
        assert (result.returncode == 0) == ok, result.stdout + result.stderr
        if not ok and "test" not in arguments and "list-import-errors" not in arguments:
            assert "Traceback" not in result.stderr
        return result

    def rows(self, *arguments, ok=True):
        return json.loads(self.cli(*arguments, "-o", "json", ok=ok).stdout)

    def catch_up(self, ok=True):
        return self.cli("serve", self.dags, "--unpause", "--port", "0", "--until-idle", ok=ok)

    def serve(self, *flags):
        with self.output.open("w") as output:
            daemon = subprocess.Popen(
                [TIDELOOP, "serve", self.dags, "--port", "0", *flags], stdout=output, stderr=output
            )
        self._daemons.append(daemon)
        eventually(lambda: "Health check" in self.output.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, self.output.read_text()
        return daemon

    def close(self):
        for daemon in self._daemons:
            daemon.send_signal(signal.SIGKILL)
            daemon.wait()
        for folder in Folder.all_in(self.home / "workers", self.home / "secret.key"):
            if not folder.is_deserted():  # Its tasks have outlived their daemon.
                folder.kill_holders()
