"""FileSensor hands on no file that is still being written, and wakes at once for one that is finished."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psutil
import pytest

from support.file_sensors import MINUTE, create
from support.project import soon, states
from tideloop.engine import BaseOperator
from tideloop.sensors import FileSensor, FileTrigger, file_arrival, file_hub, file_writers
from tideloop.sensors.file_arrival import Arrival, Change
from tideloop.sensors.sighting import Sighting

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when a file is closed")
SYSTEM_CANNOT_TELL = SimpleNamespace(has_writer=lambda *_: None)


@contextmanager
def writing(path):
    """Another process writes the start of a file, and pauses with it open until the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    script = 'exec 3>>"$0"; printf start >&3; echo; read _; printf " end" >&3'
    with subprocess.Popen(
        ["sh", "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        yield


async def is_held_back(engine, run):
    """Wait until the sensor has looked again and again and still waits, or until it has ended."""

    async def has_judged():
        if (await states(engine, run))["wait"] == "success":
            return "handed on"
        return "is still being written" in await engine.log(run, "wait") and "held back"

    return await soon(has_judged) == "held back"


async def succeeds(engine, run):
    return (await asyncio.wait_for(engine.wait(run), 20)).state == "success"


class Defers(BaseOperator):
    def __init__(self, *, filepath, **kwargs):
        super().__init__(**kwargs)
        self.filepath = filepath

    def execute(self, context):
        self.defer(trigger=FileTrigger(self.filepath), method_name="done")

    def done(self, context, event):
        return event


@pytest.mark.parametrize("pattern", ["drop/a.csv", "*/*.csv", "drop"])
async def test_a_writer_that_pauses_is_waited_for(any_events, waiting, inbox, clock, pattern):
    async with waiting(filepath=pattern) as (engine, run):
        with writing(inbox / "drop/a.csv"):
            assert await is_held_back(engine, run)
            await clock.advance(5 * MINUTE)
            assert await states(engine, run) == {"wait": "running"}
        assert await succeeds(engine, run)


@pytest.mark.parametrize("kind", [FileSensor, Defers])
async def test_a_file_that_is_being_written_when_the_wait_starts(waiting, inbox, kind):
    writer = writing(inbox / "a.csv")
    writer.__enter__()
    async with waiting(kind, filepath="a.csv") as (engine, run):
        is_held = await is_held_back(engine, run)
        writer.__exit__(None, None, None)
        assert is_held
        assert await succeeds(engine, run)


def test_poke_says_no_until_the_file_is_closed(inbox):
    sensor = FileSensor(task_id="wait", filepath="*.csv")
    with writing(inbox / "a.csv"):
        assert sensor.poke({}) is False
    with open(inbox / "a.csv", "a"):
        assert sensor.poke({}) is False
    assert sensor.poke({}) is True
    assert sensor.execute({}) is None


async def test_a_finished_match_waits_one_interval_for_the_others(waiting, inbox, clock):
    async with waiting(filepath="*.csv") as (engine, run):
        with writing(inbox / "b.csv"):
            create(inbox / "a.csv", "whole")
            assert await is_held_back(engine, run)
        assert await succeeds(engine, run)
    with writing(inbox / "b.csv"):
        async with waiting(filepath="*.csv") as (engine, run):
            assert await is_held_back(engine, run)
            await clock.advance(MINUTE)
            assert await states(engine, run) == {"wait": "success"}


@on_linux
async def test_another_users_file_is_judged_by_its_events(waiting, inbox, monkeypatch):
    monkeypatch.setattr(file_writers.Writers, "has_writer", SYSTEM_CANNOT_TELL.has_writer)
    monkeypatch.setattr(file_arrival, "_QUIET_IF_UNKNOWN", 500)
    async with waiting(filepath="written") as (engine, run):
        with writing(inbox / "written"):
            hub = engine._runtime.infra.singletons[file_hub.FileHub]
            await soon(
                lambda: hub._rechecks and max(hub._rechecks.values()) > asyncio.get_running_loop().time() + 9
            )
            assert await states(engine, run) == {"wait": "running"}
        assert await succeeds(engine, run)
    for name, put in {"renamed": os.rename, "linked": os.link}.items():
        create(inbox / "draft", "whole")
        os.utime(inbox / "draft", (0, 0))
        async with waiting(filepath=name) as (engine, run):
            put(inbox / "draft", inbox / name)
            assert await succeeds(engine, run)


def test_a_file_that_was_reopened_must_stay_unchanged_for_longer(inbox):
    closed = SimpleNamespace(has_writer=lambda *_: False)
    arrival = Arrival(str(inbox / "log"))

    def wait_after_appending(text, now):
        with open(arrival.path, "a") as file:
            file.write(text)
        arrival.hear(Change.CLOSED, 0)
        return wait_left(arrival, closed, now)

    assert wait_after_appending("", now=0) < 0.01
    assert wait_after_appending("one", now=1) < 0.01
    assert wait_after_appending("two", now=2) == 2
    assert wait_left(arrival, closed, now=3) == 1
    assert wait_left(arrival, closed, now=4) == 0


def wait_left(arrival, writers, now):
    """The file's time is in the future, as from a server whose clock is ahead, so only `now` makes it quiet."""
    real = os.stat(arrival.path)
    fields = {name: getattr(real, name) for name in ("st_ino", "st_size", "st_mtime_ns")}
    return arrival.wait_left(SimpleNamespace(**fields, st_ctime=real.st_ctime + 3600), writers, 0, now)


def test_with_no_events_and_no_answer_a_file_must_stay_unchanged(inbox):
    arrival = Arrival(str(inbox / "upload"))
    create(inbox / "upload", "a")
    assert [wait_left(arrival, SYSTEM_CANNOT_TELL, now) for now in (0, 1, 4)][1:] == [4, 1]
    create(inbox / "upload", "ab")
    assert [wait_left(arrival, SYSTEM_CANNOT_TELL, now) for now in (4, 8, 9)][1:] == [1, 0]


def test_a_network_file_system_is_not_asked_for_writers(inbox, monkeypatch):
    create(inbox / "a")
    question = str(inbox / "a"), os.stat(inbox / "a")
    assert file_writers.Writers().has_writer(*question) is False
    monkeypatch.setattr(
        psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype="nfs4")]
    )
    assert file_writers.Writers().has_writer(*question) is None


@pytest.mark.skipif(not shutil.which("lsof"), reason="lsof is not installed")
def test_lsof_tells_a_writer_from_a_reader(inbox):
    with writing(inbox / "-a b"):
        assert file_writers.by_lsof(str(inbox / "-a b")) is True
    with open(inbox / "-a b"):
        assert file_writers.by_lsof(str(inbox / "-a b")) is False


def test_a_database_of_this_process_keeps_its_locks(inbox):
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (n); BEGIN EXCLUSIVE")
        FileSensor(task_id="wait", filepath="shop.db").poke({})
        rival = "import sqlite3; sqlite3.connect('shop.db', timeout=0).execute('BEGIN EXCLUSIVE')"
        assert b"locked" in subprocess.run([sys.executable, "-c", rival], capture_output=True).stderr


async def test_a_large_folder_is_not_searched_again_for_each_event(waiting, inbox, clock, monkeypatch):
    for number in range(200):
        create(inbox / f"{number}.old")
    async with waiting(filepath="*.csv") as (engine, run):
        searches, files = [], Sighting.files
        monkeypatch.setattr(Sighting, "files", lambda self: searches.append(self) or files(self))
        for number in range(200):
            create(inbox / "other.log", "x" * number)
            await asyncio.sleep(0)
        create(inbox / "new.csv", "whole")
        assert await succeeds(engine, run)
    assert searches == []


def test_a_subclass_may_set_its_own_path(inbox):
    class Dated(FileSensor):
        def poke(self, context):
            self.path = inbox / f"{context['ds']}.csv"
            return super().poke(context)

    create(inbox / "2024-01-02.csv")
    sensor = Dated(task_id="wait", filepath="")
    assert [sensor.poke({"ds": day}) for day in ("2024-01-01", "2024-01-02")] == [False, True]
