"""Benchmarks of a large DAG folder: loading it, checking it, and editing it."""

import json
import statistics
import time

from measure import TIDELOOP, cpu_share, sandbox, serve, total_memory_mb

SHARED = "from datetime import timedelta\nDEFAULTS = {{'owner': '{owner}', 'retries': 2, 'retry_delay': timedelta(minutes=5)}}\n"
FILE = """\
import os, time
import pendulum
from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.utils.task_group import TaskGroup
from shared import DEFAULTS

with DAG("{dag_id}", schedule="{schedule}", start_date=pendulum.datetime({year}, 1, 1, tz="Europe/Berlin"),
         default_args=DEFAULTS, tags=["team{team}"]):
    @task
    def first(ds=None):
        with open(os.environ["BENCH_STAMPS"], "a") as stamps:
            print(time.time(), ds, file=stamps)

    with TaskGroup("loads") as loads:
        for table in range(8):
            BashOperator(task_id=f"load_{{table}}", bash_command="true {{{{ ds }}}}")
    first() >> loads >> EmptyOperator(task_id="done")
"""


def write(box, number, dag_id=None):
    """Given a `dag_id`, the file has a DAG that is due at once."""
    when = (
        {"schedule": "@once", "year": 2020}
        if dag_id
        else {"schedule": f"{number % 60} 3 * * *", "year": 2100}
    )
    (folder := box.dags / f"team{number % 20}").mkdir(exist_ok=True)
    text = FILE.format(dag_id=dag_id or f"dag{number}", team=number % 20, **when)
    (folder / f"file{number}.py").write_text(text)


def edit(box, number):
    """Seconds from saving a file until a task that only its new text has is running."""
    seen, saved = len(box.times()), time.time()
    write(box, number, f"edited{seen}")
    box.wait_for(lambda: len(box.times()) > seen)
    return box.times()[-1] - saved


def folder(options):
    print("\na folder of files with ten tasks each")
    costs = []
    for size in (100, 1000):
        with sandbox(n := max(10, round(size * options.scale))) as box:
            (box.dags / "shared.py").write_text(SHARED.format(owner="data"))
            for number in range(n):
                write(box, number)
            began = time.monotonic()
            with box.start(*serve(box)) as daemon:
                box.wait_for(lambda: "Health check" in (box.folder / "output").read_text())
                up = time.monotonic()
                listed = json.loads(box.output(TIDELOOP, "dags", "list", "-o", "json"))  # this waits for them
                ended = time.monotonic()
                assert len(listed) == n
                costs.append((ended - began) / n)
                print(f"  {n:,} files: {ended - began:.1f} s from the start,", end=" ")
                print(f"{(ended - up) / n * 1000:.1f} ms a file once the daemon is up", flush=True)
                if size == 1000:
                    _live_with(box, daemon, n, options)
    print(f"  cost per file, start included: {costs[1] / costs[0]:.2f}x that of the smaller folder")


def _live_with(box, daemon, n, options):
    time.sleep(2)
    share = cpu_share(daemon, 15 * options.scale)
    print(f"  idle: {total_memory_mb(daemon):.0f} MB, {share:.2f}% of a core")
    delays = [(time.sleep(0.5), edit(box, number))[1] for number in range(0, n, n // 10)]
    print(f"  from an edit to its new task: {statistics.median(delays):.2f} s, at worst {max(delays):.2f} s")
    (box.dags / "shared.py").write_text(SHARED.format(owner="platform"))
    time.sleep(1)
    print(
        f"  the same while an edit of a shared module reloads every file: {edit(box, n - 1):.2f} s",
        flush=True,
    )
    box.output(TIDELOOP, "dags", "list")
    began = time.monotonic()
    box.output(TIDELOOP, "check", str(box.dags))
    print(f"  tideloop check: {time.monotonic() - began:.1f} s", flush=True)
