"""The end of a task: its background jobs, its time to clean up, and what it leaves open."""

import asyncio
from datetime import timedelta

import pytest

from support.project import finish, is_alive, soon, states
from tideloop.engine import DAG, Engine, task

pytestmark = pytest.mark.anyio
HOUR = timedelta(hours=1)


async def test_bash_output_is_read_to_its_end(project):
    project.write("""
        with DAG("d", schedule=None):
            BashOperator(task_id="jobs", bash_command="for i in 1 2; do (sleep 1.2; echo ok; echo $i >> $TRACE) & done")
            BashOperator(task_id="tee", bash_command="echo text | tee >(sleep 1.2; cat >> $TRACE; echo last)")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert sorted(project.trace()) == ["1", "2", "text"]
        assert (await engine.xcom(run, "jobs"), await engine.xcom(run, "tee")) == ("ok", "last")


@pytest.mark.parametrize("executor", ["process", "thread"])
async def test_a_trap_has_time_to_clean_up_and_is_logged(project, clock, executor):
    project.write(f"""
        script = "trap 'sleep 0.6; echo $((40 + 2)); exit 1' TERM; (echo $((20 + 1)); exec sleep 600) & wait"
        with DAG("d", schedule=None):
            BashOperator(task_id="t", bash_command=script, execution_timeout=timedelta(hours=1), executor={executor!r})
    """)
    async with project.engine(clock=clock) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "t", "running")

        async def has_started():
            return "\n21\n" in await engine.log(run, "t")

        await soon(has_started)
        clock.jump(HOUR)
        assert (await engine.wait(run)).state == "failed"
        assert "\n42\n" in await engine.log(run, "t")


@pytest.mark.parametrize(("allowed", "expected"), [(None, "cleaned"), (0.05, "cut off")])
async def test_an_async_tasks_finally_has_the_time_that_the_setting_gives(home, clock, allowed, expected):
    seen = []
    with DAG("d") as dag:

        @task(execution_timeout=HOUR)
        async def work():
            try:
                seen.append("started")
                await asyncio.Event().wait()
            finally:
                try:
                    await asyncio.sleep(2.2)
                    seen.append("cleaned")
                except asyncio.CancelledError:
                    seen.append("cut off")

        work()
    async with Engine(home, [dag], clock=clock, killed_task_cleanup_time=allowed) as engine:
        run = await engine.trigger("d")
        await soon(lambda: seen)
        clock.jump(HOUR)
        await engine.wait(run)
        await soon(lambda: seen[1:])
        assert seen == ["started", expected]


async def test_pools_that_a_task_leaves_open_end_with_it(project):
    project.write("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        kept = []
        def leave_open(make, use):
            kept.append(make())
            use(kept[0])
            note(os.getpid(), *(child.pid for child in multiprocessing.active_children()))
        with DAG("d", schedule=None):
            task(lambda: leave_open(lambda: ProcessPoolExecutor(2), lambda it: it.submit(int).result()), task_id="a")()
            task(lambda: leave_open(lambda: multiprocessing.Pool(2), lambda it: it.apply(int)), task_id="b")()
            task(lambda: leave_open(multiprocessing.Manager, lambda it: it.dict()), task_id="c")()
    """)
    async with project.engine() as engine:
        assert set((await states(engine, await finish(engine, "d"))).values()) == {"success"}
        pids = " ".join(project.trace()).split()
        assert len(pids) == 8
        await soon(lambda: not any(map(is_alive, pids)), 5)
