"""What the log of a waiting task says."""

import asyncio

import pytest

from support.project import soon
from tideloop.engine import DAG, Engine
from tideloop.engine.authoring.triggers import BaseTrigger
from tideloop.sensors import BaseSensorOperator

pytestmark = pytest.mark.anyio


class Stock(BaseSensorOperator):
    template_fields = ("article", "password")
    article = "chair"
    password = "sesame"

    async def poke(self, context):
        return False


class Never(BaseTrigger):
    def serialize(self):
        return f"{__name__}.Never", {}

    async def run(self):
        yield await asyncio.Future()


class Defers(BaseSensorOperator):
    async def execute(self, context):
        self.defer(trigger=Never(), method_name="execute")


async def test_a_wait_on_the_loop_is_logged_once_and_only_when_someone_looks(home, clock):
    with DAG("d") as dag:
        Stock(task_id="stock")
        Defers(task_id="defers")
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "defers", "deferred")
        await clock.advance(300)
        assert list(home.glob("logs/**/*.log")) == []
        await soon(lambda: engine.log(run, "defers"))
        assert await engine.log(run, "defers") == f"Waiting for its trigger {__name__}.Never.\n"
        assert await engine.log(run, "stock") == "Waiting for Stock to succeed, with article=chair.\n"
        assert len(list(home.glob("logs/**/*.log"))) == 2
