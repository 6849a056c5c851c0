"""Dynamic task mapping, beyond the conformance scenarios: restarts, clears, limits and mistakes."""

import asyncio

import pytest

from support.project import finish, reasons
from tideloop.engine import DAG, Engine, task, task_group
from tideloop.operators import BashOperator


async def instances(engine, run, task_id):
    return [
        (each.map_index, each.state) for each in await engine.task_instances(run) if each.task_id == task_id
    ]


def pipeline(items, calls, fails=()):
    with DAG("d") as dag:

        @task
        async def source():
            return list(items)

        @task(map_index_template="item {{ task.op_kwargs.x }}")
        async def double(x):
            calls.append(x)
            if x in fails:
                raise ValueError(x)
            return 2 * x

        @task
        async def total(values):
            return sum(values)

        total(double.expand(x=source()))
    return dag


async def test_one_index_is_cleared_alone_and_the_reduce_runs_again(home):
    calls, fails = [], {2}
    async with Engine(home, [pipeline([1, 2, 3], calls, fails)]) as engine:
        run = await finish(engine, "d")
        assert await instances(engine, run, "double") == [(0, "success"), (1, "failed"), (2, "success")]
        assert "failed" in await engine.why_task(run, "double")
        fails.clear()
        await engine.clear("d", [("double", 1)], run_id=run.run_id, downstream=True)
        assert (await engine.wait(run)).state == "success"
        assert await engine.xcom(run, "total") == 12
        assert await engine.xcom(run, "double", map_index=1) == 4
        labels = [each.label for each in await engine.task_instances(run) if each.task_id == "double"]
    assert sorted(calls) == [1, 2, 2, 3]
    assert labels == ["item 1", "item 2", "item 3"]


@pytest.mark.parametrize("again", [[5], [5, 6, 7, 8]])
async def test_a_source_that_runs_again_resizes_the_expansion(home, again):
    items = [1, 2, 3]
    async with Engine(home, [pipeline(items, [])]) as engine:
        run = await finish(engine, "d")
        items[:] = again
        await engine.clear("d", ["source"], run_id=run.run_id, downstream=True)
        assert (await engine.wait(run)).state == "success"
        assert await engine.xcom(run, "total") == 2 * sum(again)
        found = [state for _, state in await instances(engine, run, "double")]
    assert found == ["success"] * len(again) + ["removed"] * (3 - len(again))


async def test_an_expansion_goes_on_after_a_restart(home):
    done, halfway = [], asyncio.Event()
    with DAG("d", max_active_tasks=1) as dag:

        @task
        async def step(x):
            done.append(x)
            if x == 10:
                halfway.set()
            return x

        task(sum, task_id="total")(step.expand(x=list(range(200))))

    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        await halfway.wait()
    assert len(done) < 200
    async with Engine(home, [dag]) as engine:
        await engine.wait(run)
        assert await engine.xcom(run, "total") == sum(range(200))
    assert done == list(range(200))


async def test_a_mapped_group_goes_depth_first(home):
    second_is_through = asyncio.Event()
    with DAG("d") as dag:

        @task
        async def first(x):
            if x == 0:
                await second_is_through.wait()
            return x

        @task
        async def last(x):
            second_is_through.set()
            return x + 10

        task_group("g")(lambda x: last(first(x))).expand(x=[0, 1])

    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert [await engine.xcom(run, "g.last", map_index=index) for index in (0, 1)] == [10, 11]


@pytest.mark.parametrize(
    ("value", "culprit", "message"),
    [
        (list(range(6)), "source", "returned 6 items to expand over, and the setting max_map_length is 5"),
        ([1, 2, 3], "pair", "It would expand into 9 instances"),
        ("abc", "source", "must be a list or a dict, not a str"),
    ],
)
async def test_what_cannot_be_expanded_fails_one_task_by_name(home, value, culprit, message):
    with DAG("d") as dag:
        source = task(lambda: value, task_id="source")()
        task(lambda a, b: None, task_id="pair").expand(a=source, b=source)
    async with Engine(home, [dag], max_map_length=5) as engine:
        found = await reasons(engine, await finish(engine, "d"))
    assert message in found[culprit]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: BashOperator.partial(task_id="a").expand(bash_comand=["x"]), "Did you mean 'bash_command'"),
        (lambda: BashOperator.partial(task_id="a").expand(bash_command="x"), "bash_command"),
        (
            lambda: BashOperator.partial(task_id="a", bash_command="x").expand(retries=[1]),
            "Pass it to partial",
        ),
        (lambda: task(lambda x: x, task_id="a").partial(x=1).expand(x=[1]), "'x'"),
        (lambda: task(lambda x: x, task_id="a").expand(y=[1]), "does not fit its function"),
    ],
)
def test_a_wrong_expansion_is_refused_as_it_is_declared(declare, message):
    with DAG("d"), pytest.raises(ValueError, match=message):
        declare()
