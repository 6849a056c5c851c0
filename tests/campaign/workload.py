"""The campaign's DAG file. Its tasks bear witness in a trace that lies outside the home."""

import asyncio
import fcntl
import json
import os
import random
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.sensors.python import PythonSensor
from airflow.sensors.time_delta import TimeDeltaSensorAsync

WITNESS = os.environ["WITNESS"]
SCHEDULES = json.loads(Path(__file__).with_name("schedules.json").read_text())
STUBBORN = {"retries": 10_000, "retry_delay": 0}
SCRIPT = """
    me="{{ dag.dag_id }} {{ run_id }} {{ ti.task_id }} -1"
    exec 9> "$WITNESS/locks/$me"
    flock -n 9 || echo "overlap $me {{ ti.try_number }}" >> $WITNESS/trace
    echo "begin $me {{ ti.try_number }} $$ {{ dag_run.queued_at.timestamp() }}" >> $WITNESS/trace
    trap '' TERM; setsid sleep 600 & sleep 0.1; kill -9 $!; wait; rm "$WITNESS/locks/$me"
"""


def tell(what, ti, *more):
    words = what, ti.dag_id, ti.run_id, ti.task_id, ti.map_index, ti.try_number, *more
    with open(f"{WITNESS}/trace", "a") as trace:
        trace.write(" ".join(map(str, words)) + "\n")


@contextmanager
def witnessed(ti, given=None):
    """The lock is held by whatever is left of an attempt, so a later one that cannot take it overlaps that."""
    with open(path := f"{WITNESS}/locks/{ti.dag_id} {ti.run_id} {ti.task_id} {ti.map_index}", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell("overlap", ti)
        tell("begin", ti, os.getpid(), ti.get_dagrun().queued_at.timestamp())
        if ti.task_id != "first" and given != ti.run_id:
            tell("misinformed", ti)
        yield lock
        os.remove(path)


def forked(ti, given=None):
    """It leaves its child to Tideloop unless it ends well, and it has many ways not to."""
    with witnessed(ti, given) as lock:
        child = subprocess.Popen(["sleep", "600"], pass_fds=[lock.fileno()], start_new_session=True)
        print("some output")
        time.sleep(random.uniform(0, 0.3))
        if (luck := random.random()) < 0.02:
            raise RuntimeError("bad luck")
        if luck < 0.04:
            os._exit(0)
        while os.path.exists(f"{WITNESS}/frozen-{os.environ.get('WORKER')}"):  # now only the lease ends it
            time.sleep(0.05)
        child.kill()
        child.wait()
    return ti.run_id


def threaded(ti, given=None):
    with witnessed(ti, given):
        time.sleep(random.uniform(0, 0.1))
    return ti.run_id


async def awaited(ti, given=None):
    with witnessed(ti, given):
        await asyncio.sleep(random.uniform(0, 0.1))
    return ti.run_id


def scheduled(dag_id, **defaults):
    start, step, end = SCHEDULES[dag_id]
    return DAG(
        dag_id,
        schedule=timedelta(seconds=step),
        start_date=datetime.fromisoformat(start),
        end_date=end and datetime.fromisoformat(end),
        catchup=True,
        max_active_runs=2,
        default_args=STUBBORN | defaults,
    )


for name in {"processes", "remote"} & SCHEDULES.keys():
    with scheduled(name, executor="dask" if name == "remote" else "process"):
        first = task(forked, task_id="first")()
        (
            first
            >> BashOperator(task_id="bash", bash_command=SCRIPT)
            >> task(forked, task_id="last")(given=first)
        )

with scheduled("coroutines"):
    first = task(awaited, task_id="first")()
    middle = [task(awaited, task_id="loop")(given=first), task(threaded, executor="thread")(given=first)]
    middle >> task(awaited, task_id="last")(given=first)

with scheduled("ticks"):
    task(awaited, task_id="last")(given=task(awaited, task_id="first")())

with DAG("manual", schedule=None, default_args=STUBBORN, max_active_runs=4):
    first = task(forked, task_id="first")()
    twice = task(lambda given: [given] * 2, task_id="twice")(first)

    @task(on_success_callback=lambda context: tell("called", context["ti"]))
    def last(ti, given):
        with witnessed(ti, given):
            Variable.set(f"task {ti.run_id}", ti.run_id)
            tell("stored", ti)

    [
        task(forked, task_id="mapped", pool="narrow").expand(given=twice),
        first
        >> PythonSensor(task_id="poke", python_callable=lambda: random.random() < 0.5, poke_interval=0.1),
        first >> TimeDeltaSensorAsync(task_id="defer", delta=timedelta(seconds=1)),
    ] >> last(given=first)
