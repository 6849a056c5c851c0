"""A machine's clock that was far ahead for a moment, or is far behind."""

from datetime import timedelta

import pytest

from support.project import utc
from tideloop.engine import DAG, Engine, task

pytestmark = pytest.mark.anyio
HOUR = timedelta(hours=1)
YEAR = timedelta(days=365)


def noting(clock, ran, **options):
    with DAG("d", **options) as dag:

        @task
        async def work(data_interval_end):
            ran.append((data_interval_end, clock.now()))

        work()
    return dag


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("catchup", [False, True])
async def test_the_schedule_goes_on_after_a_clock_that_was_a_year_ahead(home, clock, catchup, restart):
    ran = []
    dag = noting(clock, ran, schedule="@weekly", start_date=utc(2024, 5, 19), catchup=catchup)
    right = clock.now()

    async def goes_on(engine):
        ran.clear()
        await clock.advance(timedelta(days=9))
        assert ran == [(utc(2024, 6, day), utc(2024, 6, day)) for day in (2, 9)]
        assert {run.state for run in await engine.runs("d")} == {"success"}

    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(0)
        clock.set(right + YEAR)
        await clock.advance(7)
        assert len(ran) == (54 if catchup else 2)
        if not restart:
            clock.set(right + timedelta(seconds=7))
            await goes_on(engine)
    if restart:
        clock.set(right + timedelta(seconds=7))
        async with Engine(home, [dag], clock=clock) as engine:
            await goes_on(engine)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(timedelta(days=7))
        assert [due.day for due, _ in ran] == [2, 9, 16]


@pytest.mark.parametrize("behind", [timedelta(days=3), 30 * YEAR])
async def test_a_clock_that_is_wrongly_behind_repeats_nothing(home, clock, behind):
    ran = []
    dag = noting(clock, ran, schedule="@daily", start_date=utc(2024, 5, 31), catchup=True)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(timedelta(days=5))
        await engine.delete_run((await engine.runs("d"))[1])
        right = clock.now()
        clock.set(right - behind)
        await clock.advance(timedelta(days=2))
        clock.set(right)
        await clock.advance(timedelta(days=1))
    assert [due.day for due, _ in ran] == [1, 2, 3, 4, 5, 6, 7]


async def test_a_retry_delay_that_began_in_the_future_counts_from_now(home, clock):
    with DAG("d") as dag:
        task(lambda ti: 1 / (ti.try_number - 1), task_id="t", retries=1, retry_delay=HOUR)()
    right = clock.now()
    clock.set(right + YEAR)
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "t", "up_for_retry")
        clock.set(right)
        await clock.advance(HOUR - timedelta(seconds=1))
        assert (await engine.task_instance(run, "t")).state == "up_for_retry"
        await clock.advance(1)
        assert (await engine.task_instance(run, "t")).state == "success"
