"""Deploys that are caught half done, and files that must be loaded again though nobody edited them."""

import asyncio
import os
import shutil
import socket

import pytest

from support.project import finish, soon, states
from tideloop.engine import TaskState
from tideloop.engine.dagfiles import folder, reloading

HEAD = """
    with DAG("d", schedule=None):
        a = task(lambda: (note("a"), wait_for("go")), task_id="a")()
        b = task(note, task_id="b")("b")
        a >> b
"""
LAST_TASK = '        c = task(note, task_id="c")("c")\n'
WHOLE = HEAD + LAST_TASK + "        b >> c\n"
ALL_WELL = dict.fromkeys("abc", "success")


async def says(engine, run, words):
    async def holds():
        return words in await engine.why_task(run, "b")

    await soon(holds)


async def under_way(project, engine):
    run = await engine.trigger("d")
    await soon(project.trace)
    return run


async def ends_whole(project, engine, run):
    assert (await engine.wait(run)).state == "success"
    assert await states(engine, run) == ALL_WELL
    assert project.trace() == ["a", "b", "c"]
    assert {task.try_number for task in await engine.task_instances(run)} == {1}


HARMS = {
    "no file": (lambda project: (project.dags / "flow.py").unlink(), "which is missing"),
    "no folder": (lambda project: shutil.rmtree(project.dags), "which is missing"),
    "empty": (lambda project: project.write("", prelude=""), "no longer has the DAG"),
    "broken": (lambda project: project.write(HEAD + "        c = task("), "SyntaxError"),
    "no last task": (lambda project: project.write(HEAD), "has lost the task c"),
    "no last edge": (lambda project: project.write(HEAD + LAST_TASK), "has lost the dependency b >> c"),
}


async def test_runs_wait_out_each_step_of_a_deploy_and_say_why(project):
    project.write(WHOLE)
    async with project.engine(deploy_grace=600) as engine:
        run = await under_way(project, engine)
        for harm, words in HARMS.values():
            project.dags.mkdir(exist_ok=True)
            harm(project)
            project.allow("go")
            await says(engine, run, words)
        project.write(WHOLE)
        await ends_whole(project, engine, run)


@pytest.mark.parametrize("name", ["no folder", "no last task"])
async def test_an_engine_that_starts_in_mid_deploy_loses_nothing(project, name):
    harm, words = HARMS[name]
    project.write(WHOLE)
    async with project.engine() as engine:
        run = await under_way(project, engine)
        engine.stop()
        asyncio.get_running_loop().call_later(0.05, project.allow, "go")
    harm(project)
    async with project.engine(deploy_grace=600) as engine:
        await says(engine, run, words)
        project.write(WHOLE)
        await ends_whole(project, engine, run)


async def test_a_run_that_is_triggered_from_a_half_written_file_gets_all_its_tasks(project):
    project.write(WHOLE)
    project.allow("go")
    async with project.engine(deploy_grace=600) as engine:
        await engine.wait_until_idle()
        project.write(HEAD)
        run = await engine.trigger("d")
        await says(engine, run, "half-written")
        assert [dag.dag_id for dag in await engine.dags()] == ["d"]
        project.write(WHOLE)
        await ends_whole(project, engine, run)


async def test_runs_wait_for_the_files_that_are_copied_after_their_own(project, monkeypatch):
    monkeypatch.setattr(folder, "_QUIET", 1.0)
    body = HEAD.replace('task(note, task_id="b")("b")', 'BashOperator(task_id="b", bash_command="b.sh")')
    path = project.write(body)
    async with project.engine(deploy_grace=600) as engine:
        run = await under_way(project, engine)
        path.unlink()
        project.allow("go")
        await says(engine, run, "which is missing")
        project.write(body)
        await says(engine, run, "files are still being copied")
        project.write("echo copied", "b.sh", prelude="")
        assert await engine.xcom(await engine.wait(run), "b") == "copied"


async def test_a_task_that_stays_away_is_removed(project):
    project.write(WHOLE)
    async with project.engine(deploy_grace=0.3) as engine:
        run = await under_way(project, engine)
        project.write(HEAD)
        project.allow("go")
        assert (await engine.wait(run)).state == "success"
        assert await states(engine, run) == ALL_WELL | {"c": "removed"}


async def test_tasks_that_a_variable_takes_away_go_at_once(project):
    project.write("""
        with DAG("d", schedule=None):
            for name in Variable.get("names", "a b").split():
                task(int, task_id=name)()
    """)
    async with project.engine(deploy_grace=600) as engine:
        await engine.wait_until_idle()
        await engine.set_variable("names", "a")
        assert await states(engine, await finish(engine, "d")) == {"a": "success"}


async def test_a_person_gives_up_the_run_of_a_deleted_file(project):
    path = project.write('with DAG("d", schedule=None): task(int, retries=1, task_id="b")("x")')
    async with project.engine() as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "b", TaskState.UP_FOR_RETRY)
        path.unlink()
        assert await engine.dags() == []
        assert "mark it failed" in await engine.why_dag("d")
        await engine.mark_run(run, "failed")
        assert (await engine.wait(run)).state == "failed"


async def test_a_link_that_is_pointed_at_a_new_checkout_is_followed(project):
    def check_out(name, body):
        project.write(body)
        project.dags.rename(project.root / name)
        project.dags.mkdir()
        (project.root / "next").symlink_to(project.root / name)
        (project.root / "next").replace(project.root / "current")

    check_out("one", WHOLE.replace('("c")', '("old c")'))
    async with type(project.engine())(project.home, project.root / "current") as engine:
        run = await under_way(project, engine)
        check_out("two", WHOLE)
        shutil.rmtree(project.root / "one")
        project.allow("go")
        await ends_whole(project, engine, run)


async def test_a_failed_load_is_tried_again_unasked(project, monkeypatch):
    monkeypatch.setattr(reloading, "_FIRST_RETRY", 0.01)
    project.write("""
        import subprocess
        subprocess.run(["sh", "-c", 'echo try >> "$TRACE"; test $(wc -l < "$TRACE") -gt 3'], check=True)
        with DAG("d", schedule="@once", start_date=START): task(note)("ran")
    """)
    async with project.engine(reload_interval=3600):
        await soon(lambda: "ran" in project.trace())


async def test_a_file_that_asks_a_network_is_reloaded_whatever_loads_cost(project, monkeypatch):
    monkeypatch.setattr(reloading, "UPKEEP_SHARE", 1e-12)
    names = [b"a"]

    def answer(reader, writer):
        writer.write(b" ".join(names))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", family=socket.AF_INET) as server:
        project.write('DAG("other", schedule=None)', "other.py")
        project.write(f"""
            import socket
            with socket.create_connection({server.sockets[0].getsockname()}) as link:
                names = link.recv(100).decode().split()
            for name in names:
                with DAG(name, schedule="@once", start_date=START): task(note)(name)
        """)
        async with project.engine(reload_interval=0.2):
            await soon(project.trace)
            names.append(b"b")
            await soon(lambda: project.trace() == ["a", "b"])


async def test_a_file_is_reloaded_when_one_outside_the_folder_changes(project, monkeypatch):
    monkeypatch.setattr(reloading, "UPKEEP_SHARE", 1e-12)
    names = project.root / "names.txt"
    names.write_text("a")
    project.write(f"""
        with open({str(names)!r}) as file:
            for name in file.read().split():
                with DAG(name, schedule="@once", start_date=START): task(note)(name)
    """)
    async with project.engine(reload_interval=0.2):
        await soon(project.trace)
        names.write_text("a b")
        await soon(lambda: project.trace() == ["a", "b"])


async def test_no_name_or_content_ends_the_engine(project):
    odd = os.fsdecode("매출".encode("cp949"))
    project.write('DAG("odd", schedule=None)', f"{odd}.py")
    project.write('DAG("deep", schedule=None)', f"{odd}/flow.py")
    (project.dags / "circle.py").symlink_to("circle.py")
    (project.dags / "pipes").mkdir()
    os.mkfifo(project.dags / "pipes/.airflowignore")
    os.mkfifo(project.dags / "pipes/flow.py")
    contents = {
        "huge": 'DAG("h", schedule=None, max_active_runs=10**30)',
        "mistyped": 'with DAG("m", schedule=None): task(int)().operator.pool_slots = "many"',
        "raises": 'raise ValueError("\\udcff\\0")',
    }
    project.write('DAG("s", schedule=None, tags=["\\udcff"])', "surrogate.py")
    for name, body in contents.items():
        project.write(body, f"{name}.py")
    project.write("""
        [open(entry, "rb").close() for entry in os.scandir(os.path.dirname(__file__)) if os.path.isfile(entry)]
        with DAG("good", schedule=None): task(int)()
    """)
    async with project.engine() as engine:
        assert (await finish(engine, "good")).state == "success"
        errors = await engine.import_errors()
    assert sum("path is not UTF-8" in error for error in errors.values()) == 2
    assert {f"{project.dags}/{name}.py" for name in contents} - errors.keys() == set()


@pytest.mark.parametrize("define", ["def", "async def"])
async def test_an_attempt_whose_own_import_fails_spends_no_try(project, define):
    project.write(f"""
        LOADED = time.time()
        note("load")
        if os.path.getsize(os.environ["TRACE"]) == 2 * len("load\\n"):
            raise ImportError("caught in mid-copy")
        {define} work(ti):
            return ti.try_number
        with DAG("d", schedule=None): task(work)()
    """)
    async with project.engine() as engine:
        await engine.wait_until_idle()
        assert await engine.xcom(await finish(engine, "d"), "work") == 1
    assert len(project.trace()) >= 4
