"""Rules across runs, clearing, marking, deleting, and why things wait."""

import asyncio
import threading
from datetime import timedelta

import pytest

from support.project import finish, is_alive, soon, states, utc
from tideloop.engine import DAG, Engine, TaskState, TideloopError, task
from tideloop.operators import EmptyOperator
from tideloop.sensors import DateTimeSensor, ExternalTaskMarker, FileSensor, PythonSensor

DAYS = {"schedule": "@daily", "start_date": utc(2024, 1, 1), "end_date": utc(2024, 1, 3), "catchup": True}
HOUR = timedelta(hours=1)


def day(n):
    return "d", f"scheduled__2024-01-0{n}T00:00:00+00:00"


class Steps:
    """Tasks that note when they run, and fail while they are in `broken`."""

    def __init__(self, *broken):
        self.ran, self.broken = [], set(broken)

    def __call__(self, name, **options):
        async def body(logical_date):
            self.ran.append(label := f"{name}{logical_date.day}")
            assert label not in self.broken

        return task(body, task_id=name, **options)()

    def take(self):
        ran, self.ran = self.ran, []
        return ran


async def test_clearing_an_old_run_does_not_deadlock_on_max_active_runs(home, clock):
    step = Steps("a1")
    with DAG("d", max_active_runs=1, **DAYS) as dag:
        step("a", depends_on_past=True) >> step("b")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        assert step.take() == ["a1"]
        assert (
            await engine.why_task(day(2), "a")
            == f"It depends on the previous run {day(1)[1]}, whose task a is failed."
        )
        assert "max_active_runs=1" in await engine.why_dag("d")
        await engine.trigger("d", logical_date=utc(2024, 1, 2, 12))
        step.broken.clear()
        await engine.clear("d", only_failed=True)
        await engine.wait_until_idle()
        assert step.take() == ["a1", "b1", "a2", "b2", "a2", "b2", "a3", "b3"]


async def test_marking_or_deleting_the_past_lets_later_runs_go_on(home, clock):
    step = Steps("a1", "a2")
    with DAG("d", **DAYS) as dag:
        step("a", depends_on_past=True)
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        await engine.mark_task(day(1), "a", TaskState.SUCCESS)
        await engine.wait_until_idle()
        await engine.delete_run(day(2))
        await engine.wait_until_idle()
        assert step.take() == ["a1", "a2", "a3"]
        assert [run.state for run in await engine.runs("d")] == ["success", "success"]


@pytest.mark.parametrize(("ignores", "state"), [(True, "success"), (False, None)])
async def test_a_new_task_that_depends_on_a_past_it_does_not_have(home, ignores, state):
    async with Engine(home, [DAG("d")]) as engine:
        await finish(engine, "d")
        with DAG("d") as edited:
            EmptyOperator(task_id="new", depends_on_past=True, ignore_first_depends_on_past=ignores)
        engine.add_dag(edited)
        run = await engine.trigger("d")
        await engine.wait_until_idle()
        assert await states(engine, run) == {"new": state}


async def test_too_many_failures_in_a_row_pause_the_dag_before_its_next_run(home, clock):
    step = Steps("a1", "a3", "a4")
    with DAG("d", max_active_runs=1, max_consecutive_failed_dag_runs=2, **DAYS | {"end_date": None}) as dag:
        step("a")
    for _ in range(2):
        async with Engine(home, [dag], clock=clock) as engine:
            await engine.wait_until_idle()
            assert step.ran == ["a1", "a2", "a3", "a4"]
            assert "paused, after 2 failed runs in a row" in await engine.why_dag("d")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, "b2"),
        ({"upstream": True}, "a2 b2"),
        ({"downstream": True, "past": True}, "b1 b2 c1 c2"),
        ({"future": True}, "b2 b3"),
        ({"future": True, "past": True, "upstream": True, "only_failed": True}, "b3"),
    ],
)
async def test_what_a_clear_reaches(home, clock, choice, expected):
    step = Steps("b3")
    with DAG("d", **DAYS) as dag:
        step("a") >> step("b") >> step("c")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        step.take()
        preview = await engine.clear("d", ["b"], run_id=day(2)[1], preview=True, **choice)
        await engine.wait_until_idle()
        assert (step.ran, len(preview)) == ([], len(expected.split()))
        assert await engine.clear("d", ["b"], run_id=day(2)[1], **choice) == preview
        await engine.wait_until_idle()
        assert sorted(step.ran) == expected.split()


async def test_a_clear_keeps_history_grants_retries_afresh_and_respects_a_branch(home):
    with DAG("d") as dag:
        task.branch(lambda: "flaky", task_id="pick")() >> [
            task(lambda ti: 1 / (ti.try_number == 4), task_id="flaky", retries=1, retry_delay=0)(),
            EmptyOperator(task_id="other"),
        ]
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        await engine.clear("d", task_regex="flaky|other")
        assert await states(engine, await engine.wait(run)) == {
            "pick": "success",
            "flaky": "success",
            "other": "skipped",
        }
        tries = [(each.try_number, each.state) for each in await engine.attempts(run, "flaky")]
        assert tries == [(1, "up_for_retry"), (2, "failed"), (3, "up_for_retry"), (4, "success")]
        await engine.pause("d")
        await engine.clear("d", ["flaky"])
        assert await engine.xcom(run, "flaky") is None


async def test_a_recursive_clear_follows_markers(home):
    step = Steps()
    with DAG("d") as first:
        step("a") >> ExternalTaskMarker(
            task_id="mark",
            external_dag_id="e",
            external_task_id="x",
            execution_date="{{ macros.ds_add(ds, 1) }}",
        )
    with DAG("e") as second:
        (
            step("w")
            >> step("x")
            >> step("y")
            >> ExternalTaskMarker(
                task_id="back", external_dag_id="d", external_task_id="a", execution_date="2024-01-01"
            )
        )
    async with Engine(home, [first, second]) as engine:
        for dag_id, date in [("d", utc(2024, 1, 1)), ("e", utc(2024, 1, 1)), ("e", utc(2024, 1, 2))]:
            await finish(engine, dag_id, logical_date=date)
        step.take()
        await engine.clear("d", ["a"], downstream=True, recursive=True)
        await engine.wait_until_idle()
    assert sorted(step.ran) == ["a1", "x2", "y2"]


async def test_a_stopped_thread_never_overlaps_its_rerun_even_after_its_run_has_ended(home):
    release, seen = threading.Event(), []

    def work(ti):
        seen.append(f"start {ti.try_number}")
        release.wait()
        seen.append(f"end {ti.try_number}")

    with DAG("d") as dag:
        task(work)() >> EmptyOperator(task_id="after")
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        await soon(lambda: seen)
        assert (await engine.mark_run(run, "failed")).state == "failed"
        assert await states(engine, run) == {"work": "failed", "after": "skipped"}
        await engine.clear("d")
        assert "the code of its last attempt" in await engine.why_task(run, "work")
        release.set()
        assert (await engine.wait(run)).state == "success"
    assert seen == ["start 1", "end 1", "start 2", "end 2"]


@pytest.mark.parametrize("how", ["mark", "clear", "delete"])
async def test_overruling_a_running_process_ends_it_and_its_children(project, how):
    project.write("""
        script = "if [ {{ ti.try_number }} = 1 ]; then trap '' TERM; sleep 600 & echo $! >> $TRACE; wait; fi"
        with DAG("d", schedule=None):
            BashOperator(task_id="work", bash_command=script) >> task(int)()
    """)
    async with project.engine(killed_task_cleanup_time=0.3) as engine:
        run = await engine.trigger("d")
        [pid] = await soon(project.trace)
        if how == "delete":
            await engine.delete_run(run)
            assert (await engine.runs("d"), list((project.home / "logs").rglob("*.log"))) == ([], [])
        else:
            await (
                engine.mark_task(run, "work", "success")
                if how == "mark"
                else engine.clear("d", only_running=True)
            )
            assert await states(engine, await engine.wait(run)) == {"work": "success", "int": "success"}
        await engine.wait_until_idle()
        assert not is_alive(pid)


async def test_marking_a_failed_task_successful_resumes_its_run(home):
    step = Steps("a1")
    with DAG("d") as dag:
        step("a") >> step("b")
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d", logical_date=utc(2024, 1, 1))
        changed, restarted = await engine.mark_task(run, "a", "success")
        assert (restarted.task_id, restarted.becomes) == ("b", None)
        assert (changed.state, (await engine.wait(run)).state, step.ran) == (
            "failed",
            "success",
            ["a1", "b1"],
        )
        await engine.pause("d")
        await engine.mark_task(run, "b", "failed")
        assert (await engine.wait(run)).state == "failed"


async def test_a_deleted_dag_loses_its_history_and_stays_paused(home, clock):
    step = Steps()
    with DAG("d", **DAYS) as dag:
        step("a")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        await engine.delete_run(day(3))
        await clock.advance(HOUR)
        assert await engine.delete_dag("d") == 2
        await clock.advance(HOUR)
        assert (await engine.runs("d"), len(step.ran)) == ([], 3)
        assert await engine.unpause("d") == 3


async def test_a_large_repair_starves_neither_manual_runs_nor_other_dags(home, clock):
    step = Steps()
    with DAG("d", schedule="@hourly", start_date=utc(2024, 5, 1), catchup=True) as dag:
        step("a", priority_weight=100) >> step("b")
    with DAG("other") as other:
        EmptyOperator(task_id="first") >> task(asyncio.sleep)(0)
    async with Engine(home, [dag, other], clock=clock, parallelism=4) as engine:
        for start in (
            asyncio.sleep(0),
            engine.clear("d"),
            engine.backfill("d", utc(2023, 1, 1), utc(2023, 2, 1)),
        ):
            await start
            await finish(engine, "d"), await finish(engine, "other")
            so_far = len(step.take())
            await engine.wait_until_idle()
            assert len(step.take()) > so_far / 2


async def test_bad_repairs_change_nothing(home, clock):
    step = Steps()
    with DAG("d", **DAYS) as dag:
        step("load")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.wait_until_idle()
        for attempt, words in [
            (engine.clear("d", ["laod"]), "Did you mean 'load'"),
            (engine.clear("d", task_regex="("), "not a regular expression"),
            (engine.clear("d", task_regex="^x"), "No task"),
            (engine.clear("d", start=utc(2024, 2, 1), end=utc(2024, 1, 1)), "Swap them"),
            (engine.clear("d", run_id="nope"), "no run 'nope'"),
            (engine.mark_task(day(1), "load", "running"), "success, failed or skipped"),
            (engine.mark_run(day(1), "queued"), "clear it"),
        ]:
            with pytest.raises(TideloopError, match=words):
                await attempt
        await engine.wait_until_idle()
    assert len(step.ran) == 3


async def test_every_wait_has_its_sentence(home, clock):
    async def never():
        return False

    with DAG("d", max_active_runs=1, schedule="@daily", start_date=utc(2024, 6, 1)) as dag:
        FileSensor(task_id="file", filepath="/absent/x", pool="one", priority_weight=9) >> EmptyOperator(
            task_id="after"
        )
        task(int, task_id="pooled", pool="one")()
        task(int, task_id="homeless", pool="typo")()
        task(lambda: 1 / 0, task_id="retried", retries=1, retry_delay=HOUR)()
        PythonSensor(task_id="poller", python_callable=never)
        DateTimeSensor(task_id="time", target_time=utc(2024, 6, 2))
        EmptyOperator(task_id="done")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.set_pool("one", 1)
        assert await engine.why_dag("d") == "Its next run is due at 2024-06-02T00:00:00+00:00."
        run, queued = await engine.trigger("d"), await engine.trigger("d")
        await clock.advance(15)
        assert {name: await engine.why_task(run, name) for name in dag.task_ids} == {
            "file": "It is a sensor, and waits for the file /absent/x.",
            "after": "It waits for its upstream file (running), under the trigger rule all_success.",
            "pooled": "It waits for room in the pool one: 1 of 1 slots are taken, by d.file (a waiting sensor).",
            "homeless": "It waits for the pool typo, which does not exist (`tideloop pools set`).",
            "retried": "It waits for its retry at 2024-06-01T13:00:30+00:00: "
            "try 1 failed (ZeroDivisionError: division by zero).",
            "poller": "It is a sensor, and waits for its next poke, in 45 s.",
            "time": "It is a sensor, and waits for the time 2024-06-02T00:00:00+00:00.",
            "done": "It waits for nothing: it ended in success.",
        }
        assert (
            await engine.why_task(queued, "done")
            == "Its run is queued until one of the DAG's max_active_runs=1 ends."
        )
        await engine.pause("d")
        assert (
            await engine.why_task(run, "pooled")
            == await engine.why_dag("d")
            == "The DAG is paused (`tideloop dags unpause d`)."
        )
