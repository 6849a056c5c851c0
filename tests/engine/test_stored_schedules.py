"""Schedules that are stored as data."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import timedelta
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from support.project import utc
from tideloop.engine import DAG, Engine, Param, VirtualClock, now, task
from tideloop.engine.model.errors import AirflowBadRequest, ParamValidationError

DAY = timedelta(days=1)
NOON = utc(2024, 6, 3, 12)


def syncing(fired, **options):
    async def sync(params):
        fired.append((params["tenant"], now()))

    with DAG("sync", params={"tenant": Param(type=["string", "integer"])}, **options) as dag:
        task(sync)()
    return dag


async def test_a_follower_sets_lists_changes_and_deletes_schedules(home):
    fired, clock, key = [], VirtualClock(NOON), UUID(int=1)
    async with Engine(home, [syncing(fired)], clock=clock) as leader, Engine(home, []) as engine:
        await engine.set_schedule(
            "sync", key, "0 9 * * *", timezone=ZoneInfo("Asia/Seoul"), conf={"tenant": key}
        )
        await engine.set_schedule("sync", "a@b", "0 9 * * 3", conf={"tenant": "weekly"})
        await engine.set_schedule("sync", "a#b", "0 9 * * 3", conf={"tenant": "twin"})
        assert (await engine.schedule("sync", key)).next_run == utc(2024, 6, 4)
        assert [each.key for each in await engine.schedules("sync", after=key, limit=1)] == ["a#b"]
        assert "2024-06-04" in await engine.why_dag("sync")
        await clock.advance(2 * DAY)
        assert sorted(fired) == [
            (str(key), utc(2024, 6, 4)),
            (str(key), utc(2024, 6, 5)),
            ("twin", utc(2024, 6, 5, 9)),
            ("weekly", utc(2024, 6, 5, 9)),
        ]
        fired.clear()
        await engine.delete_schedule("sync", key)
        await engine.set_schedule("sync", "a@b", "30 12 * * *", conf={"tenant": "daily"})
        await clock.advance(DAY)
        assert fired == [("daily", utc(2024, 6, 5, 12, 30))]
        assert await engine.schedule("sync", key) is None
        assert await leader.check_store() == []


@pytest.mark.parametrize(("catchup", "days"), [(False, [6]), (True, [4, 5, 6])])
async def test_ticks_that_pass_while_no_engine_runs_follow_catchup(home, catchup, days):
    for moment in (NOON, NOON + 3 * DAY, NOON + 3 * DAY):
        async with Engine(home, [syncing([], catchup=catchup)], clock=VirtualClock(moment)) as engine:
            await engine.set_schedule("sync", 1, "0 9 * * *", conf={"tenant": 1})
            await engine.wait_until_idle()
            runs = await engine.runs("sync")
    assert sorted(run.run_after for run in runs) == [utc(2024, 6, day, 9) for day in days]


@pytest.mark.parametrize("limit", [7, 1000])
async def test_after_every_commit_each_schedule_has_either_its_run_or_its_tick(home, limit):
    fired, clock, totals = [], VirtualClock(NOON), set()

    def count(_):
        with closing(sqlite3.connect(engine.settings.store_file)) as store:
            [(runs,)] = store.execute("SELECT count(*) FROM run")
            [(due,)] = store.execute("SELECT count(*) FROM schedule WHERE due_at <= ?", [tick])
        totals.add(runs + due)

    tick = utc(2024, 6, 4, 9).timestamp() * 1e6
    async with Engine(home, [syncing(fired, max_active_runs=limit)], clock=clock) as engine:
        await asyncio.gather(
            *(engine.set_schedule("sync", n, "0 9 * * *", conf={"tenant": n}) for n in range(300))
        )
        with engine._runtime.events.committed.subscribed(count):
            await clock.advance(DAY)
    assert totals == {300}
    assert Counter(tenant for tenant, _ in fired) == Counter(range(300))


@pytest.mark.parametrize(("catchup", "due"), [(False, 3), (True, 7)])
async def test_what_is_foretold_of_a_paused_dag_is_what_fires(home, catchup, due):
    clock = VirtualClock(NOON)
    async with Engine(home, [syncing([], catchup=catchup)], clock=clock) as engine:
        await engine.pause("sync")
        for key, cron in enumerate(["0 9 * * *", "0 9 * * *", "0 8 * * 3", "0 7 * * 5"]):
            await engine.set_schedule("sync", key, cron, conf={"tenant": key})
        await clock.advance(3 * DAY)
        plan = await engine.preview_unpause("sync")
        upcoming = await engine.next_runs("sync", due + 3)
        assert await engine.next_runs("sync") == upcoming[:1]
        assert plan.starts == await engine.backlog("sync") == due
        assert await engine.unpause("sync", confirmed=plan) == due
        await clock.advance(0)
        assert len(await engine.runs("sync")) == due
        assert await engine.next_runs("sync") == [upcoming[due]]
        await clock.advance(DAY)
        made = sorted((run.run_after, run.logical_date) for run in await engine.runs("sync"))
        assert made == [(run.run_after, run.logical_date) for run in upcoming]


async def test_a_clock_that_was_ahead_does_not_freeze_a_schedule(home):
    fired, clock = [], VirtualClock(NOON)
    async with Engine(home, [syncing(fired)], clock=clock) as engine:
        await engine.set_schedule("sync", 1, "0 9 * * *", conf={"tenant": 1})
        for moment in (NOON + 365 * DAY, NOON):
            clock.set(moment)
            await clock.advance(0)
        await clock.advance(DAY)
        assert fired[1:] == [(1, utc(2024, 6, 4, 9))]


async def test_a_schedule_that_cannot_work_is_refused(home):
    async with Engine(home, [syncing([])]) as engine:
        for key, cron, zone, cause in (
            ("", "@daily", None, "key is"),
            (None, "@daily", None, "key is"),
            (1, "@once", None, "takes a cron expression"),
            (1, "61 * * * *", None, "not a cron expression"),
            (1, "@daily", "Mars/Base", "Unknown time zone"),
        ):
            with pytest.raises(AirflowBadRequest, match=cause):
                await engine.set_schedule("sync", key, cron, timezone=zone, conf={"tenant": 1})
        with pytest.raises(ParamValidationError, match="tenant has no default"):
            await engine.set_schedule("sync", 1, "@daily")
        assert await engine.schedules("sync") == []


async def test_a_dag_that_is_deleted_and_added_again_is_as_new(home):
    async with Engine(home, [syncing([])]) as engine:
        await engine.set_schedule("sync", 1, "@daily", conf={"tenant": 1})
        engine.remove_dag("sync")
        await engine.delete_dag("sync")
        engine.add_dag(syncing([]))
        assert (await engine.wait(await engine.trigger("sync", {"tenant": 1}))).state == "success"
        assert await engine.schedules("sync") == []
