"""The short way for a plain call, on the loop or on a thread, gives exactly what the long way does."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial, wraps

import pytest

from support.project import finish
from tideloop.engine import DAG, Asset, Engine, Metadata, get_current_context
from tideloop.engine import task as engine_task
from tideloop.engine.execution import run

VALUES = [
    None,
    3,
    0.5,
    "text",
    "line\n",
    "{{ run_id }}",
    {"a": 1},
    [[1]],
    date(2024, 1, 1),
    "\ud800",
    "x" * 5000,
]


def on_the_loop(function=None, **options):
    if function is None:
        return partial(on_the_loop, **options)

    @wraps(function)
    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    return engine_task(coroutine, **options)


def flow(task):
    with DAG("flow") as dag:

        @task
        def give(index):
            return VALUES[index]

        @task
        def take(*args, extra=None):
            return repr((args, extra))

        @task
        def look(value, extra):
            context = get_current_context()
            own = context["task"]
            assert context is get_current_context()
            return repr(
                (
                    sorted(context),
                    context["extra"],
                    own.op_args,
                    own.op_kwargs,
                    own is dag.get_task(own.task_id),
                )
            )

        @task(
            on_failure_callback=lambda context: context["ti"].xcom_push("seen", repr(context["task"].op_args))
        )
        def end(code):
            sys.exit(code)

        @task(multiple_outputs=True)
        def several():
            return {"a": 1}

        @task
        def update():
            return [Asset("file:///table")]

        @task
        def generate(code):
            yield Metadata(Asset("file:///generated"), {})
            if code is not None:
                sys.exit(code)
            return "drained"

        @task
        def put_off():
            return asyncio.sleep(0, "awaited")

        @task
        def share():
            with ThreadPoolExecutor(8) as pool:
                return len({id(found) for found in pool.map(lambda _: get_current_context(), range(8))})

        for index, constant in enumerate(VALUES[:-2]):
            take(give(index), constant, extra=constant)
        take(give(-1), extra=give(-2))
        look(give(1), extra="x")
        take.expand(extra=give(7))
        take(several()["a"])
        end(0)
        end(3)
        update()
        generate(None)
        generate(0)
        share()
        if task is engine_task:
            put_off()
    return dag


async def record(home, task):
    async with Engine(home, dags=[flow(task)]) as engine:
        ended = await finish(engine, "flow", run_id="r")
        return (
            {
                (each.task_id, each.map_index): (
                    each.state,
                    each.reason,
                    await engine.xcom(ended, each.task_id, map_index=each.map_index),
                    (await engine.rendered_fields(ended, each.task_id, map_index=each.map_index)).fields,
                )
                for each in await engine.task_instances(ended)
            },
            await engine.xcom(ended, "end__1", key="seen"),
            [event.uri for event in await engine.asset_events()],
        )


@pytest.mark.parametrize("task", [on_the_loop, engine_task])
async def test_both_ways_leave_the_same_record(tmp_path, mocker, task):
    spy = mocker.spy(run, "_call_plainly")
    short = await record(tmp_path / "short", task)
    assert 15 < spy.call_count < len(short[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "plain_call", lambda task, order: None)
        assert await record(tmp_path / "long", task) == short
    assert short[0]["share", -1][2] == 1
    assert short[0]["generate", -1][2] == "drained"
    assert short[1:] == ("(3,)", ["file:///table"])
