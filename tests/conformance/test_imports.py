from importlib import import_module
from pathlib import Path

from tideloop.engine import compat
from tideloop.engine.imports.names import MOVED
from tideloop.engine.model.unsupported import Unsupported

REFUSED = {"BaseJob", "Job", "ImportError", "Log", "SlaMiss", "TaskFail", "TaskReschedule"}
"""Tables of Airflow's database that have no counterpart here."""


def test_every_core_name_that_real_dags_import_is_the_real_thing():
    lines = (Path(__file__).parent / "tables" / "imports.tsv").read_text().splitlines()[1:]
    wanted = [line.split("\t")[1].partition(":")[::2] for line in lines]
    core = [
        (module, name)
        for module, name in wanted
        if name not in MOVED.get(module, ()) and (".providers." not in module or ".standard." in module)
    ]
    assert len(core) > 80
    with compat.installed():
        found = [(name, getattr(import_module(module), name or "__name__")) for module, name in core]
    assert {name for name, value in found if isinstance(value, Unsupported)} == REFUSED
