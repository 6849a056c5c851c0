"""Several engines on one home, and what an embedding program can do with its own."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import pairwise
from urllib.request import ProxyHandler, build_opener

import pytest

from support.project import ROOT, eventually, finish, is_alive, reasons, soon, utc
from tideloop.engine import DAG, Engine, RunInfo, TideloopError, task
from tideloop.engine.model.errors import NotLeader
from tideloop.engine.runtime import state_changes
from tideloop.operators import EmptyOperator
from tideloop.sensors import SignalSensor


def pair(dag_id="d", gate=None):
    async def first(resources):
        if gate is not None:
            await gate.wait()
        return resources["who"], utc(2024, 1, 1)

    with DAG(dag_id, schedule="@daily", start_date=utc(2999, 1, 1)) as dag:
        task(first)() >> EmptyOperator(task_id="second")
    return dag


async def test_a_follower_answers_as_the_leader_does(home):
    async with (
        Engine(home, [pair()], resources={"who": "leader"}) as leader,
        Engine(home, [pair()]) as follower,
    ):
        assert (leader.is_leader, follower.is_leader) == (True, False)
        run = await finish(follower, "d", {"n": [1]}, logical_date=utc(2024, 1, 1))
        assert isinstance(run, RunInfo)
        assert await follower.xcom(run, "first") == ("leader", utc(2024, 1, 1))
        await follower.set_variable("v", (1, 2))
        await follower.wait_for_backfill((await follower.backfill("d", utc(2023, 1, 1), utc(2023, 1, 2))).id)
        for ask in (
            lambda engine: engine.runs("d", "success", limit=2),
            lambda engine: engine.task_instances(run),
            lambda engine: engine.clear("d", preview=True),
            *(getattr(Engine, name) for name in ("dags", "backfills", "pools", "variables")),
        ):
            assert await ask(follower) == await ask(leader)
        for engine in (leader, follower):
            with pytest.raises(ValueError, match="only JSON data"):
                await engine.trigger("d", {"at": object()})


async def test_a_follower_takes_over_and_its_waits_go_on(home):
    gate = asyncio.Event()
    leader = Engine(home, [pair(gate=gate)], resources={"who": "old"})
    async with leader, Engine(home, [pair()], resources={"who": "new"}) as follower:
        await follower.pause("d")
        run = await follower.trigger("d")
        waiting = asyncio.ensure_future(follower.wait(run))
        for refused in (lambda: follower.add_dag(DAG("late")), lambda: follower.remove_dag("d")):
            with pytest.raises(NotLeader, match="cannot take effect here"):
                refused()
        leader.stop()
        await leader.stopped()
        await follower.unpause("d")
        assert (await follower.xcom(await waiting, "first"))[0] == "new"
        assert (follower.is_leader, [dag.dag_id for dag in await follower.dags()]) == (True, ["d"])


async def test_a_follower_keeps_its_connection_only_while_that_is_fit_for_the_next_call(home):
    gate = asyncio.Event()
    async with Engine(home, [pair(gate=gate)], resources={"who": 1}) as leader, Engine(home, []) as follower:
        run = await follower.trigger("d")
        [connection] = leader._server._callers
        assert await follower.find_run("d", run.run_id)
        assert [*leader._server._callers] == [connection]
        assert await asyncio.to_thread(asyncio.run, follower.find_run("d", run.run_id))

        # The answer to a call that was given up must not reach the next one.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(follower.wait(run), 0.01)
        gate.set()
        await leader.wait(run)
        assert await follower.task_ids("d") == ["first", "second"]

        # A trigger is never sent twice, so it must not be sent where nobody listens.
        [connection] = leader._server._callers
        connection.cancel()
        await asyncio.wait([connection])
        await follower.trigger("d")
        assert len(await leader.runs("d")) == 2


async def test_events_reach_the_leader_and_a_follower_in_order(home):
    async with (
        Engine(home, [pair(), pair("other")], resources={"who": 1}) as leader,
        Engine(home, []) as follower,
        leader.events("d") as here,
        follower.events("d") as there,
    ):
        await finish(leader, "other")
        await finish(leader, "d")
        for events in (here, there):
            seen = [await anext(events) for _ in range(5)]
            assert [(event.task_id, event.state) for event in seen] == [
                (None, "running"),
                ("first", "running"),
                ("first", "success"),
                ("second", "success"),
                (None, "success"),
            ]


async def test_a_subscriber_that_does_not_read_is_dropped_with_an_error(home, monkeypatch):
    monkeypatch.setattr(state_changes, "LONGEST_BACKLOG", 3)
    async with Engine(home, [pair()], resources={"who": 1}) as engine, engine.events() as events:
        for _ in range(3):
            await finish(engine, "d")
        with pytest.raises(TideloopError, match="fell over 3 events behind"):
            async for _ in events:
                pass


async def test_dags_come_and_go_while_the_engine_runs(home):
    gate = asyncio.Event()
    async with Engine(home, []) as engine:
        engine.add_dag(pair(gate=gate))
        run = await engine.trigger("d")
        engine.remove_dag("d")
        gate.set()
        await engine.wait_until_idle()
        assert await engine.dags() == []
        with pytest.raises(TideloopError, match="not among this engine's DAGs"):
            await engine.trigger("d")
        engine.add_dag(pair())
        assert "no resource 'who'" in (await reasons(engine, await engine.wait(run)))["first"]
        await soon(engine.dags)


def test_four_uvicorn_workers_fire_each_tick_once_and_outlive_their_leader(project):
    def quote(weight):
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/quotes?weight={weight}", b""
        ) as response:
            answer = json.load(response)
        assert answer["price"] == 4 * weight
        workers[answer["worker"]] = answer["is_leader"]

    def ticks():
        return sorted(
            datetime.fromisoformat(run["logical_date"])
            for run in project.rows("dags", "list-runs", "heartbeat")
        )

    workers = {}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "service:app",
            "--workers",
            "4",
            "--fd",
            str(number),
            "--log-level",
            "warning",
        ]
        server = subprocess.Popen(command, cwd=ROOT / "examples", pass_fds=[number])
    try:
        with ThreadPoolExecutor(16) as pool:
            eventually(lambda: list(pool.map(quote, range(64))) and len(workers) == 4, 120)
        [leader] = [pid for pid, is_leader in workers.items() if is_leader]
        before = ticks()
        os.kill(leader, signal.SIGKILL)
        eventually(lambda: not is_alive(leader))
        quote(7)
        after = eventually(lambda: len(found := ticks()) > len(before) + 2 and found)
    finally:
        server.terminate()
        server.wait()
    assert all(later - earlier >= timedelta(seconds=1) for earlier, later in pairwise(after))
    assert after[: len(before)] == before


async def test_a_conf_with_a_lone_surrogate_reaches_a_follower(home):
    conf = {"file": "caf\udce9", "\ud800": [1.0, None]}
    async with Engine(home, [pair()], resources={"who": 1}) as leader, Engine(home, []) as follower:
        assert (await finish(follower, "d", conf)).conf == conf
        assert await follower.runs("d") == await leader.runs("d")


FORKING_LEADER = """
import asyncio, os, sys
from tideloop.engine import DAG, Engine
from tideloop.sensors import SignalSensor

async def main():
    with DAG("d") as dag:
        SignalSensor(task_id="paid")
    async with Engine(sys.argv[1], [dag]):
        print(flush=True)
        await asyncio.to_thread(input)
        if os.fork():
            os._exit(0)
        os.read(0, 1)
        os._exit(0)

asyncio.run(main())
"""


async def test_a_fork_of_a_dead_leader_keeps_no_call_waiting(home):
    with DAG("d") as dag:
        SignalSensor(task_id="paid")
    command = [sys.executable, "-c", FORKING_LEADER, str(home)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as leader:
        leader.stdout.readline()
        async with Engine(home, [dag]) as follower, asyncio.timeout(20):
            run = await follower.trigger("d")
            in_flight = asyncio.create_task(follower.wait(run))
            await follower.wait_for_task(run, "paid", "awaiting_input")
            leader.stdin.write(b"\n")
            leader.wait()
            await follower.wait_for_task(run, "paid", "awaiting_input")
            await follower.signal(run, "paid")
            assert (await in_flight).state == "success"
