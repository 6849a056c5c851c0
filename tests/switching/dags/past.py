"""Both real Airflow and Tideloop load this file."""

import os
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import airflow

if os.environ["DIALECT"] == "3":
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, Asset, task
else:
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task
    from airflow.operators.empty import EmptyOperator

    DAG = airflow.DAG

START = datetime(2024, 1, 1, tzinfo=UTC)
DATES = {
    "start_date": START,
    "end_date": START + timedelta(days=int(os.environ["DAYS"]) - 1),
    "catchup": True,
}

for name, schedule in {"daily": "@daily", "stepped": timedelta(days=1), "once": "@once"}.items():
    with DAG(name, schedule=schedule, **DATES):
        EmptyOperator(task_id="first", depends_on_past=name == "daily") >> EmptyOperator(task_id="second")

with DAG("resting", schedule="@daily", **DATES):
    EmptyOperator(task_id="first")

with DAG("stuck", schedule="@once", **DATES):

    @task(pool="closed")
    def held(ti):
        return ti.xcom_pull(task_ids="first", key="left")

    EmptyOperator(task_id="first") >> held()

with DAG("both", schedule=[Asset("s3://lake/plain"), Asset("s3://lake/other")], start_date=START):

    @task
    def causes(**context):
        events = context["triggering_asset_events"]
        return sum(map(len, events.values()))

    causes()

with DAG("values", schedule=None, start_date=START):

    @task(outlets=[Asset("s3://lake/plain")])
    def plain(ti):
        ti.xcom_push("digits", "123")
        ti.xcom_push("number", 123)
        ti.xcom_push("typed", (START, date(2024, 2, 3), timedelta(hours=1), {1}, Decimal("1.5")))
        return {"word": "é", "items": [1.5, None]}

    @task(retries=1, retry_delay=timedelta(0))
    def flaky(ti):
        if ti.try_number == 1:
            raise ValueError("once")

    @task.branch
    def choose():
        return "taken"

    plain() >> flaky() >> choose() >> [EmptyOperator(task_id="taken"), EmptyOperator(task_id="passed_over")]
