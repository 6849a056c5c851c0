"""Plugins' listeners: what they hear, in which process, and that a bad one harms nothing."""

import os

from support.project import finish, soon, states

LISTENER = """
import os, sys
from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

def note(*words):
    with open(os.environ["TRACE"], "a") as trace:
        trace.write(" ".join(map(str, words)) + "\\n")

note("imported", os.getpid())

@hookimpl
def on_starting(component): note("starting", type(component).__name__)
@hookimpl
def before_stopping(component): note("stopping", type(component).__name__)
@hookimpl
def on_task_instance_running(previous_state, task_instance, session):
    note("task", task_instance.task_id, previous_state, "running", getattr(task_instance.task, "bash_command", ""))
@hookimpl
def on_task_instance_success(previous_state, task_instance):
    note("task", task_instance.task_id, previous_state, task_instance.state, task_instance.duration is not None)
@hookimpl
def on_task_instance_failed(task_instance, error):
    note("task", task_instance.task_id, task_instance.state, type(error).__name__)
@hookimpl
def on_task_instance_skipped(task_instance): note("task", task_instance.task_id, task_instance.state)
@hookimpl
def on_dag_run_running(dag_run, msg): note("run", dag_run.dag_id, msg)
@hookimpl
def on_dag_run_success(dag_run, msg): note("run", dag_run.dag_id, msg, *dag_run.dag.tags)
@hookimpl
def on_dag_run_failed(dag_run, msg): note("run", dag_run.dag_id, msg, len(dag_run.get_task_instances("failed")))
@hookimpl
def on_dataset_created(dataset): note("asset created", dataset.uri)
@hookimpl
def on_asset_event_emitted(asset_event): note("asset event", asset_event.asset.extra, asset_event.source_task_id)
@hookimpl
def on_new_dag_import_error(filename, stacktrace): note("error", os.path.basename(filename), "boom" in stacktrace)

class Plugin(AirflowPlugin):
    name = "audit"
    listeners = [sys.modules[__name__]]
"""
FLOW = """
from airflow.datasets import Dataset
from airflow.operators.empty import EmptyOperator
with DAG("flow", schedule=None):
    BashOperator(task_id="shell", bash_command="echo {{ 1 + 1 }}", outlets=[Dataset("s3://b/k", extra={"a": 1})])
    BashOperator(task_id="skips", bash_command="exit 99") >> BashOperator(task_id="after", bash_command="true")
    EmptyOperator(task_id="empty")
    PythonOperator(task_id="fails", python_callable=lambda: 1 / 0, retries=1, retry_delay=0, on_failure_callback=id)
    PythonOperator(task_id="dies", python_callable=lambda: os._exit(3))
with DAG("on_loop", schedule=None, tags=["quick"]):
    @task
    async def waits(): pass
    waits()
"""
BAD = """
import os, time
from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

class Hangs:
    @hookimpl
    def on_task_instance_running(self): time.sleep(600)
    @hookimpl
    def on_dag_run_running(self): os._exit(1)
class Raises:
    @hookimpl
    def on_task_instance_running(self): raise SystemExit("no thanks")
    @hookimpl
    def on_asset_alias_created(self): pass
class Works:
    @hookimpl
    def on_task_instance_running(self): print("WORD", file=open(os.environ["TRACE"], "a"), flush=True)
    @hookimpl
    def on_dag_run_success(self):
        print("in", end=" ", flush=True)
        time.sleep(0.02)
        print("pieces", flush=True)
        print("WORD end", file=open(os.environ["TRACE"], "a"), flush=True)

class Plugin(AirflowPlugin):
    name = "bad"
    listeners = [Works(), Raises(), Hangs()]
"""


def write_plugin(project, text):
    (project.root / "plugins").mkdir(exist_ok=True)
    (project.root / "draft").write_text(text)
    (project.root / "draft").replace(project.root / "plugins/listening.py")


async def test_listeners_hear_each_event_once_and_never_in_the_engines_process(project):
    project.write(FLOW)
    project.write("raise ValueError('boom')", "broken.py")
    write_plugin(project, LISTENER)
    async with project.engine(unpause=True) as engine:
        await finish(engine, "flow")
        await finish(engine, "on_loop")

    def heard(*start):
        return [line.strip() for line in project.trace() if line.startswith(start)]

    assert sorted(heard("task")) == [
        "task dies failed str",
        "task dies queued running",
        "task fails failed ZeroDivisionError",
        "task fails queued running",
        "task fails queued running",
        "task fails up_for_retry ZeroDivisionError",
        "task shell queued running echo 2",
        "task shell running success True",
        "task skips queued running exit 99",
        "task skips skipped",
        "task waits queued running",
        "task waits running success True",
    ]
    assert heard("run") == [
        "run flow started",
        "run flow task_failure 2",
        "run on_loop started",
        "run on_loop success quick",
    ]
    assert heard("asset") == ["asset created s3://b/k", "asset event {'a': 1} shell"]
    assert heard("error") == ["error broken.py True"]
    assert heard("starting Sch", "stopping Sch") == [
        "starting SchedulerJobRunner",
        "stopping SchedulerJobRunner",
    ]
    assert len(heard("starting TaskRunnerMarker")) == 5
    assert f"imported {os.getpid()}" not in project.trace()


async def test_a_bad_listener_harms_nothing_and_an_edit_is_followed(project, monkeypatch, caplog):
    monkeypatch.setenv("TIDELOOP_LISTENER_TIMEOUT", "2")
    caplog.set_level("INFO", "tideloop")
    project.write("""
        with DAG("flow", schedule=None):
            PythonOperator(task_id="work", python_callable=int, execution_timeout=timedelta(seconds=1.9))
    """)
    write_plugin(project, BAD.replace("WORD", "old"))
    async with project.engine(unpause=True) as engine:
        assert await states(engine, await finish(engine, "flow")) == {"work": "success"}
        await soon(lambda: project.trace() == ["old", "old end"])
        for said in ("It took over 2 s", "no thanks", "Its process exited", "hook on_asset_alias_created"):
            assert said in caplog.text
        await soon(lambda: "in pieces" in caplog.text)

        write_plugin(project, LISTENER)
        await soon(lambda: "starting SchedulerJobRunner" in project.trace())
        await finish(engine, "flow")
        await soon(lambda: "run flow success" in project.trace())


async def test_a_sensor_starts_once_and_marks_are_heard(project):
    project.write("""
        from airflow.sensors.bash import BashSensor
        from airflow.sensors.time_delta import TimeDeltaSensor
        with DAG("flow", schedule=None):
            third = "echo poke >> $TRACE; test $(grep -c ^poke $TRACE) = 3"
            BashSensor(task_id="waits", bash_command=third, poke_interval=0.01)
            TimeDeltaSensor(task_id="pause", delta=timedelta(seconds=1.5))
    """)
    write_plugin(project, LISTENER)
    async with project.engine(unpause=True) as engine:
        run = await finish(engine, "flow")
        await soon(lambda: "run flow success" in project.trace())
        await engine.mark_task(run, "waits", "failed")
    heard = [" ".join(line.split()[:4]) for line in project.trace() if line.startswith("task")]
    assert sorted(heard) == [
        "task pause queued running",
        "task pause running success",
        "task waits failed str",
        "task waits queued running",
        "task waits running success",
    ]
