"""The Engine's methods, called as people write them."""

import asyncio
from datetime import date

import pytest
from fastapi.encoders import jsonable_encoder

from support.project import utc
from tideloop.engine import DAG, Engine, TideloopError, task


@pytest.fixture(params=["leader", "follower"])
async def engine(request, home):
    with DAG(
        "d", schedule="@daily", start_date=utc(2024, 1, 1), end_date=utc(2024, 1, 3), catchup=True
    ) as dag:
        task(lambda: 1, task_id="t")()
    async with Engine(home, [dag]) as leader, Engine(home, [dag]) as follower:
        await leader.wait_until_idle()
        yield leader if request.param == "leader" else follower


async def test_a_date_may_be_a_day_or_text_and_a_state_in_any_case(engine):
    [run] = await engine.runs("d", "SUCCESS", start=date(2024, 1, 2), end="Jan 2 2024")
    assert run.logical_date == utc(2024, 1, 2)
    assert await engine.find_run("d", logical_date="2024-01-02T01:00+01:00") == run
    assert len(await engine.clear("d", start="2024-01-02", preview=True)) == 2
    again = await engine.backfill("d", date(2024, 1, 1), "2024-01-02", reprocess="Completed", preview=True)
    assert again.dates == (utc(2024, 1, 1), utc(2024, 1, 2))
    assert (await engine.mark_run(run, "Failed")).state == "failed"
    assert (await engine.trigger("d", logical_date="2024-01-02 12:00")).logical_date == utc(2024, 1, 2, 12)


async def test_a_slip_is_named_with_its_mend(engine):
    for call, words in [
        (engine.runs("d", "sucess"), "state must be one of queued, running, success, failed"),
        (engine.runs("d", start="1/2/2024"), "more than one date"),
        (engine.wait("scheduled__2024-01-01T00:00:00+00:00"), r"Give the pair \(dag_id"),
        (engine.trigger(["d"]), "dag_id must be the id as a string"),
    ]:
        with pytest.raises(TideloopError, match=words):
            await call


async def test_an_endpoint_can_return_what_the_engine_returns(engine):
    [run] = await engine.runs("d", limit=1)
    reply = jsonable_encoder(
        {"run": run, "tasks": await engine.task_instances(run), "dag": await engine.dag("d")}
    )
    assert reply["run"]["logical_date"] == "2024-01-03T00:00:00+00:00"
    assert (reply["tasks"][0]["state"], reply["dag"]["schedule"]) == ("success", "@daily")


async def test_many_can_wait_for_a_task_each_and_a_deleted_run_ends_the_wait(home):
    async def step(params):
        await asyncio.sleep(params["seconds"])

    with DAG("d") as dag:
        task(step)()
    async with Engine(home, [dag]) as engine:
        stuck, *runs = [await engine.trigger("d", {"seconds": 600 * (not n)}) for n in range(40)]
        waiting = asyncio.ensure_future(engine.wait_for_task(stuck, "step", "success"))
        await asyncio.gather(*(engine.wait_for_task(run, "step", "success") for run in runs))
        await engine.delete_run(stuck)
        with pytest.raises(TideloopError, match="has ended"):
            await waiting
