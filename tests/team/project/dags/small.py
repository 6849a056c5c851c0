"""Small airflow DAGs, each for one kind of test."""

from datetime import timedelta

from api import DAG, EmptyOperator, PythonOperator, TriggerDagRunOperator, Variable, dag, task
from shared import orders
from shop import CountingSensor, EchoOperator, QueryOperator

COMMON = {"schedule": None, "start_date": orders.START, "tags": ["shop"]}


def call_step(**context):
    return orders.step(context)


with DAG("anything", on_failure_callback=orders.noting("run failed"), **COMMON):
    first = PythonOperator(
        task_id="anything",
        python_callable=call_step,
        on_success_callback=orders.noting("task succeeded"),
        on_failure_callback=orders.noting("task failed"),
    )
    first >> EmptyOperator(task_id="after")

with DAG("impatient", **COMMON):
    PythonOperator(task_id="slow", python_callable=call_step, execution_timeout=timedelta(seconds=0.2))

with DAG("daily", **COMMON | {"schedule": "0 6 * * *"}):
    PythonOperator(task_id="anything", python_callable=call_step)

with DAG("waits", **COMMON):
    CountingSensor(task_id="count", needed=3, poke_interval=0.01) >> EchoOperator(task_id="echo")

with DAG("starts_another", **COMMON):
    TriggerDagRunOperator(task_id="start", trigger_dag_id="waits", conf={"from": "parent"})


@dag(**COMMON)
def lookups():
    @task
    def stage():
        return Variable.get("stage")

    stage()
    QueryOperator(task_id="query", sql="sql/orders.sql")


lookups()
