"""Making forks cheap.

A fork's cost is mostly the pages that it writes to, since each must be copied. Python writes a great
deal the first few times that it runs any code: it imports, fills caches and specializes the byte code. So
the launcher first loads a small file and runs some throwaway attempts, and every fork inherits the result.
"""

import random
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ...authoring.dag import DAG
from ...authoring.describe import describe
from ...execution.context import save_environment
from ...loading.calls import CallWatch
from ...model.instants import DAY
from ...model.records import RETURN_KEY, Order, RunRow, TaskRow
from ...model.states import RunType
from .frames import encode, send
from .host import ProcessHost

_LOADS = 10
_REPAIRS = 20
_COMMON: tuple[object, ...] = (None, 0, "", (), [], {})
_ATTEMPTS = ["templated"] * 8 + ["step"] * 30
_FILE = """
import logging, os
from datetime import timedelta
import pendulum
from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import PythonOperator
from airflow.sdk import task as _
from airflow.utils.task_group import TaskGroup

def step(given, text="", ds=None):
    with open(os.devnull, "a") as nowhere:
        print(given, ds, file=nowhere)
    logging.getLogger(__name__).info("A line of %s", "a log")
    return {"given": given}

with DAG(
    "rehearsal", schedule="5 4 * * *", start_date=pendulum.datetime(2024, 1, 1, tz="Europe/London"),
    default_args={"retries": 1, "retry_delay": timedelta(minutes=1)}, auto_register=False,
) as dag:
    with TaskGroup("group") as group:
        BashOperator(task_id="bash", bash_command="true") >> PythonOperator(task_id="call", python_callable=id)
    first = task(step, task_id="first")("text")
    task(step)(first) >> group >> EmptyOperator(task_id="last")
    task(step, task_id="templated")(first, "{% if ds %}{{ macros.ds_add(ds, 1) }} {{ logical_date | ts }}{% endif %}")
"""
_CODE = compile(_FILE, "rehearsal", "exec")
_RUN = RunRow(0, "rehearsal", "rehearsal", RunType.SCHEDULED, DAY, DAY, 2 * DAY, 2 * DAY, 2 * DAY)
_ORDER = Order(_RUN, None, inputs={("first", RETURN_KEY): '{"rows":1}'})


def rehearse_load() -> DAG:
    """Load the small file. A parent does so again, since importing libraries empties the caches of `isinstance`."""
    names: dict[str, Any] = {"__name__": "rehearsal"}
    exec(_CODE, names)
    encode(describe(names["dag"]))
    for value in _COMMON:  # To say no, `isinstance` goes through every subclass.
        for kind in (Iterable, Mapping, Sequence):
            isinstance(value, kind)
    return names["dag"]


def _rehearse_watching() -> None:
    calls = CallWatch()
    calls.profiler.runcall(rehearse_load)
    calls.uses_compiled_library()


def rehearse_fork() -> None:
    """Repeat the standard library's repairs after a fork, which otherwise run once in each process.

    They change nothing in a process that has just been forked.
    """
    for _ in range(_REPAIRS):
        random.seed()
        getattr(threading, "_after_fork")()  # noqa: B009 - it has no type


def rehearse(host: ProcessHost) -> None:
    """Load the file and run its tasks the real way, with this process at both ends of the socket.

    These attempts ask the engine nothing, so nobody has to answer.
    """
    _rehearse_watching()
    for _ in range(_LOADS - 2):
        rehearse_load()
    dag = rehearse_load()
    link = host.link
    settings = host.settings
    host.settings = replace(settings, airflow=replace(settings.airflow, traces_on=False, xcom_backend=""))
    before = save_environment()
    engine, child = socket.socketpair()
    with engine, child:
        host.link = child.fileno()
        for task_id in _ATTEMPTS:
            dag.tl_environments.clear()
            send(engine.fileno(), replace(_ORDER, task=TaskRow(0, task_id)))
            host.take_order({dag.dag_id: dag}, None)
            engine.recv(1 << 16)  # all that the attempt has sent
            host.start_afresh(before)
    host.link = link
    host.settings = settings
