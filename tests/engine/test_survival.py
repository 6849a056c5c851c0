"""Attempts in processes outlive their engine, and the next one takes them up."""

import asyncio
import shutil
import stat
from contextlib import asynccontextmanager

import psutil
import pytest

from support.project import ROOT, eventually, is_alive, reasons, soon, states
from tideloop.engine.core.scheduler import CUT_OFF
from tideloop.engine.model.requests.runs import StartRun
from tideloop.engine.model.requests.secrets import PutSecret
from tideloop.engine.runtime.attempt_process import AttemptProcess
from tideloop.engine.runtime.executors import ProcessExecutor

pytestmark = pytest.mark.fresh_starts

SECRET = "hunter2-hunter2"
MANY_WAYS = """
    from airflow.sensors.python import PythonSensor
    told = lambda name: lambda context: note("called back", name)
    def began(name):
        note("began", name, os.getpid())
    with DAG("d", schedule=None, default_args={"retries": 0}):
        @task(pool="one", on_success_callback=told("long"))
        def long():
            token = Variable.get("api_token")
            began("long")
            wait_for("down")
            print("while down", token)
            Variable.set("made", "while down")
            wait_for("up")
            return "long"
        @task
        def short():
            token = Variable.get("api_token")
            began("short")
            wait_for("down")
            raise ValueError(token)
        @task(on_success_callback=told("ends"))
        def ends():
            began("ends")
            wait_for("down")
            return "ends"
        @task(on_success_callback=lambda _: (began("callback"), wait_for("up"), note("called back", "slow")))
        def slow_callback():
            pass
        @task(execution_timeout=timedelta(hours=1))
        def overdue():
            began("overdue")
            wait_for("never")
        @task
        def marked():
            began("marked")
            wait_for("never")
        @task
        def cleared(ti):
            if ti.try_number == 2:
                import psutil
                [pid] = [line.split()[2] for line in open(os.environ["TRACE"]) if "began cleared" in line]
                return psutil.pid_exists(int(pid))
            signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), os._exit(1)))
            began("cleared")
            wait_for("never")
        poke = lambda: os.path.exists(os.environ["TRACE"] + ".up")
        PythonSensor(task_id="sensor", python_callable=poke, poke_interval=0.05)
        long(), short(), ends(), slow_callback(), overdue(), marked(), cleared()
    with DAG("other", schedule=None):
        task(lambda: note("got the slot"), task_id="rival", pool="one")()
"""
ONE_TASK = """
    with DAG("d", schedule=None):
        @task(on_failure_callback=lambda context: note("called back"), {options})
        def work():
            note(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            wait_for("never")
        work()
"""


@asynccontextmanager
async def leaving(engine):
    """Stop as a daemon does on SIGTERM."""
    async with engine:
        yield engine
        engine._backend.stop.ask(0, leaves_tasks=True)


def worker_of(pid):
    return [each for each in psutil.Process(int(pid)).parents() if "worker.boot" in " ".join(each.cmdline())][
        -1
    ]


async def test_tasks_do_not_notice_that_the_daemon_was_killed(project, monkeypatch):
    project.home = project.root / ("long" * 30) / "home"
    monkeypatch.setenv("TIDELOOP_HOME", str(project.home))
    project.write(MANY_WAYS)
    async with project.engine() as engine:
        await engine.set_pool("one", 1)
        await engine.set_variable("api_token", SECRET)
    daemon = project.serve("--unpause")
    project.cli("dags", "trigger", "d", "-r", "r")
    eventually(lambda: len(project.trace()) == 7)
    pids = dict(line.split()[1:] for line in project.trace())
    worker = worker_of(pids["long"])
    daemon.kill()
    daemon.wait()

    project.allow("down")
    workers = project.home / "workers"
    eventually(lambda: len(list(workers.glob("*/*.kept"))) == 2)
    for path in [workers, *workers.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert not path.is_file() or SECRET.encode() not in path.read_bytes()
    eventually(lambda: any("while down ***" in log.read_text() for log in project.home.glob("logs/*/*")))
    project.cli("tasks", "clear", "d", "-t", "cleared", "--yes")

    async with project.engine(shutdown_grace=0) as engine:
        run = await engine.find_run("d", "r")
        rival = await engine.trigger("other")
        await engine.mark_task(run, "marked", "failed")
        await soon(lambda: not is_alive(pids["marked"]))
        await soon(lambda: "called back ends" in project.trace())
        assert "pool" in await engine.why_task(rival, "rival")
        assert "got the slot" not in project.trace()
        project.allow("up")
        await engine.wait(rival)
        [overdue] = [
            each for each in engine._runtime.dispatcher.live.values() if each.order.task.name == "overdue"
        ]
        assert 3500 < (overdue._deadline - engine.clock.steady()) / 1e6 < 3600
        await engine.mark_task(run, "overdue", "failed")
        await engine.wait(run)
        tries = {task.task_id: (task.state, task.try_number) for task in await engine.task_instances(run)}
        assert tries == {
            **dict.fromkeys(["long", "ends", "slow_callback", "sensor"], ("success", 1)),
            **dict.fromkeys(["short", "marked", "overdue"], ("failed", 1)),
            "cleared": ("success", 2),
        }
        assert (await reasons(engine, run))["short"] == "ValueError: ***"
        assert await engine.xcom(run, "cleared") is False
        assert await engine.variable("made") == "while down"
        await soon(lambda: not is_alive(worker.pid))
    assert len([line for line in project.trace() if "began" in line]) == 7
    assert sorted(line.split()[2] for line in project.trace() if "called" in line) == ["ends", "long", "slow"]
    assert list(workers.iterdir()) == []


@pytest.mark.parametrize(
    ("harm", "options", "reason"),
    [
        ("kill", "", CUT_OFF),
        ("orphan", "", "No daemon came back"),
        ("stop", "", CUT_OFF),
        ("wait", "execution_timeout=timedelta(seconds=1)", "execution_timeout of 1 s"),
    ],
)
async def test_an_attempt_that_ends_with_no_engine_is_a_failed_try(project, harm, options, reason):
    project.write(ONE_TASK.format(options=options))
    async with leaving(project.engine(orphan_timeout=0.2 if harm == "orphan" else 60)) as engine:
        run = await engine.trigger("d")
        [pids] = await soon(project.trace)
        worker = worker_of(pids.split()[0])
    if harm == "kill":
        worker.kill()
    elif harm == "stop":
        assert "Ended 1 task" in project.cli("stop").stdout
    await soon(lambda: not is_alive(pids.split()[1]))
    async with project.engine() as engine:
        assert reason in (await reasons(engine, await engine.wait(run)))["work"]
    assert project.trace() == [pids, "called back"]
    assert not is_alive(worker.pid)


async def test_an_outcome_on_disk_outlasts_its_worker_and_the_key(project):
    project.write("""
        with DAG("d", schedule=None):
            task(lambda: (note(os.getpid()), wait_for("down"), 7)[2], task_id="work")()
    """)
    async with leaving(project.engine()) as engine:
        run = await engine.trigger("d")
        worker = worker_of(*await soon(project.trace))
    project.allow("down")
    await soon(lambda: not is_alive(worker.pid))
    project.cli("db", "rotate-key")
    async with project.engine() as engine:
        assert await engine.xcom(await engine.wait(run), "work") == 7
    assert len(project.trace()) == 1


async def test_an_attempt_that_had_not_begun_loses_no_try(project, monkeypatch):
    project.write('with DAG("d", schedule=None): task(lambda ti: ti.try_number, task_id="work")()')
    with monkeypatch.context() as patch:
        patch.setattr(ProcessExecutor, "start", lambda *_: asyncio.sleep(600))
        async with project.engine() as engine:
            run = await engine.trigger("d")
            await soon(lambda: engine._runtime.dispatcher.live)
            engine._life.cancel()
            await engine.stopped()
            engine._life = None
    async with project.engine() as engine:
        assert await engine.xcom(await engine.wait(run), "work") == 1


async def test_what_was_committed_but_not_acknowledged_is_not_applied_again(project, monkeypatch):
    project.write("""
        from airflow.operators.trigger_dagrun import TriggerDagRunOperator
        with DAG("d", schedule=None):
            TriggerDagRunOperator(task_id="start", trigger_dag_id="child")
            task(lambda: Variable.set("owner", "task"), task_id="set")()
        with DAG("child", schedule=None):
            task(int)()
    """)
    reply, lost = AttemptProcess.reply, []

    def lose_changes(self, number, request, *rest):
        if isinstance(request, StartRun | PutSecret):
            lost.append(request)
        else:
            reply(self, number, request, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(AttemptProcess, "reply", lose_changes)
        async with leaving(project.engine()) as engine:
            run = await engine.trigger("d")
            await soon(lambda: len(lost) == 2)
            await engine.set_variable("owner", "user")
    async with project.engine() as engine:
        assert await states(engine, await engine.wait(run)) == {"start": "success", "set": "success"}
        assert len(await engine.runs("child")) == 1
        assert await engine.variable("owner") == "user"


def test_a_task_finishes_on_the_version_that_it_began_with(project, monkeypatch):
    """The package is installed, and then replaced in the same place, as pip does it."""
    site = project.root / "site"

    def install(version):
        shutil.rmtree(site, ignore_errors=True)
        for package in ("engine", "operators", "sensors"):
            shutil.copytree(ROOT / package, site / "tideloop" / package)
        (site / "tideloop/engine/late.py").write_text(f"VERSION = {version!r}")
        (site / "library.py").write_text(f"VERSION = {version!r}")

    project.write("""
        import library
        def versions():
            from airflow.configuration import conf
            from tideloop.engine import late
            return late.VERSION, library.VERSION, conf.get("logging", "logging_level"), Variable.get("x", "")
        with DAG("d", schedule="@once", start_date=START):
            @task
            def old():
                note("began")
                wait_for("upgraded")
                import airflow.utils.email
                note("old", *versions())
            old() >> task(lambda: note("new", *versions()), task_id="new")()
    """)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("TIDELOOP_TASKS_OUTLIVE_DAEMON", "true")
    install("first")
    daemon = project.serve("--unpause")
    eventually(project.trace)
    daemon.terminate()
    assert daemon.wait() == 0
    shutil.rmtree(site)
    project.allow("upgraded")  # For a moment there is no package at all.
    install("the second")
    monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_LEVEL", "ERROR")
    project.catch_up()
    assert project.trace() == ["began", "old first first INFO ", "new the second the second ERROR "]
