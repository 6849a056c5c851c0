"""DAGs whose tasks and callbacks change their own run. Only Airflow 2 lets them. What counts is how each run ends."""

from datetime import UTC, datetime, timedelta

from airflow import DAG
from airflow.api.common import mark_tasks
from airflow.exceptions import AirflowException
from airflow.models import DagModel, XCom
from airflow.models.taskinstance import clear_task_instances
from airflow.operators.python import PythonOperator
from airflow.utils.session import create_session
from runtime_notes import ask

START = datetime(2024, 1, 1, tzinfo=UTC)
LATER = datetime(2024, 2, 1, tzinfo=UTC)


def nothing():
    return "value"


def fail():
    raise ValueError("broken")


def fail_once(ti):
    if ti.try_number == 1:
        fail()


def chain(dag_id, first=nothing, steer=nothing, **options):
    """first >> steer >> next >> last, where the options are those of `steer`."""
    with DAG(dag_id, schedule="@once", start_date=START, catchup=True):
        (
            PythonOperator(task_id="first", python_callable=first)
            >> PythonOperator(task_id="steer", python_callable=steer, trigger_rule="all_done", **options)
            >> PythonOperator(task_id="next", python_callable=nothing)
            >> PythonOperator(task_id="last", python_callable=nothing, trigger_rule="none_failed")
        )


def skip_next(dag_run):
    later = dag_run.get_task_instance("next")
    ask("set_state", answers=lambda: [later.set_state("skipped"), later.set_state("skipped"), later.state])


def assign_in_session(dag_run):
    with create_session() as session:
        dag_run.get_task_instance("next", session=session).state = "failed"


def fail_the_run(dag_run):
    dag_run.set_state("failed")
    with create_session() as session:
        session.merge(dag_run)


def fail_the_object(dag_run):
    dag_run.set_state("failed")
    ask("run's set_state", state=lambda: dag_run.state)


def skip_itself(ti):
    ti.set_state("skipped")
    raise AirflowException("It has ended already.")


def rerun_first(dag, ti):
    if dag.get_task("first").get_task_instances()[0].try_number == 1:
        ask("clear", count=lambda: dag.clear(task_ids=["first", "last"], start_date=START))


def rerun_instance(dag_run):
    with create_session() as session:
        clear_task_instances([dag_run.get_task_instance("first", session=session)], session)


def mark_first(dag, run_id):
    ask("mark", changed=lambda: dag.set_task_instance_state(task_id="first", run_id=run_id, state="success"))


def mark_later(dag, run_id):
    mark_tasks.set_state(
        tasks=[dag.get_task("next")], run_id=run_id, downstream=True, state="skipped", commit=True
    )


def forgive(context):
    context["ti"].set_state("skipped")


def rerun_upstream(context):
    context["dag"].get_task("first").clear(start_date=START)


def change_xcoms(ti, dag_run):
    first = dag_run.get_task_instance("first")
    first.clear_xcom_data()
    XCom.set("extra", [1], task_id="first", dag_id=ti.dag_id, run_id=ti.run_id)
    ask("xcoms", pulled=lambda: [ti.xcom_pull("first"), ti.xcom_pull("first", key="extra")])


def add_run(dag, ds):
    if ds == "2024-01-01":
        run = dag.create_dagrun("queued", LATER, run_type="scheduled", conf={"n": 1})
        ask("create_dagrun", run=lambda: [run.run_id, run.conf, run.data_interval_end.isoformat()])


def pause_other():
    DagModel.get_dagmodel("idle").set_is_paused(True)
    ask("pause", is_paused=lambda: DagModel.get_dagmodel("idle").is_paused)


chain("skip_next", steer=skip_next)
chain("assign_in_session", steer=assign_in_session)
chain("fail_the_run", steer=fail_the_run)
chain("fail_the_object", steer=fail_the_object)
chain(
    "pass_the_object", steer=fail, on_failure_callback=lambda context: context["dag_run"].set_state("success")
)
chain("skip_itself", steer=skip_itself)
chain("rerun_first", first=fail_once, steer=rerun_first)
chain("rerun_instance", first=fail_once, steer=rerun_instance)
chain("mark_first", first=fail, steer=mark_first)
chain("mark_later", steer=mark_later)
chain("forgive", steer=fail, on_failure_callback=forgive)
chain("rerun_upstream", steer=fail, retries=1, retry_delay=timedelta(0), on_retry_callback=rerun_upstream)
chain("change_xcoms", steer=change_xcoms)
chain("add_run", steer=add_run)
chain("pause_other", steer=pause_other)
idle = DAG("idle", schedule=None)
