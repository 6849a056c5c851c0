"""What all sensors share, the time sensors, and sensors on other DAGs."""

import asyncio
import threading
import time
from datetime import datetime, timedelta
from datetime import time as time_of_day
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from support.project import eventually, finish, reasons, soon, states, utc
from tideloop.engine import (
    DAG,
    AirflowSkipException,
    Engine,
    TaskGroup,
    VirtualClock,
    chain,
    now,
    sleep,
    task,
)
from tideloop.engine.model.errors import DefinitionError
from tideloop.engine.runtime import waiting
from tideloop.operators import EmptyOperator
from tideloop.sensors import (
    BaseSensorOperator,
    DateTimeSensor,
    DayOfWeekSensor,
    ExternalTaskSensor,
    PokeReturnValue,
    PythonSensor,
    TimeDeltaSensor,
    TimeSensor,
    TimeSensorAsync,
    WaitSensor,
)

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
MODES = {"running": {}, "up_for_reschedule": {"mode": "reschedule"}, "deferred": {"deferrable": True}}
every_mode = pytest.mark.parametrize("shown", MODES)
both_kinds = pytest.mark.parametrize("is_async", [True, False], ids=["async", "sync"])


def sensor(is_async, poke, task_id="wait", **options):
    async def on_loop():
        return poke()

    return PythonSensor(task_id=task_id, python_callable=on_loop if is_async else poke, **options)


@every_mode
@both_kinds
async def test_a_sensor_means_the_same_in_every_mode(home, clock, shown, is_async):
    pokes, start = [], clock.now()

    def third():
        pokes.append((now() - start, threading.current_thread() is threading.main_thread()))
        return PokeReturnValue(len(pokes) == 3, "found")

    with DAG("d") as dag:
        sensor(is_async, third, poke_interval=HOUR, **MODES[shown])
        sensor(is_async, bool, "hard", poke_interval=HOUR, timeout=90 * MINUTE, retries=3, **MODES[shown])
        sensor(
            is_async, bool, "soft", poke_interval=HOUR, timeout=90 * MINUTE, soft_fail=True, **MODES[shown]
        )
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(89 * MINUTE)
        assert set((await states(engine, run)).values()) == {shown}
        await clock.advance(MINUTE)
        assert await states(engine, run) == {"wait": shown, "hard": "failed", "soft": "skipped"}
        await clock.advance(HOUR)
        assert await engine.xcom(run, "wait") == "found"
        assert {each.try_number for each in await engine.task_instances(run)} == {1}
    assert pokes == [(n * HOUR, is_async) for n in range(3)]


async def test_backoff_grows_up_to_max_wait(home, clock):
    pokes = []
    with DAG("d") as dag:
        sensor(True, lambda: pokes.append(now()), poke_interval=10, exponential_backoff=True, max_wait=HOUR)
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.trigger("d")
        await clock.advance(DAY)
    gaps = [later - earlier for earlier, later in pairwise(pokes)]
    assert timedelta(seconds=5) <= gaps[0] <= timedelta(seconds=10)
    assert max(gaps) == gaps[-1] == HOUR
    assert len(gaps) < 45


async def test_an_error_in_a_poke_ends_or_retries_that_sensor_alone(home, clock):
    with DAG("d", default_args={"timeout": 10, "poke_interval": 5, "retry_delay": 0}) as dag:
        for name, options in {
            "retried": {"retries": 1},
            "silent": {"silent_fail": True},
            "never": {"never_fail": True},
        }.items():
            sensor(True, lambda: 1 / 0, name, **options)
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(MINUTE)
        assert await states(engine, run) == {"retried": "failed", "silent": "failed", "never": "skipped"}
        assert len(await engine.attempts(run, "retried")) == 2
        assert "timed out" in (await reasons(engine, run))["silent"]
        assert (await engine.log(run, "silent")).count("ZeroDivisionError") == 3


@every_mode
@both_kinds
async def test_waiting_takes_no_slot(home, clock, shown, is_async):
    made = []
    with DAG("d", max_active_tasks=2) as dag:
        for n in range(10):
            sensor(is_async, lambda: made, f"wait_{n}", priority_weight=9, **MODES[shown])
        task(made.append)(1)
    async with Engine(home, [dag], clock=clock, parallelism=2) as engine:
        await engine.set_pool("default_pool", 2)
        run = await engine.trigger("d")
        await clock.advance(MINUTE)
        assert (await engine.wait(run)).state == "success"


async def test_a_poke_that_awaits_takes_no_slot(home):
    made = asyncio.Event()

    async def make():
        made.set()

    with DAG("d") as dag:
        task.sensor(made.wait, priority_weight=9)()
        task(make)()
    async with Engine(home, [dag], parallelism=1) as engine:
        assert (await finish(engine, "d")).state == "success"


@every_mode
async def test_as_in_airflow_a_named_pool_is_held_in_poke_mode_only(home, clock, shown):
    with DAG("d", default_args={"pool": "one"}) as dag:
        sensor(True, bool, priority_weight=9, **MODES[shown])
        task(int)()
    async with Engine(home, [dag], clock=clock, airflow_version=3) as engine:
        await engine.set_pool("one", 1)
        run = await engine.trigger("d")
        await clock.advance(5 * MINUTE)
        assert (await states(engine, run))["int"] == ("scheduled" if shown == "running" else "success")


async def test_a_sync_sensor_keeps_its_state_between_pokes_while_there_is_room(project, clock, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_RESIDENT", 1)
    project.write("""
        from airflow.sensors.base import BaseSensorOperator
        class Counts(BaseSensorOperator):
            pokes = 0
            def poke(self, context):
                self.pokes += 1
                return self.pokes == 3
        with DAG("d", schedule=None):
            Counts(task_id="a"), Counts(task_id="b")
    """)
    async with project.engine(clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(0)
        assert sorted((await states(engine, run)).values()) == ["running", "up_for_reschedule"]
        await clock.advance(6 * MINUTE)
        assert (await engine.wait(run)).state == "success"


@every_mode
@both_kinds
async def test_a_sensor_keeps_its_first_deadline_across_a_stop(home, clock, shown, is_async):
    with DAG("d") as dag:
        sensor(is_async, bool, timeout=HOUR, poke_interval=7 * MINUTE, **MODES[shown])
    async with Engine(home, [dag], clock=clock, shutdown_grace=3600) as engine:
        run = await engine.trigger("d")
        await clock.advance(40 * MINUTE)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(HOUR)
        [only] = await engine.attempts(run, "wait")
    assert (only.state, only.ended_at - only.started_at) == ("failed", HOUR)


def test_every_kind_of_wait_survives_kill_9(project):
    project.write(
        """
        import asyncio, os
        from airflow.triggers.base import BaseTrigger, TriggerEvent
        class Go(BaseTrigger):
            def serialize(self):
                return "go.Go", {}
            async def run(self):
                while not os.path.exists(os.environ["TRACE"] + ".go"):
                    await asyncio.sleep(0.02)
                yield TriggerEvent("went")
        """,
        "go.py",
        prelude="",
    )
    project.write("""
        from airflow.models import BaseOperator
        from airflow.sensors.bash import BashSensor
        from airflow.sensors.filesystem import FileSensor
        from go import Go
        FLAG = os.environ["TRACE"] + ".go"
        class Defers(BaseOperator):
            def execute(self, context):
                note("deferring")
                self.defer(trigger=Go(), method_name="done")
            def done(self, context, event):
                note(event)
        async def exists():
            return os.path.exists(FLAG)
        with DAG("d", schedule="@once", start_date=START, default_args={"poke_interval": 0.2}):
            FileSensor(task_id="file", filepath=FLAG)
            BashSensor(task_id="bash", bash_command=f"test -e {FLAG}")
            BashSensor(task_id="again", bash_command=f"test -e {FLAG}", mode="reschedule")
            task.sensor(exists)()
            Defers(task_id="defers")
    """)
    daemon = project.serve("--unpause")
    eventually(project.trace)

    def tasks():
        return {row["task_id"]: row for row in project.rows("tasks", "states-for-dag-run", "d", "2024-01-01")}

    eventually(lambda: tasks()["defers"]["state"] == "deferred")
    before = tasks()
    daemon.kill()
    daemon.wait()
    project.allow("go")
    project.catch_up()
    assert {name: (row["state"], row["try_number"], row["start_date"]) for name, row in tasks().items()} == {
        name: ("success", 1, row["start_date"]) for name, row in before.items()
    }
    assert project.trace() == ["deferring", "went"]


async def test_time_sensors_end_on_the_dot_across_a_clock_change(home):
    berlin = ZoneInfo("Europe/Berlin")
    clock = VirtualClock(datetime(2024, 10, 27, 0, 30, tzinfo=berlin))  # a Sunday of 25 hours
    with DAG(
        "d", schedule="@daily", start_date=datetime(2024, 10, 26, tzinfo=berlin), max_active_runs=1
    ) as dag:
        TimeSensor(task_id="time", target_time=time_of_day(6))
        TimeSensorAsync(task_id="past", target_time=time_of_day(0, 10))
        TimeDeltaSensor(task_id="delta", delta=6 * HOUR)
        DateTimeSensor(task_id="date", target_time="{{ data_interval_end.add(hours=2) }}")
        WaitSensor(task_id="wait", time_to_wait=90, timeout=1)
        DayOfWeekSensor(task_id="day", week_day={"monday", "Friday"})
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(2 * DAY)
        first = (await engine.runs("d"))[-1]
        assert {each.task_id: (each.state, each.ended_at) for each in await engine.task_instances(first)} == {
            "time": ("success", utc(2024, 10, 27, 5)),
            "past": ("success", utc(2024, 10, 26, 22, 30)),
            "delta": ("success", utc(2024, 10, 27, 4)),
            "date": ("success", utc(2024, 10, 27)),
            "wait": ("success", utc(2024, 10, 27)),
            "day": ("success", utc(2024, 10, 28)),
        }


async def test_time_sensors_follow_jumps_of_the_wall_clock(home, clock):
    with DAG("d") as dag:
        DateTimeSensor(task_id="date", target_time=clock.now() + HOUR)
        DayOfWeekSensor(task_id="day", week_day="Sunday")
        DateTimeSensor(task_id="typo", target_time="tomorow")
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(0)
        clock.set(clock.now() - HOUR)
        await clock.advance(90 * MINUTE)
        assert (await states(engine, run))["date"] == "running"
        clock.set(utc(2024, 6, 3, 12))  # over the Sunday
        await clock.advance(0)
        assert await states(engine, run) == {"date": "success", "day": "running", "typo": "failed"}
        assert "'tomorow' is no time" in (await reasons(engine, run))["typo"]


async def test_a_year_of_a_schedule_with_sleeping_tasks_takes_a_moment(home, clock):
    async def nap():
        await sleep(HOUR)

    with DAG("d", schedule="@daily", start_date=utc(2024, 6, 1)) as dag:
        task(nap)()
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(365 * DAY)
        runs = await engine.runs("d")
    assert [run.ended_at - run.data_interval_end for run in runs] == [HOUR] * 365


async def test_an_external_task_wakes_its_sensors_with_no_time_passing(home, clock):
    def skip():
        raise AirflowSkipException

    with DAG("source") as source:
        with TaskGroup("group"):
            EmptyOperator(task_id="a") >> EmptyOperator(task_id="b")
        task(skip)() >> task(lambda: 1 / 0, task_id="bad", trigger_rule="all_done")()
    with DAG("d", default_args={"external_dag_id": "source"}) as dag:
        ExternalTaskSensor(task_id="task", external_task_id="group.a", check_existence=True)
        ExternalTaskSensor(task_id="members", external_task_group_id="group", deferrable=True)
        ExternalTaskSensor(task_id="run", allowed_states=["failed"], mode="reschedule")
        ExternalTaskSensor(task_id="failed", external_task_id="bad", failed_states=["failed"])
        ExternalTaskSensor(task_id="skipped", external_task_id="skip", skipped_states=["skipped"])
        ExternalTaskSensor(
            task_id="both", external_task_id="group.b", execution_date_fn=lambda date, ds: [date, date - DAY]
        )
        ExternalTaskSensor(task_id="typo", external_task_id="group.c", check_existence=True)
    async with Engine(home, [source, dag], clock=clock) as engine:
        run = await engine.trigger("d", logical_date=utc(2024, 1, 2))
        await clock.advance(0)
        assert "no task or group 'group.c'" in (await reasons(engine, run))["typo"]
        await engine.trigger("source", logical_date=utc(2024, 1, 2))
        await clock.advance(0)
        ended = {
            "task": "success",
            "members": "success",
            "run": "success",
            "failed": "failed",
            "skipped": "skipped",
        }
        assert await states(engine, run) == ended | {"both": "running", "typo": "failed"}
        await engine.trigger("source", logical_date=utc(2024, 1, 1))
        assert (await states(engine, await engine.wait(run)))["both"] == "success"


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: BaseSensorOperator(task_id="s", mode="defer"), "'poke' or 'reschedule'"),
        (lambda: BaseSensorOperator(task_id="s", poke_interval=-1), "not negative"),
        (lambda: TimeSensor(task_id="s", target_time="06:00"), "datetime.time"),
        (lambda: DayOfWeekSensor(task_id="s", week_day="Mon"), "name of a day"),
        (
            lambda: ExternalTaskSensor(task_id="s", external_dag_id="d", allowed_states=["skipped"]),
            "one of queued",
        ),
    ],
)
def test_a_sensors_mistakes_are_named(declare, words):
    with pytest.raises(DefinitionError, match=words):
        declare()


@pytest.mark.parametrize("in_subtask", [False, True])
async def test_the_watchdog_names_the_line_that_blocks_the_loop(home, caplog, in_subtask):
    async def blocks():
        while "loop_blocked" not in caplog.text:
            time.sleep(0.01)

    async def work():
        await (asyncio.gather(blocks()) if in_subtask else blocks())

    with DAG("d") as dag:
        task(work)()
    async with Engine(home, [dag], loop_block_warning=0.05) as engine:
        run = await finish(engine, "d")
        log = await soon(lambda: engine.log(run, "work"))
    first = blocks.__code__.co_firstlineno
    assert log.startswith(
        (f"{__file__}:{first + 1} in blocks has blocked", f"{__file__}:{first + 2} in blocks has blocked")
    )
    assert f"loop_blocked dag=d run={run.run_id} task=work: {__file__}" in caplog.text


async def test_short_tasks_in_a_row_share_one_watchdog(home):
    watchdogs = set()

    async def look():
        watchdogs.update(each for each in threading.enumerate() if each.name == "tideloop-watchdog")

    with DAG("d") as dag:
        chain(*[task(look, task_id=f"t{number}")() for number in range(200)])
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d")
    assert 0 < len(watchdogs) < 20
