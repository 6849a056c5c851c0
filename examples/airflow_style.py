"""An ordinary Airflow 2 file. Served with --unpause, it catches up its month of daily runs at once."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator

with DAG(
    "daily_sales",
    schedule="@daily",
    start_date=datetime(2024, 1, 1),
    end_date=datetime(2024, 1, 31),
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={"shop": "harbour"},
):

    @task(templates_dict={"query": "sql/sales.sql"}, templates_exts=[".sql"])
    def extract(templates_dict, logical_date) -> dict:
        print(templates_dict["query"])
        orders = 10 + logical_date.day
        return {"orders": orders, "revenue": orders * 12.5}

    @task.branch
    def by_size(orders):
        return "celebrate" if orders > 35 else "carry_on"

    sales = extract()
    celebrate = BashOperator(task_id="celebrate", bash_command=f"echo '{{{{ ds }}}} made {sales['revenue']}'")
    done = EmptyOperator(task_id="done", trigger_rule="none_failed_min_one_success")
    by_size(sales["orders"]) >> [celebrate, EmptyOperator(task_id="carry_on")] >> done
