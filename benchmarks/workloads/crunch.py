"""One run: BENCH_N tasks side by side, each a fixed amount of pure Python."""

import os
import time
from datetime import datetime

from airflow.decorators import dag, task


def crunch(stamps):
    began = time.time()
    total = sum(n * n % 7 for n in range(6_000_000))
    with open(stamps, "a") as file:
        file.write(f"{began:.6f} began\n{time.time():.6f} {total}\n")


@dag(schedule="@once", start_date=datetime(2020, 1, 1))
def crunching():
    task(crunch).expand(stamps=[os.environ["BENCH_STAMPS"]] * int(os.environ["BENCH_N"]))


crunching()
