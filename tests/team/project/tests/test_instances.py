"""Airflow 2's ways to run one task, or a range of dates."""

import uuid
from datetime import timedelta
from unittest import mock

import pendulum
import pytest
from airflow.exceptions import AirflowException, AirflowSkipException
from airflow.models import DagRun, TaskInstance, XCom
from airflow.utils.session import create_session
from airflow.utils.state import DagRunState, State, TaskInstanceState
from airflow.utils.types import DagRunType
from api import DAG, BashOperator, BranchPythonOperator, EmptyOperator, PythonOperator, task
from shop import CountingSensor, EchoOperator, GreetOperator

pytestmark = pytest.mark.airflow2

DAY = pendulum.datetime(2024, 3, 5)


@pytest.fixture
def dag():
    with DAG(f"dag_{uuid.uuid4().hex}", schedule="@daily", start_date=DAY, params={"who": "Ada"}) as dag:
        yield dag


def create_run(dag, date=DAY, **more):
    return dag.create_dagrun(
        state=DagRunState.RUNNING,
        execution_date=date,
        data_interval=(date, date.add(days=1)),
        start_date=date,
        run_type=DagRunType.MANUAL,
        **more,
    )


def instance(run, operator):
    ti = run.get_task_instance(task_id=operator.task_id)
    ti.task = operator
    return ti


def fail():
    raise ValueError("no orders")


def test_a_created_run_starts_nothing(dag):
    GreetOperator(task_id="greet", name="x")
    run = create_run(dag, conf={"n": 1})
    assert (run.state, run.conf, run.run_id) == ("running", {"n": 1}, "manual__2024-03-05T00:00:00+00:00")
    assert [ti.state for ti in run.get_task_instances()] == [None]
    assert [found.state for found in DagRun.find(dag_id=dag.dag_id)] == ["running"]


def test_an_instance_is_run(dag):
    greet = GreetOperator(task_id="greet", name="{{ params.who }} on {{ ds }}")
    run = create_run(dag)
    ti = instance(run, greet)
    ti.run(ignore_ti_state=True)
    assert ti.state == ti.current_state() == TaskInstanceState.SUCCESS
    assert ti.xcom_pull(task_ids="greet") == "hello Ada on 2024-03-05"
    assert XCom.get_one(dag_id=dag.dag_id, task_id="greet", run_id=run.run_id, key="return_value") == (
        "hello Ada on 2024-03-05"
    )
    assert (ti.task.name, greet.name) == ("Ada on 2024-03-05", "{{ params.who }} on {{ ds }}")
    assert ti.duration >= 0


@pytest.mark.parametrize("by", ["run_id", "execution_date"])
def test_an_instance_is_made_by_hand(dag, by):
    echo = BashOperator(task_id="echo", bash_command="echo {{ dag_run.conf.word }}")
    run = create_run(dag, conf={"word": "tide"})
    ti = TaskInstance(task=echo, **{by: getattr(run, by)})
    ti.run()
    assert ti.xcom_pull("echo") == "tide"


def test_the_error_is_raised_after_the_callback(dag):
    callback = mock.Mock(__name__="callback")
    broken = PythonOperator(task_id="broken", python_callable=fail, on_failure_callback=callback)
    ti = instance(create_run(dag), broken)
    with pytest.raises(ValueError, match="no orders"):
        ti.run()
    assert ti.state == State.FAILED
    assert str(callback.call_args.args[0]["exception"]) == "no orders"


def test_a_task_with_retries_is_up_for_one(dag):
    broken = PythonOperator(task_id="broken", python_callable=fail, retries=1, retry_delay=timedelta(hours=1))
    ti = instance(create_run(dag), broken)
    with pytest.raises(ValueError):
        ti.run()
    ti.run()  # it is too early
    assert ti.state == State.UP_FOR_RETRY


def test_a_skip_is_not_raised(dag):
    def skip():
        raise AirflowSkipException

    skips = PythonOperator(task_id="skips", python_callable=skip)
    ti = instance(create_run(dag), skips)
    ti.run()
    assert ti.state == State.SKIPPED


def test_a_success_runs_again_only_if_asked(dag):
    calls = []
    once = PythonOperator(task_id="once", python_callable=lambda: calls.append(1))
    ti = instance(create_run(dag), once)
    ti.run()
    ti.run()
    assert len(calls) == 1
    ti.run(ignore_ti_state=True)
    assert len(calls) == 2


@pytest.mark.parametrize("option", ["ignore_task_deps", "ignore_all_deps", "mark_success"])
def test_a_task_waits_for_its_upstream_unless_told(dag, option):
    second = GreetOperator(task_id="second", name="x")
    EmptyOperator(task_id="first") >> second
    ti = instance(create_run(dag), second)
    ti.run()
    assert ti.state is None
    ti.run(**{option: True})
    assert ti.state == State.SUCCESS
    assert ti.xcom_pull("second") == (None if option == "mark_success" else "hello x")


def test_test_mode_stores_no_state(dag):
    greet = GreetOperator(task_id="greet", name="x")
    ti = instance(create_run(dag), greet)
    ti.run(test_mode=True)
    assert (ti.state, ti.current_state()) == (State.SUCCESS, None)


def test_values_pass_from_one_instance_to_the_next(dag):
    @task
    def count():
        return 3

    @task
    def double(number):
        return 2 * number

    double(count())
    run = create_run(dag)
    for operator in dag.topological_sort():
        instance(run, operator).run()
    assert run.get_task_instance("double").xcom_pull("double") == 6
    run.update_state()
    assert run.state == DagRunState.SUCCESS


def test_an_upstream_value_is_planted(dag):
    source = EmptyOperator(task_id="source")
    greet = GreetOperator(task_id="greet", name="{{ ti.xcom_pull('source', key='who') }}")
    source >> greet
    run = create_run(dag)
    upstream = instance(run, source)
    upstream.xcom_push(key="who", value="Bo")
    upstream.set_state(State.SUCCESS)
    ti = instance(run, greet)
    ti.run()
    assert ti.xcom_pull("greet") == "hello Bo"


def test_a_pull_is_patched(dag):
    reads = PythonOperator(task_id="reads", python_callable=lambda ti: ti.xcom_pull("elsewhere") + 1)
    ti = instance(create_run(dag), reads)
    with mock.patch("airflow.models.taskinstance.TaskInstance.xcom_pull", return_value=1):
        ti.run()
    assert ti.xcom_pull("reads") == 2


def test_the_task_gets_the_tests_own_instance(dag):
    seen = []
    looks = PythonOperator(task_id="looks", python_callable=lambda ti: seen.append(ti))
    ti = instance(create_run(dag), looks)
    ti.run()
    assert seen[0] is ti


def test_a_branch_skips_the_other_way(dag):
    branch = BranchPythonOperator(task_id="branch", python_callable=lambda: "left")
    branch >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
    run = create_run(dag)
    branch.run(start_date=DAY, end_date=DAY)
    found = {ti.task_id: ti.state for ti in run.get_task_instances()}
    assert found == {"branch": "success", "left": None, "right": "skipped"}


def test_a_deferral_and_a_reschedule_leave_the_task_waiting(dag):
    echo = EchoOperator(task_id="echo")
    sensor = CountingSensor(task_id="count", needed=2, mode="reschedule", poke_interval=600)
    run = create_run(dag)
    for operator, state in ((echo, State.DEFERRED), (sensor, State.UP_FOR_RESCHEDULE)):
        ti = instance(run, operator)
        ti.run()
        assert ti.state == state


def test_an_index_of_a_mapped_task_is_run(dag):
    greet = GreetOperator.partial(task_id="greet").expand(name=["Ada", "Bo"])
    ti = create_run(dag).get_task_instance("greet", map_index=1)
    ti.task = greet
    ti.run()
    assert ti.xcom_pull("greet", map_indexes=1) == "hello Bo"


def test_templates_are_rendered_by_the_instance(dag):
    echo = BashOperator(
        task_id="echo", bash_command="echo {{ data_interval_end | ds }} {{ var.value.stage }}"
    )
    ti = instance(create_run(dag), echo)
    with mock.patch.dict("os.environ", AIRFLOW_VAR_STAGE="test"):
        ti.render_templates()
    assert echo.bash_command == "echo 2024-03-06 test"


def test_an_operator_is_executed_with_a_real_context(dag):
    pushes = PythonOperator(task_id="pushes", python_callable=lambda ti, ds: ti.xcom_push("day", ds))
    ti = instance(create_run(dag), pushes)
    context = ti.get_template_context()
    assert context["params"] == {"who": "Ada"}
    pushes.execute(context)
    assert ti.xcom_pull("pushes", key="day") == "2024-03-05"


def test_a_run_that_is_never_stored_gives_a_context(dag):
    greet = GreetOperator(task_id="greet", name="{{ ds }} {{ dag_run.conf.word }}")
    ti = TaskInstance(task=greet, run_id="loose")
    ti.dag_run = DagRun(dag_id=dag.dag_id, run_id="loose", execution_date=DAY, conf={"word": "tide"})
    ti.render_templates()
    assert greet.name == "2024-03-05 tide"


def test_an_operator_runs_for_each_date(dag):
    days = []
    notes = PythonOperator(task_id="notes", python_callable=lambda ds: days.append(ds))
    notes.run(start_date=DAY, end_date=DAY.add(days=1))
    notes.run(start_date=DAY, end_date=DAY)
    assert days == ["2024-03-05", "2024-03-06"]
    dag.clear()
    notes.run(start_date=DAY, end_date=DAY)
    assert days[2:] == ["2024-03-05"]


@pytest.mark.parametrize("schedule", [None, "@once"])
def test_an_operator_runs_without_a_schedule(schedule, tmp_path):
    dag = DAG(f"dag_{uuid.uuid4().hex}", schedule=schedule, default_args={"start_date": DAY})
    touch = BashOperator(task_id="touch", bash_command=f"touch {tmp_path}/{{{{ ds }}}}", dag=dag)
    dag.clear()
    touch.run(start_date=DAY, end_date=DAY, ignore_ti_state=True)
    assert (tmp_path / "2024-03-05").exists()


def test_an_operators_run_raises_its_error(dag):
    with pytest.raises(AirflowException, match="exit code 3"):
        BashOperator(task_id="exit", bash_command="exit 3").run(DAY, DAY)


def test_a_task_that_depends_on_its_past_stops_at_a_gap(dag):
    dag.catchup = False
    waits = GreetOperator(task_id="waits", name="x", depends_on_past=True)
    create_run(dag)
    ti = instance(create_run(dag, DAY.add(days=1)), waits)
    ti.run()
    assert ti.state is None
    ti.run(ignore_depends_on_past=True)
    assert ti.state == State.SUCCESS


def test_a_dag_is_run_over_a_range(bag):
    dag = bag.dags["daily"]
    dates = {"start_date": pendulum.datetime(2024, 2, 1, 6), "end_date": pendulum.datetime(2024, 2, 2, 6)}
    dag.clear(**dates)
    dag.run(mark_success=False, **dates)
    runs = DagRun.find(dag_id="daily", run_type=DagRunType.BACKFILL_JOB)
    assert [(run.execution_date.day, run.state) for run in runs] == [(1, "success"), (2, "success")]


def test_a_test_stores_any_state_and_try(dag):
    greet = GreetOperator(task_id="greet", name="x")
    run = create_run(dag)
    ti = instance(run, greet)
    ti.set_state(State.RUNNING)
    assert ti.current_state() == State.RUNNING
    ti.state = State.FAILED
    ti.try_number = 2
    with create_session() as session:
        session.merge(ti)
    stored = run.get_task_instance("greet")
    assert (stored.state, stored.try_number) == (State.FAILED, 2)


def test_a_run_of_a_dag_that_is_nowhere_is_added():
    with create_session() as session:
        session.add(DagRun("elsewhere", "busy", execution_date=DAY, run_type="manual", state="running"))
    assert [run.run_id for run in DagRun.find(dag_id="elsewhere", state="running")] == ["busy"]
