"""BENCH_N HTTP sensors in an embedded Engine, beside a timer and an every-second DAG. Prints JSON."""

import asyncio
import json
import os
import sys
import time
from datetime import UTC, datetime

import uvloop

from tideloop.engine import DAG, Engine, task
from tideloop.sensors import HttpSensor

N, SECONDS = int(os.environ["BENCH_N"]), float(sys.argv[1])
ticks_late, timers_late = [], []

with DAG("sensors") as sensors:
    for i in range(N):
        HttpSensor(task_id=f"wait_{i}", endpoint=f"item/{i}")

with DAG("ticks", schedule="* * * * * *", start_date=datetime.now(UTC)) as ticks:

    @task
    async def tick(data_interval_end):
        ticks_late.append(time.time() - data_interval_end.timestamp())

    tick()


async def main():
    async with Engine(dags=[sensors, ticks]) as engine:
        run = await engine.trigger("sensors")
        end = time.monotonic() + SECONDS
        while (before := time.monotonic()) < end:
            await asyncio.sleep(0.01)
            timers_late.append(time.monotonic() - before - 0.01)
        assert {each.state for each in await engine.task_instances(run)} == {"running"}
    print(json.dumps({"ticks": ticks_late, "timers": timers_late}))


uvloop.run(main())
