"""When tasks run around teardowns, retries and branches, and which of a subclass's methods are called."""

import asyncio
from datetime import timedelta

import pytest

from support.project import finish, states
from tideloop.engine import DAG, Engine, task
from tideloop.engine.authoring.assets import Asset, Metadata
from tideloop.engine.authoring.dag import Airflow2DAG, Airflow3DAG
from tideloop.engine.authoring.operator import BaseOperator
from tideloop.engine.authoring.params import Param
from tideloop.operators import BranchPythonOperator, EmptyOperator, ShortCircuitOperator


async def fail():
    raise ValueError("planned")


async def succeed():
    pass


def step(task_id, function=succeed, **options):
    return task(task_id=task_id, **options)(function)()


def held(task_id, gate, result=None, decorator=task):
    async def wait():
        await gate.wait()
        return result

    return decorator(task_id=task_id)(wait)()


@pytest.mark.parametrize("kind", [DAG, Airflow2DAG, Airflow3DAG])
async def test_a_teardown_waits_for_every_task_in_its_scope(home, kind):
    gate = asyncio.Event()
    with kind("d", schedule=None) as dag:
        setup = step("setup")
        work = [step("broken", fail), held("slow", gate)]
        setup >> work >> step("join") >> step("teardown").as_teardown(setups=setup)
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "join", "upstream_failed")
        assert (await states(engine, run))["teardown"] is None
        assert "slow" in await engine.why_task(run, "teardown")
        gate.set()
        await engine.wait(run)
        assert (await states(engine, run))["teardown"] == "success"


async def test_a_retry_waits_for_an_upstream_that_was_cleared(home, clock):
    gate = asyncio.Event()
    with DAG("d") as dag:
        held("first", gate) >> step("flaky", fail, retries=1, retry_delay=timedelta(minutes=1))
    async with Engine(home, [dag], clock=clock) as engine:
        gate.set()
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "flaky", "up_for_retry")
        gate.clear()
        await engine.clear("d", run_id=run.run_id, task_ids=["first"])
        await engine.wait_for_task(run, "first", "running")
        clock.jump(timedelta(minutes=2))
        assert "upstream first" in await engine.why_task(run, "flaky")
        assert (await engine.task_instance(run, "flaky")).try_number == 1
        gate.set()
        await engine.wait(run)
        assert (await engine.task_instance(run, "flaky")).try_number == 2


async def test_a_branch_skips_a_task_that_a_failure_reached_first(home):
    gate = asyncio.Event()
    with DAG("d") as dag:
        [step("broken", fail), held("choose", gate, decorator=task.branch)] >> step("unchosen")
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "unchosen", "upstream_failed")
        gate.set()
        assert (await engine.wait(run)).state == "success"
        assert (await states(engine, run))["unchosen"] == "skipped"


@pytest.mark.parametrize("kind", [Airflow2DAG, Airflow3DAG])
async def test_a_branch_calls_the_methods_that_a_subclass_overrides(home, kind):
    calls = []

    class Branch(BranchPythonOperator):
        def do_branch(self, context, branches_to_execute):
            return super().do_branch(context, [branches_to_execute, "also"])

        def skip_all_except(self, ti, branch_task_ids):
            calls.append(sorted(branch_task_ids))
            super().skip_all_except(ti, branch_task_ids)

    class Circuit(ShortCircuitOperator):
        def skip(self, **arguments):
            calls.append(sorted(arguments))
            super().skip(**arguments)

    with kind("d", schedule=None) as dag:
        circuit = Circuit(task_id="circuit", python_callable=lambda: False)
        arms = [circuit, EmptyOperator(task_id="also"), EmptyOperator(task_id="other")]
        Branch(task_id="branch", python_callable=lambda: "circuit") >> arms
        circuit >> EmptyOperator(task_id="after")
    async with Engine(home, [dag]) as engine:
        found = await states(engine, await finish(engine, "d"))
    assert {name for name, state in found.items() if state == "skipped"} == {"other", "after"}
    names = ["tasks", "ti"] if kind is Airflow3DAG else ["dag_run", "execution_date", "map_index", "tasks"]
    assert calls == [["also", "circuit"], names]


@pytest.mark.parametrize(
    ("kind", "expected"), [(Airflow2DAG, ["method", "argument"]), (Airflow3DAG, ["argument", "method"])]
)
async def test_a_pre_execute_argument_runs_once_beside_an_override(home, kind, expected):
    calls = []

    class Work(BaseOperator):
        def pre_execute(self, context):
            calls.append("method")
            super().pre_execute(context)

        def execute(self, context):
            pass

    with kind("d", schedule=None) as dag:
        Work(task_id="work", pre_execute=lambda context: calls.append("argument"))
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d")
    assert calls == expected


async def test_an_execute_that_is_a_generator_is_run_to_its_end(home):
    table = Asset("table")

    class Work(BaseOperator):
        def execute(self, context):
            yield Metadata(table, {"rows": 3})
            return context["outlet_events"][table].extra

    with Airflow3DAG("d", schedule=None) as dag:
        Work(task_id="work", outlets=[table])
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "d"), "work") == {"rows": 3}


async def test_in_an_airflow_dag_without_a_schedule_a_bad_default_leaves_a_param_to_the_conf(home):
    with Airflow2DAG("d", schedule=None, params={"n": Param("x", type="integer")}) as dag:
        step("work", lambda params: params["n"])
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "d", {"n": 3}), "work") == 3
        with pytest.raises(ValueError, match="n"):
            await engine.trigger("d")
