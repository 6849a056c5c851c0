"""DAG objects in an Engine inside the test's own loop: loop tasks and thread tasks."""

import asyncio
import gc
import logging
import signal
import sqlite3
import stat
import sys
import threading
import time
import weakref
from contextlib import closing
from datetime import timedelta

import pytest
import uvloop

from support.project import finish, is_alive, needs, reasons, soon, states, utc
from tideloop.engine import (
    DAG,
    AirflowSkipException,
    BaseHook,
    BaseOperator,
    Engine,
    Param,
    TaskState,
    Variable,
    get_current_context,
    task,
)
from tideloop.engine.authoring.dag import Airflow3DAG
from tideloop.engine.model import errors
from tideloop.operators import BashOperator, EmptyOperator

HOUR = timedelta(hours=1)


def as_kind(kind, body, **options):
    """A task that calls `body(ti)` on the loop or in a thread."""

    async def on_loop(ti):
        return body(ti)

    return task(on_loop if kind == "loop" else lambda ti: body(ti), **{"task_id": "work"} | options)()


both_kinds = pytest.mark.parametrize("kind", ["loop", "thread"])


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
def test_async_and_sync_tasks_pass_values(home, run_loop):
    with DAG("orders", params={"n": Param(1, type="integer")}) as dag:

        @task
        async def count(params) -> int:
            return params["n"]

        @task
        def split(n) -> dict:
            return {"n": n, "on_main": threading.current_thread() is threading.main_thread()}

        class Double(BaseOperator):
            async def execute(self, context):
                await context["ti"].axcom_push("note", ("kept", 1))
                return 2 * await get_current_context()["ti"].axcom_pull("split", key="n")

        split(count()) >> Double(task_id="double")

    async def main():
        async with Engine(home, dags=[dag]) as engine:
            run = await finish(engine, "orders", {"n": 3})
            assert run.state == "success"
            assert await engine.xcom(run, "split") == {"n": 3, "on_main": False}
            assert (await engine.xcom(run, "double"), await engine.xcom(run, "double", "note")) == (
                6,
                ("kept", 1),
            )

    run_loop(main())


async def test_the_host_is_left_as_it_was(home):
    def look():
        root = logging.getLogger()
        return signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), root.handlers[:], root.level

    with DAG("d") as dag:
        BashOperator(task_id="work", bash_command="true")
    before, stdout, tasks = look(), sys.stdout, asyncio.all_tasks()
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d")
        assert look() == before
    assert (sys.stdout, asyncio.all_tasks(), asyncio.get_running_loop().get_task_factory()) == (
        stdout,
        tasks,
        None,
    )
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


async def test_a_retry_delay_survives_a_restart(home, clock):
    def fails_once(ti):
        seen = ti.xcom_pull("work", key="left")
        ti.xcom_push("left", ti.try_number)
        return 1 / (ti.try_number - 1) and [seen]

    with DAG("d") as dag:
        as_kind("loop", fails_once, retries=1, retry_delay=HOUR)
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "work", TaskState.UP_FOR_RETRY)
        await clock.advance(timedelta(minutes=40))
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(timedelta(minutes=20))
        first, second = await engine.attempts(run, "work")
        assert await engine.xcom(run, "work") == [None]
        assert "ZeroDivisionError" in await engine.log(run, "work", 1)
    assert (second.state, second.started_at - first.ended_at) == ("success", HOUR)


@pytest.mark.parametrize(
    ("kind", "dag_options", "task_options", "settings", "most"),
    [
        (DAG, {}, {}, {"parallelism": 3}, 3),
        (DAG, {"max_active_tasks": 2}, {}, {}, 2),
        (Airflow3DAG, {"max_active_tasks": 2}, {}, {}, 6),
        (DAG, {"max_active_runs": 1}, {}, {}, 4),
        (DAG, {}, {"pool": "five", "pool_slots": 2}, {}, 2),
        (DAG, {}, {"max_active_tis_per_dag": 1}, {}, 4),
    ],
)
async def test_each_limit_is_reached_and_not_passed(home, kind, dag_options, task_options, settings, most):
    running, release = [], asyncio.Event()

    async def hold():
        running.append(1)
        await release.wait()

    with kind("d", **dag_options) as dag:
        for _ in range(4):
            task(hold, **task_options)()
    async with Engine(home, [dag], **settings) as engine:
        await engine.set_pool("five", 5)
        runs = await asyncio.gather(*(engine.trigger("d") for _ in range(3)))
        await soon(lambda: len(running) >= most)
        shown = [state for run in runs for state in (await states(engine, run)).values()]
        assert len(running) == shown.count("running") == most
        release.set()
        assert [(await engine.wait(run)).state for run in runs] == ["success"] * 3


async def test_an_async_timeout_cancels_lets_cleanup_run_and_calls_back(home, clock):
    seen = []

    class Slow(BaseOperator):
        async def execute(self, context):
            try:
                seen.append("started")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                seen.append("cleaned")

        def on_kill(self):
            seen.append("on_kill")

    with DAG("d") as dag:
        Slow(
            task_id="slow",
            execution_timeout=HOUR,
            on_failure_callback=lambda c: seen.append(type(c["exception"])),
        )
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(lambda: seen)
        clock.jump(HOUR)
        assert (await engine.wait(run)).state == "failed"
    assert seen == ["started", "cleaned", "on_kill", errors.AirflowTaskTimeout]


async def test_a_coroutine_that_blocks_past_its_deadline_has_timed_out(home):
    with DAG("d") as dag:
        as_kind("loop", lambda ti: time.sleep(0.05), execution_timeout=timedelta(seconds=0.01))
    async with Engine(home, [dag]) as engine:
        assert "execution_timeout of 0.01 s" in (await reasons(engine, await finish(engine, "d")))["work"]


async def test_a_thread_that_times_out_is_fenced_and_its_retry_waits_for_it(home, clock):
    release, seen = threading.Event(), []

    def work(ti):
        seen.append(f"start {ti.try_number}")
        if ti.try_number == 1:
            release.wait()
            with pytest.raises(errors.AirflowTaskTerminated):
                ti.xcom_push("late", 1)
            seen.append("fenced")
        return ti.try_number

    with DAG("d") as dag:
        as_kind(
            "thread",
            work,
            execution_timeout=HOUR,
            retries=1,
            retry_delay=0,
            on_retry_callback=lambda c: seen.append("retry"),
        )
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(lambda: seen)
        clock.jump(HOUR)
        await soon(lambda: "retry" in seen)
        await clock.advance(HOUR)
        assert await states(engine, run) == {"work": "up_for_retry"}
        release.set()
        await engine.wait(run)
        assert (await engine.xcom(run, "work"), await engine.xcom(run, "work", "late")) == (2, None)
    assert seen == ["start 1", "retry", "fenced", "start 2"]


@pytest.mark.parametrize("executor", ["loop", "thread"])
@needs("setsid")
async def test_a_bash_command_and_its_children_are_killed_on_every_executor(home, clock, tmp_path, executor):
    pids = tmp_path / "pids"
    script = f"trap '' TERM; setsid sleep 600 & echo $$ $! > {pids}.new; mv {pids}.new {pids}; wait"
    with DAG("d") as dag:
        BashOperator(task_id="work", bash_command=script, execution_timeout=HOUR, executor=executor)
    async with Engine(home, [dag], clock=clock, killed_task_cleanup_time=0.3) as engine:
        run = await engine.trigger("d")
        await soon(pids.exists)
        clock.jump(HOUR)
        assert "execution_timeout" in (await reasons(engine, await engine.wait(run)))["work"]
        await soon(lambda: not any(map(is_alive, pids.read_text().split())))


async def test_a_run_that_times_out_stops_its_tasks(home, clock):
    seen = []

    async def forever():
        try:
            seen.append("started")
            await asyncio.Event().wait()
        finally:
            seen.append("stopped")

    with DAG(
        "d", dagrun_timeout=HOUR, on_failure_callback=lambda context: seen.append(context["reason"])
    ) as dag:
        EmptyOperator(task_id="first") >> task(forever)() >> EmptyOperator(task_id="last")
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(lambda: seen)
        clock.jump(HOUR)
        assert (await engine.wait(run)).state == "failed"
        assert await states(engine, run) == {"first": "success", "forever": "skipped", "last": "skipped"}
    assert sorted(seen) == ["started", "stopped", "timed_out"]


async def test_no_task_can_stop_the_loop(home, caplog):
    async def leave():
        sys.exit(3)

    async def subtask():
        await asyncio.gather(leave())

    async def cancels():
        raise asyncio.CancelledError

    async def interrupts():
        raise KeyboardInterrupt

    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    async def unprintable():
        raise Unprintable

    async def odd_text():
        raise ValueError("\0 \ud800")

    bodies = (leave, subtask, cancels, interrupts, unprintable, odd_text)
    with DAG("d") as dag:
        [task(body)() for body in bodies] >> EmptyOperator(task_id="after", trigger_rule="all_done")
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert await states(engine, run) == {body.__name__: "failed" for body in bodies} | {
            "after": "success"
        }
    assert b"ValueError: \\x00 \\ud800" in caplog.text.encode()


@both_kinds
async def test_output_goes_to_the_log_with_secrets_masked(home, kind, capsys):
    def work(ti):
        password = BaseHook.get_connection("db").password
        print(password[:4], end="")
        print(password[4:], Variable.get("api_token"), Variable.get("region"))
        ti.log.info("logged")
        raise ValueError(f"bad {password}")

    with DAG("d") as dag:
        as_kind(kind, work)
    async with Engine(home, [dag]) as engine:
        await engine.add_connection("db", uri="postgres://me:hunter22@db/x")
        await engine.set_variable("api_token", "t0k3n-value")
        await engine.set_variable("region", "north")
        run = await finish(engine, "d")
        log = await engine.log(run, "work")
        assert log.startswith("*** *** north\n")
        assert "INFO logged" in log
        assert await reasons(engine, run) == {"work": "ValueError: bad ***"}
    assert capsys.readouterr().out == ""
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"hunter22" not in stored
    assert b"t0k3n" not in stored


@both_kinds
async def test_a_task_reads_its_own_writes(home, kind):
    def work(ti):
        Variable.set("v", {"n": 1}, serialize_json=True)
        ti.xcom_push("big", "x" * 10_000)
        return Variable.get("v", deserialize_json=True), len(ti.xcom_pull(key="big"))

    with DAG("d") as dag:
        as_kind(kind, work)
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "d"), "work") == ({"n": 1}, 10_000)


async def test_attempts_share_no_operator_state_and_see_earlier_runs(home):
    class Remember(BaseOperator):
        template_fields = ("items",)
        items = ["{{ ds }}"]  # noqa: RUF012

        async def execute(self, context):
            self.items.append(context["params"]["list"].pop())
            previous = context["ti"].xcom_pull("r", include_prior_dates=True)
            return self.items, previous and previous[0], context["prev_data_interval_start_success"]

    with DAG("d", params={"list": [1]}) as dag:
        Remember(task_id="r")
    async with Engine(home, [dag]) as engine:
        await finish(engine, "d", logical_date=utc(2024, 1, 1))
        run = await finish(engine, "d", logical_date=utc(2024, 1, 2))
        assert await engine.xcom(run, "r") == (["2024-01-02", 1], ["2024-01-01", 1], utc(2024, 1, 1))


async def test_async_branches_short_circuits_and_bash(home):
    with DAG("d") as dag:

        @task.branch
        async def pick():
            return "shell"

        @task.bash
        async def shell():
            return "echo {{ task.task_id }} $AIRFLOW_CTX_DAG_ID"

        @task.short_circuit
        async def gate():
            return False

        pick() >> [said := shell(), EmptyOperator(task_id="other")]
        said >> gate() >> EmptyOperator(task_id="gated", trigger_rule="all_done")
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "shell") == "shell d"
        assert [name for name, state in (await states(engine, run)).items() if state == "skipped"] == [
            "gated",
            "other",
        ]


async def test_callbacks_see_the_outcome_and_a_failing_one_changes_nothing(home):
    seen = []

    async def on_run(context):
        seen.append(
            (context["ti"].task_id, {ti.task_id: ti.state for ti in context["dag_run"].get_task_instances()})
        )

    def skip(ti):
        raise AirflowSkipException

    with DAG("d", on_failure_callback=on_run) as dag:
        as_kind(
            "loop", lambda ti: 1, on_success_callback=[lambda c: 1 / 0, lambda c: seen.append(c["ti"].state)]
        ) >> as_kind("thread", lambda ti: 1 / 0, task_id="bad")
        as_kind("thread", skip, task_id="skip")
    async with Engine(home, [dag]) as engine:
        assert "ZeroDivisionError" in await engine.log(await finish(engine, "d"), "work")
    assert seen == ["success", ("bad", {"work": "success", "bad": "failed", "skip": "skipped"})]


async def test_a_bad_request_changes_nothing(home):
    async with Engine(home, [DAG("orders", params={"n": Param(type="integer")})]) as engine:
        first = await engine.trigger("orders", {"n": 1}, run_id="first")
        for dag_id, options, words in [
            ("order", {}, "Did you mean 'orders'"),
            ("orders", {}, "n has no default"),
            ("orders", {"conf": {"n": "x"}}, "not of type 'integer'"),
            ("orders", {"conf": [1]}, "JSON object"),
            ("orders", {"conf": {"n": 1, "m": object()}}, "only JSON data"),
            ("orders", {"conf": {"n": 1}, "run_id": "first"}, "already has a run 'first'"),
            ("orders", {"conf": {"n": 1}, "run_id": "scheduled__x"}, "nor start with"),
            ("orders", {"conf": {"n": 1}, "logical_date": first.logical_date}, "another logical date"),
        ]:
            with pytest.raises(errors.TideloopError, match=words):
                await engine.trigger(dag_id, **options)
        assert len(await engine.runs("orders")) == 1


async def test_stopping_lets_a_task_finish_and_starts_nothing_new(home):
    started, release = asyncio.Event(), asyncio.Event()

    async def first():
        started.set()
        await release.wait()

    with DAG("d") as dag:
        task(first)() >> as_kind("loop", lambda ti: ti.try_number)
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        waiting = asyncio.ensure_future(engine.wait(run))
        await started.wait()
        engine.stop()
        asyncio.get_running_loop().call_later(0.05, release.set)
    with pytest.raises(errors.EngineStopped):
        await waiting
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await engine.wait(run), "work") == 1
        assert len(await engine.attempts(run, "first")) == 1


async def test_nothing_starts_while_the_store_cannot_be_written(home):
    ran = []
    with DAG("d") as dag:
        as_kind("loop", ran.append)
    async with Engine(home, [dag]) as engine:
        writer = engine._runtime.driver._database._writer
        await engine.wait_until_idle()
        await writer.execute_fetchall("PRAGMA max_page_count = 1")  # SQLite now reports a full disk
        triggering = asyncio.ensure_future(engine.trigger("d", {"padding": "x" * 100_000}))
        assert "full" in await soon(engine.problem)
        assert not (ran or triggering.done())
        await writer.execute_fetchall("PRAGMA max_page_count = 100000")
        assert (await engine.wait(await triggering)).state == "success"
        assert (len(ran), engine.problem()) == (1, None)


async def test_a_newer_store_and_a_lost_key_are_refused(home):
    async with Engine(home, []) as engine:
        await engine.set_variable("a", "b")
    (home / "secret.key").unlink()
    async with Engine(home, []) as engine:
        with pytest.raises(errors.HomeError, match=r"secret\.key is missing"):
            await engine.variable("a")
    with closing(sqlite3.connect(home / "tideloop.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(errors.HomeError, match="store format 99"):
        async with Engine(home, []):
            pass


@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_an_attempt_is_freed_without_the_collector(home, executor):
    copies = []

    def plain():
        copies.append(weakref.ref(get_current_context()["task"]))

    async def coroutine():
        plain()

    with DAG("d") as dag:
        task(coroutine if executor == "loop" else plain, executor=executor)()
    async with Engine(home, [dag]) as engine:
        gc.disable()
        try:
            await finish(engine, "d")
            await soon(lambda: copies[0]() is None)
        finally:
            gc.enable()
