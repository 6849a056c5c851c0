"""Benchmarks of a large DAG folder: loading it, checking it, and editing it."""

import json
import sqlite3
import statistics
import sys
import time
from contextlib import closing, contextmanager
from importlib.metadata import distributions

from measure import TIDELOOP, cpu_share, sandbox, serve, total_memory_mb

SHARED = """\
from datetime import timedelta
{imports}
DEFAULTS = {{"owner": "{owner}", "retries": 2, "retry_delay": timedelta(minutes=5)}}
"""
PROVIDERS = """\
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.providers.slack.operators.slack_webhook import SlackWebhookOperator
"""
LIBRARIES = """\
import pandas, requests
from airflow.models.param import Param
Param(1, type="integer").resolve()
"""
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


@contextmanager
def loaded(n, imports=""):
    """A daemon that has loaded `n` files, and the seconds that took: from its start, and from when it was up."""
    with sandbox(n) as box:
        (box.dags / "shared.py").write_text(SHARED.format(owner="data", imports=imports))
        for number in range(n):
            write(box, number)
        began = time.monotonic()
        with box.start(*serve(box)) as daemon:
            box.wait_for(lambda: "Health check" in (box.folder / "output").read_text())
            up = time.monotonic()
            with closing(sqlite3.connect(f"file:{box.folder}/home/tideloop.db?mode=ro", uri=True)) as store:
                box.wait_for(
                    lambda: store.execute("SELECT count(*) FROM dag_spec").fetchone() == (n,), every=0.02
                )
            ended = time.monotonic()
            assert len(json.loads(box.output(TIDELOOP, "dags", "list", "-o", "json"))) == n
            each = (ended - up) / n
            print(
                f"  {n:,} files: {ended - began:.1f} s, {each * 1000:.1f} ms a file once it is up", flush=True
            )
            yield box, daemon, each


def folder(options):
    print("\na folder of files with ten tasks each")
    with loaded(max(10, round(100 * options.scale))) as (_, _, small):
        pass
    with loaded(n := max(10, round(1000 * options.scale))) as (box, daemon, large):
        print(f"  a file of the larger folder costs {large / small:.2f}x as much")
        _live_with(box, daemon, n, options)


def providers(options):
    print("\nthe same folder, with every file importing the postgres and slack providers")
    if not all(any(distributions(name=f"apache-airflow-providers-{name}")) for name in ("postgres", "slack")):
        sys.exit("Run `tideloop providers install postgres slack` first.")
    with loaded(max(10, round(1000 * options.scale)), PROVIDERS):
        pass


def libraries(options):
    print("\nthe same folder, with every file importing pandas and requests, and checking a param")
    with loaded(max(10, round(1000 * options.scale)), LIBRARIES):
        pass


def _live_with(box, daemon, n, options):
    time.sleep(2)
    share = cpu_share(daemon, 10 * options.scale)
    print(f"  idle: {total_memory_mb(daemon):.0f} MB, {share:.2f}% of a core")
    delays = [(time.sleep(0.5), edit(box, number))[1] for number in range(0, n, n // 10)]
    print(f"  from an edit to its new task: {statistics.median(delays):.2f} s, at worst {max(delays):.2f} s")
    (box.dags / "shared.py").write_text(SHARED.format(owner="platform", imports=""))
    time.sleep(1)
    print(
        f"  the same while an edit of a shared module reloads every file: {edit(box, n - 1):.2f} s",
        flush=True,
    )
    daemon.terminate()
    daemon.wait()
    began = time.monotonic()
    box.output(TIDELOOP, "check", str(box.dags))
    print(f"  tideloop check: {time.monotonic() - began:.1f} s", flush=True)
