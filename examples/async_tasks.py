"""Async tasks run on the scheduler's own loop. This DAG runs every ten seconds."""

import asyncio
import math
from datetime import UTC, datetime, timedelta

from tideloop.engine import dag, task

STATIONS = {"brest": 0.0, "dover": 1.9, "hull": 3.4}


@dag(schedule=timedelta(seconds=10), start_date=datetime(2024, 1, 1, tzinfo=UTC))
def tide_gauges():
    @task(retries=3, retry_delay=1, execution_timeout=timedelta(seconds=5))
    async def read(station, data_interval_end):
        await asyncio.sleep(0.1)  # where a call to the station would be
        return station, round(3 * math.sin(data_interval_end.timestamp() / 7114 + STATIONS[station]), 2)

    @task
    async def highest(readings):
        station, metres = max(readings, key=lambda reading: reading[1])
        print(f"The water is highest at {station}: {metres} m")
        return station

    highest([read.override(task_id=f"read_{station}")(station) for station in STATIONS])


tide_gauges()
