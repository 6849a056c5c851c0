"""FileSensor on a real disk. The virtual clock stands still, so only an event can wake a sensor unless it is moved."""

import asyncio
import shutil
import threading

import pytest

from support.file_sensors import MINUTE, create, quiet
from support.project import reasons, states
from tideloop.sensors import FileSensor


@pytest.mark.parametrize(
    ("pattern", "other", "match"),
    [
        ("orders.csv", "orders.csv.tmp", "orders.csv"),
        ("x.pyc", "y.pyc", "x.pyc"),
        ("new/er/orders.csv", "new/er.csv", "new/er/orders.csv"),
        ("*.csv", "a.txt", "a.csv"),
        ("day=*/part-[0-9]", "day=1/part-x", "day=1/part-0"),
        ("**/*.csv", "a/b/c.txt", "a/b/c/d.csv"),
        ("folder/", "other/file", "folder/deep/file"),
        ("*.csv", ".a.csv", "a.csv"),
        ("a//b", "a/c", "a/b"),
        ("deep/**", "shallow", "deep/a/b"),
        ("part*/", "part-file", "part-1/a"),
        ("../inbox/./dotted", "other", "dotted"),
    ],
)
async def test_a_file_wakes_its_sensor_at_once(any_events, waiting, inbox, clock, pattern, other, match):
    async with waiting(filepath=pattern, recursive=True) as (engine, run):
        create(inbox / other)
        await quiet(engine, clock)
        assert await states(engine, run) == {"wait": "running"}
        create(inbox / match)
        assert (await asyncio.wait_for(engine.wait(run), 20)).state == "success"
    assert not [thread for thread in threading.enumerate() if thread.name == "tideloop-files"]


@pytest.mark.parametrize("replace", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("old"))])
async def test_a_folder_that_is_made_again_is_still_heard(any_events, waiting, inbox, clock, replace):
    (inbox / "drop").mkdir()
    async with waiting(filepath="drop/file") as (engine, run):
        replace(inbox / "drop")
        (inbox / "drop").mkdir()
        await asyncio.sleep(0.1)  # so that the file is not simply found by the look that this causes
        await quiet(engine, clock)
        create(inbox / "drop/file")
        assert (await asyncio.wait_for(engine.wait(run), 20)).state == "success"


async def test_polling_finds_what_sends_no_event(waiting, inbox, tmp_path, clock):
    (inbox / "link").symlink_to(tmp_path / "far/away")
    async with waiting(filepath="link") as (engine, run):
        create(tmp_path / "far/away")
        await clock.advance(59)
        assert await states(engine, run) == {"wait": "running"}
        await clock.advance(1)
        assert await states(engine, run) == {"wait": "success"}


async def test_stable_for_waits_until_the_file_has_stopped_growing(waiting, inbox, clock):
    create(inbox / "upload")
    async with waiting(filepath="upload", stable_for=30, poke_interval=10) as (engine, run):
        for size in range(1, 5):
            create(inbox / "upload", "x" * size)
            await clock.advance(25)
            assert await states(engine, run) == {"wait": "running"}
        await clock.advance(15)
        assert await states(engine, run) == {"wait": "success"}


async def test_a_path_that_cannot_be_read_is_logged_and_times_out(waiting, inbox, clock):
    (inbox / "loop").symlink_to(inbox / "loop")
    async with waiting(filepath="loop/*.csv", timeout=5 * MINUTE) as (engine, run):
        await clock.advance(4 * MINUTE)
        assert (await engine.log(run, "wait")).count("Too many levels of symbolic links") == 1
        await clock.advance(MINUTE)
        assert "timed out" in (await reasons(engine, run))["wait"]


async def test_a_missing_connection_and_an_execution_timeout_fail_the_sensor(waiting, clock):
    async with waiting(filepath="x", fs_conn_id="absent") as (engine, run):
        assert "`absent` isn't defined" in (await reasons(engine, run))["wait"]
    async with waiting(filepath="x", execution_timeout=MINUTE) as (engine, run):
        await clock.advance(MINUTE)
        assert "execution_timeout" in (await reasons(engine, run))["wait"]


async def test_hooks_and_callbacks_run_once_the_file_is_there(waiting, inbox):
    seen = []
    for name, option in {"hook": "post_execute", "callback": "on_success_callback"}.items():
        async with waiting(
            filepath=name, **{option: lambda context, *_: seen.append(context["task"].filepath)}
        ) as (engine, run):
            create(inbox / name)
            await engine.wait(run)
    assert seen == ["hook", "callback"]


class NotEmpty(FileSensor):
    def poke(self, context):
        found = super().poke(context)
        assert isinstance(found, bool)
        return found


class Announces(FileSensor):
    def execute(self, context):
        super().execute(context)
        return "after"


@pytest.mark.parametrize(
    ("kind", "options"), [(NotEmpty, {}), (Announces, {}), (FileSensor, {"executor": "thread"})]
)
async def test_airflow_style_subclasses_wait_properly(waiting, inbox, clock, kind, options):
    assert FileSensor(task_id="alone", filepath="x").poke({}) is False
    async with waiting(kind, filepath="x", **options) as (engine, run):
        await clock.advance(MINUTE)
        assert await states(engine, run) == {"wait": "running"}
        create(inbox / "x")
        await clock.advance(MINUTE)
        assert await states(engine, run) == {"wait": "success"}
