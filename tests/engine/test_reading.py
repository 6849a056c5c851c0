"""Runs, task instances and logs look the same by whichever way they are read."""

import asyncio
from typing import get_args

import pytest

from support.project import utc
from tideloop.engine import DAG, Engine, TaskState, task
from tideloop.engine.model import query_fields as fields
from tideloop.engine.model.query import Query
from tideloop.engine.model.views import RunInfo, TaskInfo
from tideloop.engine.service.engine import services_of

pytestmark = pytest.mark.anyio


def as_view(details, view):
    return view(*(getattr(details, name) for name in view.__struct_fields__))


async def test_a_search_gives_the_same_run_and_tries_as_the_engine_does(home):
    with DAG("d", dag_display_name="The DAG") as dag:

        @task(retries=1, retry_delay=0)
        async def flaky(ti):
            assert ti.try_number == 2

        flaky()

    async with Engine(home, [dag]) as engine:
        history = services_of(engine).history
        run = await engine.wait(await engine.trigger("d", {"size": 3}, logical_date=utc(1969, 7, 20)))
        await services_of(engine).runs.set_note(run, "It always fails once.", "flaky")

        [found] = (await history.search_runs(fields.RunQuery())).items
        assert [as_view(found, RunInfo)] == [run] == await engine.runs("d")
        assert (found.dag_name, found.conf, found.date) == ("The DAG", {"size": 3}, utc(1969, 7, 20))

        tries = await history.find_tries(run, "flaky", -1)
        assert [as_view(each, TaskInfo) for each in tries] == await engine.attempts(run, "flaky")
        assert [each.state for each in tries] == ["up_for_retry", "success"]
        assert (await history.search_tasks(fields.TaskQuery())).items == tries[1:]
        assert await history.named_tasks([("d", run.run_id, "flaky", -1)]) == tries[1:]
        assert tries[1].note == "It always fails once."


async def test_a_task_that_waits_for_a_slot_is_scheduled_to_every_reader(home):
    release = asyncio.Event()
    with DAG("d", max_active_tasks=1) as dag:

        async def hold():
            await release.wait()

        task(hold, task_id="first", priority_weight=9)()
        task(hold, task_id="second")() >> task(hold, task_id="third")()

    async with Engine(home, [dag]) as engine:
        services = services_of(engine)
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "first", TaskState.RUNNING)
        expected = {"first": "running", "second": "scheduled", "third": None}

        assert {each.task_id: each.state for each in await engine.task_instances(run)} == expected
        found = (await services.history.search_tasks(fields.TaskQuery())).items
        assert {each.task_id: each.state for each in found} == expected
        for task_id, state in expected.items():
            page = await services.history.search_tasks(fields.TaskQuery().also("state", "in", [state]))
            assert page.items == [await services.history.find_task(run, task_id, -1)]
        [column] = await services.overview.columns([found[0].run])
        assert column.states == expected | {"third": "none"}
        release.set()


async def test_every_field_that_a_query_may_name_can_be_searched_by(home):
    with DAG("d") as dag:

        @task
        async def answer():
            return 42

        answer()

    async with Engine(home, [dag]) as engine:
        services = services_of(engine)
        await engine.wait(await engine.trigger("d"))
        searches = {
            fields.RunField: services.history.search_runs,
            fields.TaskField: services.history.search_tasks,
            fields.XComField: lambda query: services.search.search_xcoms(query, 10),
            fields.AuditField: services.search.search_audit,
            fields.AssetEventField: lambda query: services.search.search_asset_events(None, query),
            fields.DagField: services.directory.search_dags,
        }
        for names, search in searches.items():
            for name in get_args(names):
                assert (await search(Query().also(name, "in", ["no such value"]))).total == 0, name


@pytest.mark.parametrize("follows", [False, True])
async def test_a_log_is_read_from_any_offset(home, follows):
    with DAG("d") as dag:

        @task
        async def greet():
            print("Grüße")

        greet()

    async with Engine(home, [dag]) as leader, Engine(home, [dag]) as follower:
        logs = services_of(follower if follows else leader).logs
        run = await leader.wait(await leader.trigger("d"))
        log = await logs.find_log(run, "greet")
        written = "Grüße\n".encode()

        assert log.try_number == 1
        assert (await logs.read_log(log)).data == written
        middle = await logs.read_log(log, 3, 2)
        assert (middle.data, middle.end, middle.size) == (written[3:5], 5, len(written))
        beyond = await logs.read_log(log, 1000)
        assert (beyond.data, beyond.start) == (b"", len(written))
        assert (await logs.read_log(await logs.find_log(run, None))).size == 0
