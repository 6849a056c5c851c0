"""An every-second DAG whose task writes how late it is to BENCH_STAMPS.late."""

import os
import time
from datetime import UTC, datetime

from tideloop.engine import DAG, task

with DAG("ticks", schedule="* * * * * *", start_date=datetime(2020, 1, 1, tzinfo=UTC)) as dag:

    @task
    async def tick(data_interval_end):
        with open(f"{os.environ['BENCH_STAMPS']}.late", "a") as f:
            f.write(f"{time.time() - data_interval_end.timestamp():.6f}\n")

    tick()
