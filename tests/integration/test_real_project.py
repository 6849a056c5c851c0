"""An Airflow project, unchanged: its airflow.cfg, a secrets backend, dbt through Cosmos, and its own tests.

The project is tests/projects/shop. Its tests pass on Airflow 3.3.2.
"""

import json

import pytest

from support.libraries import Workspace

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def shop(tmp_path, postgres):
    """The project, with the secrets that a deployment puts beside it."""
    workspace = Workspace(tmp_path, "shop")
    secrets = workspace.home / "secrets"
    secrets.mkdir()
    (secrets / "variables.json").write_text(json.dumps({"currency": "KRW"}))
    (secrets / "connections.json").write_text(json.dumps({"warehouse": postgres.uri}))
    workspace.database = postgres
    return workspace


def test_it_is_checked_and_served(shop):
    [report] = shop.rows("check", "dags")
    assert report["findings"] == []
    assert report["dags"][0]["runs_on_unpause"] == 1

    # airflow.cfg says that DAGs start unpaused.
    shop.run("tideloop", "serve", "dags", "--port", "0", "--until-idle")
    run, states = shop.only_run("sales")
    assert list(states.values()) == ["success"] * 5
    assert shop.database.query("SELECT * FROM city_sales ORDER BY city") == [("Busan", 42), ("Daegu", 5)]
    assert "Busan sold 42 KRW from 2024-02-29T15:00:00+00:00" in shop.log(run, "best_city")

    log = shop.log(run, "transform.city_sales.run")
    assert "created sql table model public.city_sales" in log
    assert shop.database.password not in log
    table = f"postgres://127.0.0.1:{shop.database.port}/{shop.database.name}/public/city_sales"
    assert table in [asset["uri"] for asset in shop.rows("assets", "list")]


def test_its_own_tests_pass(shop):
    assert "5 passed" in shop.run("pytest", "-q")
    assert shop.database.query("SELECT * FROM city_sales") == [("Daegu", 99)]
