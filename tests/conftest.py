import gc
import os
import signal
from datetime import UTC, datetime

import pytest
from hypothesis import settings

from support.project import Project
from support.warm_starts import forking_workers
from tideloop.engine import VirtualClock
from tideloop.engine.executors.worker import local

pytest_plugins = [
    "support.browser",
    "support.databases",
    "support.file_sensors",
    "support.http",
    "support.indexes",
    "support.providers",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")

SLOWEST_FIRST = ["integration", "conformance", "differential", "campaign", "simulation", "frontends"]


def pytest_configure(config):
    config.addinivalue_line("markers", "fresh_starts: no worker or CLI call is forked from a warm Python")
    # A shell has its background jobs ignore Ctrl-C, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Begin with the folders that have long tests, so that no core is idle at the end."""
    ranks = {folder: rank for rank, folder in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through every library that any test imports.


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("TIDELOOP_", "AIRFLOW")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TIDELOOP_HOME", str(tmp_path / "home"))


@pytest.fixture(autouse=True)
def warm_starts(request, monkeypatch):
    if request.node.get_closest_marker("fresh_starts"):
        monkeypatch.setenv("FRESH_STARTS", "1")
    else:
        monkeypatch.setattr(local, "subprocess", forking_workers())


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def clock():
    return VirtualClock(datetime(2024, 6, 1, 12, 0, 30, tzinfo=UTC))


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setenv("TIDELOOP_DAGS_FOLDER", str(project.dags))
    monkeypatch.setenv("TIDELOOP_DEPLOY_GRACE", "0")
    monkeypatch.setenv("TRACE", str(project.trace_file))
    yield project
    project.close()
