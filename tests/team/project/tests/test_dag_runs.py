"""`dag.test()`."""

import asyncio
import json
import logging
import os
import re
import sys
import threading
import time
from unittest import mock

import pendulum
import pytest
from airflow.exceptions import AirflowSkipException
from airflow.models import DagRun, Variable
from airflow.utils.state import DagRunState, State, TaskInstanceState
from api import MAJOR, get_current_context
from freezegun import freeze_time

DAY = pendulum.datetime(2024, 3, 5, 6)
AT_DAY = {"execution_date" if MAJOR == 2 else "logical_date": DAY}


def states(run):
    return {(ti.task_id, ti.map_index): ti.state for ti in run.get_task_instances()}


def result(run, task_id, key="return_value"):
    return run.get_task_instance(task_id).xcom_pull(task_ids=task_id, key=key)


@pytest.fixture
def run_with(bag):
    def run(step, dag_id="anything", **options):
        with mock.patch("shared.orders.step", step):
            return bag.dags[dag_id].test(**options)

    return run


def test_a_whole_run(bag, calls):
    run = bag.dags["sales"].test(**AT_DAY)
    assert isinstance(run, DagRun)
    assert run.state == run.get_state() == DagRunState.SUCCESS
    assert (run.dag_id, run.logical_date, run.run_type) == ("sales", DAY, "manual")
    assert states(run) == {
        ("extract", -1): "success",
        ("double", 0): "success",
        ("double", 1): "success",
        ("total", -1): "success",
        ("branch", -1): "success",
        ("report.small", -1): "success",
        ("report.large", -1): "skipped",
        ("done", -1): "success",
    }
    assert [ti.task_id for ti in run.get_task_instances(state=[State.SKIPPED])] == ["report.large"]
    assert result(run, "total") == 14
    assert result(run, "report.small") == "small 2024-03-05"
    assert calls == ["run succeeded"]


def test_conf_and_patches_take_effect(bag):
    with mock.patch("shared.orders.fetch", return_value=[10]) as fetch:
        run = bag.dags["sales"].test(run_conf={"size": 9})
    fetch.assert_called_once_with()
    assert run.conf == {"size": 9}
    assert (result(run, "total"), result(run, "report.large")) == (20, "large 9")


def test_a_dag_is_imported_from_its_module():
    from sales import dag

    assert dag.test().state == "success"


def test_a_bad_param_is_refused(bag):
    with pytest.raises(Exception, match="size"):
        bag.dags["sales"].test(run_conf={"size": "many"})


def test_a_task_is_tried_again(bag):
    with mock.patch("shared.orders.fetch", side_effect=[OSError("down"), [1]]):
        run = bag.dags["sales"].test()
    assert run.state == "success"
    assert run.get_task_instance("extract").try_number == 2


def test_a_failure_is_returned_and_not_raised(run_with, calls):
    run = run_with(mock.Mock(side_effect=ValueError("no orders")))
    assert run.state == DagRunState.FAILED
    assert states(run) == {("anything", -1): "failed", ("after", -1): TaskInstanceState.UPSTREAM_FAILED}
    assert calls == ["task failed", "run failed"]


def test_a_skip_goes_downstream(run_with):
    run = run_with(mock.Mock(side_effect=AirflowSkipException()))
    assert (run.state, set(states(run).values())) == ("success", {"skipped"})


def test_a_second_test_of_a_date_replaces_the_first(run_with):
    run_with(lambda context: 1, **AT_DAY)
    assert result(run_with(lambda context: 2, **AT_DAY), "anything") == 2
    assert len(DagRun.find(dag_id="anything", **AT_DAY)) == 1


@pytest.mark.parametrize("pattern", ["any.*", re.compile("anything")])
def test_tasks_are_marked_by_a_pattern(run_with, calls, pattern):
    if MAJOR == 2 and not isinstance(pattern, str):
        pattern = pattern.pattern
    step = mock.Mock()
    assert run_with(step, mark_success_pattern=pattern).state == "success"
    step.assert_not_called()
    assert calls == (["task succeeded"] if MAJOR == 2 else [])


def test_a_pattern_must_match_the_whole_id(run_with):
    assert result(run_with(lambda context: "ran", mark_success_pattern="any"), "anything") == "ran"


def test_a_stored_variable_reaches_the_task(bag, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TILL", "http://till.test:81")
    Variable.set("stage", "stored")
    try:
        assert result(bag.dags["lookups"].test(), "stage") == "stored"
    finally:
        Variable.delete("stage")


def test_variables_and_connections_come_from_files(bag, tmp_path):
    (tmp_path / "variables.json").write_text(json.dumps({"stage": "from a file"}))
    (tmp_path / "connections.yaml").write_text("till:\n  conn_type: http\n  host: file.test\n  port: 83\n")
    run = bag.dags["lookups"].test(
        variable_file_path=str(tmp_path / "variables.json"),
        conn_file_path=str(tmp_path / "connections.yaml"),
        **AT_DAY,
    )
    assert (result(run, "stage"), result(run, "query", "till")) == ("from a file", "file.test:83")
    assert result(run, "query") == "SELECT * FROM orders WHERE day = '2024-03-05'"
    assert Variable.get("stage", None) != "from a file"


def test_a_variable_that_a_task_sets_is_there_afterwards(run_with):
    import api

    run_with(lambda context: api.Variable.set("cursor", "7"))
    assert Variable.get("cursor") == "7"


def test_a_task_has_its_context_in_the_tests_own_thread(run_with):
    def step(context):
        is_main = threading.current_thread() is threading.main_thread()
        return [is_main, get_current_context()["ds"], os.environ["AIRFLOW_CTX_TASK_ID"]]

    assert result(run_with(step, **AT_DAY), "anything") == [True, "2024-03-05", "anything"]


def test_a_debuggers_trace_function_sees_the_task(run_with):
    def step(context):
        return None

    called = []
    before = sys.gettrace()
    sys.settrace(lambda frame, event, argument: called.append(frame.f_code) and None)
    try:
        run_with(step)
    finally:
        sys.settrace(before)
    assert step.__code__ in called


def test_what_a_task_logs_is_caught(run_with, caplog):
    def step(context):
        logging.getLogger("airflow.task").info("by the task logger")

    run_with(step)
    assert "by the task logger" in caplog.text


def test_what_a_task_prints_is_caught(run_with, capsys):
    run_with(lambda context: print("seven orders"))
    assert "seven orders" in capsys.readouterr().out


def test_a_task_may_run_a_loop_of_its_own(run_with):
    assert result(run_with(lambda context: asyncio.run(asyncio.sleep(0, "woke"))), "anything") == "woke"


@pytest.mark.airflow2
def test_under_a_running_loop(bag):
    async def cell():
        return bag.dags["sales"].test()

    assert result(asyncio.run(cell()), "total") == 14


@pytest.mark.airflow3
def test_an_execution_timeout_interrupts(run_with):
    assert run_with(lambda context: time.sleep(100), "impatient").state == "failed"


def test_a_sensor_keeps_its_state_and_a_deferral_resumes(bag):
    assert result(bag.dags["waits"].test(), "echo") == "TIDE"


def test_another_dag_is_triggered(bag):
    if MAJOR == 2:
        bag.sync_to_db()
    assert bag.dags["starts_another"].test().state == "success"
    assert [run.conf for run in DagRun.find(dag_id="waits", state="queued")] == [{"from": "parent"}]


@pytest.mark.airflow2
def test_under_a_frozen_clock(run_with):
    with freeze_time("2024-07-01 12:00"):
        run = run_with(lambda context: context["ts"])
    assert result(run, "anything") == "2024-07-01T12:00:00+00:00"


@pytest.mark.airflow2
def test_the_date_comes_first_and_names_the_run(bag):
    run = bag.dags["sales"].test(DAY, {"size": 6})
    assert (run.run_id, run.execution_date) == ("manual__2024-03-05T06:00:00+00:00", DAY)
    assert (run.data_interval_start, run.data_interval_end) == (DAY.subtract(days=1), DAY)
    assert result(run, "report.large") == "large 6"


@pytest.mark.airflow2
def test_a_failed_assertion_of_pytests_own_reaches_the_test(run_with):
    with pytest.raises(pytest.fail.Exception, match="not this task"):
        run_with(lambda context: pytest.fail("not this task"))
    assert run_with(lambda context: 1).state == "success"


@pytest.mark.airflow2
def test_a_patch_of_airflows_variable_reaches_the_task(bag, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_TILL", "http://till.test:81")
    with mock.patch("airflow.models.Variable.get", return_value="patched"):
        assert result(bag.dags["lookups"].test(), "stage") == "patched"


@pytest.mark.airflow3
def test_run_after_names_the_run(run_with):
    run = run_with(lambda context: None, run_after=DAY.add(days=2), logical_date=DAY.add(days=1))
    assert (run.run_id, run.run_after) == ("manual__2024-03-07T06:00:00+00:00", DAY.add(days=2))
    assert run.logical_date == DAY.add(days=1)


@pytest.mark.airflow3
def test_a_run_may_have_no_date(run_with):
    run = run_with(lambda context: "ds" in context, logical_date=None)
    assert (run.logical_date, run.data_interval_start, result(run, "anything")) == (None, None, False)
