"""Deadline alerts."""

from datetime import timedelta

import pytest

from support.project import finish, soon
from tideloop.engine import DAG, Engine, sleep, task
from tideloop.engine.authoring.deadlines import AsyncCallback, DeadlineAlert, DeadlineReference, SyncCallback

pytestmark = pytest.mark.anyio
MINUTE = timedelta(minutes=1)


def timed(*alerts):
    with DAG("timed", deadline=alerts) as dag:

        @task
        async def work(dag_run):
            await sleep(dag_run.conf["minutes"] * MINUTE)

        work()
    return dag


async def test_each_kind_of_deadline_fires_once_and_only_if_it_is_missed(home, clock):
    told = []

    async def tell(kind, context):
        told.append((kind, context["dag_run"]["dag_run_id"], context["deadline"]["deadline_time"]))

    def alert(name, reference, minutes):
        return DeadlineAlert(reference, minutes * MINUTE, AsyncCallback(tell, {"kind": name}), name)

    start = clock.now()
    dag = timed(
        alert("queued", DeadlineReference.DAGRUN_QUEUED_AT, 10),
        alert("logical", DeadlineReference.DAGRUN_LOGICAL_DATE, 12),
        alert("fixed", DeadlineReference.FIXED_DATETIME(start + 60 * MINUTE), -40),
        alert("average", DeadlineReference.AVERAGE_RUNTIME(max_runs=1), 1),
    )
    async with Engine(home, [dag], clock=clock) as engine:
        quick = await engine.trigger("timed", {"minutes": 5}, run_id="quick", logical_date=start)
        await clock.advance(5 * MINUTE)
        assert {each.state for each in await engine.deadlines(quick)} == {"met"}
        slow = await engine.trigger("timed", {"minutes": 99}, run_id="slow", logical_date=start + MINUTE)
        await clock.advance(7 * MINUTE)
        assert told == [("average", "slow", start + 11 * MINUTE)]
        await engine.mark_run(slow, "failed")

    for _ in range(2):
        async with Engine(home, [dag], clock=clock) as engine:
            await clock.advance(30 * MINUTE)
            assert {each.state for each in await engine.deadlines(slow)} == {"missed"}
    later = [("logical", 13), ("queued", 15), ("fixed", 20)]
    assert told[1:] == [(kind, "slow", start + minutes * MINUTE) for kind, minutes in later]


async def test_a_clear_moves_a_deadline_that_counts_from_the_queue(home, clock):
    told = []
    dag = timed(
        DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, 10 * MINUTE, SyncCallback(lambda: told.append(1)))
    )
    async with Engine(home, [dag], clock=clock) as engine:
        run = await finish(engine, "timed")
        assert run.state == "failed"
        await clock.advance(8 * MINUTE)
        await engine.clear("timed", run_id=run.run_id)
        await clock.advance(8 * MINUTE)
        assert told == []
        await clock.advance(3 * MINUTE)
        assert told == [1]


async def test_an_airflow_file_has_its_own_reference_a_variable_and_notifiers(project):
    project.write("""
        from airflow.sdk import (
            DAG, AsyncCallback, BaseDeadlineReference, BaseNotifier, DeadlineAlert, DeadlineReference,
            SyncCallback, deadline_reference,
        )
        from airflow.sdk.definitions.deadline import VariableInterval

        @deadline_reference()
        class Closing(BaseDeadlineReference):
            required_kwargs = {"run_id"}
            def _evaluate_with(self, *, session, run_id):
                return datetime.fromisoformat(run_id)

        class Say(BaseNotifier):
            template_fields = ("text",)
            def __init__(self, text, **kwargs):
                super().__init__(**kwargs)
                self.text = text
            def notify(self, context):
                note(self.text)

        text = "{{ dag_run.dag_id }} {{ dag_run.conf.n }} {{ deadline.deadline_time.year }}"
        past = DeadlineReference.FIXED_DATETIME(START)
        with DAG("late", deadline=[
            DeadlineAlert(DeadlineReference.Closing, timedelta(days=1), AsyncCallback(Say, {"text": text})),
            DeadlineAlert(past, VariableInterval("grace"), SyncCallback(Say, {"text": text})),
            DeadlineAlert(past, VariableInterval("absent"), SyncCallback(Say, {"text": "never"})),
        ]):
            BashOperator(task_id="t", bash_command="true")
    """)
    async with project.engine() as engine:
        await engine.set_variable("grace", "-5")
        run = await finish(engine, "late", {"n": 4}, run_id="2020-12-31")
        await soon(lambda: len(project.trace()) == 2)
        await engine.wait_until_idle()
        assert sorted(project.trace()) == ["late 4 2021", "late 4 2023"]
        assert [each.state for each in await engine.deadlines(run)] == ["missed", "missed"]
