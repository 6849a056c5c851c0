"""Each day's sales by city, from midnight to midnight in the shop's own time zone."""

from datetime import datetime, timedelta

import pandas
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import Variable, dag, task
from cosmos import DbtTaskGroup
from warehouse import CONN_ID, PROFILE, PROJECT


@task
def read_sales():
    rows = PostgresHook(CONN_ID).get_records("select city, amount from city_sales order by city")
    return pandas.DataFrame(rows, columns=["city", "amount"])


@task
def best_city(sales, data_interval_start=None):
    best = sales.loc[sales["amount"].idxmax()]
    currency = Variable.get("currency", default="USD")
    line = f"{best['city']} sold {best['amount']} {currency} from {data_interval_start.isoformat()}"
    print(line)
    return line


@dag(schedule="@daily", start_date=datetime(2024, 3, 1), end_date=datetime(2024, 3, 1, 12), catchup=True)
def sales():
    transform = DbtTaskGroup(
        group_id="transform",
        project_config=PROJECT,
        profile_config=PROFILE,
        operator_args={"vars": {"day": "{{ data_interval_start.in_timezone('Asia/Seoul') | ds }}"}},
        default_args={"execution_timeout": timedelta(minutes=10)},
    )
    table = read_sales()
    transform >> table
    best_city(table)


sales_dag = sales()
