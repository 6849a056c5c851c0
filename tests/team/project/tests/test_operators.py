"""Operators, sensors and hooks called directly, with no run."""

import asyncio
import json
import logging
import os
import unittest
from unittest import mock

import pytest
from airflow.exceptions import AirflowException, AirflowSensorTimeout, AirflowSkipException, TaskDeferred
from airflow.models import Connection
from api import DAG, BaseHook, BashOperator, FileSensor, PythonOperator, PythonSensor, Variable, task
from shop import CountingSensor, EchoOperator, EchoTrigger, GreetOperator, QueryOperator, TillHook


@pytest.mark.parametrize("context", [{}, None, mock.MagicMock()])
def test_an_operator_of_ours_returns(context):
    assert GreetOperator(task_id="greet", name="Ada").execute(context) == "hello Ada"


@pytest.mark.airflow2
def test_what_operators_log_is_caught(caplog):
    GreetOperator(task_id="greet", name="Ada").execute({})
    with caplog.at_level(logging.INFO, logger="airflow.task"):
        BashOperator(task_id="echo", bash_command="echo $((6 * 7))").execute({})
    assert "Greeting Ada" in caplog.text
    assert "42" in caplog.messages


def test_its_log_can_be_replaced():
    with mock.patch.object(GreetOperator, "log") as log:
        GreetOperator(task_id="greet", name="Ada").execute({})
    log.info.assert_called_once_with("Greeting %s", "Ada")


def test_bash_returns_its_last_line():
    assert BashOperator(task_id="echo", bash_command="echo one; echo two").execute({}) == "two"


def test_bash_takes_its_environment_and_folder(tmp_path):
    operator = BashOperator(
        task_id="echo", bash_command="echo $WORD > out", env={"WORD": "x"}, cwd=str(tmp_path)
    )
    operator.execute(context={})
    assert (tmp_path / "out").read_text() == "x\n"


@pytest.mark.parametrize(("code", "error"), [(3, AirflowException), (99, AirflowSkipException)])
def test_bash_fails_or_skips(code, error):
    with pytest.raises(error):
        BashOperator(task_id="exit", bash_command=f"exit {code}").execute({})


def test_a_callable_gets_its_arguments_and_the_context():
    operator = PythonOperator(
        task_id="join", python_callable=lambda a, b, ds: f"{a}{b}{ds}", op_args=[1], op_kwargs={"b": 2}
    )
    assert operator.execute({"ds": "3"}) == "123"


def test_a_decorated_function_is_called_bare():
    @task
    def add(a, b):
        return a + b

    assert add.function(1, 2) == add.__wrapped__(1, 2) == 3


def test_a_task_of_the_bag_is_called_bare(bag):
    assert bag.dags["sales"].get_task("total").python_callable([1, 2]) == 3


def test_a_mock_stands_for_the_task_instance(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TILL", "http://till.test:81")
    ti = mock.Mock()
    QueryOperator(task_id="query", sql="SELECT 1").execute({"ti": ti})
    ti.xcom_push.assert_called_once_with(key="till", value="till.test:81")


def test_templates_are_rendered_from_a_plain_dict():
    operator = GreetOperator(task_id="greet", name="{{ who | upper }}", dag=DAG("plain", schedule=None))
    operator.render_template_fields({"who": "ada"})
    assert operator.name == "ADA"
    assert operator.render_template(["{{ n }}"], {"n": 1}) == ["1"]


def test_a_sensor_pokes_until_it_is_done():
    sensor = CountingSensor(task_id="count", needed=3, poke_interval=0.01)
    assert sensor.poke({}) is False
    sensor.execute({})
    assert sensor.pokes == 3


def test_a_sensor_sleeps_its_interval():
    with mock.patch("time.sleep") as sleep:
        CountingSensor(task_id="count", needed=2, poke_interval=600).execute({})
    sleep.assert_any_call(600)


def test_a_sensor_times_out():
    sensor = PythonSensor(task_id="never", python_callable=lambda: False, poke_interval=0.01, timeout=0.05)
    with pytest.raises(AirflowSensorTimeout):
        sensor.execute({})


def test_a_file_sensor_looks(monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_CONN_FS_DEFAULT", json.dumps({"conn_type": "fs", "extra": {"path": "/"}}))
    sensor = FileSensor(task_id="wait", filepath=str(tmp_path / "ready"))
    assert not sensor.poke({})
    (tmp_path / "ready").write_text("done")
    assert sensor.poke({})
    sensor.execute({})


def test_operators_work_under_a_running_loop(monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_CONN_FS_DEFAULT", json.dumps({"conn_type": "fs", "extra": {"path": "/"}}))

    async def cell():
        sensor = FileSensor(task_id="wait", filepath=str(tmp_path / "never"))
        return sensor.poke({}), BashOperator(task_id="echo", bash_command="echo hi").execute({})

    assert asyncio.run(cell()) == (False, "hi")


def test_an_operator_defers_to_its_trigger():
    operator = EchoOperator(task_id="echo")
    with pytest.raises(TaskDeferred) as deferred:
        operator.execute({})
    assert isinstance(deferred.value.trigger, EchoTrigger)

    async def first_event():
        return await anext(deferred.value.trigger.run())

    event = asyncio.run(first_event())
    assert getattr(operator, deferred.value.method_name)({}, event.payload) == "TIDE"


def test_a_connection_comes_from_the_environment():
    uri = Connection(conn_type="http", host="till.test", port=82, login="me", password="s/cret").get_uri()
    with mock.patch.dict(os.environ, AIRFLOW_CONN_TILL=uri):
        assert TillHook().address() == "till.test:82"
        assert BaseHook.get_connection("till").password == "s/cret"


@pytest.mark.parametrize("hook", [BaseHook, TillHook])
def test_a_hooks_connection_is_patched(mocker, hook):
    connection = Connection(conn_id="till", host="mock", port=1)
    patched = mocker.patch.object(hook, "get_connection", return_value=connection)
    assert TillHook().address() == "mock:1"
    patched.assert_called_once_with("till")


@pytest.mark.airflow2
@pytest.mark.parametrize(
    "path",
    [
        "airflow.hooks.base.BaseHook.get_connection",
        "airflow.models.connection.Connection.get_connection_from_secrets",
    ],
)
def test_a_connection_is_patched_by_airflows_path(path):
    with mock.patch(path, return_value=Connection(conn_id="till", host="mock", port=1)):
        assert TillHook().address() == "mock:1"


class VariablesInUnittest(unittest.TestCase):
    @mock.patch.dict("os.environ", AIRFLOW_VAR_LIMITS='{"most": 3}')
    def test_from_the_environment(self):
        self.assertEqual(Variable.get("limits", deserialize_json=True), {"most": 3})

    def test_the_fallback(self):
        self.assertEqual(Variable.get("nonesuch", "fallback"), "fallback")

    @pytest.mark.airflow2
    def test_the_log(self):
        operator = GreetOperator(task_id="greet", name="Ada")
        with self.assertLogs("airflow.task", "INFO") as logs:
            operator.execute({})
        self.assertIn("Greeting Ada", logs.output[-1])
