import json
import os
from pathlib import Path

import pytest

from conformance import run_scenarios
from support.warm_starts import TIDELOOP, run_warm

SCENARIOS = sorted(Path(__file__).parent.glob("scenarios/*.json"))


class WarmSandbox(run_scenarios.Sandbox):
    """The runner's sandbox, in which only the daemon has to start Python anew."""

    def __init__(self, home):
        super().__init__(TIDELOOP, run_scenarios.TIDELOOP, home)
        if "PYTHONDONTWRITEBYTECODE" not in os.environ:
            del self.env["PYTHONDONTWRITEBYTECODE"]

    def call(self, *args, into=None):
        done = run_warm(list(map(self.fill, args)), self.env, self.home)
        with (into or self.log).open("a") as out, (self.errors if into else self.log).open("a") as err:
            print("$", *args, file=err, flush=True)
            out.write(done.stdout)
            err.write(done.stderr)
        return done.returncode == 0


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario_ends_as_it_did_on_airflow(path, tmp_path):
    spec = json.loads(path.read_bytes())
    box = WarmSandbox(tmp_path)
    differences = run_scenarios.differences(spec["expect"], box.play(path, spec))
    assert not differences, f"{differences}\n{run_scenarios.tail(box.log)}"
