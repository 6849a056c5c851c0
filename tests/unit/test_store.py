"""The store against what SQLite and aiosqlite really do: the WAL, locks, sizes and errors."""

import asyncio
import logging
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from support.project import finish, soon, utc
from support.store import sql, talker
from tideloop.engine import DAG, Engine, chain, task
from tideloop.engine.model import errors
from tideloop.engine.model.query import Query
from tideloop.engine.store import batch, database, search
from tideloop.engine.store.batch import Batch
from tideloop.engine.store.database import Database


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAL_LIMIT", 1 << 20)
    store = await Database.open(tmp_path / "store.db")
    await store._writer.executescript("PRAGMA wal_autocheckpoint = 100; PRAGMA synchronous = OFF")
    store.wal = tmp_path / "store.db-wal"
    yield store
    await store.close()


def begin_reading(store):
    reader = sqlite3.connect(store._path, isolation_level=None, check_same_thread=False)
    reader.execute("BEGIN").execute("SELECT count(*) FROM meta").fetchall()
    return reader


async def test_reads_that_always_overlap_do_not_grow_the_wal(store):
    """Each read lasts until the next has begun. One that the writer waits for ends soon."""
    await store._writer.executescript("PRAGMA busy_timeout = 30000")
    reader, largest = begin_reading(store), 0
    for _ in range(150):
        change = Batch(statements=[("INSERT OR REPLACE INTO meta VALUES (0, randomblob(100000))", ())])
        commit = asyncio.ensure_future(store.commit(change, change.encode()))
        if not (await asyncio.wait([commit], timeout=0.05))[0]:
            reader.close()
        await commit
        reader, before = begin_reading(store), reader
        before.close()
        largest = max(largest, store.wal.stat().st_size)
    reader.close()
    assert largest < 4 << 20


async def test_one_long_read_is_reported_and_the_wal_shrinks_after_it(store):
    await store._writer.executescript("PRAGMA busy_timeout = 1")
    store.on_warning = (warnings := []).append
    change = Batch(statements=[("INSERT OR REPLACE INTO meta VALUES (0, randomblob(100000))", ())])
    with closing(begin_reading(store)):
        for _ in range(160):
            await store.commit(change, change.encode())
    assert 1 <= len(warnings) < 8
    assert store.wal.stat().st_size > 10 << 20
    for _ in range(2):
        await store.commit(change, change.encode())
    assert store.wal.stat().st_size <= 1 << 20


async def test_a_burst_of_reads_leaves_few_connections_open(store):
    together = threading.Barrier(12)

    class Slow:
        def __conform__(self, _):
            return together.wait()

    threads = [threading.Thread(target=store.read, args=("SELECT ?", Slow())) for _ in range(12)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(store._idle_readers) < 8


async def test_a_commit_larger_than_sqlites_largest_value_is_stored(home, monkeypatch):
    """At a thousandth of the real sizes."""
    monkeypatch.setattr(batch, "_LARGE", batch._LARGE // 1000)
    monkeypatch.setattr(batch, "_LARGEST", batch._LARGEST // 1000)

    async def large(ti, params):
        ti.xcom_push("twice", "small"), ti.xcom_push("twice", params["text"]), ti.xcom_push("last", 1)
        return params["text"]

    with DAG("d", max_active_runs=99, max_active_tasks=99) as dag:
        task(large)()
    async with Engine(home, [dag], parallelism=99) as engine:
        writer, text = engine._backend.store._writer, '"' * 8000
        await writer._execute(writer._conn.setlimit, sqlite3.SQLITE_LIMIT_LENGTH, 1_000_000)
        runs = await asyncio.gather(*(finish(engine, "d", {"text": text}) for _ in range(64)))
        for run in runs:
            assert [await engine.xcom(run, "large", key) for key in ("twice", "return_value")] == [text] * 2


async def test_a_write_that_can_never_succeed_stops_the_engine_and_names_the_check(home):
    with pytest.raises(errors.HomeError, match=r"no such table.*tideloop db check"):
        async with Engine(home, []) as engine:
            await engine.wait_until_idle()
            sql(home / "tideloop.db", "DROP TABLE pool")
            with pytest.raises(errors.EngineStopped):
                await engine.set_pool("small", 1)


async def test_another_writers_lock_only_holds_commits_up(home):
    async with Engine(home, [talker()]) as engine:
        await engine.wait_until_idle()
        with closing(sqlite3.connect(home / "tideloop.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            finishing = asyncio.ensure_future(finish(engine, "d"))
            assert "locked" in await soon(engine.problem)
        assert (await finishing).state == "success"


@pytest.mark.parametrize("as_on_macos", [False, True])
async def test_a_task_that_copies_the_home_loses_the_engine_no_commit(home, monkeypatch, as_on_macos):
    """Closing the files drops SQLite's locks, and another program could then take the WAL for left over."""
    if as_on_macos:
        monkeypatch.setattr("tideloop.engine.store.files.HAS_DESCRIPTOR_LOCKS", False)

    def pools_seen_from_outside():
        code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); n = len([*c.execute('SELECT * FROM pool')])"
        return subprocess.call(
            [sys.executable, "-Sc", f"{code}; c.close(); sys.exit(n)", home / "tideloop.db"]
        )

    with DAG("d") as dag:
        task(lambda: [len(path.read_bytes()) for path in home.glob("tideloop.db*")], task_id="copy")()
    async with Engine(home, [dag]) as engine:
        assert len(await engine.xcom(await finish(engine, "d"), "copy")) == 3
        assert pools_seen_from_outside() == 0
        await engine.set_pool("later", 1)
        assert pools_seen_from_outside() == 1
    assert not (home / "tideloop.db-wal").exists()


async def test_a_host_that_logs_everything_logs_no_conf(home, caplog):
    caplog.set_level(logging.DEBUG)
    async with Engine(home, [talker()]) as engine:
        await finish(engine, "d", {"password": "hunter22"})
    assert "_transact" in caplog.text
    assert "hunter22" not in caplog.text


@pytest.mark.parametrize("field", ["start_date", "duration", "task_id", "state", "logical_date"])
async def test_each_page_of_a_descending_search_is_a_slice_of_the_whole(home, monkeypatch, field):
    monkeypatch.setattr(search, "_SAMPLE", 12)

    async def step(ti):
        assert ti.task_id != "t5"

    with DAG(
        "d", schedule="@daily", start_date=utc(2024, 1, 1), end_date=utc(2024, 1, 5), catchup=True
    ) as dag:
        chain(*[task(step, task_id=f"t{number}")() for number in range(8)])
    async with Engine(home, [dag]) as engine:
        await engine.wait_until_idle()
        for where in ([], [("state", "in", ["success"])]):
            whole = (await engine._services.history.search_tasks(Query(where, [(field, "desc")], 100))).items
            assert len(whole) == (25 if where else 40)
            for offset in range(0, 40, 3):
                page = await engine._services.history.search_tasks(Query(where, [(field, "desc")], 3, offset))
                assert (page.items, page.total) == (whole[offset : offset + 3], len(whole))
        monkeypatch.setattr(search, "_SAMPLE", 3)
        order = [("run_id" if field == "task_id" else field, "desc")]
        pages = [await engine._services.history.search_runs(Query([], order, 1, at)) for at in range(5)]
        whole = await engine._services.history.search_runs(Query([], order))
        assert [run for page in pages for run in page.items] == whole.items
