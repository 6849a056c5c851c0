from datetime import timedelta

import pandas
import pendulum
import pytest
from airflow.models import DagBag


@pytest.fixture(scope="session")
def bag():
    return DagBag()


@pytest.fixture
def dag(bag):
    return bag.dags["sales"]


def test_every_file_imports(bag):
    assert bag.import_errors == {}
    assert list(bag.dags) == ["sales"]


def test_days_are_the_shop_s_own(dag):
    assert dag.timezone.name == "Asia/Seoul"
    assert dag.max_active_runs == 1


def test_sales_are_read_after_dbt_has_tested_them(dag):
    assert dag.get_task("read_sales").upstream_task_ids == {"transform.city_sales.test"}
    assert dag.get_task("transform.city_sales.run").execution_timeout == timedelta(minutes=10)


def test_the_best_city_is_named(dag, monkeypatch):
    monkeypatch.setattr("airflow.sdk.Variable.get", lambda key, default: "EUR")
    sales = pandas.DataFrame({"city": ["Lyon", "Nice"], "amount": [1, 2]})
    line = dag.get_task("best_city").python_callable(sales, pendulum.datetime(2024, 1, 1))
    assert line == "Nice sold 2 EUR from 2024-01-01T00:00:00+00:00"


def test_a_whole_day_runs(dag):
    run = dag.test(logical_date=pendulum.datetime(2024, 3, 1, tz="Asia/Seoul"))
    assert run.state == "success"
    line = run.get_task_instance("best_city").xcom_pull(task_ids="best_city")
    assert line.startswith("Daegu sold 99 KRW")
