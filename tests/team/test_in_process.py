"""What `dag.test()` and the throw-away store do beyond what Airflow can be asked."""

import asyncio
import json
import multiprocessing
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from tideloop.engine import DAG, AirflowException, Connection, Engine, Variable, task
from tideloop.engine.authoring.host import current_host, drive
from tideloop.engine.compat.session import Session, create_session, resetdb
from tideloop.engine.compat.tables import Pool
from tideloop.engine.execution.instances import TaskInstance
from tideloop.engine.testing.runs import BackfillUnfinished
from tideloop.operators import BashOperator, PythonOperator, TriggerDagRunOperator
from tideloop.sensors import FileSensor, PythonSensor

DAY = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def empty_store():
    yield
    resetdb()


def states(run):
    return {ti.task_id: ti.state for ti in run.get_task_instances()}


def result(run, task_id):
    return run.get_task_instance(task_id).xcom_pull(task_id)


def test_a_sensor_lets_the_task_run_that_it_waits_for():
    done = []
    with DAG("d") as dag:
        PythonSensor(task_id="wait", python_callable=lambda: done, poke_interval=3600, priority_weight=9)
        PythonOperator(task_id="work", python_callable=lambda: done.append(1))
    assert states(dag.test()) == {"wait": "success", "work": "success"}


def test_a_rescheduled_sensor_comes_back():
    answers = iter([False, False, True])
    with DAG("d") as dag:
        PythonSensor(
            task_id="wait", python_callable=lambda: next(answers), poke_interval=0, mode="reschedule"
        )
    assert dag.test().state == "success"
    assert list(answers) == []


def test_pools_and_the_runs_timeout_hold_nothing_up():
    with DAG("d", dagrun_timeout=timedelta(microseconds=1)) as dag:
        BashOperator(task_id="t", bash_command="echo done", pool="unmade")
    assert result(dag.test(), "t") == "done"


def test_a_timeout_fails_only_its_task():
    with DAG("d") as dag:
        PythonOperator(task_id="t", python_callable=lambda: time.sleep(100), execution_timeout=0.05)
    assert states(dag.test()) == {"t": "failed"}


async def test_an_async_task_runs_under_the_callers_loop():
    with DAG("d") as dag:

        @task
        async def wake():
            return await asyncio.sleep(0, "woke")

        wake()
    assert result(dag.test(), "wake") == "woke"


def test_a_triggered_run_that_is_waited_for_runs_too():
    with DAG("child") as child:
        BashOperator(task_id="t", bash_command="echo child")
    with DAG("parent") as parent:
        TriggerDagRunOperator(task_id="start", trigger_dag_id="child", wait_for_completion=True)
    assert not child.has_dag_runs()
    assert parent.test().state == "success"
    assert result(child.get_last_dagrun(include_externally_triggered=True), "t") == "child"


def test_ctrl_c_ends_the_run_and_leaves_the_store_usable():
    def interrupt():
        raise KeyboardInterrupt

    ran = []
    with DAG("d") as dag:
        PythonOperator(task_id="first", python_callable=interrupt, priority_weight=9)
        PythonOperator(task_id="second", python_callable=lambda: ran.append("second"))
    with pytest.raises(KeyboardInterrupt):
        dag.test()
    with DAG("other") as other:
        PythonOperator(task_id="t", python_callable=lambda: ran.append("other"))
    assert other.test().state == "success"
    assert ran == ["other"]


def test_a_tasks_thread_finds_the_store():
    def in_thread():
        found = []
        thread = threading.Thread(target=lambda: found.append(Variable.get("stage")))
        thread.start()
        thread.join()
        return found

    Variable.set("stage", "test")
    with DAG("d") as dag:
        PythonOperator(task_id="t", python_callable=in_thread)
    assert result(dag.test(), "t") == ["test"]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_tasks_fork_reads_the_store_and_is_told_that_it_cannot_write():
    def in_fork():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            with pytest.raises(AirflowException, match="has forked"):
                pool.apply(Variable.set, ("stage", "forked"))
            return pool.apply(Variable.get, ("stage",))

    Variable.set("stage", "test")
    with DAG("d") as dag:
        PythonOperator(task_id="t", python_callable=in_fork)
    assert result(dag.test(), "t") == "test"


def test_a_task_tests_another_dag():
    with DAG("inner") as inner:
        BashOperator(task_id="t", bash_command="echo inner")
    with DAG("outer") as outer:
        PythonOperator(task_id="t", python_callable=lambda: result(inner.test(), "t"))
    assert result(outer.test(), "t") == "inner"


async def test_a_sensor_that_a_task_calls_blocks_under_the_callers_loop(tmp_path):
    with DAG("d") as dag:
        sensor = FileSensor(task_id="never", filepath=str(tmp_path / "never"), timeout=0, soft_fail=True)
        PythonOperator(task_id="t", python_callable=lambda: sensor.poke({}) is False)
    assert result(dag.test(), "t") is True


def test_secrets_are_masked_in_prints_and_logs(capsys, caplog):
    with DAG("d") as dag:
        PythonOperator(task_id="prints", python_callable=lambda: print("is", Variable.get("api_key")))
        BashOperator(task_id="echoes", bash_command="echo was {{ var.value.api_key }}")
    Variable.set("api_key", "open-sesame")
    dag.test()
    assert capsys.readouterr().out == "is ***\n"
    assert "was ***" in caplog.text
    assert "open-sesame" not in caplog.text


def test_a_backfill_stops_at_a_failure_and_can_be_taken_up_again():
    broken = {"2024-01-02"}
    ran = []

    def work(ds):
        ran.append(ds[-1])
        assert ds not in broken

    with DAG("d", schedule="@daily", start_date=DAY) as dag:
        PythonOperator(task_id="t", python_callable=work)
    with pytest.raises(BackfillUnfinished, match="2024-01-02"):
        dag.run(DAY, DAY + timedelta(days=2))
    broken.clear()
    dag.run(DAY, DAY + timedelta(days=2), rerun_failed_tasks=True)
    assert ran == ["1", "2", "2", "3"]


def test_a_runs_callback_comes_only_when_its_state_is_updated():
    called = []
    with DAG("d", on_failure_callback=lambda context: called.append(context["run_id"])) as dag:
        first = BashOperator(task_id="first", bash_command="exit 1")
        first >> BashOperator(task_id="second", bash_command="true")
    run = dag.create_dagrun("running", run_id="mine")
    assert [ti.task_id for ti in run.update_state()[0]] == ["first"]
    with pytest.raises(AirflowException):
        TaskInstance(first, run_id="mine").run()
    assert called == []
    run.update_state()
    assert (run.state, called) == ("failed", ["mine"])
    assert states(run) == {"first": "failed", "second": "upstream_failed"}


def test_a_shared_client_is_closed_with_its_loop():
    closed = []

    class Client:
        def __init__(self, settings):
            pass

        async def close(self):
            closed.append(self)

    async def use():
        return current_host().shared(Client), current_host().shared(Client)

    first, second = drive(current_host().resolve(use()))
    assert closed == [first] == [second]


async def test_a_write_beside_a_running_engine_is_refused_rather_than_lost(home, capsys):
    with DAG("d") as dag:
        BashOperator(task_id="t", bash_command="echo done")
    async with Engine(home, dags=[]):
        with pytest.raises(AirflowException, match="only inside a task"):
            Variable.set("stage", "lost")
        assert result(dag.test(), "t") == "done"


async def test_a_real_task_uses_a_session_but_cannot_empty_the_store(home):
    with DAG("d") as dag:

        @task
        def register():
            with create_session() as session:
                session.add(Connection("till", uri="http://till.test?a=1"))
                return session.query(Connection.host).filter(Connection.conn_id == "till").scalar()

        @task
        def forget():
            Session().query(TaskInstance).delete()

        register() >> [forget(), PythonOperator(task_id="reset", python_callable=resetdb)]
    async with Engine(home, dags=[dag]) as engine:
        run = await engine.wait(await engine.trigger("d"))
        assert await engine.xcom(run, "register") == "till.test"
        assert json.loads((await engine.connections())["till"]["extra"]) == {"a": "1"}
        reasons = {each.task_id: each.reason for each in await engine.task_instances(run)}
    assert "does not support Session.delete(TaskInstance)" in reasons["forget"]
    assert "It empties only the store of a test" in reasons["reset"]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: Session().execute("SELECT 1"), "session.execute. There is no SQL database"),
        (lambda: Session().query(Connection).join(Variable), r"query\(...\).join"),
        (lambda: Session().query(Connection).filter("port > 1"), "the condition port > 1"),
        (lambda: Session().query(Connection, Variable).all(), "several tables"),
        (lambda: Pool.slots_stats(), "Pool.slots_stats. Use slots"),
        (lambda: DAG("d").run(DAY, ignore_task_deps=True), "DAG.run.ignore_task_deps"),
    ],
)
def test_what_is_lacking_is_refused_by_name(use, words):
    with pytest.raises(AirflowException, match=words):
        use()


def test_adding_a_connection_twice_does_not_replace_it():
    with create_session() as session:
        session.add(Connection("till", "http", host="first"))
    with pytest.raises(AirflowException, match="already exists"):
        Session().add(Connection("till", "http", host="second"))
    assert Connection.get("till").host == "first"
