"""The campaign's mixed load."""

import asyncio
import os
import random
import subprocess
import time
from datetime import timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.sensors.python import PythonSensor
from airflow.sensors.time_delta import TimeDeltaSensorAsync
from witness import SCHEDULES, SCRIPT, STUBBORN, WITNESS, scheduled, tell, witnessed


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
