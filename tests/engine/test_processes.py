"""Sync tasks of DAG files, each in a process of its own."""

import os
import runpy
import signal
from datetime import timedelta

import pytest

from support.project import finish, is_alive, needs, reasons, soon, states
from tideloop.engine import Engine

pytestmark = pytest.mark.fresh_starts

HOUR = timedelta(hours=1)


async def test_a_task_sees_nothing_that_another_left(project):
    project.write("""
        import random
        LEFT = []
        def work():
            note(LEFT, os.environ.get("LEFT"), os.getcwd() == "/proc")
            LEFT.append(1), os.environ.update(LEFT="1"), os.chdir("/proc")
            return random.random()
        with DAG("d", schedule=None):
            task(work)() >> task(work)()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "work") != await engine.xcom(run, "work__1")
    assert project.trace() == ["[] None False"] * 2


@pytest.mark.parametrize(
    ("top", "read"),
    [
        ("FILE = open(__file__, 'rb', buffering=0)", "FILE.read(6)"),
        ("import random; random.seed(1)", "random.random()"),
        (
            "from concurrent.futures import ThreadPoolExecutor as T; POOL = T(1); POOL.submit(int).result()",
            "POOL.submit(int).result(10)",
        ),
    ],
    ids=["open file", "seed", "thread"],
)
async def test_what_a_file_sets_up_at_its_top_works_in_every_task(project, top, read):
    project.write(f"""
        {top}
        with DAG("d", schedule=None):
            task(lambda: note({read}), task_id="a")() >> task(lambda: note({read}), task_id="b")()
    """)
    async with project.engine() as engine:
        assert (await finish(engine, "d")).state == "success"
    first, second = project.trace()
    assert first == second


async def test_a_killed_process_is_a_failed_try_with_its_callbacks(project):
    project.write("""
        def tell(context):
            note(context["ti"].state, context["ti"].try_number, context["exception"])
        with DAG("d", schedule=None):
            @task(retries=1, retry_delay=0, on_retry_callback=tell, on_failure_callback=tell)
            def dies(ti):
                print("last words")
                os.kill(os.getpid(), signal.SIGKILL) if ti.try_number == 1 else os._exit(0)
            dies()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert (await engine.log(run, "dies", 1)).startswith("last words\n")
    first, second = project.trace()
    assert first.startswith("up_for_retry 1 The task's process was killed by signal 9")
    assert second == "failed 2 The task's process exited with code 0."


@pytest.mark.parametrize("end", ["wait_for('never')", "raise ValueError", "os._exit(1)", "swallow()"])
@needs("setsid")
async def test_no_child_outlives_a_failed_try(project, clock, end):
    project.write(f"""
        import psutil
        def swallow():
            while True:
                try:
                    time.sleep(600)
                except BaseException:
                    pass
        with DAG("d", schedule=None):
            @task(retries=1, retry_delay=0, execution_timeout=timedelta(hours=1))
            def work(ti):
                if ti.try_number == 2:
                    return psutil.pid_exists(int(open(os.environ["TRACE"]).read()))
                script = "trap '' TERM; setsid sleep 600 >/dev/null 2>&1 & echo $!"
                note(subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, text=True).stdout.strip())
                {end}
            work()
    """)
    async with project.engine(clock=clock, killed_task_cleanup_time=1) as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        if end.endswith(("('never')", "swallow()")):
            clock.jump(HOUR)
        assert await engine.xcom(await engine.wait(run), "work") is False


async def test_a_redirected_background_job_neither_holds_up_its_task_nor_outlives_the_engine(project):
    project.write("""
        with DAG("d", schedule=None):
            BashOperator(task_id="start", bash_command="sleep 600 >/dev/null 2>&1 & echo $!")
    """)
    async with project.engine() as engine:
        pid = await engine.xcom(await finish(engine, "d"), "start")
        await engine.wait_until_idle()
        assert is_alive(pid)
    assert not is_alive(pid)


@pytest.mark.parametrize("generations", [1, 2], ids=["file's process", "launcher"])
async def test_the_engine_outlives_its_helper_processes(project, generations):
    project.write(f"""
        import psutil
        with DAG("d", schedule=None):
            @task(retries=1, retry_delay=0)
            def work(ti):
                if ti.try_number == 1:
                    note(os.getpid(), psutil.Process().parents()[{generations - 1}].pid)
                    wait_for("never")
            work()
    """)
    async with project.engine() as engine:
        run = await engine.trigger("d")
        attempt, helper = (await soon(project.trace))[0].split()
        os.kill(int(helper), signal.SIGKILL)
        assert (await engine.wait(run)).state == "success"
        assert not is_alive(attempt)


async def test_odd_output_fails_nothing(project):
    project.write(r"""
        with DAG("d", schedule=None):
            BashOperator(task_id="flood", bash_command=r"printf '\xff\xfe\n'; head -c 20000000 /dev/zero | tr '\0' x")
            BashOperator(task_id="stderr", bash_command="echo one; echo two > /dev/stderr; kill -0 0")
            BashOperator(task_id="long", bash_command="# " + "x" * 200_000 + "\necho done")
            @task
            def mixed():
                import logging
                print("print \ud800"), os.system("echo system"), logging.getLogger("mine").info("logging")
                sys.exit(0)
            mixed()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert set((await states(engine, run)).values()) == {"success"}
        assert "\n\\xff\\xfe\nxxx" in await engine.log(run, "flood")
        assert (await engine.xcom(run, "stderr"), await engine.xcom(run, "long")) == ("two", "done")
        log = await engine.log(run, "mixed")
        assert log.startswith("print \\ud800\nsystem\n")
        assert log.endswith("INFO logging\n")


async def test_a_large_xcom_arrives_whole_and_one_over_the_limit_fails_its_task(project):
    project.write("""
        with DAG("d", schedule=None):
            task(lambda numbers: sum(numbers), task_id="sum")(task(lambda: list(range(200_000)), task_id="many")())
            task(lambda: "x" * 40_000_000, task_id="huge")()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "sum") == sum(range(200_000))
        assert "'huge' cannot push" in (await reasons(engine, run))["huge"]


async def test_secrets_are_masked_wherever_a_process_shows_them(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://me:hunter22@db/x?api_key=k3y-k3y")
    project.write("""
        from airflow.hooks.base import BaseHook
        with DAG("d", schedule=None):
            command = "echo {{ conn.db.password }} {{ conn.db.extra_dejson.api_key }}; exit 1"
            BashOperator(task_id="bash", bash_command=command)
            @task
            def python():
                password = BaseHook.get_connection("db").password
                os.write(1, password[:4].encode()), time.sleep(0.05), os.write(1, password[4:].encode())
                raise ValueError(password)
            python()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert (await engine.log(run, "bash")).startswith("$ echo *** ***; exit 1\n*** ***\n")
        assert (await engine.log(run, "python")).startswith("***Traceback")
        assert (await reasons(engine, run))["python"] == "ValueError: ***"


async def test_a_tasks_own_threads_forks_and_loops_reach_the_engine(project):
    project.write("""
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        def read(n):
            return Variable.get(f"v{n % 4}") == str(n % 4)
        with DAG("d", schedule=None):
            @task
            def work():
                with multiprocessing.get_context("fork").Pool(3) as pool, ThreadPoolExecutor(3) as threads:
                    return all([*pool.map(read, range(200), 1), *threads.map(read, range(200))])
            @task(executor="process")
            async def own_loop():
                await asyncio.sleep(0)
                return await Variable.aget("v1"), os.getpid()
            work(), own_loop()
    """)
    async with project.engine() as engine:
        for n in range(4):
            await engine.set_variable(f"v{n}", n)
        run = await finish(engine, "d")
        assert await engine.xcom(run, "work") is True
        value, pid = await engine.xcom(run, "own_loop")
        assert (value, pid != os.getpid()) == ("1", True)


async def test_a_tasks_forks_die_of_sigterm_without_running_python(project):
    project.write("""
        import multiprocessing
        with DAG("d", schedule=None):
            @task
            def work():
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    return pool.apply(has_default_handler)
            work()
        def has_default_handler():
            return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    """)
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "work") is True


async def test_a_hanging_callback_is_stopped(project, clock):
    project.write("""
        with DAG("d", schedule=None):
            hang = lambda context: (note("hanging"), wait_for("never"))
            task(int, task_id="a", on_success_callback=hang)() >> task(int, task_id="b")()
    """)
    async with project.engine(clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        clock.jump(HOUR)
        assert await states(engine, await engine.wait(run)) == {"a": "success", "b": "success"}


async def test_a_dag_object_can_ask_for_a_process(project):
    source = """
        import os
        from tideloop.engine import DAG, task
        def build(dag_id):
            with DAG(dag_id) as dag:
                task(os.getpid, executor="process")()
            return dag
        dag = build("top")
    """
    names = runpy.run_path(str(project.write(source, prelude="")))
    async with Engine(project.home, [names["dag"], names["build"]("inner")]) as engine:
        assert await engine.xcom(await finish(engine, "top"), "getpid") not in (None, os.getpid())
        assert "top level" in (await reasons(engine, await finish(engine, "inner")))["getpid"]


async def test_a_template_file_is_current_though_its_parent_has_compiled_it(project):
    (project.dags / "say.sh").write_text("echo {{ 1 }}")
    project.write(f"""
        with DAG("d", schedule=None):
            [BashOperator(task_id=f"t{{n}}", bash_command="say.sh") for n in range(4)] >> BashOperator(
                task_id="edit", bash_command="echo echo 2 > {project.dags}/say.sh "
            ) >> BashOperator(task_id="last", bash_command="say.sh")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert [await engine.xcom(run, name) for name in ("t3", "last")] == ["1", "2"]
