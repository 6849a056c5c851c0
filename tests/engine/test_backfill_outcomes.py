"""A backfill's state and counts follow from its runs, and it runs only what it may."""

import asyncio
from datetime import date, timedelta

import pendulum
import pytest

from support.project import soon, utc
from tideloop.engine import DAG, Engine, PlanChanged, TideloopError, task
from tideloop.engine.timetables.interval import CronDataIntervalTimetable

FIRST = utc(2024, 1, 1)


class Days:
    """A daily DAG with room for two runs. Its task notes its day, waits while the gate is shut, and may fail."""

    def __init__(self, is_open=True, broken=(), **options):
        self.ran, self.broken, self.gate = [], set(broken), asyncio.Event()
        if is_open:
            self.gate.set()

        async def work(logical_date):
            self.ran.append(logical_date.day)
            await self.gate.wait()
            assert logical_date.day not in self.broken

        with DAG(
            "d", **{"schedule": "@daily", "start_date": utc(2099, 1, 1), "max_active_runs": 2} | options
        ) as self.dag:
            task(work)()


def backfill(engine, days, **options):
    return engine.backfill("d", FIRST, FIRST + timedelta(days - 1), continue_on_failures=True, **options)


async def outcome(engine, made):
    ended = await engine.wait_for_backfill(made.id)
    return ended.state, ended.succeeded, ended.failed, ended.already_done, ended.not_run


@pytest.mark.parametrize("at_once", [False, True])
async def test_the_dates_that_a_cancel_left_are_run_by_the_next_backfill(home, at_once):
    days = Days(is_open=False)
    async with Engine(home, [days.dag]) as engine:
        first = await backfill(engine, 14, max_active_runs=10)
        await soon(lambda: len(days.ran) == 2)
        cancelled = await engine.cancel_backfill(first.id)
        assert (cancelled.failed, cancelled.under_way, cancelled.not_run) == (8, 2, 4)
        if not at_once:
            days.gate.set()
            await engine.wait_until_idle()
        second = await backfill(engine, 14)
        days.gate.set()
        assert await outcome(engine, second) == ("success", 12, 0, 2, 0)
        assert await outcome(engine, first) == ("cancelled", 2, 8, 0, 4)
    assert sorted(days.ran) == list(range(1, 15))


async def test_a_date_that_another_backfill_has_under_way_counts_as_it_ends(home):
    days = Days(is_open=False, broken=[1])
    async with Engine(home, [days.dag]) as engine:
        await backfill(engine, 1)
        await soon(lambda: days.ran)
        second = await backfill(engine, 2)
        await engine._runtime.driver.until(lambda: engine._runtime.backfills.active[second.id].awaited)
        assert "already under way" in (await engine.backfill_status(second.id)).reason
        days.gate.set()
        ended = await engine.wait_for_backfill(second.id)
        assert (ended.state, ended.succeeded, ended.already_failed) == ("failed", 1, 1)
        assert "1 date had failed before" in ended.reason


async def test_it_follows_the_repair_of_its_runs_after_its_end(home):
    days = Days(broken=[2])
    async with Engine(home, [days.dag]) as engine:
        made = await backfill(engine, 3)
        assert await outcome(engine, made) == ("failed", 2, 1, 0, 0)
    async with Engine(home, [days.dag]) as engine:
        days.broken.clear(), days.gate.clear()
        await engine.clear("d", only_failed=True)
        status = await engine.backfill_status(made.id)
        assert (status.state, status.failed, status.under_way) == ("running", 0, 1)
        days.gate.set()
        assert await outcome(engine, made) == ("success", 3, 0, 0, 0)
        await engine.mark_run((await engine.runs("d"))[0], "failed")
        assert await outcome(engine, made) == ("failed", 2, 1, 0, 0)


async def test_a_run_that_was_marked_failed_before_it_began_is_not_done(home):
    days = Days()
    async with Engine(home, [days.dag], unpause=False) as engine:
        await engine.mark_run(await engine.trigger("d", logical_date=FIRST), "failed")
        assert (await backfill(engine, 1, preview=True)).already_failed == 1
        assert await outcome(engine, await backfill(engine, 1)) == ("failed", 0, 0, 0, 0)
        assert await outcome(engine, await backfill(engine, 1, reprocess="failed_tasks")) == (
            "success",
            1,
            0,
            0,
            0,
        )


@pytest.mark.parametrize("what", ["backfill", "dag"])
async def test_a_pause_holds_its_queued_runs_also_after_a_restart(home, what):
    days = Days(is_open=False)
    async with Engine(home, [days.dag]) as engine:
        made = await backfill(engine, 8, max_active_runs=5)
        await soon(lambda: len(days.ran) == 2)
        if what == "dag":
            assert await engine.pause("d") == [made.id]
        else:
            await engine.pause_backfill(made.id)
        days.gate.set()
        await engine.wait_until_idle()
    async with Engine(home, [days.dag]) as engine:
        await engine.wait_until_idle()
        status = await engine.backfill_status(made.id)
        assert (len(days.ran), status.succeeded, status.under_way) == (2, 2, 3)
        assert "is paused" in await engine.why_task((await engine.runs("d", "queued"))[0], "work")
        if what == "dag":
            assert "until its DAG is unpaused" in status.reason
            assert await engine.unpause("d") == 6
        else:
            await engine.unpause_backfill(made.id)
        assert await outcome(engine, made) == ("success", 8, 0, 0, 0)


async def test_an_interval_that_has_not_ended_is_left_to_the_schedule(home, clock):
    days = Days(schedule=CronDataIntervalTimetable("@daily", "UTC"), start_date=utc(2024, 6, 1))
    async with Engine(home, [days.dag], clock=clock) as engine:
        with pytest.raises(TideloopError, match="has not ended"):
            await engine.backfill("d", "2024-06-01", "2024-06-09")
        plan = await engine.backfill("d", "2024-05-31", "2024-06-09", preview=True)
        assert (plan.dates, "has not ended" in plan.reason) == ((utc(2024, 5, 31),), True)
        await engine.wait_for_backfill(
            (await engine.backfill("d", "2024-05-31", "2024-06-09", confirmed=plan)).id
        )
        assert days.ran == [31]
        await clock.advance(timedelta(1))
        assert [run.run_type for run in await engine.runs("d")] == ["scheduled", "backfill"]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles", 19_800])
async def test_days_are_those_of_the_dag_in_whatever_zone_they_are_asked(home, zone):
    own = pendulum.timezone(zone)
    days = Days(start_date=pendulum.datetime(2099, 1, 1, tz=own))
    async with Engine(home, [days.dag], default_timezone="America/New_York") as engine:
        plan = await engine.backfill("d", date(2024, 9, 1), "30 Sep 2024", preview=True)
        assert [each.astimezone(own).day for each in plan.dates] == list(range(1, 31))
        timed = await engine.backfill("d", "2024-09-01 00:00", "2024-09-30T00", preview=True)
        assert (timed.start, timed.end) == (utc(2024, 9, 1, 4), utc(2024, 9, 30, 4))


async def test_it_runs_no_date_that_its_confirmed_preview_lacked(home):
    days = Days()
    async with Engine(home, [days.dag]) as engine:
        await outcome(engine, await backfill(engine, 1))
        stale = await backfill(engine, 2, preview=True)
        await engine.delete_run((await engine.runs("d"))[0])
        with pytest.raises(PlanChanged):
            await backfill(engine, 2, confirmed=stale)
        made = await backfill(engine, 9)
        await engine.pause_backfill(made.id)
    hourly = Days(schedule="@hourly")
    async with Engine(home, [hourly.dag]) as engine:
        await engine.unpause_backfill(made.id)
        assert "schedule has changed" in (await engine.wait_for_backfill(made.id)).reason
        assert {run.logical_date.hour for run in await engine.runs("d")} <= {0}


async def test_the_interval_of_a_deleted_backfill_run_is_not_scheduled_again(home):
    days = Days(start_date=FIRST, end_date=FIRST + timedelta(1), catchup=True)
    async with Engine(home, [days.dag], unpause=False) as engine:
        await outcome(engine, await backfill(engine, 1))
        await engine.delete_run((await engine.runs("d"))[0])
        assert await engine.unpause("d") == 1
        await engine.wait_until_idle()
    assert days.ran == [1, 2]
