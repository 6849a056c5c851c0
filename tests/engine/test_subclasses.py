"""Subclasses of Airflow's classes, as a running engine treats them."""

from datetime import timedelta

import pytest

from support.project import finish, reasons, states, utc
from tideloop.engine import DAG, AirflowException, BaseOperator, Engine, task
from tideloop.operators import BashOperator, EmptyOperator
from tideloop.sensors import DateTimeSensor, ExternalTaskSensor, PythonSensor, TimeDeltaSensor


async def test_a_task_sees_the_params_of_its_dag_and_run(project):
    project.write("""
        from airflow.models import BaseOperator
        class Export(BaseOperator):
            def execute(self, context):
                return [self.params["stage"], self.params["table"], self.params["day"]]
        with DAG("d", schedule=None, params={"stage": "prod", "day": 1}):
            Export(task_id="export", params={"table": "orders"})
            BashOperator(task_id="echo", bash_command="echo {{ task.params.stage }}")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d", {"day": 2})
        assert await engine.xcom(run, "export") == ["prod", "orders", 2]
        assert await engine.xcom(run, "echo") == "prod"


async def test_a_subclass_may_use_the_names_of_the_other_airflow(project):
    project.write("""
        class Own(PythonOperator):
            def __init__(self, **kwargs):
                super().__init__(**kwargs)
                self.marker = self.is_async = self.is_mapped = self.retry_policy = self.default_args = "mine"
        class OwnDag(DAG):
            dialect = configure = "postgres"
        with OwnDag("d", schedule=None, access_control={"analysts": {"can_read"}}):
            Own(task_id="own", python_callable=lambda task: task.is_async)
    """)
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "own") == "mine"


async def test_a_mapped_subclass_is_constructed_in_its_dag(project):
    project.write("""
        from airflow.models import BaseOperator
        class Copy(BaseOperator):
            template_fields = ("source",)
            def __init__(self, *, source, table, region, **kwargs):
                super().__init__(**kwargs)
                self.source, self.seen = source, [table, region, self.dag.dag_id, self.params["stage"]]
            def execute(self, context):
                return [self.source, *self.seen]
        with DAG("d", schedule=None, default_args={"region": "eu"}, params={"stage": "prod"}):
            source = task(lambda: "lake", task_id="source")()
            Copy.partial(task_id="copy", source=source).expand(table=["a", "b"])
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "copy", map_index=1) == ["lake", "b", "eu", "d", "prod"]


async def test_a_task_may_start_at_its_trigger_and_have_no_execute(project):
    project.write("""
        from airflow.models import BaseOperator
        from airflow.triggers.base import StartTriggerArgs
        class Waits(BaseOperator):
            start_from_trigger = True
            start_trigger_args = StartTriggerArgs(
                trigger_cls="airflow.triggers.temporal.TimeDeltaTrigger",
                trigger_kwargs={"delta": timedelta(0)},
                next_method="done",
                next_kwargs={"word": "resumed"},
            )
            def done(self, context, event, word):
                return word
        with DAG("d", schedule=None):
            Waits(task_id="waits")
    """)
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "waits") == "resumed"


async def test_a_function_in_a_templated_field_gives_the_value(project):
    project.write("""
        with DAG("d", schedule=None):
            BashOperator(task_id="echo", bash_command=lambda context, jinja_env: f"echo {context['dag'].dag_id}")
    """)
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "echo") == "d"


@pytest.mark.parametrize("executor", ["process", "thread"])
async def test_operators_execute_inside_tasks_and_callbacks(project, executor):
    project.write(f"""
        from airflow.sensors.date_time import DateTimeSensor
        from airflow.sensors.python import PythonSensor
        async def five():
            return 5
        def alert(context):
            note(BashOperator(task_id="inner", bash_command="echo alerted").execute(context))
        with DAG("d", schedule=None):
            @task(executor="{executor}", on_failure_callback=alert)
            def outer(**context):
                note("began")
                answers = iter([False, False, True])
                sensor = PythonSensor(
                    task_id="s", python_callable=lambda: next(answers), poke_interval=0, mode="reschedule"
                )
                note(sensor.execute(context), DateTimeSensor(task_id="t", target_time=START).poke(context))
                note(PythonOperator(task_id="p", python_callable=five).execute(context))
                raise ValueError
            outer()
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
    assert project.trace() == ["began", "None True", "5", "alerted"]


async def test_async_code_awaits_an_operator(home):
    async def ready():
        return True

    with DAG("d") as dag:

        @task
        async def outer(**context):
            await PythonSensor(task_id="s", python_callable=ready).execute(context)
            return await DateTimeSensor(task_id="t", target_time=utc(2020, 1, 1)).poke(context)

        outer()
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "d"), "outer") is True


async def test_a_sensor_for_another_dag_may_choose_its_dates_and_count(home, clock):
    class Yesterday(ExternalTaskSensor):
        def _get_dttm_filter(self, context):
            return [context["logical_date"] - timedelta(days=1)]

    class AnyOfTwoDays(ExternalTaskSensor):
        def get_count(self, dttm_filter, session, states):
            return super().get_count([dttm_filter[0], dttm_filter[0] - timedelta(days=1)], session, states)

    with DAG("other") as other:
        EmptyOperator(task_id="load")
    with DAG("d") as dag:
        for kind in (Yesterday, AnyOfTwoDays, ExternalTaskSensor):
            kind(task_id=kind.__name__, external_dag_id="other", external_task_id="load", timeout=0)
    async with Engine(home, [other, dag], clock=clock) as engine:
        await finish(engine, "other", logical_date=utc(2024, 1, 1))
        run = await finish(engine, "d", logical_date=utc(2024, 1, 2))
        assert await states(engine, run) == {
            "Yesterday": "success",
            "AnyOfTwoDays": "success",
            "ExternalTaskSensor": "failed",
        }


async def test_a_deferrable_sensor_ends_in_the_subclasss_execute_complete(home, clock):
    class Tells(TimeDeltaSensor):
        def execute_complete(self, context, event=None):
            return (event - context["data_interval_end"]).total_seconds()

    class Objects(Tells):
        def execute_complete(self, context, event=None):
            raise AirflowException("Too late.")

    with DAG("d") as dag:
        Tells(task_id="tells", delta="{{ 1 + 1 }}", deferrable=True)
        Objects(task_id="soft", delta=timedelta(minutes=1), deferrable=True, soft_fail=True)
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d", logical_date=utc(2024, 6, 1, 12))
        await clock.advance(timedelta(minutes=3))
        assert await states(engine, await engine.wait(run)) == {"tells": "success", "soft": "skipped"}
        assert await engine.xcom(run, "tells") == 120


async def test_an_attempt_changes_only_its_own_outlets(home):
    class Appends(BaseOperator):
        async def execute(self, context):
            self.outlets.append("table")
            return self.outlets

    with DAG("d") as dag:
        Appends(task_id="t")
    async with Engine(home, [dag]) as engine:
        assert [await engine.xcom(await finish(engine, "d"), "t") for _ in range(2)] == [["table"], ["table"]]


async def test_a_task_that_forbids_nested_calls_still_runs(home):
    with DAG("d") as dag:
        BashOperator(task_id="t", bash_command="echo ran", allow_nested_operators=False)
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "t") == "ran", await reasons(engine, run)


async def test_what_is_assigned_after_construction_takes_effect(home, clock):
    with DAG("d", start_date=utc(2024, 5, 30), catchup=True) as dag:
        sensor = DateTimeSensor(task_id="t", target_time=utc(2030, 1, 1))
    dag.schedule_interval = "@daily"
    dag.params = {"stage": "prod"}
    sensor.poke = lambda context: context["params"]["stage"] == "prod"
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        assert [run.state for run in await engine.runs("d")] == ["success", "success"]


def test_the_log_takes_structlogs_keywords(caplog):
    log = EmptyOperator(task_id="t").log
    log.bind(job=7).warning("%d%% done", 50, share="1%")
    assert [(record.getMessage(), record.filename) for record in caplog.records] == [
        ("50% done job=7 share='1%'", "test_subclasses.py")
    ]
