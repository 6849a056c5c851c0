"""The short way for a plain async task gives exactly what the long way does."""

import sys
from datetime import date

import pytest

from support.project import finish
from tideloop.engine import DAG, Engine, get_current_context, task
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


def flow():
    with DAG("flow") as dag:

        @task
        async def give(index):
            return VALUES[index]

        @task
        async def take(*args, extra=None):
            return repr((args, extra))

        @task
        async def look(value, extra):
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
        async def end(code):
            sys.exit(code)

        @task(multiple_outputs=True)
        async def several():
            return {"a": 1}

        for index, constant in enumerate(VALUES[:-2]):
            take(give(index), constant, extra=constant)
        take(give(-1), extra=give(-2))
        look(give(1), extra="x")
        take.expand(extra=give(7))
        take(several()["a"])
        end(0)
        end(3)
    return dag


async def record(home):
    async with Engine(home, dags=[flow()]) as engine:
        ended = await finish(engine, "flow", run_id="r")
        return {
            (each.task_id, each.map_index): (
                each.state,
                each.reason,
                await engine.xcom(ended, each.task_id, map_index=each.map_index),
                (await engine.rendered_fields(ended, each.task_id, map_index=each.map_index)).fields,
            )
            for each in await engine.task_instances(ended)
        }, await engine.xcom(ended, "end__1", key="seen")


async def test_both_ways_leave_the_same_record(tmp_path, mocker):
    spy = mocker.spy(run, "_call_plainly")
    short = await record(tmp_path / "short")
    assert 15 < spy.call_count < len(short[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "plain_call", lambda task, order: None)
        assert await record(tmp_path / "long") == short
    assert short[1] == "(3,)"
