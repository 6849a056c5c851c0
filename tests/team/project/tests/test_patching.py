"""Standing in for Airflow's own objects."""

import logging
from unittest import mock

import pendulum
import pytest
import requests
from airflow.configuration import conf
from airflow.models import DagRun, TaskInstance
from api import DAG, MAJOR, BashOperator, PythonOperator, TriggerDagRunOperator, get_current_context, task
from shop import GreetOperator

DAY = pendulum.datetime(2024, 3, 5)
BASH = "airflow.operators.bash" if MAJOR == 2 else "airflow.providers.standard.operators.bash"


@pytest.mark.parametrize("kind", [TaskInstance, DagRun, DAG, BashOperator])
def test_a_class_is_the_spec_of_a_mock(kind):
    stand_in = mock.create_autospec(kind, instance=True)
    assert isinstance(stand_in, kind)
    assert isinstance(mock.MagicMock(spec=kind), kind)
    with pytest.raises(AttributeError):
        stand_in.nonesuch()


def test_a_mocked_instance_has_airflows_attributes():
    ti = mock.Mock(spec=TaskInstance, task_id="load")
    ti.xcom_pull.return_value = 3
    assert ti.dag_id is not None
    assert PythonOperator(task_id="t", python_callable=lambda ti: ti.xcom_pull()).execute({"ti": ti}) == 3


def test_an_operators_execute_is_patched_in_a_run(bag):
    with mock.patch(f"{BASH}.BashOperator.execute", lambda self, context: "patched"):
        run = bag.dags["sales"].test(run_conf={"size": 1})
    assert run.get_task_instance("report.small").xcom_pull("report.small") == "patched"


def test_bashs_hook_is_patched_where_the_operator_imports_it():
    with mock.patch(f"{BASH}.SubprocessHook") as hook:
        hook.return_value.run_command.return_value = mock.Mock(exit_code=0, output="patched")
        assert BashOperator(task_id="echo", bash_command="echo real").execute({}) == "patched"
    assert BashOperator(task_id="echo", bash_command="echo real").execute({}) == "real"


def test_bashs_hook_has_its_method_patched():
    result = mock.Mock(exit_code=0, output="patched")
    with mock.patch(f"{BASH}.SubprocessHook.run_command", return_value=result) as run_command:
        assert BashOperator(task_id="echo", bash_command="echo real").execute({}) == "patched"
    assert run_command.call_args.kwargs["command"][-1] == "echo real"


def test_an_option_is_set_in_the_environment(monkeypatch):
    monkeypatch.setenv("AIRFLOW__SHOP__CURRENCY", "CHF")
    assert conf.get("shop", "currency") == "CHF"


def test_a_context_is_built_by_hand():
    if MAJOR == 2:
        from airflow.models.taskinstance import set_current_context
        from airflow.utils.context import Context
    else:
        from airflow.sdk import Context
        from airflow.sdk.execution_time.context import set_current_context

    with set_current_context(Context(ds="2024-03-05")):
        assert get_current_context()["ds"] == "2024-03-05"


def test_a_decorated_tasks_operator_is_executed():
    @task
    def add(a, b):
        return a + b

    with DAG("adds", schedule=None):
        output = add(1, 2)
    assert output.operator.execute({}) == 3


@pytest.mark.airflow2
def test_the_email_operator_sends_through_a_patch():
    from airflow.operators.email import EmailOperator

    with mock.patch("airflow.operators.email.send_email") as send:
        EmailOperator(task_id="mail", to="team@shop.test", subject="Done", html_content="<p>").execute({})
    assert send.call_args.args[:2] == ("team@shop.test", "Done")


@pytest.mark.airflow2
def test_an_alert_goes_through_a_patch():
    with DAG("alerts", schedule=None, start_date=DAY) as dag:
        BashOperator(task_id="exit", bash_command="exit 1", email="team@shop.test")
    with mock.patch("airflow.models.taskinstance.send_email") as send:
        dag.test()
    assert send.call_args.args[0] == "team@shop.test"


@pytest.mark.airflow2
def test_an_http_operator_sends_through_a_patched_hook(monkeypatch):
    from airflow.providers.http.operators.http import HttpOperator

    monkeypatch.setenv("AIRFLOW_CONN_HTTP_DEFAULT", "http://127.0.0.1:9")
    response = mock.Mock(requests.Response, text="patched")
    with mock.patch("airflow.providers.http.hooks.http.HttpHook.run", return_value=response):
        assert HttpOperator(task_id="get", endpoint="orders", method="GET").execute({}) == "patched"


@pytest.mark.airflow2
def test_a_trigger_operator_is_executed_with_a_mock(bag):
    bag.sync_to_db()
    ti = mock.MagicMock()
    operator = TriggerDagRunOperator(task_id="start", trigger_dag_id="daily", trigger_run_id="by_hand")
    operator.execute({"task_instance": ti, "ti": ti})
    assert [run.state for run in DagRun.find(dag_id="daily", run_id="by_hand")] == ["queued"]


@pytest.mark.airflow2
def test_a_dag_is_written_to_the_database_first():
    from airflow.models import DagModel
    from airflow.models.serialized_dag import SerializedDagModel

    with DAG("written", schedule=None, start_date=DAY) as dag:
        GreetOperator(task_id="greet", name="x")
    dag.sync_to_db()
    DAG.bulk_write_to_db([dag])
    SerializedDagModel.write_dag(dag)
    assert DagModel.get_dagmodel("written").dag_id == "written"


@pytest.mark.airflow3
def test_a_dag_of_the_tests_own_is_written_to_the_database_and_run():
    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.models.dagbundle import DagBundleModel
    from airflow.models.serialized_dag import SerializedDagModel
    from airflow.serialization.definitions.dag import SerializedDAG
    from airflow.serialization.serialized_objects import LazyDeserializedDAG
    from airflow.utils.session import create_session

    with DAG("written", schedule=None) as dag:
        GreetOperator(task_id="greet", name="x")
    DagBundlesManager().sync_bundles_to_db()
    with create_session() as session:
        session.merge(DagBundleModel(name="testing"))
    SerializedDAG.bulk_write_to_db("testing", None, [dag])
    SerializedDagModel.write_dag(LazyDeserializedDAG.from_dag(dag), bundle_name="testing")
    assert dag.test().state == "success"


@pytest.mark.airflow2
def test_an_instance_is_asked_about_its_dependencies_and_run_raw(caplog):
    with DAG("asked", schedule=None, start_date=DAY) as dag:
        first = GreetOperator(task_id="first", name="{{ ds }}")
        second = GreetOperator(task_id="second", name="x")
        first >> second
    run = dag.create_dagrun(state="running", run_id="asked", execution_date=DAY, data_interval=(DAY, DAY))
    later = TaskInstance(second, run_id=run.run_id)
    assert not later.are_dependencies_met()
    TaskInstance(first, run_id=run.run_id)._run_raw_task()
    assert later.are_dependencies_met()
    caplog.clear()
    with caplog.at_level(logging.INFO):
        TaskInstance(first, run_id=run.run_id).dry_run()
    assert "2024-03-05" in caplog.text


@pytest.mark.airflow2
def test_an_external_task_sensor_sees_what_another_test_ran():
    from airflow.sensors.external_task import ExternalTaskSensor

    with DAG("upstream", schedule="@daily", start_date=DAY):
        GreetOperator(task_id="greet", name="x").run(DAY, DAY)
    with DAG("downstream", schedule="@daily", start_date=DAY):
        sensor = ExternalTaskSensor(task_id="wait", external_dag_id="upstream", external_task_id="greet")
    assert sensor.poke({"logical_date": DAY, "execution_date": DAY})
    assert not sensor.poke({"logical_date": DAY.add(days=1), "execution_date": DAY.add(days=1)})
    sensor.run(DAY, DAY)


@pytest.mark.airflow2
def test_a_short_circuit_and_a_branch_are_executed_with_a_real_context():
    from airflow.operators.python import ShortCircuitOperator

    with DAG("cut", schedule=None, start_date=DAY) as dag:
        cut = ShortCircuitOperator(task_id="cut", python_callable=lambda: False)
        cut >> GreetOperator(task_id="greet", name="x")
    run = dag.create_dagrun(state="running", run_id="cut", execution_date=DAY, data_interval=(DAY, DAY))
    cut.execute(TaskInstance(cut, run_id=run.run_id).get_template_context())
    assert run.get_task_instance("greet").state == "skipped"
