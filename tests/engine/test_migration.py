"""A home of store format 1, with work under way, in the hands of this version. `format_1/` has how it was made."""

import asyncio
import os
import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import AsyncExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.project import TIDELOOP
from support.store import sql
from tideloop.engine import Engine, VirtualClock
from tideloop.engine.model import errors
from tideloop.engine.store import formats
from tideloop.engine.store.database import Database
from tideloop.engine.store.vault import new_key

STORED = Path(__file__).with_name("format_1")
RENAMED = {"note": "meta", "remark": "note", "kept": "state_store", "adopted": "imported_run"}


def unpack(home):
    """Lay out the stored home in a folder, and return its store."""
    home.mkdir(0o700, exist_ok=True)
    shutil.copy(STORED / "key.txt", home / "secret.key")
    with closing(sqlite3.connect(home / "tideloop.db")) as connection:
        connection.executescript((STORED / "home.sql").read_text(encoding="utf-8"))
        connection.execute("PRAGMA journal_mode = WAL")
    return home / "tideloop.db"


def format_of(store):
    return sql(store, "PRAGMA user_version")[0][0]


def contents(store):
    tables = sql(store, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name: sql(store, f"SELECT * FROM {name}") for (name,) in tables}


def structure(store):
    """Each table, index and trigger with its columns, whatever the text that made it."""
    objects = sql(store, "SELECT type, name, tbl_name FROM sqlite_master WHERE sql NOT NULL")
    return {each: sql(store, "SELECT * FROM pragma_table_info(?)", each[1]) for each in objects}


async def migrate(store):
    database = await Database.open(store)
    await database.close()


async def run_to_the_end(home):
    """Let two hours pass in the stored home, and check all that should come of it."""
    stored = SimpleNamespace(**runpy.run_path(str(STORED / "home_dags.py")))
    world = stored.World(is_ready=True, items=[5, 6])
    clock = VirtualClock(stored.NOW + stored.HOUR / 2)
    work = ("work", "under_way")

    async def tries(run, task_id):
        return [each.state for each in await engine.attempts(run, task_id)]

    async with Engine(home, stored.DAGS, clock=clock, resources={"world": world}) as engine:
        await clock.advance(1)
        assert {task.task_id: task.state for task in await engine.task_instances(work)} == {
            "extract": "success",
            "retrying": "up_for_retry",
            "deferred": "deferred",
            "rescheduled": "up_for_reschedule",
            "report": None,
        }
        await clock.advance(2 * stored.HOUR)

        for dag_id, count in {"work": 1, "busy": 1, "mapped": 1, "daily": 5, "listening": 0}.items():
            assert [run.state for run in await engine.runs(dag_id)] == ["success"] * count
        # Nothing that had been done was done again.
        assert world.calls == ["2024-01-02", "2024-01-03", "2024-01-04"]
        extracted = {"day": stored.NOW, "rows": (1, 2)}
        assert await engine.xcom(work, "report") == [extracted, "resumed", "héllo", "open-sesame"]
        assert await tries(work, "retrying") == ["up_for_retry", "success"]
        assert await tries(work, "rescheduled") == ["success"]
        assert await tries(work, "deferred") == ["success"]
        assert await tries(("busy", "cut_off"), "running") == ["up_for_retry", "success"]

        shrunk = ("mapped", "shrunk")
        assert await engine.xcom(shrunk, "total") == 22
        doubles = [task.state for task in await engine.task_instances(shrunk) if task.task_id == "double"]
        assert doubles == ["success", "success", "removed"]

        backfill = await engine.backfill_status(1)
        assert (backfill.state, backfill.succeeded) == ("success", 4)
        await engine.add_asset_event("s3://shop/prices")
        await clock.advance(1)
        [listening] = await engine.runs("listening")
        assert await engine.xcom(listening, "count") == 5

        assert {pool.name: pool.slots for pool in await engine.pools()}["small"] == 2
        user = await engine._services.accounts.check_password("viewer", "a long password", "here")
        assert (user.name, user.role) == ("viewer", "viewer")
        assert await engine.check_store() == []


async def test_the_work_under_way_runs_on_to_the_right_end(home):
    store = unpack(home)
    await run_to_the_end(home)
    assert format_of(store) == 2


async def test_every_row_is_kept_and_the_tables_are_those_of_a_new_store(home, tmp_path):
    store = unpack(home)
    sql(store, "INSERT INTO note VALUES ('last_run_key', '40')")
    sql(store, "INSERT INTO adopted VALUES (1, 'digest')")
    sql(store, "INSERT INTO kept VALUES (2, 'extract', 'job', '7', NULL)")
    # A task that left its DAG is removed too, and a user's error may have any text. Neither is surplus.
    sql(store, "UPDATE task SET state = 'removed' WHERE run = 1")
    sql(store, "UPDATE task SET reason = 'The task no longer has this map index.' WHERE task_id = 'retrying'")
    sql(store, "UPDATE task SET reason = 'AirflowTaskTimeout: It ran too long.' WHERE task_id = 'total'")
    before = contents(store)

    await migrate(store)
    await migrate(tmp_path / "new.db")

    after = contents(store)
    assert sql(store, "SELECT task_id, map_index FROM task WHERE is_surplus") == [("double", 2)]
    assert sql(store, "SELECT task_id FROM task WHERE timed_out") == [("total",)]
    assert sql(store, "SELECT under_way FROM backfill") == [(1,)]
    for table in ("task", "past_try", "run", "backfill", "account", "pool"):  # These have gained columns.
        after[table] = [row[: len(before[table][0])] for row in after[table]]
    kept = {RENAMED.get(table, table): rows for table, rows in before.items()}
    assert after == {table: [] for table in after} | kept
    assert structure(store) == structure(tmp_path / "new.db")
    assert contents(home / "format-1.db") == before

    sql(store, "DELETE FROM run")
    assert sql(store, "SELECT run FROM note UNION ALL SELECT run FROM imported_run") == []


KILLED_AT = """
import asyncio, os, pathlib, signal, sqlite3, sys
from tideloop.engine.store.database import Database

connect = sqlite3.connect

def die_at_the_statement(statement):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)

def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(die_at_the_statement)
    return connection

async def main():
    database = await Database.open(pathlib.Path(sys.argv[1]))
    await database.close()

sqlite3.connect = traced
asyncio.run(main())
"""


@pytest.mark.parametrize("statement", ["journal_mode = DELETE", "ALTER TABLE remark", "COMMIT"])
async def test_a_migration_that_is_killed_loses_nothing(home, statement):
    """The first is in the copy that is made beforehand."""
    store = unpack(home)
    before = contents(store)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, store, statement], timeout=100)
    assert killed.returncode == -signal.SIGKILL
    assert format_of(store) == 1
    assert contents(store) == before

    await run_to_the_end(home)
    assert contents(home / "format-1.db") == before


async def test_a_migration_that_fails_changes_nothing(home, monkeypatch):
    store = unpack(home)
    before = contents(store)
    step = formats.step_to(2)
    monkeypatch.setattr(formats, "step_to", lambda _: f"{step}; UPDATE nowhere SET missing = 0")
    with pytest.raises(errors.HomeError, match=r"Cannot open the store.*nowhere"):
        await migrate(store)
    assert format_of(store) == 1
    assert contents(store) == before


async def test_a_backup_of_a_home_that_is_not_migrated_restores(home, tmp_path):
    store = unpack(tmp_path / "old")
    await Engine(store.parent).backup(tmp_path / "backup")
    await Engine(home).restore(tmp_path / "backup")
    await run_to_the_end(home)
    assert format_of(store) == 1
    assert format_of(tmp_path / "backup" / "tideloop.db") == 1


async def test_a_home_that_is_not_migrated_gets_every_check(home, tmp_path):
    old = tmp_path / "old"
    store = unpack(old)
    assert await Engine(old).check_store() == []

    (old / "secret.key").write_bytes(new_key())
    with pytest.raises(errors.AirflowBadRequest, match=r"Nothing was restored.*does not decrypt"):
        await Engine(home).restore(old)
    sql(store, "DELETE FROM run WHERE key = 1")
    assert "The table task has 1 rows of runs that do not exist." in await Engine(old).check_store()
    sql(store, "DROP INDEX run_by_time")
    assert await Engine(old).check_store(quick=True) == ["The index run_by_time is missing."]
    assert format_of(store) == 1


def test_the_cli_copes_with_no_daemon(project):
    store = unpack(project.home)
    typed = {"_TIDELOOP_COMPLETE": "bash_complete", "COMP_WORDS": "tideloop dags pause w", "COMP_CWORD": "3"}
    completed = subprocess.run(
        [TIDELOOP], env=os.environ | typed, capture_output=True, text=True, timeout=100
    )
    assert completed.stdout == "plain,work\n"
    assert "is sound" in project.cli("db", "check").stdout
    assert format_of(store) == 1

    assert project.cli("variables", "get", "greeting").stdout == "héllo\n"
    assert format_of(store) == 2


async def test_engines_that_open_it_together_migrate_it_once(home):
    store = unpack(home)
    before = contents(store)
    engines = [Engine(home, []), Engine(home, [])]
    async with AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, engines))
        assert sorted(engine.is_leader for engine in engines) == [False, True]
        assert [await engine.variable("greeting") for engine in engines] == ["héllo", "héllo"]
    assert contents(home / "format-1.db") == before
