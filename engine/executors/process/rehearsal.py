"""Making forks cheap.

A fork's cost is mostly the pages that it writes to, since each must be copied. Python writes a great
deal the first few times that it runs any code: it fills caches and specializes the bytecode. So the
process that forks first runs some throwaway attempts, and every real one inherits the result.
"""

import logging
import os
import socket
import sys
from typing import Any

from msgspec.structs import replace

from ...authoring.dag import Airflow2DAG
from ...authoring.decorators import task
from ...execution.context import save_environment
from ...model.instants import DAY, EPOCH
from ...model.records import RETURN_KEY, Order, RunRow, TaskRow
from ...model.requests.base import Request
from ...model.states import RunType
from .frames import send
from .host import ProcessHost


def _step(given: object, text: str = "", ds: str | None = None) -> object:
    with open(os.devnull, "a") as nowhere:
        print(given, ds, file=nowhere)
    return {"given": given}


def _take_all(**_context: object) -> None:
    logging.getLogger(__name__).info("A line of %s", "a log")


with Airflow2DAG("rehearsal", schedule="@daily", start_date=EPOCH, auto_register=False) as _dag:
    _first = task(_step, task_id="first")("text")
    task(_step)(_first)
    task(_take_all)()
    task(_step, task_id="templated")(
        _first, "{% if ds %}{{ macros.ds_add(ds, 1) }} {{ logical_date | ts }}{% endif %}"
    )
_RUN = RunRow(0, "rehearsal", "rehearsal", RunType.SCHEDULED, DAY, DAY, 2 * DAY, 2 * DAY, 2 * DAY)
_ORDER = Order(_RUN, None, inputs={("first", RETURN_KEY): '{"rows":1}'})
THOROUGH, BRIEF = ["templated", "_take_all"] * 8 + ["_step"] * 60, ["_step"]


def rehearse(host: ProcessHost, task_ids: list[str]) -> None:
    """The attempts take the real way, with this process at both ends of the socket."""
    link, before = host.link, save_environment()
    engine, child = socket.socketpair()
    ask = host.ask

    def ask_for_last_success(request: Request[Any]) -> Any:
        send(engine.fileno(), (_RUN, None))
        return ask(request)

    with engine, child:
        host.link, host.ask = child.fileno(), ask_for_last_success  # pyright: ignore[reportAttributeAccessIssue]
        for task_id in task_ids:
            _dag.tl_environments.clear()
            send(engine.fileno(), replace(_ORDER, task=TaskRow(0, task_id)))
            host.take_order({_dag.dag_id: _dag}, None)
            engine.recv(1 << 16)  # all that the attempt has sent
            host.start_afresh(before)
    del host.ask
    host.link, host.modules_at_start = link, sys.maxsize
