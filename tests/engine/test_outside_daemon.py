"""Sensors, triggers and timetables of files that have no `async def`, and so never run in the engine's process."""

import os
from datetime import timedelta

import psutil

from support.project import finish, soon, states

IMPORTS = """
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.sensors.filesystem import FileSensor
    from airflow.sensors.time_delta import TimeDeltaSensor
    TRACE = os.environ["TRACE"]
    note("pid", os.getpid())
"""


def never_ran_here(project):
    pids = {line for line in project.trace() if line.startswith("pid ")}
    return pids and f"pid {os.getpid()}" not in pids


def told(project):
    return [line for line in project.trace() if not line.startswith("pid ")]


async def test_built_in_sensors_wait_with_no_process_and_no_slot(project, clock):
    project.write(
        IMPORTS
        + """
    import signal
    signal.signal(signal.SIGUSR1, print)
    os.chdir("/")
    os.environ["LEAKED"] = "yes"
    with DAG("d", schedule=None):
        FileSensor.partial(task_id="files").expand(filepath=[f"{TRACE}.go"] * 20)
        FileSensor(
            task_id="hooked",
            filepath=TRACE + ".{{ params.name }}",
            params={"name": "go"},
            post_execute=lambda *_: note("after"),
            on_success_callback=lambda _: note("called back"),
        )
        TimeDeltaSensor(task_id="time", delta=timedelta(hours=1))
        ExternalTaskSensor(task_id="other", external_dag_id="other", external_task_id="t")
        FileSensor(task_id="late", filepath="/absent", timeout=600, soft_fail=True)
        ExternalTaskSensor(task_id="slow", external_dag_id="absent", execution_timeout=timedelta(minutes=9))
    with DAG("other", schedule=None):
        task(int, task_id="t")()
    """
    )
    before = os.getcwd(), len(psutil.Process().children(recursive=True))
    async with project.engine(clock=clock, parallelism=2) as engine:
        run = await engine.trigger("d", logical_date=clock.now())
        date = clock.now()
        await clock.advance(timedelta(minutes=1))
        assert set((await states(engine, run)).values()) == {"running"}
        await soon(lambda: len(psutil.Process().children(recursive=True)) - before[1] < 8)
        assert f"{project.trace_file}.go" in await engine.why_task(run, "hooked")
        project.allow("go")
        await finish(engine, "other", logical_date=date)
        await engine.wait_for_task(run, "hooked", "success")
        await clock.advance(timedelta(hours=1))
        await engine.wait(run)
        ended = await states(engine, run)
        assert {task.try_number for task in await engine.task_instances(run)} == {1}
    well = dict.fromkeys(("files", "hooked", "time", "other"), "success")
    assert ended == well | {"late": "skipped", "slow": "failed"}
    assert told(project) == ["after", "called back"]
    assert never_ran_here(project)
    assert (os.getcwd(), os.environ.get("LEAKED")) == (before[0], None)
