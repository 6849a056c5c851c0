"""What the services promise to every front end: one commit for a change and its audit entry, and shared rules."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from support.project import finish, utc
from tideloop.engine import DAG, Asset, Engine
from tideloop.engine.model.errors import AirflowNotFoundException, AlreadyExists, BackfillEnded
from tideloop.engine.runtime.edits import edit_run
from tideloop.engine.service.actor import Actor, acting_as
from tideloop.engine.service.audit_entries import EVENTS
from tideloop.engine.service.commands import COMMANDS
from tideloop.engine.service.engine import services_of
from tideloop.operators import EmptyOperator

ADA = Actor("ada", "api")
DAY = utc(2024, 1, 1)


def make_dags():
    with DAG("manual", schedule=None) as manual:
        EmptyOperator(task_id="work", outlets=[Asset("orders")])
    with DAG("daily", schedule="@daily", start_date=DAY, is_paused_upon_creation=True) as daily:
        EmptyOperator(task_id="work")
    return [manual, daily]


def read_store(engine):
    """Return what another process sees: the rows of all other tables, and those of the audit log."""
    with closing(sqlite3.connect(engine.settings.store_file)) as store:
        others = [line for line in store.iterdump() if not line.startswith('INSERT INTO "audit"')]
        return others, store.execute("SELECT owner, via, event, dag_id, run_id, detail FROM audit").fetchall()


def test_each_command_has_a_name_of_its_own_and_each_audited_name_is_a_command(home):
    commands = services_of(Engine(home)).commands
    assert len(commands) == len(COMMANDS)
    assert EVENTS.keys() <= commands.keys()


CHANGES = {
    "trigger": lambda services, run: services.runs.trigger("manual"),
    "set_note": lambda services, run: services.runs.set_note(run, "Seen."),
    "clear": lambda services, run: services.repair.clear("manual"),
    "mark_task": lambda services, run: services.repair.mark_task(run, "work", "failed"),
    "mark_run": lambda services, run: services.repair.mark_run(run, "failed"),
    "mark_task by a task": lambda services, run: services.steering.set_task_state(run, "work", "failed"),
    "mark_run by a task": lambda services, run: services.steering.set_run_state(run, "failed"),
    "delete_run": lambda services, run: services.deleting.delete_run(run),
    "delete_dag": lambda services, run: services.deleting.delete_dag("manual"),
    "pause": lambda services, run: services.dags.pause("manual"),
    "backfill": lambda services, run: services.backfills.backfill("daily", DAY, DAY),
    "add_asset_event": lambda services, run: services.assets.add_asset_event("orders"),
    "set_variable": lambda services, run: services.config.create_variable("colour", "red"),
    "add_connection": lambda services, run: services.config.add_connection("db", uri="sqlite:///x"),
    "set_pool": lambda services, run: services.config.create_pool("small", 1),
    "create_user": lambda services, run: services.accounts.create_user("bob", "viewer"),
}


@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_and_its_audit_entry_share_one_commit(home, name):
    async with Engine(home, make_dags()) as engine:
        run = await finish(engine, "manual")
        await engine.wait_until_idle()
        before = read_store(engine)
        after_each_commit = []
        with (
            engine._runtime.events.committed.subscribed(
                lambda _: after_each_commit.append(read_store(engine))
            ),
            acting_as(ADA),
        ):
            await CHANGES[name](services_of(engine), run)
        others, entries = next(seen for seen in after_each_commit if seen != before)
        assert others != before[0]
        assert [entry[:3] for entry in entries] == [("ada", "api", name.split()[0])]
        assert read_store(engine)[1] == entries


async def test_upkeep_and_a_test_run_leave_an_entry_each(home):
    async with Engine(home, make_dags()), Engine(home, make_dags()) as follower:
        with acting_as(ADA):
            await follower.clean(DAY, only_logs=True)
            await follower.rotate_key()
            *_, run = [item async for item in services_of(follower).runs.test("manual")]
        entries = read_store(follower)[1]
        assert [entry[2:5] for entry in entries] == [
            ("clean", None, None),
            ("rotate_key", None, None),
            ("test", "manual", run.run_id),
        ]
        assert json.loads(entries[0][5]).keys() == {"before", "only_logs"}


@pytest.mark.parametrize("name", ["clear", "delete_run", "delete_dag", "rotate_key", "clean"])
async def test_whenever_a_caller_hangs_up_its_change_has_one_entry(home, name):
    upkeep = {
        "rotate_key": lambda services, run: services.upkeep.rotate_key(),
        "clean": lambda services, run: services.cleaning.clean(utc(2000, 1, 1), dag_id="daily"),
    }
    async with Engine(home, make_dags()) as engine:
        for turns in (1, 2, 5, 20, 100):
            run = await engine.trigger("manual")
            entries = len(read_store(engine)[1])
            with acting_as(ADA):
                call = asyncio.ensure_future((CHANGES | upkeep)[name](services_of(engine), run))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
            await engine.wait_until_idle()
            assert [entry[2] for entry in read_store(engine)[1][entries:]] == [name]


async def test_a_follower_has_the_leader_audit_its_actor(home):
    async with Engine(home, make_dags()), Engine(home, make_dags()) as follower:
        with acting_as(ADA):
            run = await follower.trigger("manual", {"password": "hunter22"})
        [(*entry, detail)] = read_store(follower)[1]
        assert entry == ["ada", "api", "trigger", "manual", run.run_id]
        assert json.loads(detail) == {"conf": ["password"]}


async def test_a_preview_a_refusal_and_a_call_with_no_actor_are_not_audited(home):
    async with Engine(home, make_dags()) as engine:
        await finish(engine, "manual")
        with acting_as(ADA):
            assert await engine.clear("manual", preview=True)
            with pytest.raises(AirflowNotFoundException):
                await engine.delete_pool("none")
        await engine.set_pool("small", 1)
        assert read_store(engine)[1] == []


async def test_a_run_cannot_be_changed_from_rows_that_were_read_before_a_wait(home):
    async with Engine(home, make_dags()) as engine:
        run = await finish(engine, "manual")
        driver = engine._runtime.driver
        async with edit_run(driver, driver.history.run("manual", run.run_id).key) as edit:
            tasks = edit.tasks
            await asyncio.sleep(0)
            with pytest.raises(RuntimeError, match="after a wait"):
                edit.clear(tasks)
        assert (await engine.task_instance(run, "work")).state == "success"


async def test_creating_keeps_what_exists_and_a_missing_name_suggests_the_nearest(home):
    async with Engine(home, []) as engine:
        config = services_of(engine).config
        await config.create_variable("colour", "red")
        await config.create_pool("small", 1)
        with pytest.raises(AlreadyExists):
            await config.create_variable("colour", "blue")
        for name in ("small", "default_pool"):
            with pytest.raises(AlreadyExists):
                await config.create_pool(name, 2)
        assert (await config.shown_variable("colour")).fields["value"] == "red"
        assert (await config.pool("small")).slots == 1
        with pytest.raises(AirflowNotFoundException, match=r"There is no pool 'smal'.*'small'"):
            await config.pool("smal")


async def test_a_backfill_that_has_ended_cannot_be_paused(home):
    async with Engine(home, make_dags()) as engine:
        backfill = await engine.backfill("daily", DAY, DAY)
        await engine.wait_for_backfill(backfill.id)
        with pytest.raises(BackfillEnded, match="it is success"):
            await engine.pause_backfill(backfill.id)
