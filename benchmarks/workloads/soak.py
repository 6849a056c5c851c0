"""Every kind of task, mostly the cheap ones. The soak rewrites EDITION to make the daemon load it again."""

import os
import uuid
from datetime import UTC, datetime, timedelta

from tideloop.engine import DAG, Variable, mask_secret, task
from tideloop.engine.authoring.assets import Asset
from tideloop.operators import BashOperator
from tideloop.sensors import TimeDeltaSensor

EDITION = 0
START = datetime(2000, 1, 1, tzinfo=UTC)
DONE = Asset("soak://done")
BALLAST = bytearray(200_000)  # so that a load which is never freed shows


async def called_back(context):
    print("called back")


with DAG("bulk", schedule=timedelta(minutes=1), start_date=START, catchup=True, max_active_tasks=64):

    @task
    async def numbers():
        return list(range(40))

    @task
    async def double(number):
        if os.environ.get("SOAK_LEAK"):
            vars(os).setdefault("leak", []).append(b"x" * number * 10)
        return 2 * number

    @task(retries=1, retry_delay=0, on_retry_callback=called_back, execution_timeout=timedelta(hours=1))
    async def total(doubles, ti):
        mask_secret(uuid.uuid4().hex)
        assert ti.try_number > 1 or ti.dag_run.id % 10
        return sum(doubles)

    @task(executor="thread")
    def report(value):
        print(value, Variable.get("edition", None))

    last = report(total(double.expand(number=numbers())))
    for index in range(6):
        last = last >> task(numbers.function, task_id=f"step_{index}_{EDITION % 2 if index == 5 else 0}")()

with DAG("mixed", schedule="* * * * * *", start_date=START, max_active_runs=2):
    (
        task(os.getpid, task_id="process")()
        >> BashOperator(task_id="bash", bash_command="echo {{ ts }}", outlets=[DONE])
        >> TimeDeltaSensor(task_id="wait", delta=timedelta(seconds=1), sla=timedelta(hours=1))
    )

with DAG("listener", schedule=[DONE]):
    task(numbers.function)()
