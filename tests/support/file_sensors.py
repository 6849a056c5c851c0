"""A folder, and a FileSensor that waits in it."""

from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from support.project import soon
from tideloop.engine import DAG, Engine
from tideloop.sensors import FileSensor, file_hub
from tideloop.sensors.file_events import WatchfilesEvents

MINUTE = timedelta(minutes=1)


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    (tmp_path / "inbox").mkdir()
    monkeypatch.chdir(tmp_path / "inbox")
    return tmp_path / "inbox"


@pytest.fixture(params=["this system's", "watchfiles"])
def any_events(request, monkeypatch):
    """Run a test with this system's events, and with those that macOS gets."""
    if request.param == "watchfiles":
        monkeypatch.setattr(file_hub, "events_for", lambda hub, lent: WatchfilesEvents(hub, lent.threads))


@pytest.fixture
def waiting(home, clock, inbox):
    @asynccontextmanager
    async def start(kind=FileSensor, **options):
        with DAG("d") as dag:
            kind(task_id="wait", **options)
        async with Engine(home, [dag], clock=clock) as engine:
            run = await engine.trigger("d")
            await quiet(engine, clock)
            yield engine, run

    return start


async def quiet(engine, clock):
    """Until the watcher is listening and has had its last look."""
    await clock.advance(0)
    if hub := engine._runtime.infra.singletons.get(file_hub.FileHub):
        await soon(lambda: not (getattr(hub._events, "_is_renewing", False) or hub._is_looking))


def create(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
