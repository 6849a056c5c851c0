"""What a service asks of an embedded engine: service.py N. It prints its figures as JSON."""

import asyncio
import json
import sys
import time
from datetime import UTC, datetime, timedelta
from statistics import median

from tideloop.engine import DAG, Engine, task
from tideloop.sensors import SignalSensor

N = int(sys.argv[1])
SLOW_RUNS = 20 * N
START = datetime(2000, 1, 1, tzinfo=UTC)
reached = asyncio.Queue()


@task
async def answer():
    return 42


@task
async def ship():
    reached.put_nowait(time.perf_counter())


@task
async def call():
    await asyncio.sleep(0.05)


with DAG("ask") as ask:
    answer()
with DAG("order") as order:
    SignalSensor(task_id="paid") >> ship()
limits = {"max_active_runs": 2000, "max_active_tasks": 2000}
with DAG(
    "slow",
    schedule="@hourly",
    start_date=START,
    end_date=START + timedelta(hours=SLOW_RUNS - 1),
    catchup=True,
    **limits,
) as slow:
    call() >> call()


async def trigger_to_result(engine):
    began = time.perf_counter()
    assert await engine.xcom(await engine.wait(await engine.trigger("ask")), "answer") == 42
    return time.perf_counter() - began


async def signal_to_task(engine):
    run = await engine.trigger("order")
    await asyncio.sleep(0.01)
    began = time.perf_counter()
    await engine.signal(run, "paid", "ok")
    ended = await reached.get()
    await engine.wait(run)
    return ended - began


async def follow():
    async with Engine(dags=[ask, order]) as engine:
        print(median([await trigger_to_result(engine) for _ in range(N)]))


async def main():
    figures = {}
    async with Engine(dags=[ask, order]) as engine:
        figures["trigger"] = median([await trigger_to_result(engine) for _ in range(N)])
        figures["signal"] = median([await signal_to_task(engine) for _ in range(N)])
        follower = await asyncio.create_subprocess_exec(sys.executable, *sys.argv, "follow", stdout=-1)
        figures["follower"] = float((await follower.communicate())[0])
    began = time.perf_counter()
    async with Engine(dags=[slow], parallelism=2000) as engine:
        await engine.wait_until_idle()
        figures["slow"] = (time.perf_counter() - began) / (2 * SLOW_RUNS)
        assert len(await engine.runs("slow", "success")) == SLOW_RUNS
    print(json.dumps(figures))


asyncio.run(follow() if "follow" in sys.argv else main())
