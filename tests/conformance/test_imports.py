from importlib import import_module
from pathlib import Path

from tideloop.engine import compat
from tideloop.engine.imports.names import MOVED


def test_every_core_name_that_real_dags_import_resolves():
    lines = (Path(__file__).parent / "tables" / "imports.tsv").read_text().splitlines()[1:]
    wanted = [line.split("\t")[1].partition(":")[::2] for line in lines]
    core = [
        (module, name)
        for module, name in wanted
        if name not in MOVED.get(module, ()) and (".providers." not in module or ".standard." in module)
    ]
    assert len(core) > 80
    with compat.installed():
        assert [
            (module, name) for module, name in core if not hasattr(import_module(module), name or "__name__")
        ] == []
