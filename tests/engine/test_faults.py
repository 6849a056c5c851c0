"""Twelve kinds of fault that users of other schedulers have hit.

The table in docs/operations.md says which test has each one's plain case. Here are the rest, and their neighbours.
"""

import asyncio
import os
import tracemalloc
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import psutil
import pytest

from support.project import eventually, finish, needs, reasons, states, utc
from tideloop.engine import DAG, Engine, VirtualClock, task
from tideloop.engine.authoring.dag import Airflow2DAG, Airflow3DAG
from tideloop.engine.service.engine import OfflineEngine
from tideloop.operators import BashOperator, EmptyOperator
from tideloop.sensors import PythonSensor

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def empty(kind=DAG, **options):
    with kind("d", **options) as dag:
        EmptyOperator(task_id="t")
    return dag


@contextmanager
def traced():
    """Gives a function that says, afterwards, the most memory that this process took on meanwhile."""
    tracemalloc.start()
    try:
        yield lambda: peak
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()


async def dates(engine):
    return sorted(run.logical_date for run in await engine.runs("d"))


@pytest.mark.parametrize("kind", [Airflow2DAG, Airflow3DAG])
@pytest.mark.parametrize(
    ("zone", "day", "schedule", "count"),
    [
        ("America/New_York", (2026, 10, 31), "30 1 * * *", 3),  # a time that comes twice
        ("America/New_York", (2026, 3, 7), "30 2 * * *", 3),  # a time that never comes
        ("America/Santiago", (2026, 9, 5), "@daily", 3),  # a midnight that never comes
        ("Australia/Lord_Howe", (2026, 4, 4), "45 1 * * *", 3),  # a change of half an hour
        ("Europe/Berlin", (2026, 10, 24), "0 * * * *", 48),  # 47 hours on the wall
        ("Europe/Berlin", (2026, 3, 28), 6 * HOUR, 8),
    ],
)
async def test_every_kind_of_clock_change_across_restarts(home, kind, zone, day, schedule, count):
    start = datetime(*day, tzinfo=ZoneInfo(zone))
    end = start + (timedelta(hours=46, minutes=30) if count > 3 else timedelta(days=2, hours=12))
    dag, clock = (
        empty(kind, schedule=schedule, start_date=start, end_date=end, catchup=True),
        VirtualClock(start),
    )
    for _ in range(3):
        async with Engine(home, [dag], clock=clock) as engine:
            await clock.advance(25.5 * HOUR)
            runs = (await engine.runs("d"))[::-1]
    assert len({run.logical_date.astimezone(UTC) for run in runs}) == len(runs) == count
    assert all(timedelta(0) <= run.started_at - run.run_after < MINUTE for run in runs)
    assert all(earlier.run_after < later.run_after for earlier, later in pairwise(runs))


@needs("setsid")
def test_a_kill_with_a_full_pool_stubborn_children_and_an_edit(project):
    source = """
        GROW = "trap '' TERM; while true; do echo >> $TRACE.%s; sleep 0.01; done"
        def is_still(name):
            size = os.path.getsize(path := f"{os.environ['TRACE']}.{name}")
            time.sleep(0.1)
            return os.path.getsize(path) == size
        def python(ti):
            if ti.try_number == 1:
                subprocess.Popen(["setsid", "bash", "-c", GROW % "python"]).wait()
            assert is_still("python") and is_still("bash")
        with DAG("d", schedule="@once", start_date=START, default_args={"pool": "two"}):
            first = {"priority_weight": 9, "retry_delay": 0}
            task(python, retries=1, **first)() >> task(note, task_id="NEXT")("NEXT")
            BashOperator(task_id="bash", bash_command=f"({GROW % 'bash'}) & wait", **first)
            for number in range(18):
                task(lambda ti: note(ti.try_number), task_id=f"t{number}")()
    """
    project.write(source.replace("NEXT", "deleted"))
    daemon = project.serve("--unpause")
    project.cli("pools", "set", "two", "2")
    eventually(lambda: all(os.path.exists(f"{project.trace_file}.{name}") for name in ("python", "bash")))
    [worker] = psutil.Process(daemon.pid).children()
    daemon.kill()
    daemon.wait()
    worker.kill()
    assert project.trace() == []
    project.write(source.replace("NEXT", "added"))

    async def restart():
        async with project.engine() as engine:
            await engine.wait_until_idle()
            [run] = await engine.runs("d")
            assert (run.state, (await engine.pools())[1].occupied) == ("failed", 0)
            assert await reasons(engine, run) == {
                "bash": "The engine stopped while this attempt was running."
            }
            assert (await states(engine, run))["deleted"] == "removed"

    asyncio.run(restart())
    assert sorted(project.trace()) == ["1"] * 18 + ["added"]


@pytest.mark.parametrize("kind", [Airflow2DAG, Airflow3DAG])
@pytest.mark.parametrize("schedule", ["* * * * *", MINUTE])
@pytest.mark.parametrize("absence", ["daemon down", "file broken"])
async def test_no_absence_leaves_a_backlog_without_catchup(home, clock, kind, schedule, absence):
    dag = empty(kind, schedule=schedule, start_date=utc(2024, 1, 1), catchup=False, max_active_runs=1)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(MINUTE)
        before = len(await dates(engine))
        if absence == "file broken":
            engine.remove_dag("d")
            await clock.advance(10 * MINUTE)
            engine.add_dag(dag)
            await clock.advance(0)
    if absence == "daemon down":
        clock.jump(10 * MINUTE)
    async with engine:
        await clock.advance(0)
        assert len(await dates(engine)) == before + 1


async def test_a_clear_with_the_daemon_down_does_not_deadlock_on_wait_for_downstream(home, clock):
    ran, broken = [], ["load 01"]

    async def step(ti, ds):
        ran.append(name := f"{ti.task_id} {ds[-2:]}")
        assert name not in broken

    days = {"start_date": utc(2024, 1, 1), "end_date": utc(2024, 1, 2), "catchup": True}
    with DAG("d", schedule="@daily", max_active_runs=1, **days) as dag:
        task(step, task_id="fetch", wait_for_downstream=True)() >> task(step, task_id="load")()
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        assert "whose task load is failed" in await engine.why_task((await engine.runs("d"))[0], "fetch")
    broken.clear()
    async with OfflineEngine(home) as offline:
        await offline.clear("d", only_failed=True)
    async with engine:
        await engine.wait_until_idle()
    assert ran == ["fetch 01", "load 01", "load 01", "fetch 02", "load 02"]


async def test_a_backdated_run_gets_past_the_runs_that_queued_before_it(home, clock):
    release = asyncio.Event()
    with DAG("d", max_active_runs=1) as dag:
        task(release.wait, task_id="first")() >> task(asyncio.sleep, depends_on_past=True)(0)
    async with Engine(home, [dag], clock=clock) as engine:
        for day in (3, 4, 1, 2):
            await engine.trigger("d", logical_date=utc(2024, 1, day))
        release.set()
        await engine.wait_until_idle()
        assert [run.state for run in await engine.runs("d")] == ["success"] * 4


async def test_a_jam_in_the_users_own_pool_is_named(home, clock):
    made = []

    async def is_made():
        return made

    with DAG("d", default_args={"pool": "mine"}) as dag:
        for number in range(10):
            PythonSensor(task_id=f"wait_{number}", python_callable=is_made, priority_weight=9)
        task(made.append)(1)
    async with Engine(home, [dag], clock=clock, parallelism=4, airflow_version=3) as engine:
        await engine.set_pool("mine", 4)
        run = await engine.trigger("d")
        await clock.advance(HOUR)
        why = await engine.why_task(run, "append")
        assert ("the pool mine" in why, "a waiting sensor" in why, made) == (True, True, [])
        await engine.set_pool("mine", 11)
        await clock.advance(MINUTE)
        assert (await engine.wait(run)).state == "success"


async def test_300_mb_fails_its_task_on_any_executor_and_never_reaches_the_engine(project):
    project.write("""
        def huge():
            return ["x" * 1_000_000] * 300
        async def on_loop():
            return huge()
        async def pushes(ti):
            ti.xcom_push("key", {"rows": huge()})
        with DAG("d", schedule=None):
            task(on_loop)(), task(pushes)()
            for name in ("thread", "process"):
                task(huge, task_id=name, executor=name)()
    """)
    async with project.engine() as engine:
        await engine.dags()
        with traced() as peak:
            found = await reasons(engine, await finish(engine, "d"))
    assert [
        name for name, reason in found.items() if "300,000,6" in reason and "max_xcom_bytes" in reason
    ] == [*("on_loop", "process", "pushes", "thread")]
    assert peak() < 30 << 20


async def test_100_mb_with_no_newline_passes_through_in_flat_memory(home):
    with DAG("d") as dag:
        BashOperator(
            task_id="t", bash_command=r"printf '\xff\xfe\0\xe2\x82'; head -c 100000000 /dev/zero | tr '\0' x"
        )
    async with Engine(home, [dag], max_xcom_bytes=1 << 20) as engine:
        with traced() as peak:
            run = await finish(engine, "d")
        path = await engine.log_file(run, "t")
    with open(path, "rb") as log:
        assert b"\n\\xff\\xfe\0\\xe2\\x82xxx" in log.read(200)
        assert (run.state, log.seek(0, os.SEEK_END) > 100_000_000) == ("success", True)
    os.remove(path)
    assert peak() < 20 << 20


async def test_a_file_that_misbehaves_only_when_the_daemon_imports_it(project):
    """It passes the trial in a child process, and its async task then has the daemon load it too."""
    for name, line in {"exits": "sys.exit(0)", "hangs": "wait_for('end')", "good": "pass"}.items():
        project.write(
            f"""
            if os.getpid() == {os.getpid()}:
                {line}
            with DAG("{name}", schedule=None):
                task(asyncio.sleep)(0)
            """,
            f"{name}.py",
        )
    async with project.engine(load_timeout=1) as engine:
        runs = [await engine.trigger(name) for name in ("exits", "hangs")]
        assert (await finish(engine, "good")).state == "success"
        await engine.wait_until_idle()
        exits, hangs = [(await reasons(engine, run))["sleep"] for run in runs]
        assert ("called exit(0)" in exits, "took over 1 s" in hangs) == (True, True)
    project.allow("end")


async def test_an_import_that_hangs_is_not_tried_again_until_it_ends(project):
    project.write(
        f"""
        if os.getpid() == {os.getpid()}:
            note("here")
            wait_for("end")
        else:
            note("child")
        with DAG("hangs", schedule=None):
            task(asyncio.sleep)(0)
        """
    )
    async with project.engine(load_timeout=0.5, reload_interval=0.05) as engine:
        assert (await finish(engine, "hangs")).state == "failed"
        assert project.trace().count("child") > 3
        assert project.trace().count("here") == 1
        project.allow("end")
        assert (await finish(engine, "hangs")).state == "success"


@pytest.mark.parametrize("catchup", [False, True])
async def test_a_clock_that_is_set_while_the_daemon_is_down(home, clock, catchup):
    async def is_this_decade():
        return clock.now().year < 2030

    start = clock.now()
    with DAG("d", schedule="* * * * * *", start_date=start, catchup=catchup, max_active_runs=3) as dag:
        PythonSensor(task_id="t", python_callable=is_this_decade)
    counts = []
    for moment in (start, start - HOUR, start + timedelta(days=3653)):
        clock.set(moment)
        async with Engine(home, [dag], clock=clock) as engine:
            await clock.advance(2)
            counts.append(len(found := await dates(engine)))
    assert counts == [2, 2, 5]
    assert (found[2] == start + timedelta(seconds=2)) == catchup
