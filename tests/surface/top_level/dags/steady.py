"""A DAG file whose top level gives the same each time, until a task changes what it reads."""

import os
from datetime import datetime
from pathlib import Path

import reads_mode
from airflow import DAG
from airflow.decorators import task
from top_helper import note

OUTSIDE = Path(os.environ["TOP_OUTSIDE"])
SEEN = [(OUTSIDE / "config.txt").read_text(), (OUTSIDE / "flag").exists(), reads_mode.MODE]


@task
def step(name, threads, writes):
    if threads:
        os.environ["TOP_THREADS"] = threads
    import reads_threads

    SEEN.append(reads_threads.THREADS)
    note(f"{name} step", SEEN)
    if writes:
        (OUTSIDE / writes).write_text(name)


with DAG("steady", schedule="@once", start_date=datetime(2024, 1, 1)):
    (
        step("1st", "1", None)
        >> step("2nd", None, "config.txt")
        >> step("3rd", "3", "flag")
        >> step("4th", None, None)
    )
