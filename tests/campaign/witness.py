"""What the campaign's DAG files share. Their tasks bear witness in a trace that lies outside the home."""

import fcntl
import json
import os
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from airflow import DAG

WITNESS = os.environ["WITNESS"]
SCHEDULES = json.loads(Path(__file__).with_name("schedules.json").read_text())
STUBBORN = {"retries": 10_000, "retry_delay": 0}
SCRIPT = """
    me="{{ dag.dag_id }} {{ run_id }} {{ ti.task_id }} -1"
    exec 9> "$WITNESS/locks/$me"
    flock -n 9 || echo "overlap $me {{ ti.try_number }}" >> $WITNESS/trace
    echo "begin $me {{ ti.try_number }} $$ {{ dag_run.queued_at.timestamp() }}" >> $WITNESS/trace
    trap '' TERM; setsid sleep 600 &> /dev/null & sleep 0.1; kill -9 $!; wait; rm "$WITNESS/locks/$me"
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


def scheduled(dag_id, runs=2, **defaults):
    start, step, end = SCHEDULES[dag_id]
    return DAG(
        dag_id,
        schedule=timedelta(seconds=step),
        start_date=datetime.fromisoformat(start),
        end_date=end and datetime.fromisoformat(end),
        catchup=True,
        max_active_runs=runs,
        default_args=STUBBORN | defaults,
    )
