"""Manual runs that wait for their `run_after`, and triggers that meet an existing run."""

import asyncio
from datetime import timedelta
from uuid import UUID

import pytest

from support.project import finish, utc
from tideloop.engine import DAG, Engine, VirtualClock, task
from tideloop.engine.model.errors import AlreadyExists

NOW = utc(2024, 1, 1, 0, 30)
HOUR = timedelta(hours=1)


def one_at_a_time(**options):
    with DAG("d", max_active_runs=1, **options) as dag:

        @task
        async def work():
            pass

        work()
    return dag


async def test_a_run_waits_for_its_time_across_a_restart_and_holds_no_place(tmp_path):
    clock = VirtualClock(NOW)
    dag = one_at_a_time(schedule="@hourly", start_date=NOW)
    async with Engine(tmp_path, dags=[dag], clock=clock) as engine:
        later = await engine.trigger("d", run_after=NOW + 4 * HOUR)
        assert later.run_after == later.logical_date == NOW + 4 * HOUR
        assert (await finish(engine, "d")).state == "success"
        await clock.advance(2 * HOUR)
        assert any(run.run_type == "scheduled" and run.state == "success" for run in await engine.runs("d"))
        assert "run_after, 2024-01-01T04:30:00+00:00" in await engine.why_task(later, "work")
        assert f"{later.run_id} waits for its run_after" in await engine.why_dag("d")
    async with Engine(tmp_path, dags=[dag], clock=clock) as engine:
        await clock.advance(HOUR)
        assert (await engine.find_run("d", later.run_id)).state == "queued"
        await clock.advance(HOUR)
        assert (await engine.wait(later)).started_at == NOW + 4 * HOUR


async def test_a_waiting_run_can_be_marked_or_deleted_and_one_that_is_due_starts(tmp_path):
    clock = VirtualClock(NOW)
    async with Engine(
        tmp_path, dags=[one_at_a_time(schedule="@hourly", start_date=NOW)], clock=clock
    ) as engine:
        marked, deleted = [await engine.trigger("d", run_after=NOW + HOUR) for _ in range(2)]
        await engine.mark_run(marked, "failed")
        await engine.delete_run(deleted)
        assert (await finish(engine, "d", run_after=NOW - HOUR)).state == "success"
        await clock.advance(2 * HOUR)
        assert (await engine.find_run("d", marked.run_id)).state == "failed"
        assert "scheduled" in {run.run_type for run in await engine.runs("d")}


async def test_the_loser_of_two_triggers_finds_the_run(tmp_path):
    async with Engine(tmp_path, dags=[one_at_a_time()]) as engine:

        async def trigger_or_find():
            try:
                return await engine.trigger("d", run_id="x")
            except AlreadyExists:
                return await engine.find_run("d", "x")

        assert [run.run_id for run in await asyncio.gather(trigger_or_find(), trigger_or_find())] == [
            "x",
            "x",
        ]
        both = [engine.trigger("d", {"n": n}, run_id="y", logical_date=NOW, exist_ok=True) for n in (1, 2)]
        assert [run.conf for run in await asyncio.gather(*both)] == [{"n": 1}, {"n": 1}]
        assert (await engine.trigger("d", logical_date=NOW, exist_ok=True)).run_id == "y"
        with pytest.raises(AlreadyExists, match="already has a run at"):
            await engine.trigger("d", run_id="z", logical_date=NOW, exist_ok=True)


async def test_a_task_and_the_cli_trigger_for_later(project):
    project.write(
        """
        from airflow.api.common.trigger_dag import trigger_dag
        from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
        from airflow.sdk import DAG, task
        with DAG("child") as child:
            BashOperator(task_id="work", bash_command="true")
        with DAG("d"):
            TriggerDagRunOperator(task_id="operator", trigger_dag_id="child", run_after="2099-01-01T00:00:00+00:00")
            task(lambda: trigger_dag("child", run_after=datetime(2099, 1, 2)) and None, task_id="function")()
            @task
            def create(dag=None):
                run_id = "manual__2099-01-04T00:00:00+00:00"
                child.create_dagrun(state="queued", run_id=run_id, run_after=datetime(2099, 1, 4))
            create()
        """
    )
    async with project.engine() as engine:
        assert (await finish(engine, "d")).state == "success"
        await asyncio.to_thread(project.cli, "dags", "trigger", "child", "--run-after", "2099-01-03")
        await engine.wait_until_idle()
        runs = sorted(
            (run.run_id, run.run_after, run.logical_date, run.state) for run in await engine.runs("child")
        )
    assert runs == [
        (f"manual__2099-01-0{day}T00:00:00+00:00", utc(2099, 1, day), None, "queued") for day in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize("order_id", [0, UUID(int=7)])
async def test_an_id_may_be_a_number_or_a_uuid_and_run_after_a_delay(tmp_path, order_id):
    clock = VirtualClock(NOW)
    async with Engine(tmp_path, [one_at_a_time()], clock=clock), Engine(tmp_path, clock=clock) as follower:
        run = await follower.trigger("d", run_id=order_id, run_after=HOUR)
        assert (run.run_id, run.run_after) == (str(order_id), NOW + HOUR)
        assert await follower.trigger("d", run_id=str(order_id), exist_ok=True) == run
        assert await follower.find_run("d", order_id) == run
        async with follower.events(("d", order_id)) as events:
            await clock.advance(HOUR)
            assert [event.state async for event in events][-1] == "success"
        assert (await follower.wait(("d", order_id))).started_at == NOW + HOUR
