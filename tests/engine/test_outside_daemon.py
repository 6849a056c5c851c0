"""Sensors, triggers and timetables of files that have no `async def`, and so never run in the engine's process."""

import asyncio
import json
import os
import sys
from datetime import timedelta

import psutil
import pytest

from support.project import eventually, finish, is_alive, reasons, soon, states
from tideloop.engine import TideloopError
from tideloop.sensors.statefulness import may_keep_state

pytestmark = pytest.mark.fresh_starts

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


TRIGGERS = """
    import asyncio, os
    from airflow.models import BaseOperator, Variable
    from airflow.triggers.base import BaseTrigger, TriggerEvent
    from airflow.triggers.file import FileTrigger

    class Tells(BaseTrigger):
        def __init__(self, deed):
            self.deed = deed
        def serialize(self):
            return "team.Tells", {"deed": self.deed}
        async def run(self):
            print("it runs")
            if self.deed == "exit":
                os._exit(3)
            if self.deed == "file":
                await anext(FileTrigger(os.environ["TRACE"] + ".go").run())
            if self.deed == "forever":
                try:
                    await asyncio.Event().wait()
                finally:
                    open(os.environ["TRACE"] + ".unwound", "w").close()
            yield TriggerEvent([os.getpid(), await asyncio.to_thread(Variable.get, "v", "unset"), "one"])

    class Defers(BaseOperator):
        def execute(self, context):
            self.defer(trigger=Tells(self.task_id.partition("_")[0]), method_name="done")
        def done(self, context, event):
            return event
"""


async def test_triggers_share_one_other_process_and_follow_edits(project):
    project.write(TRIGGERS, "team.py", prelude="")
    project.write(
        IMPORTS
        + """
    from team import Defers
    with DAG("d", schedule=None):
        Defers(task_id="now_1"), Defers(task_id="now_2")
    with DAG("waits", schedule=None):
        Defers(task_id="forever")
    """
    )
    async with project.engine() as engine:
        await engine.set_variable("v", "set")
        waiting = await engine.trigger("waits")
        run = await finish(engine, "d")
        first, second = [await engine.xcom(run, name) for name in ("now_1", "now_2")]
        assert first == second
        assert first[0] != os.getpid()
        assert first[1:] == ["set", "one"]
        assert "it runs" in await engine.log(run, "now_1")
        project.write(TRIGGERS.replace('"one"', '"two"'), "team.py", prelude="")
        assert await engine.xcom(await finish(engine, "d"), "now_1") == [first[0], "set", "two"]
        await engine.mark_run(waiting, "failed")
        await soon((project.root / "trace.unwound").exists)
    assert never_ran_here(project)


async def test_a_trigger_that_ends_its_process_fails_alone(project):
    project.write(TRIGGERS, "team.py", prelude="")
    project.write("""
        from team import Defers
        with DAG("d", schedule=None):
            Defers(task_id="file"), Defers(task_id="exit")
    """)
    async with project.engine() as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "exit", "failed")
        project.allow("go")
        await engine.wait(run)
        assert await states(engine, run) == {"file": "success", "exit": "failed"}
        assert "exited with code 3" in (await reasons(engine, run))["exit"]


async def test_a_trigger_that_cannot_be_imported_fails_with_the_cause(project):
    project.write(TRIGGERS.replace('"team.Tells"', '"absent.Tells"'), "team.py", prelude="")
    project.write('from team import Defers\nwith DAG("d", schedule=None): Defers(task_id="now")')
    async with project.engine() as engine:
        assert "No module named 'absent'" in (await reasons(engine, await finish(engine, "d")))["now"]


async def test_a_users_timetable_runs_in_another_process(project, clock):
    body = """
    from airflow.timetables.base import DagRunInfo, DataInterval, Timetable
    class Steps(Timetable):
        def infer_manual_data_interval(self, *, run_after):
            return DataInterval(run_after.subtract(days=STEP), run_after)
        def next_dagrun_info(self, *, last_automated_data_interval, restriction):
            note("pid", os.getpid(), *Variable.get("absent", ""))
            start = last_automated_data_interval.end if last_automated_data_interval else restriction.earliest
            return DagRunInfo.interval(start, start.add(days=STEP))
        def generate_run_id(self, *, run_type, data_interval, **_):
            return f"{run_type.value}_{data_interval.start:%m%d}"
    with DAG("d", schedule=Steps(), start_date=START, catchup=True):
        task(int)()
    """
    project.write(IMPORTS + body.replace("STEP", "60"))
    async with project.engine(clock=clock) as engine:
        await engine.wait_until_idle()
        assert sorted(run.run_id for run in await engine.runs("d")) == ["scheduled_0101", "scheduled_0301"]
        project.write(IMPORTS + body.replace("STEP", "1"))
        assert (await engine.trigger("d")).run_id == "manual_0531"
        project.write(IMPORTS + body.replace("STEP", "os._exit(4)"))
        with pytest.raises(TideloopError, match="exited with code 4"):
            await engine.trigger("d")
    assert never_ran_here(project)


ASYNC_FILE = """
    {head}
    with DAG("{name}", schedule=None):
        @task
        async def work():
            {body}
        work()
"""


async def test_files_in_the_engine_do_not_disturb_each_others_imports(project):
    slow = "import os, time\nfrom wording import words\ntime.sleep(0.1)\nassert words.WORD"
    project.write(slow, "wording/__init__.py", prelude="")
    project.write("WORD = 'shared'", "wording/words.py", prelude="")
    for name in "abc":
        project.write(f"NAME = {name!r}", f"{name}/naming.py", prelude="")
        project.write(f"NAME = {name!r}", f"{name}/late_{name}.py", prelude="")
        head = "sys.path.append(os.path.dirname(__file__)); import wording, naming"
        body = f"import late_{name}; return [wording.words.WORD, naming.NAME, late_{name}.NAME]"
        project.write(ASYNC_FILE.format(head=head, name=name, body=body), f"{name}/flow.py")
    before = sys.path.copy()
    async with project.engine() as engine:
        runs = await asyncio.gather(*(finish(engine, name) for name in "abc"))
        assert [await engine.xcom(run, "work") for run in runs] == [["shared", name, name] for name in "abc"]
    assert sys.path == before


async def test_a_file_in_the_engine_sees_edits_to_modules_from_elsewhere(project, monkeypatch):
    library = project.root / "library"
    library.mkdir()
    monkeypatch.syspath_prepend(library)
    body = "import team_late; return team_early.WORD + team_late.WORD"
    project.write(ASYNC_FILE.format(head="import team_early", name="d", body=body))
    for name in ("early", "late"):
        (library / f"team_{name}.py").write_text("WORD = 'a'")
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "work") == "aa"
        (library / "team_late.py").write_text("WORD = 'b'")
        assert await engine.xcom(await finish(engine, "d"), "work") == "ab"
        (library / "team_early.py").write_text("WORD = 'c'")
        assert await engine.xcom(await finish(engine, "d"), "work") == "cb"


async def test_an_async_file_that_cannot_load_in_the_engine_fails_its_task_with_the_cause(project):
    project.write(ASYNC_FILE.format(head="signal.signal(signal.SIGUSR1, print)", name="d", body="pass"))
    async with project.engine() as engine:
        assert (
            "signal only works in main thread" in (await reasons(engine, await finish(engine, "d")))["work"]
        )


SEEN = []
LIMIT = 3


def counts(response):
    SEEN.append(response)


@pytest.mark.parametrize(
    ("check", "may"),
    [
        (lambda response: response.json()["state"] == "done", False),
        (lambda response: any(row > LIMIT for row in json.loads(response.text)), False),
        (counts, True),
        (lambda response: counts(response), True),
        (lambda response, seen=[]: seen.append(response), True),
        (SEEN.append, True),
    ],
)
def test_only_a_check_that_plainly_keeps_no_state_gives_up_its_process(check, may):
    assert may_keep_state(check) is may


def test_sensors_and_triggers_outlast_a_crash_and_lose_no_try(project):
    project.write(TRIGGERS, "team.py", prelude="")
    project.write(
        IMPORTS
        + """
    from team import Defers
    with DAG("d", schedule="@once", start_date=START):
        waits = [Defers(task_id="file"), FileSensor(task_id="sensor", filepath=f"{TRACE}.go", deferrable=True)]
        waits >> task(note)("after")
    """
    )
    daemon = project.serve("--unpause")
    run_id = eventually(lambda: project.rows("dags", "list-runs", "d"))[0]["run_id"]

    def rows():
        return project.rows("tasks", "states-for-dag-run", "d", run_id)

    eventually(lambda: [row["state"] for row in rows()].count("deferred") == 2)
    eventually(lambda: "it runs" in project.cli("tasks", "logs", "d", "file", run_id).stdout)
    helpers = psutil.Process(daemon.pid).children(recursive=True)
    daemon.kill()
    daemon.wait()
    eventually(lambda: not any(is_alive(helper.pid) for helper in helpers))
    project.allow("go")
    project.catch_up()
    assert told(project) == ["after"]
