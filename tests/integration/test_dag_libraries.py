"""Libraries that build on Airflow: Cosmos, dag-factory and gusty, and the tables of Delta Lake and Iceberg."""

import json
from textwrap import dedent

import pytest

from support.libraries import Workspace
from support.project import ROOT

pytestmark = pytest.mark.timeout(600)
FILES = ["generated/dags/factory.py", "generated/dags/gusty_ledger.py", "isolated/dags/models.py"]


@pytest.mark.parametrize("airflow", ["2", "3"])
def test_the_libraries_build_the_dags_that_they_build_on_airflow(tmp_path, airflow):
    """The records are what outline.py printed for these files on Airflow 2.11.2 and 3.3.2."""
    workspace = Workspace(tmp_path, ".", TIDELOOP_AIRFLOW_VERSION=airflow)
    output = workspace.run("tideloop", "python", "outline.py", *FILES)
    recorded = ROOT / f"tests/projects/outline-airflow{airflow}.json"
    assert json.loads(output.splitlines()[-1]) == json.loads(recorded.read_text())


def test_check_says_when_a_library_has_picked_the_dialect(tmp_path):
    factory, ledger = Workspace(tmp_path, "generated").rows("check", "dags")
    assert "as Airflow 3 would. Set airflow_version" in factory["findings"][0]["message"]
    assert "as Airflow 2 would. Set airflow_version" in ledger["findings"][0]["message"]


def test_the_dags_of_dag_factory_and_gusty_run(tmp_path):
    workspace = Workspace(tmp_path, "generated")
    workspace.catch_up()

    run, states = workspace.only_run("stock")
    assert states.pop("rest") == "skipped"
    assert set(states.values()) == {"success"}
    assert "50 crates on 2024-03-01" in workspace.log(run, "order")
    assert "counted in Busan" in workspace.log(run, "summary")

    run, states = workspace.only_run("ledger")
    assert list(states.values()) == ["success"] * 6
    assert "credit 2024-03-01" in workspace.log(run, "opening")


def test_cosmos_runs_dbt_in_a_virtual_environment_as_on_airflow_2(tmp_path, postgres):
    workspace = Workspace(
        tmp_path, "isolated", TIDELOOP_AIRFLOW_VERSION="2", AIRFLOW_CONN_WAREHOUSE=postgres.uri
    )
    workspace.catch_up()
    run, states = workspace.only_run("models")
    assert states == {"orders_seed": "success", "city_sales_run": "success"}
    assert postgres.query("SELECT city, amount FROM city_sales") == [("Daegu", 99)]
    assert f"{workspace.home}/venv/bin/dbt" in workspace.log(run, "city_sales_run")
    rendered = workspace.run("tideloop", "tasks", "render", "models", "city_sales_run", run["run_id"])
    assert "select" in rendered.partition("compiled_sql")[2].lower()


LAKES = """
    from datetime import datetime
    import pyarrow
    from airflow.sdk import dag, task
    from deltalake import DeltaTable, write_deltalake
    from pyiceberg.catalog import load_catalog

    ROWS = pyarrow.table({"city": ["Busan"]})

    @task
    def delta(folder):
        write_deltalake(folder, ROWS)
        table = DeltaTable(folder, storage_options={"password": "open-sesame"})
        write_deltalake(folder, ROWS, mode="append")
        return table

    @task
    def iceberg(folder):
        catalog = load_catalog("lake", uri=f"sqlite:///{folder}.db", warehouse=folder, password="open-sesame")
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.cities", ROWS.schema)
        table.append(ROWS)
        return table

    @task
    def read(delta, iceberg):
        print("Rows:", delta.to_pyarrow_table().to_pylist(), iceberg.scan().to_arrow().to_pylist())

    @dag(schedule="@once", start_date=datetime(2024, 1, 1))
    def lakes():
        read(delta(__file__ + "_delta"), iceberg(__file__ + "_iceberg"))

    lakes()
"""


def test_a_lake_s_table_passes_through_xcom_without_its_secrets(tmp_path):
    workspace = Workspace(tmp_path, "lakes")
    (workspace.home / "dags").mkdir(parents=True)
    (workspace.home / "dags/lakes.py").write_text(dedent(LAKES))
    workspace.catch_up()
    run, _ = workspace.only_run("lakes")
    assert "Rows: [{'city': 'Busan'}] [{'city': 'Busan'}]" in workspace.log(run, "read")
    stored = b"".join(path.read_bytes() for path in workspace.home.glob("tideloop.db*"))
    assert b"The Delta table" in stored
    assert b"open-sesame" not in stored
