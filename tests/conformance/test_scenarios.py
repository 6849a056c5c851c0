import subprocess
import sys
from pathlib import Path

import pytest

from support.project import TIDELOOP

HERE = Path(__file__).parent
SCENARIOS = sorted(path.stem for path in HERE.glob("scenarios/*.json"))


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_ends_as_it_did_on_airflow(name):
    command = [sys.executable, HERE / "run_scenarios.py", "--cli", TIDELOOP, "-k", name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"ok   {name}\n" in result.stdout
