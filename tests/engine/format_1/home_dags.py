"""The DAGs of the stored home. Both the version that wrote it and this one run them."""

import asyncio
from datetime import UTC, datetime, timedelta

from tideloop.engine import DAG, Asset, BaseHook, BaseOperator, Variable, task
from tideloop.sensors import BaseSensorOperator, TimeDeltaTrigger

NOW = datetime(2024, 1, 10, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
ORDERS = Asset("s3://shop/orders")
PRICES = Asset("s3://shop/prices")


class World:
    """What the tasks see outside. They find it in their resources."""

    def __init__(self, is_ready, items):
        self.is_ready = is_ready
        self.items = items
        self.calls = []


class DefersForAnHour(BaseOperator):
    def execute(self, context):
        context["resources"]["world"].calls.append("deferred")
        self.defer(trigger=TimeDeltaTrigger(HOUR), method_name="resume", kwargs={"word": "resumed"})

    def resume(self, context, event, word):
        return word


class WaitsUntilReady(BaseSensorOperator):
    def poke(self, context):
        return context["resources"]["world"].is_ready


with DAG("work") as work:

    @task
    async def extract(resources):
        resources["world"].calls.append("extract")
        return {"day": NOW, "rows": (1, 2)}

    @task(retries=1, retry_delay=HOUR)
    async def retrying(resources):
        assert resources["world"].is_ready

    @task
    async def report(extracted, word):
        return [extracted, word, Variable.get("greeting"), BaseHook.get_connection("shop").password]

    deferred = DefersForAnHour(task_id="deferred")
    rescheduled = WaitsUntilReady(task_id="rescheduled", mode="reschedule", poke_interval=HOUR)
    [retrying(), rescheduled] >> report(extract(), deferred.output)

with DAG("busy") as busy:

    @task(retries=1, retry_delay=HOUR, pool="small")
    async def running(resources):
        if not resources["world"].is_ready:
            await asyncio.Event().wait()

    running()

with DAG("mapped") as mapped:

    @task
    async def listing(resources):
        return resources["world"].items

    @task
    async def double(item):
        return item * 2

    @task(retries=1, retry_delay=HOUR)
    async def total(values, resources):
        assert resources["world"].is_ready
        return sum(values)

    total(double.expand(item=listing()))

with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1), catchup=False) as daily:

    @task(retries=1, retry_delay=HOUR, outlets=[ORDERS])
    async def load(ds, resources):
        assert ds != "2024-01-02" or resources["world"].is_ready
        resources["world"].calls.append(ds)

    load()

with DAG("listening", schedule=[ORDERS, PRICES]) as listening:

    @task
    async def count(triggering_asset_events):
        return len(triggering_asset_events[ORDERS])

    count()

DAGS = [work, busy, mapped, daily, listening]
