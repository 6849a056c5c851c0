"""TriggerDagRunOperator, SubDagOperator, and Airflow's calls that find and start runs."""

import asyncio
from datetime import timedelta

import pytest

from support.project import finish, reasons, states, utc
from tideloop.engine import DAG, Engine, task
from tideloop.operators import EmptyOperator, SubDagOperator, TriggerDagRunOperator


def child(body=lambda: None):
    with DAG("child") as dag:
        task(body, task_id="work")()
    return dag


def parent(kind=TriggerDagRunOperator, **options):
    with DAG("parent") as dag:
        kind(task_id="start", **{"trigger_dag_id": "child"} | options)
    return dag


async def test_waiting_takes_no_slot_and_survives_a_restart(home):
    dags = [parent(wait_for_completion=True, conf={"from": "{{ dag.dag_id }}"}), child()]
    async with Engine(home, dags, parallelism=1) as engine:
        await engine.pause("child")
        run = await engine.trigger("parent")
        await engine.wait_for_task(run, "start", "deferred")
    async with Engine(home, dags, parallelism=1) as engine:
        await engine.unpause("child")
        assert (await engine.wait(run)).state == "success"
        [made] = await engine.runs("child")
        assert (made.conf, made.run_id) == (
            {"from": "parent"},
            await engine.xcom(run, "start", "trigger_run_id"),
        )


@pytest.mark.parametrize(
    ("options", "state", "calls"),
    [
        ({}, "failed", 1),
        ({"skip_when_already_exists": True}, "skipped", 1),
        ({"reset_dag_run": True}, "success", 2),
    ],
)
async def test_a_run_that_exists(home, options, state, calls):
    made = []
    dags = [
        parent(logical_date="2024-01-01", wait_for_completion=True, **options),
        child(lambda: made.append(1)),
    ]
    async with Engine(home, dags) as engine:
        await finish(engine, "parent")
        assert await states(engine, await finish(engine, "parent")) == {"start": state}
        assert [run.logical_date for run in await engine.runs("child")] == [utc(2024, 1, 1)]
    assert len(made) == calls


async def test_the_note_goes_on_the_run_that_is_started(home):
    async with Engine(home, [parent(trigger_run_id="r", note="For the audit"), child()]) as engine:
        await finish(engine, "parent")
        assert (await engine._services.history.run_record(("child", "r"))).note == "For the audit"


@pytest.mark.parametrize(("durable", "runs"), [(None, 1), (False, 2)])
async def test_a_retry_takes_up_the_run_that_was_started(home, durable, runs):
    class FailsAfter(TriggerDagRunOperator):
        def execute(self, context):
            super().execute(context)
            assert context["ti"].try_number == 2

    options = {"wait_for_completion": True, "retries": 1, "retry_delay": 0, "durable": durable}
    async with Engine(home, [parent(FailsAfter, **options), child()]) as engine:
        run = await finish(engine, "parent")
        assert (run.state, len(await engine.attempts(run, "start"))) == ("success", 2)
        assert len(await engine.runs("child")) == runs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trigger_dag_id": "chlid"}, "Did you mean 'child'"),
        ({"conf": "{oops"}, "must be a JSON object"),
        ({"conf": [1]}, "must be a JSON object"),
        ({"logical_date": "soon"}, "is no time"),
        ({"wait_for_completion": True}, "ended in failed"),
    ],
)
async def test_a_trigger_that_goes_wrong_says_why(home, options, message):
    async with Engine(home, [parent(**options), child(lambda: 1 / 0)]) as engine:
        assert message in (await reasons(engine, await finish(engine, "parent")))["start"]


async def test_a_subdag_retries_what_failed_and_is_cleared_with_its_parent(home):
    calls = []

    async def work(ti):
        calls.append(ti.task_id)
        assert calls != ["a", "b"]

    with DAG("d.part", schedule=timedelta(days=1), start_date=utc(2020, 1, 1)) as part:
        task(work, task_id="a")() >> task(work, task_id="b")()
    with DAG("d") as dag:
        SubDagOperator(task_id="part", subdag=part, retries=1, retry_delay=0) >> task(work, task_id="after")()

    async with Engine(home, [dag]) as engine, asyncio.timeout(60):
        run = await finish(engine, "d")
        assert calls == ["a", "b", "b", "after"]
        await engine.clear("d", ["part"], recursive=True)
        await engine.wait(run)
        assert calls[4:] == ["a", "b"]
        await engine.clear("d.part", ["b"], recursive=True)
        await engine.wait(run)
        assert calls[6:] == ["b", "after"]
        assert [each.logical_date for each in await engine.runs("d.part")] == [run.logical_date]


def test_a_subdag_must_be_named_for_its_task():
    with DAG("other") as part:
        EmptyOperator(task_id="a")
    with DAG("d"), pytest.raises(ValueError, match=r"must have the id 'd\.part'"):
        SubDagOperator(task_id="part", subdag=part)


async def test_airflows_database_calls_work_or_say_what_to_do(project):
    project.write("""
        from airflow.api.common.trigger_dag import trigger_dag
        from airflow.models import DagRun, Log, TaskInstance, XCom
        from airflow.operators.dagrun_operator import TriggerDagRunOperator
        from airflow.utils.session import provide_session

        with DAG("other", schedule="@daily", start_date=START, end_date=datetime(2024, 1, 2)) as other:
            value = PythonOperator(task_id="value", python_callable=lambda ds: ds)

        def order(context, run):
            run.payload = {"old": True}
            return run

        with DAG("d", schedule=None):
            @task
            @provide_session
            def read(session=None):
                runs = DagRun.find(dag_id="other", state="success", session=session)
                return [
                    [run.execution_date.day for run in runs],
                    [(ti.task_id, ti.state) for ti in runs[0].get_task_instances()],
                    XCom.get_one(execution_date=runs[1].execution_date, task_id="value", dag_id="other"),
                    TaskInstance(value, runs[0].execution_date).current_state(),
                    other.get_last_dagrun().run_id,
                    other.following_schedule(runs[0].execution_date).day,
                    trigger_dag("other", run_id="asked", conf='{"n": 1}').conf,
                ]

            @task
            @provide_session
            def query(session=None):
                return session.query(DagRun).filter(DagRun.dag_id == "d").count()

            read() >> TriggerDagRunOperator(task_id="old", trigger_dag_id="other", python_callable=order)
            query()
            PythonOperator(task_id="table", python_callable=lambda: Log("event"))
    """)
    async with project.engine() as engine:
        await engine.wait_until_idle()
        run = await finish(engine, "d")
        found = await reasons(engine, run)
        assert found.keys() == {"table"}
        assert await engine.xcom(run, "read") == [
            [1, 2],
            [["value", "success"]],
            "2024-01-02",
            "success",
            "scheduled__2024-01-02T00:00:00+00:00",
            2,
            {"n": 1},
        ]
        assert (await engine.runs("other"))[0].conf == {"old": True}
        assert await engine.xcom(run, "query") == 1
    assert "`tideloop db clean`" in found["table"]
