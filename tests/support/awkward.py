"""DAGs that are hard on the console: long names that differ at their end, chatty callbacks, many consumers."""

LONG = "warehouse_customer_orders_reconciliation_and_settlement_daily_partition_refresh"
ASSET = f"s3://shop/{LONG}/{LONG}.parquet"
CONSUMERS = 32
DAG_COUNT = 5 + CONSUMERS
AWKWARD = f"""
import logging
from decimal import Decimal
from airflow.datasets import Dataset
from airflow.operators.empty import EmptyOperator
from airflow.sensors.filesystem import FileSensor
from airflow.sensors.python import PythonSensor
from airflow.sensors.date_time import DateTimeSensor
from airflow.utils.edgemodifier import Label
from airflow.utils.task_group import TaskGroup
LONG, ASSET = {LONG!r}, Dataset({ASSET!r})

def page_someone(context):
    print("paging the person on call\\n" * 3000)

with DAG(LONG * 2, schedule="5,20,35,50 1-5,9-17 * 1,4,7,10 mon-fri", start_date=START, catchup=False,
         description=LONG * 3, tags=[LONG, "finance"], params={{LONG: LONG * 3}}):
    @task(on_failure_callback=page_someone)
    def fail():
        logging.getLogger("airflow.task").info("began at 2024-01-01T00:00:00+00:00")
        raise ValueError(LONG * 4)
    with TaskGroup(LONG):
        a, b, c = (EmptyOperator(task_id=f"{{LONG}}_{{region}}") for region in ("eu", "us", "jp"))
        a >> b >> c
    a >> Label("checked") >> EmptyOperator(task_id="x", outlets=[ASSET]) >> c
    EmptyOperator(task_id="y") >> c >> fail.override(task_id=LONG + "_end")()

with DAG("etl", schedule=None, start_date=START):
    @task
    def push(ti):
        pushed = {{"text": "123", "number": 123, "price": Decimal("123"), "day": START, LONG: [LONG * 3]}}
        for key, value in pushed.items():
            ti.xcom_push(key, value)
    push() >> EmptyOperator(task_id="after")
with DAG("etl_copy", schedule=None, start_date=START):
    EmptyOperator(task_id="only")
with DAG("late", schedule=None, dagrun_timeout=timedelta(milliseconds=200)):
    FileSensor(task_id="never", filepath="/no/such/file")

def is_paid():
    return False
with DAG("waits", schedule=None):
    FileSensor(task_id="file", filepath="/no/such/orders.csv")
    DateTimeSensor(task_id="time", target_time="2200-01-01T00:00:00+00:00")
    PythonSensor(task_id="paid", python_callable=is_paid, mode="reschedule", poke_interval=3600)
    @task
    def talk():
        wait_for("talk")
        print("now it talks", flush=True)
        wait_for("end")
    talk()

for n in range({CONSUMERS}):
    with DAG(f"consumer_{{n:02}}", schedule=[ASSET], start_date=START, is_paused_upon_creation=True):
        EmptyOperator(task_id="use")
"""


def populate(site):
    """Give a site that serves `AWKWARD` its runs, notes, Variables, connections and pools."""
    note = f"First line\nSecond line {LONG * 2}"
    assert site.finish(LONG * 2, LONG, conf={LONG: LONG}, note=note) == "failed"
    for dag_id, day in [("etl", 2), ("etl", 1), ("etl_copy", 2), ("etl", 3)]:
        site.finish(dag_id, f"day_{day}", logical_date=f"2024-03-0{day}T20:00:00Z")
    site.finish("late", "r")
    dates = dict.fromkeys(["from_date", "to_date"], "2024-01-01T01:05:00Z")
    site.api("POST", "/backfills", {"dag_id": LONG * 2} | dates)
    site.api("POST", "/dags/waits/dagRuns", {"dag_run_id": "r", "logical_date": None})
    site.api("PATCH", "/dags/etl/dagRuns/day_1/taskInstances/after", {"note": note})
    for name, slots in [(LONG * 2, 10), ("a_pool", 9)]:
        site.api("POST", "/pools", {"name": name, "slots": slots, "description": note})
        site.api("POST", "/variables", {"key": name, "value": LONG * 3, "description": note})
        fields = dict.fromkeys(["conn_type", "host", "login", "schema", "description"], name)
        site.api("POST", "/connections", {"connection_id": name} | fields)
