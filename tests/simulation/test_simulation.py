"""A short run of the simulation. `python -m tests.simulation --seeds 100000` is the long one."""

import gc
import re

import pytest

from simulation import survival
from simulation.machine import simulated
from simulation.plants import PLANTS, first_to_catch
from simulation.world import simulate

RARE = (1584, 2998, 9683, 20937, 28619, 44087)
"""Seeds that reach cases which the first hundreds do not."""

# A crash cuts coroutines off wherever they are, also before their first step.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture
def folder(tmp_path):
    yield str(tmp_path)
    gc.collect(1)


def test_the_promises_hold_through_random_faults(folder):
    with simulated():
        for seed in (*range(200), *RARE):
            broken = simulate(seed, folder).referee.broken
            assert not broken, f"See `python -m tests.simulation --tell {seed}`."


def test_a_seed_gives_the_same_history_each_time(folder):
    def history(seed):
        simulate(seed, folder, (lines := []).append)
        return re.sub(r"gAAAA[\w=-]+", "", "\n".join(lines))  # encryption is salted

    with simulated():
        histories = [history(seed) for seed in range(10)]
        assert len(set(histories)) == 10
        assert [history(seed) for seed in reversed(range(10))] == histories[::-1]


@pytest.mark.parametrize("promise", PLANTS)
def test_a_planted_fault_is_caught(folder, promise):
    assert first_to_catch(promise, folder, range(500)) is not None


def test_attempts_are_taken_up_through_random_faults(folder):
    with simulated():
        for seed in range(100, 180):
            broken = survival.simulate(seed, folder).broken
            assert not broken, f"See `python -m tests.simulation --survival --tell {seed}`."


@pytest.mark.parametrize("promise", survival.PLANTS)
def test_a_fault_planted_in_taking_up_is_caught(folder, promise):
    with simulated(), survival.PLANTS[promise]():
        assert any(
            name == promise for seed in range(300) for name, _ in survival.simulate(seed, folder).broken
        )
