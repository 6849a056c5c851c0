"""What async and thread tasks start: asyncio tasks, threads and processes."""

import asyncio
import errno
import multiprocessing
import os
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from itertools import chain, repeat

import pytest

from support.project import finish, is_alive, reasons, soon, states
from tideloop.engine import DAG, Engine, Variable, task
from tideloop.engine.executors.infrastructure import Infrastructure

pytestmark = pytest.mark.anyio
HOUR = timedelta(hours=1)
TWO_TRIES = {"retries": 1, "retry_delay": 0}


def stage():
    return Variable.get("stage", "development")


async def test_a_failed_task_cancels_what_it_gathered_and_not_what_it_may_share(home):
    shared, cancelled = {}, []
    go = asyncio.Event()

    async def sibling():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append("sibling")

    async def broken():
        raise ValueError("no")

    async def cached():
        return await asyncio.gather(go.wait())

    with DAG("d") as dag:

        @task
        async def work():
            shared["call"] = asyncio.create_task(cached())
            shared["reader"] = asyncio.ensure_future(go.wait())
            shared["shielded"] = asyncio.gather(cached())
            shared["hosts"] = group.create_task(go.wait())
            await asyncio.gather(sibling(), broken(), asyncio.shield(shared["shielded"]))

        work()
    async with asyncio.TaskGroup() as group, Engine(home, [dag]) as engine:
        assert (await finish(engine, "d")).state == "failed"
        await engine.wait_until_idle()
        assert cancelled == ["sibling"]
        go.set()
        assert (await shared["call"], await shared["reader"]) == ([True], True)
        assert (await shared["shielded"], await shared["hosts"]) == ([[True]], True)


async def test_a_tasks_threads_reach_the_engine_and_its_log(home, capsys):
    pool = ThreadPoolExecutor(1)

    def report(name):
        print(name, stage(), os.environ["AIRFLOW_CTX_TASK_ID"])

    with DAG("d") as dag:

        @task
        def plain():
            pool.submit(report, "pool").result()
            thread = threading.Thread(target=report, args=["thread"])
            thread.start()
            thread.join()

        @task
        async def awaiting():
            await asyncio.get_running_loop().run_in_executor(pool, report, "awaited")
            pool.submit(report, "blocking").result()

        plain() >> awaiting()
    with pool:
        async with Engine(home, [dag]) as engine:
            await engine.set_variable("stage", "production")
            run = await finish(engine, "d")
            assert await engine.log(run, "plain") == "pool production plain\nthread production plain\n"
            assert "awaited production awaiting\n" in await engine.log(run, "awaiting")
            assert "blocking production awaiting\n" in await engine.log(run, "awaiting")
            # The program's own use of that pool is in no task, and still reads the store.
            await asyncio.wrap_future(pool.submit(lambda: print(stage(), os.getenv("AIRFLOW_CTX_TASK_ID"))))
    assert capsys.readouterr().out == "production None\n"


async def test_a_thread_that_would_deadlock_the_loop_fails_instead(home):
    with DAG("d") as dag:

        @task
        async def work():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(Variable.set, "stage", "x").result()

        work()
    async with Engine(home, [dag], loop_block_warning=0) as engine:
        assert "asyncio.to_thread" in (await reasons(engine, await finish(engine, "d")))["work"]


def say_where():
    print("forked", os.environ["AIRFLOW_CTX_TASK_ID"])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_subprocesses_get_the_tasks_variables_and_write_to_its_log(home):
    with DAG("d") as dag:

        @task
        def plain():
            print("before")
            subprocess.run("echo $AIRFLOW_CTX_DAG_ID $AIRFLOW_CTX_TASK_ID; echo error >&2", shell=True)
            print("status", os.system("echo system; exit 3") >> 8)
            print(subprocess.check_output(["sh", "-c", "echo $ONLY$AIRFLOW_CTX_DAG_ID"], env={"ONLY": "own"}))
            process = multiprocessing.get_context("fork").Process(target=say_where)
            process.start()
            process.join()
            os.spawnlp(os.P_WAIT, "sh", "sh", "-c", "echo spawn $AIRFLOW_CTX_TASK_ID")
            os.waitpid(os.posix_spawnp("sh", ["sh", "-c", "echo posix $AIRFLOW_CTX_TASK_ID"], os.environ), 0)

        @task
        async def awaiting():
            await (await asyncio.create_subprocess_shell("echo $AIRFLOW_CTX_TASK_ID")).wait()
            subprocess.run(["seq", "50000"])

        plain() >> awaiting()
    async with Engine(home, [dag], loop_block_warning=0) as engine:
        run = await finish(engine, "d")
        lines = (await engine.log(run, "plain")).splitlines()
        assert lines[:6] == ["before", "d plain", "error", "system", "status 3", r"b'own\n'"]
        assert lines[6:] == ["forked plain", "spawn plain", "posix plain"]
        assert (await engine.log(run, "awaiting")).split() == ["awaiting", *map(str, range(1, 50001))]


@pytest.mark.parametrize("kind", ["async", "thread"])
async def test_a_timeout_ends_subprocesses_after_their_traps_and_before_the_retry(
    home, clock, tmp_path, kind
):
    pids = tmp_path / "pids"
    is_waiting = threading.Event()
    script = f"""
        trap 'sleep 0.2; echo trapped; exit' TERM
        (trap '' TERM; exec env -i sleep 600) &
        echo $$ $! > {pids}.new; mv {pids}.new {pids}; wait
    """

    def plain(ti):
        if ti.try_number == 1:
            with subprocess.Popen(["bash", "-c", script]):
                is_waiting.set()
        return list(map(is_alive, pids.read_text().split()))

    async def awaiting(ti):
        if ti.try_number == 1:
            process = await asyncio.create_subprocess_exec("bash", "-c", script)
            is_waiting.set()
            await process.wait()
        return plain(ti)

    with DAG("d") as dag:
        task(awaiting if kind == "async" else plain, task_id="t", execution_timeout=HOUR, **TWO_TRIES)()
    async with Engine(home, [dag], clock=clock, killed_task_cleanup_time=1) as engine:
        run = await engine.trigger("d")
        await soon(lambda: pids.exists() and is_waiting.is_set())
        clock.jump(HOUR)
        assert await engine.xcom(await engine.wait(run), "t") == [False, False]
        assert "trapped" in await engine.log(run, "t", try_number=1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_failed_task_spares_the_process_pool_that_it_was_first_to_use(home):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        with DAG("d") as dag:
            task(lambda: pool.submit(int, "x").result(), task_id="t")()
        async with Engine(home, [dag]) as engine:
            assert (await finish(engine, "d")).state == "failed"
            await engine.wait_until_idle()
        assert await asyncio.wrap_future(pool.submit(int, "7")) == 7


@pytest.mark.parametrize("kind", ["async", "thread"])
@pytest.mark.parametrize("ended_by", ["a timeout", "a stop"])
async def test_a_retry_waits_for_the_thread_of_the_try_before(home, clock, kind, ended_by):
    seen = []
    go = threading.Event()

    def plain(ti):
        seen.append(f"begin {ti.try_number}")
        go.wait(60)
        seen.append(f"end {ti.try_number}")

    async def awaiting(ti):
        await asyncio.to_thread(plain, ti)

    async def overlaps_nothing(engine):
        assert await states(engine, await finish(engine, "other")) == {"t": "success"}
        assert seen == ["begin 1"]
        go.set()
        assert (await engine.wait(run)).state == "success"
        assert seen == ["begin 1", "end 1", "begin 2", "end 2"]

    with DAG("d") as dag:
        task(awaiting if kind == "async" else plain, task_id="t", execution_timeout=HOUR, **TWO_TRIES)()
    with DAG("other") as other:
        task(int, task_id="t")()
    async with Engine(home, [dag, other], clock=clock, shutdown_grace=0) as engine:
        run = await engine.trigger("d")
        await soon(lambda: seen)
        if ended_by == "a timeout":
            clock.jump(HOUR)
            await overlaps_nothing(engine)
            return
    async with Engine(home, [dag, other], clock=clock) as engine:
        await overlaps_nothing(engine)


@pytest.mark.parametrize("shortages", [0, 2])
async def test_thread_tasks_that_start_together_run_side_by_side(home, mocker, shortages):
    everyone = threading.Barrier(8, timeout=60)
    answers = chain([None], repeat(OSError(errno.EMFILE, "Too many open files"), shortages), repeat(None))
    mocker.patch.object(Infrastructure, "require_spare_descriptors", side_effect=answers)
    with DAG("d") as dag:
        for number in range(everyone.parties):
            task(lambda: everyone.wait(), task_id=f"t{number}")()

    async with Engine(home, [dag]) as engine:
        assert (await finish(engine, "d")).state == "success"


async def test_a_short_thread_task_ends_while_the_next_of_its_burst_blocks(home):
    go = threading.Event()
    with DAG("d") as dag:
        task(lambda: None, task_id="short")() >> task(lambda: go.set(), task_id="after")()
        task(lambda: go.wait(60) or 1 / 0, task_id="long")()

    async with Engine(home, [dag]) as engine:
        assert (await finish(engine, "d")).state == "success"
