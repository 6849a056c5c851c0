"""What the tests of provider packages share."""

import os
import socket
import subprocess
import sys
from importlib import metadata

import pytest

from support.databases import free_port
from support.project import eventually, finish, reasons


def needs_provider(name):
    is_there = any(metadata.distributions(name=f"apache-airflow-providers-{name}"))
    return pytest.mark.skipif(
        not (is_there or os.environ.get("CI")), reason=f"no {name} provider: see .ci/providers"
    )


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections, and that nothing else can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Ran:
    """A finished run: each task's result, log and reason, by its id."""

    @classmethod
    async def of(cls, engine, dag_id="d", fails=(), **options):
        assert await engine.import_errors() == {}
        self, run = cls(), await finish(engine, dag_id, **options)
        await engine.wait_until_idle()  # for the callbacks
        tasks = await engine.task_instances(run)
        self.run, self.reasons = run, await reasons(engine, run)
        self.states = {task.task_id: task.state for task in tasks}
        self.logs = {
            task.task_id: await engine.log(run, task.task_id, map_index=task.map_index) for task in tasks
        }
        failed = {task.task_id for task in tasks if task.state == "failed"}
        assert failed == set(fails), "\n".join(self.logs[name] for name in failed ^ set(fails))
        self.results = {
            task.task_id: await engine.xcom(run, task.task_id, map_index=task.map_index) for task in tasks
        }
        return self


async def run_file(project, source, **options):
    project.write(source)
    async with project.engine(load_timeout=120) as engine:
        await engine.wait_until_idle()
        return await Ran.of(engine, **options)


@pytest.fixture
def launch(tmp_path):
    """Start a Python module that serves on the port that stands for {} in its arguments."""
    started = []

    def start(ready, *arguments):
        port, output = free_port(), tmp_path / "server.log"
        with output.open("w") as log:
            command = [sys.executable, "-m", *(str(argument).format(port) for argument in arguments)]
            started.append(subprocess.Popen(command, stdout=log, stderr=log))
        eventually(lambda: ready in output.read_text() or started[-1].poll() is not None, 60)
        assert started[-1].poll() is None, output.read_text()
        return port

    yield start
    for server in started:
        server.kill()
        server.wait()


@pytest.fixture
def moto(launch, monkeypatch):
    """Start a stand-in for AWS, and point the environment at it alone."""
    url = f"http://127.0.0.1:{launch('Running on', 'moto.server', '-H', '127.0.0.1', '-p', '{}')}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    return url
