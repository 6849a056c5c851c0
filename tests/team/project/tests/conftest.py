import os
from pathlib import Path

import pytest

os.environ["AIRFLOW_HOME"] = str(Path(__file__).parent.parent)

from airflow.models import DagBag
from airflow.utils import db
from api import MAJOR
from shared import orders


def pytest_collection_modifyitems(items):
    other = "airflow3" if MAJOR == 2 else "airflow2"
    items[:] = [item for item in items if not item.get_closest_marker(other)]


@pytest.fixture(scope="session", autouse=True)
def database():
    db.resetdb()
    db.initdb()


@pytest.fixture(scope="session")
def bag():
    return DagBag()


@pytest.fixture
def calls():
    orders.calls.clear()
    return orders.calls
