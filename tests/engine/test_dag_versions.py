"""`DAG(version=...)`: a run in flight stays with the version that it began on."""

import pytest

from support.project import states
from tideloop.engine import DAG, Engine, TideloopError, task
from tideloop.sensors import SignalSensor

FIRST = ["1 charge", "1 ship"]
SECOND = ["2 bill", "2 check", "2 ship"]


class Shop:
    """The second version renames a task before the wait, and inserts one after it."""

    def __init__(self):
        self.done = {}
        self.first = self.dag(1, "charge", "paid", ["ship"])
        self.second = self.dag(2, "bill", "settled", ["check", "ship"])

    def dag(self, version, before, signal, after):
        async def step(run_id, ti):
            self.done.setdefault(run_id, []).append(f"{version} {ti.task_id}")

        with DAG("order", version=version) as dag:
            last = task(step, task_id=before)() >> SignalSensor(task_id=signal)
            for name in after:
                last = last >> task(step, task_id=name)()
        return dag


@pytest.fixture
async def shop(home):
    shop = Shop()
    async with Engine(home, [shop.first]) as engine:
        shop.old = await engine.trigger("order", run_id="old")
        await engine.wait_for_task(shop.old, "paid", "awaiting_input")
    return shop


@pytest.mark.parametrize("deploy", ["restart", "two restarts", "add_dag"])
async def test_a_run_stays_with_its_version_and_a_new_one_takes_the_highest(home, shop, deploy):
    dags = [shop.first] if deploy == "add_dag" else [shop.second, shop.first]
    if deploy == "two restarts":
        async with Engine(home, dags):
            pass
    async with Engine(home, dags) as engine:
        if deploy == "add_dag":
            engine.add_dag(shop.second)
        new = await engine.trigger("order", run_id="new")
        await engine.signal(shop.old, "paid")
        await engine.signal(new, "settled")
        assert [(await engine.wait(run)).state for run in (shop.old, new)] == ["success"] * 2
        assert shop.done == {"old": FIRST, "new": SECOND}
        assert list(await states(engine, shop.old)) == ["charge", "paid", "ship"]
        assert [each.number for each in await engine.dag_versions("order")] == [1, 2]

        await engine.clear("order", ["charge"], run_id="old")
        await engine.wait(shop.old)
        assert shop.done["old"] == [*FIRST, "1 charge"]


async def test_a_run_waits_for_a_version_that_is_gone_and_says_so(home, shop):
    for _ in range(2):
        async with Engine(home, [shop.second]) as engine:
            await engine.signal(shop.old, "paid")
            await engine.wait_until_idle()
            assert shop.done == {"old": ["1 charge"]}
            assert "began on version 1" in await engine.why_task(shop.old, "ship")
            assert "began on version 1" in await engine.why_dag("order")
    async with Engine(home, [shop.second]) as engine:
        engine.add_dag(shop.first)
        assert (await engine.wait(shop.old)).state == "success"
        assert shop.done == {"old": FIRST}
        assert await engine.task_ids("order") == ["bill", "check", "settled", "ship"]


async def test_after_a_rollback_the_newer_runs_wait_and_the_older_go_on(home, shop):
    async with Engine(home, [shop.first, shop.second]) as engine:
        new = await engine.trigger("order", run_id="new")
        await engine.wait_for_task(new, "settled", "awaiting_input")
        engine.remove_dag("order", version=2)
        await engine.signal(new, "settled")
        await engine.signal(shop.old, "paid")
        await engine.wait_until_idle()
        assert shop.done == {"old": FIRST, "new": ["2 bill"]}
        engine.add_dag(shop.second)
        await engine.wait(new)
        assert shop.done == {"old": FIRST, "new": SECOND}


async def test_a_run_that_was_given_up_is_cleared_onto_the_highest_version(home, shop):
    async with Engine(home, [shop.second]) as engine:
        await engine.mark_run(shop.old, "failed")
        await engine.pause("order")
        await engine.clear("order", run_id="old")
    async with Engine(home, [shop.second]) as engine:
        await engine.unpause("order")
        await engine.signal(shop.old, "settled")
        await engine.wait(shop.old)
        assert shop.done == {"old": ["1 charge", *SECOND]}


async def test_a_version_is_a_whole_number_and_is_given_once(home):
    for version in (0, 1.5, "two"):
        with pytest.raises(TideloopError, match="whole number"):
            DAG("order", version=version)
    with pytest.raises(TideloopError, match="both at version 1"):
        async with Engine(home, [DAG("order"), DAG("order", version=1)]):
            pass
