"""The shop's main airflow DAG."""

from datetime import timedelta

from api import DAG, BashOperator, BranchPythonOperator, EmptyOperator, Param, task, task_group
from shared import orders


def choose(params):
    return "report.large" if params["size"] > 5 else "report.small"


@task
def extract():
    return orders.fetch()


@task
def double(number):
    return 2 * number


@task
def total(numbers):
    return sum(numbers)


with DAG(
    "sales",
    schedule="0 6 * * *",
    start_date=orders.START,
    catchup=False,
    tags=["shop"],
    description="Adds up the day's orders.",
    default_args={"retries": 2, "retry_delay": timedelta(0)},
    params={"size": Param(1, type="integer")},
    on_success_callback=orders.noting("run succeeded"),
) as dag:

    @task_group
    def report():
        BashOperator(task_id="small", bash_command="echo small {{ ds }}")
        BashOperator(task_id="large", bash_command="echo large {{ params.size }}")

    branch = BranchPythonOperator(task_id="branch", python_callable=choose)
    done = EmptyOperator(task_id="done", trigger_rule="none_failed")
    total(double.expand(number=extract())) >> branch >> report() >> done

if __name__ == "__main__":
    print("ended in", dag.test().state)
