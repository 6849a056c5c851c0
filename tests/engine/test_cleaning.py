"""Deleting old history, by hand and by retention."""

import asyncio
from datetime import timedelta

import pytest

from support.project import finish, states, utc
from tideloop.engine import DAG, Engine, task
from tideloop.engine.authoring.assets import Asset
from tideloop.engine.model import errors
from tideloop.engine.model.results import AuditEntry, Cleaned
from tideloop.engine.store import writes

DAY = timedelta(days=1)
MAY = [utc(2024, 5, day) for day in range(1, 32)]


def daily(ran, failing=(), start=MAY[0], catchup=True, dag_id="d", **options):
    async def step(logical_date):
        print("working")
        ran.append(logical_date)
        assert logical_date not in failing
        return "x" * 20_000

    with DAG(dag_id, schedule="@daily", start_date=start, catchup=catchup) as dag:
        task(step, **options)()
    return dag


async def dates(engine, dag_id="d"):
    return sorted(run.logical_date for run in await engine.runs(dag_id))


def logs(home):
    return len(list(home.glob("logs/*/*.log")))


async def test_cleaning_frees_the_disk_and_repeats_no_interval(home, clock):
    dags = [daily(ran := [], start=utc(2023, 6, 1), sla=DAY * 999), daily([], dag_id="other")]
    async with Engine(home, dags, clock=clock) as engine:
        await clock.advance(DAY)
    size, before = (home / "tideloop.db").stat().st_size, utc(2024, 6, 1, 13)
    async with engine:
        assert await engine.clean(utc(2024, 6, 1)) == Cleaned()
        assert await engine.clean(before, preview=True) == Cleaned(runs=366 + 31, logs=366 + 31)
        assert await engine.clean(before, dag_id="d") == Cleaned(runs=366, logs=366)
        assert (await dates(engine), logs(home)) == ([utc(2024, 6, 1)], 1 + 32)
        assert await engine.clean(before, only_logs=True) == Cleaned(logs=31)
        assert (len(await dates(engine, "other")), logs(home)) == (32, 2)
        with pytest.raises(errors.AirflowNotFoundException):
            await engine.clean(before, dag_id="none")
    assert (home / "tideloop.db").stat().st_size < size / 5
    async with engine:
        await clock.advance(DAY)
        assert await engine.check_store() == []
    assert len(ran) == len(set(ran)) == 368


@pytest.mark.parametrize("catchup_at_first", [True, False])
async def test_a_cleaned_run_still_stands_in_for_a_date_that_catchup_has_not_reached(
    home, clock, catchup_at_first
):
    async with Engine(
        home, [daily(ran := [], catchup=catchup_at_first)], clock=clock, unpause=False
    ) as engine:
        await engine.wait_for_backfill((await engine.backfill("d", MAY[4], MAY[9])).id)
        async for _ in engine._services.runs.test("d", logical_date=MAY[20]):
            await clock.advance(0)
        await clock.advance(1)
        assert (await engine.clean(clock.now())).runs == 5
        for run in await engine.runs("d"):
            await engine.mark_run(run, "success")
    async with Engine(home, [daily(ran)], clock=clock) as engine:
        await clock.advance(1)
        assert sorted(ran) == MAY
        await engine.clean(clock.now())
        assert engine._backend.store.read("SELECT * FROM cleaned_date") == []
        await engine.delete_dag("d")
        assert await engine.unpause("d") == 31


async def test_the_runs_that_later_ones_look_back_at_are_kept(home, clock):
    dag = daily([], failing=[MAY[9]], depends_on_past=True)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(1)
        assert (await engine.clean(clock.now())).runs == 8
        await clock.advance(1)
        assert (await dates(engine))[:3] == MAY[8:11]  # the last success, the failure, and who waits for that
        assert await states(engine, await engine.find_run("d", logical_date=MAY[10])) == {"step": None}


async def test_an_unfinished_backfill_keeps_its_runs_and_no_id_comes_twice(home, clock):
    async with Engine(home, [daily(ran := [])], clock=clock, unpause=False) as engine:
        for day in (MAY[0], MAY[1], MAY[30]):
            await engine.wait_for_backfill((await engine.backfill("d", day, day)).id)
        unfinished = await engine.backfill("d", MAY[1], MAY[20], max_active_runs=1)
        await engine.pause_backfill(unfinished.id)
        await clock.advance(1)
        assert await engine.clean(clock.now()) == Cleaned(runs=1, logs=1, backfills=1)
        await engine.unpause_backfill(unfinished.id)
        assert (await engine.wait_for_backfill(unfinished.id)).succeeded == 19
        assert len(ran) == len(set(ran))
        await clock.advance(1)
        await engine.clean(clock.now())
        assert (await engine.backfill("d", MAY[25], MAY[25])).id == 5


async def test_a_run_that_is_cleared_during_a_clean_is_whole_or_gone(home, clock):
    async with Engine(home, [daily([])], clock=clock) as engine:
        await clock.advance(1)
        cleaned, cleared = await asyncio.gather(engine.clean(clock.now()), engine.clear("d", end=MAY[14]))
        await clock.advance(1)
        runs = await engine.runs("d")
        assert len(runs) == 31 - cleaned.runs
        for ref in cleared:
            assert await engine.log((ref.dag_id, ref.run_id), "step", 2) == "working\n"
        assert await engine.check_store() == []


async def test_asset_events_go_unless_a_dag_or_a_run_still_has_a_use_for_them(home, clock):
    used, awaited, missing = Asset("used"), Asset("awaited"), Asset("missing")
    seen = {}

    async def look(dag, triggering_asset_events):
        seen[dag.dag_id] = sum(map(len, triggering_asset_events.values()))

    dags = [
        DAG("makes"),
        DAG("rarely"),
        DAG("uses", schedule=[used]),
        DAG("waits", schedule=[awaited, missing]),
    ]
    task(asyncio.sleep, outlets=[used, awaited], dag=dags[0])(0)
    task(asyncio.sleep, outlets=[missing], dag=dags[1])(0)
    for dag in dags[2:]:
        task(look, dag=dag)()
    for life in range(2):
        async with Engine(home, dags, clock=clock) as engine:
            for _ in range(4):
                await finish(engine, "makes")
                await clock.advance(1)
            assert (await engine.clean(clock.now(), preview=True)).asset_events == 3 + life
            assert (await engine.clean(clock.now())).asset_events == 3 + life
            assert (await engine.check_store(), seen) == ([], {"uses": 1})
    async with engine:
        await finish(engine, "rarely")
        await clock.advance(1)
        assert seen["waits"] == 8 + 1
        assert (
            engine._backend.store.read(
                "SELECT * FROM asset_term WHERE event NOT IN (SELECT key FROM asset_event)"
            )
            == []
        )


async def test_old_audit_entries_and_expired_values_go(home, clock):
    async with Engine(home, [], clock=clock) as engine:
        now = clock.wall()
        for at in (1, now):
            entry = AuditEntry(0, at, "", "", "", None, None, None, None, "")
            await engine._backend.write(writes.SaveAuditEntry(entry))
        for key, expires_at in enumerate((1, now * 2, None)):
            await engine._backend.write(writes.SaveState(0, "", str(key), "", expires_at))
        assert await engine.clean(clock.now()) == Cleaned(audit_entries=1)
        assert engine._backend.store.read("SELECT at FROM audit UNION ALL SELECT key FROM state_store") == [
            (now,),
            ("1",),
            ("2",),
        ]


async def test_retention_keeps_a_window_and_is_not_fooled_by_a_wrong_clock(home, clock):
    dag = daily(ran := [], catchup=False)
    async with Engine(home, [dag], clock=clock, retention_days=5, log_retention_days=2) as engine:
        await clock.advance(DAY * 9)
        assert (len(ran), len(await dates(engine)), logs(home)) == (10, 5, 2)
        clock.set(utc(2034, 6, 1))
        await clock.advance(timedelta(hours=2))
        assert len(await dates(engine)) == 6
