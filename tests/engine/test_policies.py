"""SLAs, fail_fast, retry policies and weight strategies."""

import asyncio
from datetime import timedelta

from support.project import finish, states, utc
from tideloop.engine import DAG, Engine, sleep, task
from tideloop.engine.authoring.retry_policy import (
    ExceptionRetryPolicy,
    PriorityWeightStrategy,
    RetryAction,
    RetryRule,
)
from tideloop.operators import EmptyOperator

MINUTE = timedelta(minutes=1)


async def test_a_missed_sla_is_told_once_while_the_task_still_runs(home, clock):
    told = []
    with DAG(
        "d",
        schedule="@hourly",
        start_date=utc(2024, 6, 1, 11),
        end_date=utc(2024, 6, 1, 11),
        sla_miss_callback=lambda dag, tasks, blocking, slas, tis: told.append([sla.task_id for sla in slas]),
        default_args={"sla": 10 * MINUTE},
    ) as dag:

        @task
        async def slow():
            await sleep(30 * MINUTE)

        EmptyOperator(task_id="quick") >> slow()

    async with Engine(home, [dag], clock=clock) as engine:
        await engine.trigger("d", logical_date=utc(2024, 6, 1, 1))
        await clock.advance(9 * MINUTE)
        assert told == []
        await clock.advance(MINUTE)
        assert told == [["slow"]]
        await clock.advance(30 * MINUTE)
    async with Engine(home, [dag], clock=clock):
        await clock.advance(60 * MINUTE)
    assert told == [["slow"]]


async def test_fail_fast_stops_the_others_and_lets_teardowns_run(home):
    started = asyncio.Event()
    with DAG("d", fail_fast=True) as dag:

        @task
        async def endless():
            started.set()
            await asyncio.Event().wait()

        @task
        async def breaks():
            await started.wait()
            raise ValueError

        [endless(), breaks()] >> EmptyOperator(task_id="later") >> EmptyOperator(task_id="tidy").as_teardown()

    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        found = await states(engine, run)
    assert found == {"endless": "failed", "breaks": "failed", "later": "skipped", "tidy": "success"}
    assert run.state == "failed"


async def test_a_retry_policy_sets_the_delay_or_gives_up(home, clock):
    errors = [ConnectionResetError(), ValueError(), PermissionError()]
    rules = [
        RetryRule("builtins.ConnectionError", retry_delay=MINUTE),
        RetryRule([PermissionError], RetryAction.FAIL),
    ]
    with DAG("d") as dag:

        @task(retries=9, retry_delay=10 * MINUTE, retry_policy=ExceptionRetryPolicy(rules))
        async def call():
            raise errors.pop(0)

        call()
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(60 * MINUTE)
        tries = await engine.attempts(run, "call")
    assert [each.started_at - tries[0].started_at for each in tries] == [0 * MINUTE, MINUTE, 11 * MINUTE]
    assert tries[-1].state == "failed"


async def test_a_weight_strategy_weighs_each_try(home):
    class Fading(PriorityWeightStrategy):
        def get_weight(self, ti):
            return 10 if ti.try_number == 1 else 0

    order = []

    async def work(ti):
        order.append(ti.task_id)
        assert len(order) > 1

    with DAG("d", max_active_tasks=1) as dag:
        for name in "abc":
            task(work, task_id=name, priority_weight=5)()
        task(work, task_id="fading", weight_rule=Fading(), retries=1, retry_delay=0)()
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d")
    assert order == ["fading", "a", "b", "c", "fading"]
