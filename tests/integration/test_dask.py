"""The Dask executor, on a real scheduler with two workers."""

import asyncio
import json
import os
import runpy
import shlex
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import trustme

from support.dask_cluster import Cluster
from support.project import TIDELOOP, eventually, finish, is_alive, reasons, soon, states
from tideloop.engine import Engine
from tideloop.engine.executors.dask.cluster import Seat
from tideloop.engine.executors.dask.link import Sit

HOUR = timedelta(hours=1)
CONFORMANCE = Path(__file__).parents[1] / "conformance"
SCENARIOS = (
    sorted(path.stem for path in CONFORMANCE.glob("scenarios/*.json"))
    if os.environ.get("ALL_SCENARIOS")
    else [
        "core_retries_callbacks",
        "flow_deferrable",
        "flow_mapping",
        "sensor_reschedule",
    ]
)
# Its first try notes its process and a child in another session. Its second tells whether either still lives.
STAYER = """
    import psutil
    with DAG("d", schedule=None):
        @task(retries=1, retry_delay=0, queue="{queue}", execution_timeout=timedelta(hours=1))
        def work(ti):
            if ti.try_number == 2:
                return [psutil.pid_exists(int(pid)) for pid in open(os.environ["TRACE"]).read().split()]
            child = subprocess.Popen(["bash", "-c", "trap '' TERM; sleep 600"], start_new_session=True)
            note(os.getpid(), child.pid)
            wait_for("never")
        work()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.start_scheduler()
        for name in ("a", "b"):
            cluster.start_worker(name, "--resources", f"{name}=9", nanny=name == "b")
        yield cluster.wait_for_workers()


@pytest.fixture
def project(project, cluster, monkeypatch):
    monkeypatch.setenv("TIDELOOP_DASK_ADDRESS", cluster.address)
    monkeypatch.setenv("TIDELOOP_DEFAULT_EXECUTOR", "dask")
    monkeypatch.setenv("TIDELOOP_DASK_ENVIRONMENT", "TRACE")
    return project


@pytest.fixture
def spare(cluster):
    """A third worker, for a test to harm."""
    yield (worker := cluster.start_worker("spare", "--resources", "spare=9"))
    cluster.kill(worker)


async def state_is(engine, run, task_id, state):
    async def holds():
        return (await states(engine, run)).get(task_id) == state

    await soon(holds)


async def test_tasks_reach_the_engine_as_they_do_locally(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://me:hunter22@db/x")
    monkeypatch.setenv("PRIVATE", "stays here")
    project.write("""
        from airflow.hooks.base import BaseHook
        with DAG("d", schedule=None):
            @task(queue="a", on_success_callback=lambda context: note("called back on", os.environ["WORKER"]))
            def many(ti):
                ti.xcom_push("env", [os.environ["WORKER"], os.environ.get("PRIVATE")])
                Variable.set("answer", Variable.get("question") + "!")
                print("halfway")
                wait_for("log")
                return list(range(200_000))
            task(lambda numbers: (os.environ["WORKER"], sum(numbers)), task_id="sum", queue="b")(many())
            task(lambda: os.environ.get("WORKER", "here"), task_id="local", executor="process")()
            BashOperator(task_id="bash", bash_command="echo {{ conn.db.password }}; exit 1")
            BashOperator(task_id="flood", bash_command="head -c 8000000 /dev/zero | tr '\\\\0' x; echo; echo end")
            @task
            def leak():
                token = Variable.get("api_token")
                os.write(1, token[:4].encode()), time.sleep(0.05), os.write(1, token[4:].encode())
                raise ValueError(BaseHook.get_connection("db").password)
            leak()
    """)
    async with project.engine() as engine:
        await engine.set_variable("question", "why")
        await engine.set_variable("api_token", "t0ken-t0ken")
        run = await engine.trigger("d")
        await state_is(engine, run, "many", "running")

        async def is_live():
            return await engine.log(run, "many") == "halfway\n"

        await soon(is_live)
        project.allow("log")
        await engine.wait(run)
        assert await engine.xcom(run, "many", key="env") == ["a", None]
        assert await engine.xcom(run, "sum") == ("b", sum(range(200_000)))
        assert await engine.xcom(run, "local") == "here"
        assert await engine.variable("answer") == "why!"
        assert f"\n{'x' * 8_000_000}\nend\n" in await engine.log(run, "flood")
        assert (await engine.log(run, "bash")).startswith("$ echo ***; exit 1\n***\n")
        log = await engine.log(run, "leak")
        assert (log.startswith("***Traceback"), "hunter22" in log) == (True, False)
        assert (await reasons(engine, run))["leak"] == "ValueError: ***"
    assert project.trace() == ["called back on a"]
    assert not list((project.home / "leases").iterdir())


async def test_workers_get_the_folder_and_follow_its_edits(project, cluster):
    project.write("WORD = 'one'", "lib/words.py", prelude="")
    project.write("echo {{ params.n }}", "say.sh", prelude="")
    project.write("x" * 3_000_000, "data.txt", prelude="")
    project.write("""
        from airflow.configuration import conf
        from lib.words import WORD
        TOP = Variable.get("top", "unset")
        with DAG("d", schedule=None, params={"n": 7}, default_args={"queue": "a"}):
            BashOperator(task_id="script", bash_command="say.sh")
            @task
            def look():
                data = os.path.join(conf.get("core", "dags_folder"), "data.txt")
                return WORD, TOP, os.path.exists(data) and os.path.getsize(data), os.path.dirname(data)
            look()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        *seen, copy = await engine.xcom(run, "look")
        assert (await engine.xcom(run, "script"), seen) == ("7", ["one", "unset", 3_000_000])
        assert copy.startswith(str(cluster.folder))
        assert (await engine.rendered_fields(run, "script")).fields["bash_command"] == "echo 7"
        assert (await engine.task_instance(run, "look")).pid not in (None, os.getpid())
        project.write("WORD = 'two'", "lib/words.py", prelude="")
        (project.dags / "data.txt").unlink()
        assert (await engine.xcom(await finish(engine, "d"), "look"))[:3] == ("two", "unset", False)
        await engine.set_variable("top", "set")
        assert (await engine.xcom(await finish(engine, "d"), "look"))[1] == "set"
        with (project.dags / "huge").open("w") as sparse:
            sparse.truncate(300 << 20)
        await engine.set_variable("top", "again")
        assert "too large to send" in (await reasons(engine, await finish(engine, "d")))["look"]
    assert not os.path.exists(copy)


async def test_workers_get_the_code_and_files_beside_the_dags(project, monkeypatch):
    (project.root / "library").mkdir()
    (project.root / "library/team_patterns.py").write_text("SUFFIX = 'sql'")
    (project.root / "folder.txt").write_text("include")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "library"))
    monkeypatch.syspath_prepend(project.root / "library")
    (project.root / "include").mkdir()
    (project.root / "include/one.sql").touch()
    project.write("""
        from pathlib import Path
        from team_patterns import SUFFIX
        ROOT = Path(__file__).parents[1]
        FOLDER = (ROOT / "folder.txt").read_text()
        with DAG("d", schedule=None):
            @task(queue="a")
            def look():
                return sorted(path.name for path in ROOT.glob(f"{FOLDER}/*.{SUFFIX}"))
            look()
    """)
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "d"), "look") == ["one.sql"]
        (project.root / "include/two.sql").touch()

        async def sees_both():
            return await engine.xcom(await finish(engine, "d"), "look") == ["one.sql", "two.sql"]

        await soon(sees_both)


async def test_a_file_that_does_not_load_on_the_worker_fails_its_task_with_the_cause(project):
    project.write("""
        if "WORKER" in os.environ:
            import only_on_the_engine
        with DAG("d", schedule=None):
            task(int, queue="a")()
    """)
    async with project.engine(dask_send_code=False) as engine:
        reason = (await reasons(engine, await finish(engine, "d")))["int"]
    assert reason.startswith(f"{project.dags}/flow.py:")
    assert "No module named 'only_on_the_engine'" in reason


@pytest.mark.parametrize("stop", ["timeout", "clear"])
async def test_a_stopped_attempt_takes_its_children_with_it(project, clock, stop):
    project.write(STAYER.format(queue="a"))
    async with project.engine(clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        if stop == "timeout":
            clock.jump(HOUR)
        else:
            await engine.clear("d", run_id=run.run_id)
        assert await engine.xcom(await engine.wait(run), "work") == [False, False]


async def test_an_adaptive_cluster_spares_the_worker_of_a_waiting_sensor(project, cluster):
    from distributed import Client

    project.write("""
        from airflow.sensors.python import PythonSensor
        with DAG("d", schedule=None):
            poke = lambda: note("poked") or os.path.exists(os.environ["TRACE"] + ".go")
            PythonSensor(task_id="wait", python_callable=poke, poke_interval=0.05, queue="a")
    """)
    async with project.engine() as engine, Client(cluster.address, asynchronous=True) as client:
        workers = (await client.scheduler.identity())["workers"]
        [address] = [address for address, worker in workers.items() if "a" in worker["resources"]]

        async def may_retire():
            return address in await client.scheduler.workers_to_close(target=0)

        run = await engine.trigger("d")
        await soon(lambda: len(project.trace()) > 10)
        assert not await may_retire()
        project.allow("go")
        assert (await engine.wait(run)).state == "success"
        await soon(may_retire)


async def test_a_waiting_sensor_gives_up_its_seat(project):
    project.write("""
        from airflow.sensors.python import PythonSensor
        with DAG("d", schedule=None, default_args={"queue": "a"}):
            poke = lambda: note("poked") or os.path.exists(os.environ["TRACE"] + ".made")
            PythonSensor(task_id="wait", python_callable=poke, poke_interval=0.05)
            @task(executor="process")
            def first():
                while not open(os.environ["TRACE"]).read():
                    time.sleep(0.01)
            first() >> BashOperator(task_id="make", bash_command="touch $TRACE.made")
    """)
    async with project.engine() as engine:
        assert (await finish(engine, "d")).state == "success"


@pytest.mark.parametrize("harm", ["kill", "freeze", "retire"])
async def test_an_attempt_on_a_lost_worker_is_dead_before_its_retry(project, cluster, spare, harm):
    project.write(STAYER.format(queue="spare"))
    async with project.engine(dask_lease=3) as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        project.write(STAYER.format(queue="a"))
        spare.send_signal({"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "retire": signal.SIGINT}[harm])
        assert await engine.xcom(await engine.wait(run), "work") == [False, False]
        assert "was lost with the Dask worker" in (await engine.attempts(run, "work"))[0].reason
    assert len(project.trace()) == 1


async def test_a_dask_task_that_is_repeated_runs_no_user_code(project, cluster):
    from distributed import Client

    def replay(dask_worker):
        """Run the Dask task a second time, as the scheduler does when it takes a worker for dead."""
        [task] = dask_worker.state.executing
        return task.key, task.run_spec

    project.write("""
        with DAG("d", schedule=None):
            task(lambda: (note(os.environ["WORKER"]), wait_for("end")), task_id="once", queue="a")()
            task(int, queue="b")()
    """)
    async with project.engine() as engine, Client(cluster.address, asynchronous=True) as client:
        run = await engine.trigger("d")
        await soon(project.trace)
        await state_is(engine, run, "int", "success")
        workers = await client.scheduler.identity()
        [address] = [address for address, worker in workers["workers"].items() if "a" in worker["resources"]]
        _, task = (await client.run(replay, workers=[address]))[address]
        await client.submit(task.func, *task.args, resources={"b": 1})
        project.allow("end")
        assert (await engine.wait(run)).state == "success"
    assert project.trace() == ["a"]


def test_after_a_crash_the_retry_waits_for_the_lease_and_queued_tasks_lose_no_try(
    project, spare, monkeypatch
):
    monkeypatch.setenv("TIDELOOP_DASK_LEASE", "4")
    source = STAYER + "        task(lambda ti: ti.try_number, task_id='queued', queue='{other}')()\n"
    project.write(source.format(queue="spare", other="nowhere"))
    daemon = project.serve("--unpause")
    project.cli("dags", "trigger", "d", "-r", "r")
    [pids] = eventually(project.trace)
    spare.suspend()  # so it does not notice that the daemon is gone
    daemon.kill()
    daemon.wait()
    assert all(map(is_alive, pids.split()))
    project.write(source.format(queue="a", other="a").replace("retries=1,", "retries=1, executor='process',"))

    async def recover():
        async with project.engine() as engine:
            run = await engine.wait(await engine.find_run("d", "r"))
            return await engine.xcom(run, "work"), await engine.xcom(run, "queued")

    assert asyncio.run(recover()) == ([False, False], 1)


async def test_a_task_outlives_the_daemon_within_its_lease(project, monkeypatch):
    monkeypatch.setenv("TIDELOOP_DASK_LEASE", "3600")
    project.write("""
        with DAG("d", schedule=None):
            @task(queue="a", on_success_callback=lambda context: note("called back"))
            def work(ti):
                token = Variable.get("api_token")
                note("began")
                wait_for("down")
                print("while down", token)
                note("asks")
                return Variable.get("answer"), ti.try_number
            work() >> task(int, queue="a")()
    """)
    project.cli("variables", "set", "api_token", "t0ken-t0ken")
    daemon = project.serve("--unpause")
    project.cli("dags", "trigger", "d", "-r", "r")
    eventually(project.trace)
    daemon.kill()
    daemon.wait()
    project.cli("variables", "set", "answer", "42")
    project.allow("down")
    eventually(lambda: "asks" in project.trace())
    async with project.engine() as engine:
        run = await engine.wait(await engine.find_run("d", "r"))
        assert (run.state, await engine.xcom(run, "work")) == ("success", ("42", 1))
        assert await engine.log(run, "work") == "while down ***\n"
    assert project.trace() == ["began", "asks", "called back"]
    assert not list((project.home / "leases").iterdir())


async def test_a_queued_task_says_what_it_waits_for_and_holds_up_nothing(project):
    project.write("""
        with DAG("d", schedule=None):
            task(int, task_id="stuck", queue="gpu", priority_weight=9)()
            task(int, task_id="local", executor="process")()
    """)
    async with project.engine(parallelism=1, shutdown_grace=3600) as engine:
        run = await engine.trigger("d")
        await state_is(engine, run, "local", "success")
        assert "a free Dask worker with the resource gpu" in await engine.why_task(run, "stuck")
    async with project.engine() as engine:
        await state_is(engine, run, "stuck", "queued")
        assert [attempt.try_number for attempt in await engine.attempts(run, "stuck")] == [1]


async def test_tasks_wait_out_a_dead_scheduler_over_tls(project, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    prefix = "DASK_DISTRIBUTED__COMM__"
    tls = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": str(tmp_path / "ca.pem")}
    tls |= {
        f"{prefix}TLS__{role}__CERT": str(tmp_path / "own.pem") for role in ("CLIENT", "WORKER", "SCHEDULER")
    }
    project.write("""
        with DAG("d", schedule=None):
            task(lambda ti: note(os.environ["WORKER"], ti.try_number), task_id="work")()
    """)
    with Cluster(tmp_path, "tls", **tls) as own:
        for name, value in {**tls, "TIDELOOP_DASK_ADDRESS": own.start_scheduler().address}.items():
            monkeypatch.setenv(name, value)
        project.serve("--unpause")
        project.cli("dags", "trigger", "d")
        eventually(lambda: "Receive client connection" in own.log("scheduler"))
        own.kill(own.scheduler)
        eventually(lambda: "dask_trouble" in project.output.read_text())
        own.start_scheduler().start_worker("late")
        assert eventually(project.trace) == ["late 1"]
    assert "Traceback" not in project.output.read_text()


@pytest.mark.parametrize(
    ("address", "said"), [("", "dask_address is not set"), ("tpc://127.0.0.1:1", "'tpc'")]
)
async def test_a_missing_or_mistyped_address_fails_the_task(project, monkeypatch, address, said):
    monkeypatch.setenv("TIDELOOP_DASK_ADDRESS", address)
    project.write('with DAG("d", schedule=None): task(int)()')
    async with project.engine() as engine:
        assert said in (await reasons(engine, await finish(engine, "d")))["int"]


async def test_a_dag_object_can_ask_for_dask(project):
    source = """
        import os
        from tideloop.engine import DAG, task
        def build(dag_id):
            with DAG(dag_id) as dag:
                task(lambda: os.environ["WORKER"], task_id="where", executor="dask", queue="b")()
            return dag
        dag = build("top")
    """
    names = runpy.run_path(str(project.write(source, prelude="")))
    async with Engine(project.home, [names["dag"], names["build"]("inner")]) as engine:
        assert await engine.xcom(await finish(engine, "top"), "where") == "b"
        assert "top level" in (await reasons(engine, await finish(engine, "inner")))["where"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_ends_as_it_did_on_airflow(cluster, tmp_path, name):
    from distributed import Client

    recorded = json.loads((CONFORMANCE / f"scenarios/{name}.json").read_text())
    passed_on = " ".join(["TZ", "SCENARIO_TRACE", *recorded.get("env", ())])
    # The runner clears Tideloop's variables, so they are set again on the way to it.
    (cli := tmp_path / "tideloop").write_text(
        f"#!/bin/sh\nexport TIDELOOP_DASK_ADDRESS={cluster.address} TIDELOOP_DEFAULT_EXECUTOR=dask\n"
        f"export TIDELOOP_DASK_ENVIRONMENT='{passed_on}'\nexec {shlex.quote(TIDELOOP)} \"$@\"\n"
    )
    cli.chmod(0o700)
    with Client(cluster.address, set_as_default=False) as client:
        calls = len(client.get_events("tideloop"))
        command = [sys.executable, CONFORMANCE / "run_scenarios.py", "--cli", cli, "-k", name]
        result = subprocess.run(command, capture_output=True, text=True)
        assert f"ok   {name}\n" in result.stdout, result.stdout + result.stderr
        has_reached_a_worker = len(client.get_events("tideloop")) > calls
        assert has_reached_a_worker == any(step["trace"] for step in recorded["expect"]["steps"])


async def test_a_seat_is_still_taken_if_the_scheduler_has_gone_since_it_was_offered(mocker):
    from distributed import Client, Scheduler

    async with (
        Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler.address, asynchronous=True, set_as_default=False) as client,
    ):
        seat = Seat(mocker.Mock(), "token", client.submit(int))
    seat.give_to(7)
    seat.worker.tell.assert_called_once_with(Sit("token", 7))
