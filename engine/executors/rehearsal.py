"""Making forks cheap.

A fork's cost is mostly the pages that it writes to, since each must be copied. Python writes a great
deal the first few times that it runs any code: it fills caches and specializes the bytecode. So the
process that forks first runs some throwaway attempts, and every real one inherits the result.
"""

import os

from msgspec.structs import replace

from ..authoring.dag import DAG
from ..authoring.decorators import task
from ..authoring.host import drive
from ..execution.attempt import run_attempt
from ..model.records import RETURN_KEY, Order, Outcome, RunRow, TaskRow
from ..model.states import RunType
from .frames import decode_order, encode, frame
from .own import OwnProcessHost


class _Host(OwnProcessHost):
    def finish(self, outcome: Outcome) -> None:
        frame(("finish", outcome))

    def write(self, text: str) -> None:
        pass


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
_ORDER = encode(
    Order(
        RunRow(0, "rehearsal", "rehearsal", RunType.MANUAL, 0, 0, 0, 0, 0),
        TaskRow(0, "_step"),
        inputs={("first", RETURN_KEY): '{"rows":1}'},
    )
)


def rehearse(times: int, templated: int = 0) -> None:
    before = os.environ.copy()
    for _ in range(templated):
        _dag.template_environments.clear()
        drive(run_attempt(_dag, replace(decode_order(_ORDER), task=TaskRow(0, "templated")), _Host()))
    for _ in range(times):
        drive(run_attempt(_dag, decode_order(_ORDER), _Host()))
    for name in [name for name in os.environ if name.startswith("AIRFLOW_CTX_")]:
        if name in before:
            os.environ[name] = before[name]
        else:
            del os.environ[name]
