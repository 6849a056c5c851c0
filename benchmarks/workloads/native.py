"""The catchup, chain and fan-out workloads in the native API.

BENCH_SHAPE picks one. Its tasks are coroutines, or plain functions if BENCH_SYNC is set.
BENCH_AT_ONCE replaces the default limits of a catchup.
"""

import os
import time
from datetime import UTC, datetime, timedelta

from tideloop.engine import DAG, chain, task

N = int(os.environ.get("BENCH_N", "40"))
SHAPE = os.environ.get("BENCH_SHAPE", "catchup")
AT_ONCE = os.environ.get("BENCH_AT_ONCE")
START = datetime(2000, 1, 1, tzinfo=UTC)


def stamp(label):
    with open(os.environ.get("BENCH_STAMPS", os.devnull), "a") as f:
        f.write(f"{time.time():.6f} {label}\n")


def as_task(body):
    if os.environ.get("BENCH_SYNC"):
        return task(body)

    async def coroutine(*args):
        return body(*args)

    return task(coroutine, task_id=body.__name__)


@as_task
def extract():
    stamp("extract")
    return {"rows": 10, "source": "bench"}


@as_task
def transform(data, factor):
    stamp("transform")
    return {"rows": data["rows"] * factor, "source": data["source"]}


@as_task
def load(a, b, c):
    total = a["rows"] + b["rows"] + c["rows"]
    assert total == 60
    stamp("load")
    return {"rows": total}


def step(name):
    return as_task(stamp).override(task_id=name)(name)


if SHAPE == "catchup":
    end = START + timedelta(hours=N - 1)
    limits = dict.fromkeys(("max_active_runs", "max_active_tasks"), int(AT_ONCE)) if AT_ONCE else {}
    with DAG(SHAPE, schedule="@hourly", start_date=START, end_date=end, catchup=True, **limits) as dag:
        data = extract()
        load(*[transform.override(task_id=f"transform_{k}")(data, k) for k in (1, 2, 3)])
else:
    with DAG(SHAPE, schedule="@once", start_date=START) as dag:
        if SHAPE == "chain":
            chain(*[step(f"step_{i}") for i in range(N)])
        else:
            step("split") >> [step(f"work_{i}") for i in range(N)] >> step("join")
