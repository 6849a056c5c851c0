"""Tasks and callbacks that change runs, where Tideloop promises more than tests/surface can compare with Airflow."""

import asyncio
import copy
import json
import pickle

import pytest

from support.project import finish, reasons, states, utc
from tideloop.engine import DAG, Engine, Param, sleep, task
from tideloop.engine.authoring.host import wait_for
from tideloop.engine.model.query import Query

pytestmark = pytest.mark.anyio


async def test_a_state_that_a_task_sets_on_itself_waits_for_its_end(project):
    project.write("""
        with DAG("d", schedule=None, on_failure_callback=lambda context: note("run failed")):
            @task(retries=3, on_failure_callback=lambda context: note("called back", context["ti"].try_number))
            def stop_all(dag_run):
                for ti in dag_run.get_task_instances():
                    ti.set_state("failed" if ti.task_id == "stop_all" else "skipped")
                note("went on")

            stop_all() >> task(lambda: note("ran"), task_id="then", trigger_rule="all_done")()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await states(engine, run) == {"stop_all": "failed", "then": "skipped"}
        assert (await reasons(engine, run))["stop_all"] == "The task set its own state to failed."
        [entry] = (await engine._services.search.search_audit(Query())).items
    assert project.trace() == ["went on", "called back 1"]
    assert (entry.owner, entry.via, entry.event, entry.task_id) == ("d.stop_all", "task", "mark_task", "then")


@pytest.mark.parametrize(("seconds", "seen"), [(2, "success"), (3600, "running")])
async def test_what_a_skip_frees_waits_a_moment_for_the_task_that_skipped(home, clock, seconds, seen):
    with DAG("d") as dag:

        @task(executor="thread")
        def decide(dag_run):
            dag_run.get_task_instance("publish").set_state("skipped")
            wait_for(sleep(seconds))

        @task(trigger_rule="all_done", executor="thread")
        def look(dag_run):
            return dag_run.get_task_instance("decide").state

        decide() >> task(lambda: None, task_id="publish", executor="thread")() >> look()

    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(6)
        assert await engine.xcom(run, "look") == seen
        await clock.advance(seconds)


async def test_a_task_that_goes_on_after_setting_its_own_state_is_stopped(home, clock):
    with DAG("d") as dag:

        @task
        async def lingers(ti):
            ti.set_state("skipped")
            await sleep(3600)

        lingers()

    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(4)
        assert await states(engine, run) == {"lingers": "running"}
        await clock.advance(2)
        assert await states(engine, run) == {"lingers": "skipped"}


async def test_a_retry_callback_that_clears_its_own_task_still_runs_out_of_retries(project):
    project.write("""
        def clear_all(context):
            context["dag"].clear(start_date=context["logical_date"])

        with DAG("d", schedule=None):
            task(lambda: note("first"), task_id="first")() >> BashOperator(
                task_id="broken", bash_command="exit 1", retries=1, retry_delay=0, on_retry_callback=clear_all
            )
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert {each.task_id: each.try_number for each in await engine.task_instances(run)} == {
            "first": 2,
            "broken": 2,
        }
    assert run.state == "failed"


async def test_a_task_repairs_another_dags_runs(project):
    project.write("""
        from airflow.api.common.mark_tasks import set_dag_run_state_to_success
        from airflow.models import DagRun
        from airflow.models.taskinstance import clear_task_instances
        from airflow.utils.session import create_session

        with DAG("other", schedule="@daily", start_date=START, end_date=datetime(2024, 1, 4)) as other:
            @task(pool_slots=2)
            def load(ti, dag_run):
                assert ti.try_number > 1
                return dag_run.clear_number

            load()

        with DAG("d", schedule=None):
            @task
            def repair():
                cleared, forgiven, marked, passed = DagRun.find("other")
                [ti] = cleared.get_task_instances(state="failed")
                clear_task_instances([ti])
                forgiven.get_task_instance("load").set_state("success")
                set_dag_run_state_to_success(dag=other, run_id=marked.run_id, commit=True)
                passed.set_state("success")
                with create_session() as session:
                    session.merge(passed)
                return [ti.state, ti.pool_slots, passed.state]

            @task
            def bad_state(dag_run):
                dag_run.get_task_instance("repair").set_state("deferred")

            repair() >> bad_state()
    """)
    async with project.engine() as engine:
        await engine.wait_until_idle()
        run = await finish(engine, "d")
        await engine.wait_until_idle()
        assert await engine.xcom(run, "repair") == [None, 2, "success"]
        assert "A task cannot be set to deferred" in (await reasons(engine, run))["bad_state"]
        others = (await engine.runs("other"))[::-1]
        assert [(each.state, (await states(engine, each))["load"]) for each in others] == [
            ("success", "success"),
            ("failed", "success"),
            ("success", "success"),
            ("success", "failed"),
        ]
        assert await engine.xcom(others[0], "load") == 1


async def test_a_runs_callback_changes_its_run(project):
    project.write("""
        from airflow.utils.session import provide_session

        @provide_session
        def judge(context, session=None):
            context["ti"].xcom_push("verdict", "too few rows")
            context["dag_run"].set_state("failed")
            note(session.merge(context["dag_run"]).state)

        with DAG("d", schedule=None, on_success_callback=judge):
            task(lambda: None, task_id="load")()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        await engine.wait_until_idle()
        assert [each.state for each in await engine.runs("d")] == ["failed"]
        assert await states(engine, run) == {"load": "success"}
        assert await engine.xcom(run, "load", "verdict") == "too few rows"
    assert project.trace() == ["failed"]


async def test_a_template_that_is_only_looked_at_changes_nothing(project):
    project.write("""
        with DAG("d", schedule=None):
            BashOperator(task_id="t", bash_command="echo {{ dag.clear() if ti.state == 'success' }}")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert "cannot start or change a run" in (await engine.rendered_fields(run, "t", preview=True)).error
        assert [each.try_number for each in await engine.task_instances(run)] == [1]


async def test_an_async_task_is_told_to_steer_from_a_thread(home):
    with DAG("d") as dag:

        @task
        async def steer(dag_run):
            later = dag_run.get_task_instance("later")
            with pytest.raises(Exception, match=r"asyncio\.to_thread"):
                later.set_state("skipped")
            return await asyncio.to_thread(later.set_state, "skipped")

        steer() >> task(lambda: None, task_id="later")()

    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert await states(engine, run) == {"steer": "success", "later": "skipped"}


async def test_the_context_is_a_dict_whatever_has_been_read_of_it(home):
    seen = []

    def look(context):
        assert "ts" not in dict.keys(context)  # nothing has asked for it yet
        copies = [dict(context), {**context}, context | {}, {} | context, context.copy(), copy.copy(context)]
        seen.extend(copies)
        assert all(type(each) is dict and each == context and not context != each for each in copies)  # noqa: SIM202
        assert json.loads(json.dumps(context, default=repr)).keys() == set(context)
        assert copy.deepcopy(context)["ti"].key == context["ti"].key
        assert pickle.loads(pickle.dumps(context["var"]))["value"].get("nope", 1) == 1
        assert context.pop("ds") == "2024-01-02"
        assert (context.get("ds"), context.pop("ds", 0), len(context)) == (None, 0, len(copies[0]) - 1)

    with DAG("d") as dag:
        task(lambda: None, task_id="t", pre_execute=look)()

    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d", logical_date=utc(2024, 1, 2))
        assert await reasons(engine, run) == {}
    assert {each["ts"] for each in seen} == {"2024-01-02T00:00:00+00:00"}


async def test_a_callback_gets_the_params_that_failed_its_task(home):
    seen = []
    with DAG("d") as dag:
        checked = {"size": Param(1, type="integer")}
        task(
            lambda: None,
            task_id="t",
            params=checked,
            on_failure_callback=lambda c: seen.append({**c}["params"]),
        )()

    async with Engine(home, [dag]) as engine:
        assert (await finish(engine, "d", {"size": "large"})).state == "failed"
    assert seen == [{"size": "large"}]


async def test_a_sensor_knows_how_often_it_was_rescheduled(project):
    project.write("""
        from airflow.sdk import DAG
        with DAG("d"):
            @task.sensor(mode="reschedule", poke_interval=0.01)
            def third(ti, task_reschedule_count, **context):
                first = ti.get_first_reschedule_date({"task_reschedule_count": task_reschedule_count})
                note(task_reschedule_count, first == ti.start_date)
                return task_reschedule_count == 2

            third()
    """)
    async with project.engine() as engine:
        assert (await finish(engine, "d")).state == "success"
    assert project.trace() == ["0 False", "1 True", "2 True"]


async def test_a_trigger_asks_about_its_task_and_run(project):
    project.write(
        """
        import asyncio
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
        from airflow.triggers.base import BaseTrigger, TriggerEvent

        class Asks(BaseTrigger):
            def serialize(self):
                return "asking.Asks", {}

            async def run(self):
                ti = self.task_instance
                found = await asyncio.to_thread(RuntimeTaskInstance.get_task_states, ti.dag_id, run_ids=[ti.run_id])
                yield TriggerEvent([str(found[ti.run_id][ti.task_id]), ti.xcom_pull("t", key="job")])
        """,
        "asking.py",
        prelude="",
    )
    project.write("""
        from airflow.models import BaseOperator
        from asking import Asks

        class Defers(BaseOperator):
            def execute(self, context):
                context["ti"].xcom_push("job", 7)
                self.defer(trigger=Asks(), method_name="done", kwargs={"size": 1})

            def done(self, context, event, size):
                return [*event, context["ti"].next_method, context["ti"].next_kwargs]

        with DAG("d", schedule=None):
            Defers(task_id="t")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "t") == ["deferred", 7, "done", {"size": 1}], await reasons(engine, run)


async def test_outlets_that_a_task_adds_as_it_runs_make_events(project):
    project.write("""
        from airflow.datasets import Dataset, DatasetAlias
        with DAG("d", schedule=None):
            @task
            def build(task, outlet_events):
                task.outlets.append(DatasetAlias("models"))
                outlet_events["models"].add(Dataset("s3://db/orders"), {"rows": 3})

            build()
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
        assert [(event.uri, event.extra) for event in await engine.asset_events()] == [
            ("s3://db/orders", {"rows": 3})
        ]
