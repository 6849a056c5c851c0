"""The leader's socket: typed results, releases that differ, and a CLI that stays light."""

import inspect
import json
import socket
import subprocess
import sys
from contextlib import closing
from typing import get_args, get_type_hints

import pytest

from support.project import TIDELOOP, utc
from tideloop.engine import Engine
from tideloop.engine.model.errors import HomeError
from tideloop.engine.model.sockets import socket_path
from tideloop.engine.model.states import RunState
from tideloop.engine.service import wire
from tideloop.engine.service.client import Client, remote
from tideloop.engine.service.commands import COMMANDS
from tideloop.engine.service.result_types import decoder_for, describe_result

FLOW = """
    with DAG("orders", schedule=None):
        BashOperator(task_id="say", bash_command="echo hello")
"""
RESTART = "runs another release of Tideloop than this program does. Restart the daemon"


@pytest.fixture
def client(project):
    project.write(FLOW)
    project.serve("--unpause")
    with closing(Client.connect(str(project.home))) as client:
        yield client


def test_a_caller_rebuilds_the_result_type_of_every_command(home):
    Engine(home, [])  # which imports every service
    assert len(COMMANDS) > 50
    for function in map(inspect.unwrap, COMMANDS):
        declared = get_type_hints(function)["return"]
        if inspect.isasyncgenfunction(function):
            declared = get_args(declared)[0]
        assert decoder_for(bytes(describe_result(function))).type == declared, function


def test_a_result_type_from_outside_tideloop_is_not_imported():
    with pytest.raises(TypeError, match="cannot return this:s"):
        decoder_for(b'["this:s"]')


def test_results_and_items_arrive_with_their_types(client):
    *lines, run = client.stream(remote.runs.test("orders", logical_date=utc(2024, 1, 1)))
    assert run.state is RunState.SUCCESS
    assert run.logical_date == utc(2024, 1, 1)
    assert any(task == "say" and "hello" in text for task, text in lines)
    assert client.call(remote.history.runs("orders")) == [run]


def test_the_daemon_tells_a_caller_of_another_release_to_restart_it(client, project):
    first_release = ["dags", {}, "someone"]
    later_release = [wire.VERSION + 1, "dags", [], {}, None]
    unknown_command = [wire.VERSION, "no_such_command", [], {}, None]
    with socket.socket(socket.AF_UNIX) as link, socket_path(str(project.home)) as path:
        link.connect(path)
        with link.makefile("rb") as lines:
            greeting = json.loads(lines.readline())
            assert greeting == {"pid": client.greeting.pid, "scheduling": True, "version": wire.VERSION}
            for request in (first_release, later_release, unknown_command):
                link.sendall(json.dumps(request).encode() + b"\n")
                kind, (name, message) = json.loads(lines.readline())
                assert (kind, name) == ("error", "HomeError")
                assert RESTART in message


@pytest.mark.parametrize("version", [{}, {"version": wire.VERSION + 1}], ids=["first", "later"])
def test_the_cli_sends_nothing_to_a_daemon_of_another_release(project, version):
    project.home.mkdir(exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, socket_path(str(project.home)) as path:
        listener.bind(path)
        listener.listen()
        with subprocess.Popen(
            [TIDELOOP, "dags", "pause", "orders"], stderr=subprocess.PIPE, text=True
        ) as cli:
            with listener.accept()[0] as link:
                link.sendall(json.dumps({"pid": 42, "scheduling": True} | version).encode() + b"\n")
                assert link.recv(1) == b""
            assert f"Error: The daemon (process 42) {RESTART}" in cli.stderr.read()
    assert cli.returncode == 1


@pytest.mark.anyio
async def test_a_follower_of_another_release_stands_by_and_refuses_commands(client, project, monkeypatch):
    monkeypatch.setattr(wire, "VERSION", wire.VERSION + 1)
    async with Engine(project.home, []) as follower:
        assert not follower.is_leader
        with pytest.raises(HomeError, match=RESTART):
            await follower.dags()


def test_a_call_to_the_daemon_imports_no_engine(client):
    client.call(remote.runs.wait(("orders", client.call(remote.runs.trigger("orders", run_id="r")).run_id)))
    calls = (
        "dags details orders",
        "tasks logs orders say r",
        "tasks clear orders --dry-run",
        "backfill list",
        "assets list",
        "pools list",
        "users list",
        "variables list",
        "db clean --clean-before-timestamp 2020-01-01 --dry-run",
    )
    program = f"""
import sys
from tideloop.engine.cli.main import tideloop
for call in {calls!r}:
    tideloop(call.split(), standalone_mode=False)
print(*sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    modules = set(result.stdout.splitlines()[-1].split())
    assert "tideloop.engine.service.client" in modules
    assert not modules & {"asyncio", "sqlite3", "jinja2", "rich", "tideloop.engine.service.commands"}
