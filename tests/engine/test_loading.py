"""Files that are bad, and files that change."""

import asyncio
import os
from datetime import timedelta

import pytest

from support.project import PRELUDE, PRELUDE_LINES, finish, soon, states
from tideloop.engine import TaskState, TideloopError

GOOD = 'with DAG("good", schedule=None): task(int)()'
both_kinds = pytest.mark.parametrize("define", ["def", "async def"])
BAD_FILES = {
    "hangs": ("time.sleep(3600)", 1, "took over 1 s to load"),
    "stubborn": (
        "signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(3600)",
        None,
        "took over 1 s to load",
    ),
    "exits": ("sys.exit(0)", 1, "called exit(0)"),
    "vanishes": ("os._exit(1)", None, "exited with code 1"),
    "syntax": ("pass\nif:", 2, "SyntaxError"),
    "cron": ('DAG("c", schedule="0 0 31 4 *", start_date=START)', 1, "never ticks"),
    "argument": ('BashOperator(task_id="a", bash_command="x", retry=1)', 1, "Did you mean 'retries'"),
    "name": (
        "from airflow.operators.python import Nonsense",
        1,
        "not have Airflow's airflow.operators.python.Nonsense",
    ),
    "provider": (
        "from airflow.providers.acme.hooks import AcmeHook",
        1,
        "airflow.providers.acme.hooks.AcmeHook",
    ),
    "variable": ("Variable.get('absent')", 1, "tideloop variables set"),
    "cycle": (
        'with DAG("loop", schedule=None): a = task(int)(); a >> a\nwith DAG("sound", schedule=None): pass',
        None,
        "int >> int",
    ),
}


async def test_a_bad_file_is_named_with_its_line_and_harms_no_other(project):
    paths = {name: project.write(body, f"{name}.py") for name, (body, _, _) in BAD_FILES.items()}
    project.write(GOOD, "zzz.py")
    async with project.engine(load_timeout=1) as engine:
        assert (await finish(engine, "good")).state == "success"
        await engine.wait_until_idle()
        errors = await engine.import_errors()
        assert [dag.dag_id for dag in await engine.dags()] == ["good", "sound"]
    for name, (_, line, words) in BAD_FILES.items():
        first_line = errors.pop(str(paths[name])).partition("\n")[0]
        assert first_line.startswith(f"{paths[name]}:{'' if line is None else PRELUDE_LINES + line}")
        assert words in first_line
    assert not errors


async def test_files_as_people_save_them(project):
    source = (
        PRELUDE + 'with DAG("NAME", schedule=None): BashOperator(task_id="t", bash_command="run.sh")  # é\n'
    )
    (project.dags / "my flow.v2.py").write_bytes(
        source.replace("NAME", "bom").replace("\n", "\r\n").encode("utf-8-sig")
    )
    (project.dags / "wide.py").write_bytes(source.replace("NAME", "wide").encode("utf-16"))
    (project.dags / "run.sh").write_bytes("echo é\r\necho {{ task.task_id }} é\r\n".encode("utf-8-sig"))
    (project.dags / ".airflowignore").write_bytes(b"\xef\xbb\xbfold_\\d # no longer used\r\n*.bak.py\r\n")
    for name in ("old_1.py", "x.bak.py", ".hidden/flow.py"):
        project.write("1 / 0", name)
    project.write("raise SystemExit('a script')", "script.py", prelude="")
    async with project.engine() as engine:
        assert await engine.xcom(await finish(engine, "bom"), "t") == "t é"
        [(path, error)] = (await engine.import_errors()).items()
    assert path.endswith("wide.py")
    assert "Save the file as UTF-8" in error


async def test_the_first_file_keeps_a_dag_id_that_a_second_also_uses(project):
    first = project.write(GOOD, "b.py")
    async with project.engine() as engine:
        await engine.wait_until_idle()
        second = project.write(GOOD, "a.py")
        assert f"already used in {first}" in (await engine.import_errors())[str(second)]
        first.unlink()
        assert await engine.import_errors() == {}
        assert (await engine.dag("good")).fileloc == str(second)


@both_kinds
async def test_the_next_task_sees_a_change_to_anything_that_the_file_read(project, define):
    project.write("WORD = 'old'", "helper.py", prelude="")
    project.write("old", "config.txt", prelude="")
    project.write(f"""
        from pathlib import Path
        from helper import WORD
        HERE = Path(__file__).parent
        SEEN = [WORD, (HERE / "config.txt").read_text(), Variable.get("v", "old")]
        {define} step(change):
            note(*SEEN)
            change()
        changes = [
            lambda: (HERE / "helper.py").write_text("WORD = 'new'"),
            lambda: (HERE / "config.txt").write_text("new"),
            lambda: Variable.set("v", "new"),
            int,
        ]
        with DAG("d", schedule=None):
            a, b, c, d = map(task(step), changes)
            a >> b >> c >> d
    """)
    async with project.engine() as engine:
        await finish(engine, "d")
    assert project.trace() == ["old old old", "new old old", "new new old", "new new new"]


@both_kinds
async def test_an_attempt_never_sees_an_old_load(project, define):
    project.write(f"""
        LOADED = time.time()
        {define} loaded_at():
            return LOADED
        with DAG("d", schedule=None): task(loaded_at)()
    """)
    async with project.engine() as engine:
        first = await engine.xcom(await finish(engine, "d"), "loaded_at")
        assert await engine.xcom(await finish(engine, "d"), "loaded_at") > first


async def test_the_daemon_imports_only_files_with_loop_tasks_and_never_on_the_loop(project):
    record = (
        "import threading; note('{}', os.getpid(), threading.current_thread() is threading.main_thread())\n"
    )
    project.write(record.format("sync") + GOOD, "sync.py")
    project.write(record.format("async") + 'with DAG("d", schedule=None): task(asyncio.sleep)(0)')
    async with project.engine() as engine:
        assert [(await finish(engine, name)).state for name in ("good", "d")] == ["success"] * 2
    assert {line for line in project.trace() if f" {os.getpid()} " in line} == {f"async {os.getpid()} False"}


async def test_new_files_and_variables_change_the_dags_unasked(project):
    async with project.engine() as engine:
        await engine.wait_until_idle()
        project.write("""
            for name in Variable.get("names", "a").split():
                with DAG(name, schedule="@once", start_date=START):
                    task(note)(name)
        """)
        await soon(project.trace)
        await engine.set_variable("names", "a b")
        await soon(lambda: project.trace() == ["a", "b"])


CHAIN = """
    with DAG("d", schedule=None):
        a = task(lambda: (note("a"), wait_for("go")), task_id="a")()
        a >> {}
"""
B_AND_C = 'task(note, task_id="b")("b") >> task(note, task_id="c")("c")'


@pytest.mark.parametrize("restart", [False, True])
async def test_an_edit_mid_run_removes_and_adds_tasks(project, restart):
    project.write(CHAIN.format(B_AND_C))
    edit = CHAIN.format('task(note, task_id="c")("new c") >> task(note, task_id="e")("e")')
    async with project.engine() as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        if restart:
            engine.stop()
            asyncio.get_running_loop().call_later(0.05, project.allow, "go")
        else:
            project.write(edit)
            project.allow("go")
            await engine.wait(run)
    project.write(edit)
    async with project.engine() as engine:
        assert (await engine.wait(run)).state == "success"
        assert await states(engine, run) == {"a": "success", "b": "removed", "c": "success", "e": "success"}
    assert project.trace() == ["a", "new c", "e"]


async def test_a_file_that_stops_loading_keeps_its_history_and_its_tries(project):
    project.write(CHAIN.format(B_AND_C))
    async with project.engine() as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        project.write("broken(")
        project.allow("go")
        await engine.wait_for_task(run, "a", TaskState.SUCCESS)
        await engine.wait_until_idle()
        assert [run.state for run in await engine.runs("d")] == ["running"]
        with pytest.raises(TideloopError, match=r"does not load.*SyntaxError"):
            await engine.trigger("d")
        project.write(CHAIN.format(B_AND_C))
        assert (await engine.wait(run)).state == "success"
        assert [attempt.try_number for attempt in await engine.attempts(run, "b")] == [1]


async def test_a_start_date_of_now_is_pointed_out_and_a_trigger_still_runs(project):
    project.write('with DAG("d", schedule="@daily", start_date=datetime.now()): task(note)("ran")')
    async with project.engine() as engine:
        [warning] = (await engine.dag("d")).warnings
        await finish(engine, "d", logical_date=engine.clock.now() - timedelta(seconds=30))
    assert 'looks like "now"' in warning
    assert project.trace() == ["ran"]
