"""Whatever the source imports by its name is there. Neither pyright nor the import linter can see that."""

import re
from pathlib import Path

import pytest

from tideloop import engine
from tideloop.engine import compat
from tideloop.engine.imports.names import AMENDED, MODULES
from tideloop.engine.imports.patches import READ_FROM
from tideloop.engine.model.lookup import by_name

ROOT = Path(__file__).parents[2]
PATH = re.compile(r'"((?:engine|operators|sensors)\.[\w.]+:[\w.]+)"')


def paths_in_source():
    files = [
        file for package in ("engine", "operators", "sensors") for file in (ROOT / package).rglob("*.py")
    ]
    return {path for file in files for path in PATH.findall(file.read_text())}


def missing(paths):
    found = []
    for path in sorted(paths):
        try:
            by_name(path)
        except (ImportError, AttributeError):
            found.append(path)
    return found


def test_each_path_in_the_source_leads_to_an_object():
    paths = paths_in_source()
    assert "engine.testing.runs:try_dag" in paths
    assert missing({*paths, "engine.testing.runs:deleted"}) == ["engine.testing.runs:deleted"]


def test_each_path_in_the_tables_leads_to_an_object():
    paths = {path for names in MODULES.values() for path in names.values()}
    with compat.installed():
        assert missing({*paths, *AMENDED.values()}) == []


def test_each_name_that_a_test_can_patch_is_one_that_we_read():
    assert missing(f"{home}:{name.rpartition('.')[2]}" for name, home in READ_FROM.items()) == []


@pytest.mark.parametrize("name", engine.__all__)
def test_a_public_name_can_be_imported(name):
    assert getattr(engine, name) is not None
