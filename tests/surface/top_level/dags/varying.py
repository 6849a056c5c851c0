"""A DAG file whose top level gives something else each time."""

import os
import random
import tempfile
import uuid
from datetime import datetime

import top_helper  # isort: skip
import reads_mode
from airflow import DAG
from airflow.decorators import task

OWN = {
    "folder": tempfile.mkdtemp(dir=os.environ["TOP_OUTSIDE"]),
    "uuid": uuid.uuid4().hex,
    "generator": random.Random().random(),
    "clock": datetime.now().isoformat(),
    "process": os.getpid(),
}
SEEDED = random.Random(1)
SOURCE = open(__file__, "rb", buffering=0)  # noqa: SIM115


@task
def see(number):
    top_helper.calls.append(number)
    reads_mode.calls.append(number)
    return OWN | {
        "seeded": SEEDED.random(),
        "library's generator": reads_mode.GENERATOR.random(),
        "library's mode": reads_mode.MODE,
        "bytes of an open file": SOURCE.read(8).decode(),
        "calls": len(top_helper.calls) + len(reads_mode.calls),
    }


@task
def compare(seen):
    """Note each value that all the instances saw alike, or else how many values there were."""
    seen = list(seen)
    for name in seen[0]:
        values = {each[name] for each in seen}
        top_helper.note(name, values.pop() if len(values) == 1 else f"{len(values)} values")


with DAG("varying", schedule="@once", start_date=datetime(2024, 1, 1)):
    compare(see.expand(number=[1, 2, 3]))
