"""Making forks cheap.

A fork's cost is mostly the pages that it writes to, since each must be copied. Python writes a great
deal the first few times that it runs any code: it fills caches and specializes the bytecode. So the
process that forks first runs some throwaway attempts, and every real one inherits the result.
"""

import os
import socket
import sys

from msgspec.structs import replace

from ..authoring.dag import DAG
from ..authoring.decorators import task
from ..execution.context import ENVIRONMENT
from ..model.records import RETURN_KEY, Order, RunRow, TaskRow
from ..model.states import RunType
from .forked import ProcessHost
from .frames import receive, send


def _step(given: object, text: str = "", ds: str | None = None) -> object:
    with open(os.devnull, "a") as nowhere:
        print(given, ds, file=nowhere)
    return {"given": given}


with DAG("rehearsal", auto_register=False) as _dag:
    _first = task(_step, task_id="first")("text")
    task(_step)(_first)
    task(_step, task_id="templated")(
        _first, "{% if ds %}{{ macros.ds_add(ds, 1) }} {{ logical_date | ts }}{% endif %}"
    )
_ORDER = Order(
    RunRow(0, "rehearsal", "rehearsal", RunType.MANUAL, 0, 0, 0, 0, 0),
    None,
    inputs={("first", RETURN_KEY): '{"rows":1}'},
)


def rehearse(host: ProcessHost, times: int, templated: int = 0) -> None:
    """The attempts take the real way, with this process at both ends of the socket."""
    link, before = host.link, {name: os.environ.get(name) for name in ENVIRONMENT}
    engine, child = socket.socketpair()
    with engine, child:
        host.link = child.fileno()
        for task_id in ["templated"] * templated + ["_step"] * times:
            _dag.template_environments.clear()
            send(engine.fileno(), replace(_ORDER, task=TaskRow(0, task_id)))
            host.take_order({_dag.dag_id: _dag}, None)
            receive(engine.fileno())
            host.start_afresh(before)
    host.link, host.modules_at_start = link, sys.maxsize
