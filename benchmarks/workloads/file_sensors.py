"""One run: BENCH_N file sensors with default settings. Every thousandth is followed by an async task."""

import os
import time
from datetime import UTC, datetime

from tideloop.engine import DAG, task
from tideloop.sensors import FileSensor

N = int(os.environ.get("BENCH_N", "100"))
FILES = os.path.abspath(os.environ.get("BENCH_FILES", "files"))


@task
async def after(label):
    with open(os.environ.get("BENCH_STAMPS", os.devnull), "a") as f:
        f.write(f"{time.time():.6f} {label}\n")


with DAG("sensors", schedule="@once", start_date=datetime(2020, 1, 1, tzinfo=UTC)):
    for i in range(N):
        wait = FileSensor(task_id=f"wait_{i}", filepath=f"{FILES}/{i}")
        if i % 1000 == 0:
            wait >> after.override(task_id=f"after_{i}")(i)
