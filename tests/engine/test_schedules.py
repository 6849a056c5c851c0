"""Which runs are created, and when, on a virtual clock."""

import asyncio
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from support.project import finish, soon, states, utc
from tideloop.engine import DAG, Engine, VirtualClock, task
from tideloop.engine.authoring.dag import Airflow2DAG, Airflow3DAG
from tideloop.engine.timetables.base import DagRunInfo, DataInterval, Timetable
from tideloop.engine.timetables.simple import EventsTimetable
from tideloop.engine.timetables.trigger import CronTriggerTimetable
from tideloop.operators import EmptyOperator
from tideloop.sensors import PythonSensor

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)


def plain(kind=DAG, **options):
    with kind("d", **options) as dag:
        EmptyOperator(task_id="work")
    return dag


async def dates(engine):
    return [run.logical_date for run in reversed(await engine.runs("d"))]


async def test_catchup_runs_every_interval_once_across_a_restart(home, clock):
    dag = plain(schedule="@hourly", start_date=utc(2024, 5, 1), catchup=True)
    for _ in range(2):
        async with Engine(home, [dag], clock=clock) as engine:
            await clock.advance(HOUR)
            found = await dates(engine)
        clock.jump(5 * HOUR)
    assert found == [utc(2024, 5, 1) + n * HOUR for n in range(31 * 24 + 19)]


async def test_a_clock_change_neither_stalls_nor_repeats_a_schedule(home):
    start = datetime(2026, 10, 24, tzinfo=ZoneInfo("Europe/Berlin"))
    dag, clock = plain(Airflow3DAG, schedule="0 8-18 * * *", start_date=start), VirtualClock(start)
    for _ in range(8):
        async with Engine(home, [dag], clock=clock) as engine:
            await clock.advance(9 * HOUR)
            found = await dates(engine)
    assert len(found) == 33
    assert (utc(2026, 10, 24, 16), utc(2026, 10, 25, 7)) in pairwise(found)


@pytest.mark.parametrize(
    ("start", "first"),
    [
        (utc(2024, 11, 3, 5, 15), utc(2024, 11, 3, 6, 30)),
        (utc(2024, 11, 3, 5, 45), utc(2024, 11, 4, 6, 30)),
        (utc(2024, 11, 3, 6, 15), utc(2024, 11, 3, 6, 30)),
    ],
)
async def test_a_start_date_in_the_fold_is_read_by_the_wall_clock(home, start, first):
    start = start.astimezone(ZoneInfo("America/New_York"))
    dag = plain(Airflow3DAG, schedule="30 1 * * *", start_date=start, catchup=True)
    async with Engine(home, [dag], clock=(clock := VirtualClock(utc(2024, 11, 5)))) as engine:
        await clock.advance(0)
        assert (await dates(engine))[0] == first


async def test_a_subclass_of_a_cron_timetable_may_override_its_steps(home, clock):
    class NotOnTheThird(CronTriggerTimetable):
        def _get_next(self, current):
            tick = super()._get_next(current)
            return self._get_next(tick) if tick.in_timezone(self._timezone).day == 3 else tick

    dag = plain(schedule=NotOnTheThird("0 0 * * *", timezone="UTC"), start_date=utc(2024, 5, 1), catchup=True)
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        assert (await dates(engine))[:3] == [utc(2024, 5, 1), utc(2024, 5, 2), utc(2024, 5, 4)]


async def test_a_timetable_may_be_written_as_next_dagrun_info_v2(home, clock):
    class Twice(Timetable):
        def next_dagrun_info_v2(self, *, last_dagrun_info, restriction):
            at = last_dagrun_info.run_after + HOUR if last_dagrun_info else restriction.earliest
            return DagRunInfo.exact(at) if at <= restriction.earliest + HOUR else None

    async with Engine(home, [plain(schedule=Twice(), start_date=utc(2024, 5, 1))], clock=clock) as engine:
        await engine.wait_until_idle()
        assert await dates(engine) == [utc(2024, 5, 1), utc(2024, 5, 1, 1)]


async def test_without_catchup_a_long_run_leaves_no_backlog(home, clock):
    async def late_enough():
        return clock.now() >= utc(2024, 6, 1, 12, 10, 30)

    with DAG("d", schedule="* * * * *", start_date=utc(2024, 1, 1), max_active_runs=1) as dag:
        PythonSensor(task_id="wait", python_callable=late_enough)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(10 * MINUTE)
        assert await dates(engine) == [utc(2024, 6, 1, 11, 59), utc(2024, 6, 1, 12, 9)]


@pytest.mark.parametrize(("catchup", "starts"), [(False, 1), (True, 10)])
async def test_unpausing_says_how_many_runs_it_starts(home, clock, catchup, starts):
    dag = plain(schedule="* * * * *", start_date=utc(2024, 6, 1, 11, 59), catchup=catchup)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(0)
        await engine.pause("d")
        await clock.advance(10 * MINUTE)
        assert len(await dates(engine)) == 1
        assert await engine.unpause("d") == starts
        await clock.advance(0)
        assert len(await dates(engine)) == 1 + starts


async def test_clock_jumps_neither_flood_nor_repeat(home, clock):
    dag = plain(schedule="* * * * * *", start_date=utc(2024, 1, 1))
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(0)
        clock.set(utc(2034, 6, 1))
        await clock.advance(2)
        assert len(await dates(engine)) == 4
        # The clock was ahead. The schedule goes on from the present, and passes over the dates that have run.
        clock.set(clock.now() - 5 * MINUTE)
        await clock.advance(5 * MINUTE + timedelta(seconds=1))
        assert (await dates(engine))[1:] == [utc(2034, 6, 1) + timedelta(seconds=n) for n in range(-299, 3)]
        early = await engine.find_run("d", logical_date=utc(2034, 6, 1))
        assert [task.try_number for task in await engine.task_instances(early)] == [1]


async def test_a_ten_year_backlog_is_admitted_lazily(home, clock):
    release = asyncio.Event()
    with DAG("d", schedule="* * * * * *", start_date=utc(2014, 1, 1), catchup=True) as dag:
        task(release.wait, task_id="hold")()
    async with Engine(home, [dag], clock=clock, shutdown_grace=0) as engine:
        await soon(lambda: engine.runs("d"))
        assert len(await engine.runs("d")) == 16


async def test_a_late_timer_loses_no_event_and_shifts_no_delta(home, clock):
    events = plain(
        schedule=EventsTimetable([utc(2024, 6, 1, 13), utc(2024, 6, 2)]), start_date=utc(2024, 1, 1)
    )
    delta = Airflow3DAG("delta", schedule=HOUR, start_date=utc(2024, 1, 1))
    async with Engine(home, [events, delta], clock=clock) as engine:
        await clock.advance(0)
        clock.jump(HOUR + MINUTE)
        await clock.advance(0)
        assert await dates(engine) == [utc(2024, 6, 1, 13)]
        assert (await engine.runs("delta"))[0].logical_date == utc(2024, 6, 1, 13, 0, 30)


async def test_a_manual_run_stands_in_for_the_scheduled_one_of_its_date(home, clock):
    dag = plain(schedule="@daily", start_date=utc(2024, 5, 29), catchup=True, is_paused_upon_creation=True)
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.trigger("d", logical_date=utc(2024, 5, 30))
        assert await engine.unpause("d") == 3
        await clock.advance(0)
        assert [run.run_type for run in await engine.runs("d")] == ["scheduled", "manual", "scheduled"]


async def test_continuous_starts_a_run_as_the_last_ends(home):
    dag = plain(schedule="@continuous", start_date=utc(2024, 1, 1), max_active_runs=1)
    async with Engine(home, [dag]) as engine:
        await soon(lambda: engine.find_run("d", logical_date=utc(2024, 1, 1)))
        await asyncio.sleep(0.05)
        await engine.pause("d")
        runs = (await engine.runs("d"))[::-1]
    assert len(runs) > 1
    assert all(
        a.data_interval_end == b.data_interval_start and a.ended_at <= b.started_at for a, b in pairwise(runs)
    )


async def test_a_task_is_no_part_of_runs_outside_its_own_dates(home, clock):
    with Airflow2DAG("d", schedule="@daily", start_date=utc(2024, 5, 30)) as dag:
        EmptyOperator(task_id="old") >> EmptyOperator(task_id="new", start_date=utc(2024, 5, 31))
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(0)
        assert [list(await states(engine, run)) for run in await engine.runs("d")] == [
            ["new", "old"],
            ["old"],
        ]
        assert (await finish(engine, "d", logical_date=utc(2024, 5, 30, 9))).excluded == ("new",)
        with pytest.raises(
            ValueError, match=r"2020-01-01.* is before the start_date of the DAG 'd', 2024-05-30"
        ):
            await engine.trigger("d", logical_date=utc(2020, 1, 1))


async def test_a_teardown_hides_no_failure_of_a_task_whose_follower_is_left_out(home, clock):
    with Airflow2DAG("d", schedule=None, start_date=utc(2024, 5, 30)) as dag:
        work = task(lambda: 1 / 0, task_id="work")()
        work >> EmptyOperator(task_id="new", start_date=utc(2024, 5, 31))
        work >> EmptyOperator(task_id="tidy").as_teardown()
    async with Engine(home, [dag], clock=clock) as engine:
        run = await finish(engine, "d", logical_date=utc(2024, 5, 30, 9))
        assert (run.state, await states(engine, run)) == ("failed", {"work": "failed", "tidy": "success"})


async def test_a_users_timetable_from_a_sibling_module(project, clock):
    project.write(
        """
        from airflow.timetables.base import DagRunInfo, DataInterval, Timetable

        class Weekdays(Timetable):
            def infer_manual_data_interval(self, *, run_after):
                return DataInterval(run_after.subtract(days=1), run_after)

            def next_dagrun_info(self, *, last_automated_data_interval, restriction):
                start = last_automated_data_interval.end if last_automated_data_interval else restriction.earliest
                while start.weekday() > 4:
                    start = start.add(days=1)
                return DagRunInfo.interval(start, start.add(days=1))

            def generate_run_id(self, *, run_type, logical_date, **_):
                return f"{run_type}__{logical_date:%a}"
        """,
        "weekdays.py",
        prelude="",
    )
    project.write("""
        from weekdays import Weekdays
        with DAG("d", schedule=Weekdays(), start_date=datetime(2024, 5, 30)):
            PythonOperator(task_id="work", python_callable=lambda ds, next_ds: note(ds, next_ds))
    """)
    async with project.engine(clock=clock) as engine:
        await clock.advance(timedelta(days=3))
        assert [run.run_id for run in await engine.runs("d")] == [
            "scheduled__Mon",
            "scheduled__Fri",
            "scheduled__Thu",
        ]
        assert "2024-05-31 2024-06-03" in project.trace()
        assert (await finish(engine, "d")).data_interval_start == clock.now() - timedelta(days=1)


@pytest.mark.parametrize(
    "answer", [lambda: 1 / 0, lambda: DagRunInfo(utc(2024, 1, 1), DataInterval.exact(utc(2024, 1, 1)))]
)
async def test_a_timetable_that_fails_or_stands_still_harms_only_its_dag(home, clock, answer):
    class Faulty(Timetable):
        def next_dagrun_info(self, **_):
            return answer()

    good = DAG("good", schedule="@once", start_date=utc(2024, 1, 1))
    async with Engine(home, [plain(schedule=Faulty()), good], clock=clock) as engine:
        await clock.advance(0)
        [error] = (await engine.import_errors()).values()
        assert "The timetable of the DAG 'd' failed" in error
        assert len(await engine.runs("d")) <= len(await engine.runs("good")) == 1
