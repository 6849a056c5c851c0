"""Code that builds on Airflow's classes sees what it sees on Airflow."""

import json

import authoring
import pytest
from record_classes import plain

from tideloop.engine import compat


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("case", authoring.CASES)
def test_it_gives_airflows_answer(case, version):
    recorded = json.loads((authoring.HERE / f"authoring-{version}.json").read_text())
    with compat.installed():
        assert plain(case(authoring.names_of(version))) == recorded[case.__name__]
