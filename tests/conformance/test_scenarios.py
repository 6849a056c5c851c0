import subprocess
import sys
from pathlib import Path

import pytest

from support import TIDELOOP

HERE = Path(__file__).parent
GROUPS = ("core_", "sensor_", "sched_", "backfill_")
OTHERS = """
    flow_custom_operator flow_deferrable flow_setup_teardown flow_task_groups
    sdk_params_variables sdk_retries sdk_standard_operators sdk_taskflow
""".split()  # noqa: SIM905
SUPPORTED = sorted(
    {*OTHERS, *(path.stem for path in HERE.glob("scenarios/*.json") if path.stem.startswith(GROUPS))}
)


@pytest.mark.parametrize("name", SUPPORTED)
def test_scenario_ends_as_it_did_on_airflow(name):
    command = [sys.executable, HERE / "run_scenarios.py", "--cli", TIDELOOP, "-k", name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"ok   {name}\n" in result.stdout
