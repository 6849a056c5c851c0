"""What is on record of the past: each try's fields and process, and each run's version of its DAG."""

import os
import signal
import subprocess
from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.project import eventually, finish, needs, soon
from support.store import sql
from tideloop.engine import DAG, Engine, task
from tideloop.engine.authoring.host import current_host
from tideloop.engine.dagfiles.sources import git_commit
from tideloop.engine.model.errors import AirflowNotFoundException
from tideloop.engine.model.masking import Masker
from tideloop.engine.model.rendered import RenderedFields, as_stored, capture, conceal
from tideloop.engine.service.engine import services_of

pytestmark = pytest.mark.anyio
HOST = os.uname().nodename


def count(home, table):
    return sql(home / "tideloop.db", f"SELECT count(*) FROM {table}")[0][0]


async def test_each_try_keeps_its_own_fields_and_process(project):
    project.write("""
        with DAG("d", schedule=None):
            BashOperator(task_id="deploy", bash_command="echo {{ var.value.target }} {{ var.value.api_token }}")
            BashOperator(task_id="broken", bash_command="{{ nothing.here }}") >> BashOperator(
                task_id="never", bash_command="echo {{ var.value.target }}"
            )
            @task
            def dies(word):
                note(os.getpid())
                os.kill(os.getpid(), signal.SIGKILL)
            dies("{{ run_id }}")
            @task.bash
            def late():
                return "echo {{ run_id }}"
            late()
            @task
            def each(number): ...
            each.expand(number=[7, 8])
    """)
    async with project.engine() as engine:
        await engine.set_variable("api_token", "hunter22")
        await engine.set_variable("target", "prod")
        run = await finish(engine, "d", run_id="r")
        await engine.set_variable("target", "staging")

        async def shown(*arguments, **options):
            rendered = await engine.rendered_fields(run, *arguments, **options)
            return rendered.fields["bash_command"], rendered.try_number, rendered.is_preview

        assert await shown("deploy") == ("echo prod ***", 1, False)
        assert await shown("deploy", preview=True) == ("echo staging ***", None, True)
        assert await shown("never") == ("echo staging", None, True)
        assert await shown("late") == ("echo r", 1, False)
        assert "'nothing' is undefined" in (await engine.rendered_fields(run, "broken")).error
        assert (await engine.rendered_fields(run, "each", map_index=1)).fields["op_kwargs"] == {"number": 8}
        assert (await engine.rendered_fields(run, "dies")).fields["op_args"] == ["r"]
        [died] = await engine.attempts(run, "dies")
        assert (died.state, died.hostname, [str(died.pid)]) == ("failed", HOST, project.trace())

        await engine.clear("d", ["deploy"], run_id="r")
        await engine.wait(run)
        assert await shown("deploy") == ("echo staging ***", 2, False)
        assert await shown("deploy", 1) == ("echo prod ***", 1, False)
        with pytest.raises(AirflowNotFoundException, match="no try 3"):
            await shown("deploy", 3)
    assert "hunter22" not in str(sql(project.home / "tideloop.db", "SELECT * FROM try_record"))


def test_the_fields_of_a_running_try_outlive_the_daemon(project):
    project.write("""
        with DAG("d", schedule="@once", start_date=START):
            @task
            async def hang(day):
                await asyncio.Event().wait()
            hang("{{ ds }}")
    """)
    daemon = project.serve("--unpause")
    eventually(lambda: count(project.home, "try_record"))
    daemon.send_signal(signal.SIGKILL)
    daemon.wait()

    shown = project.cli("tasks", "render", "d", "hang", "2024-01-01")
    assert "['2024-01-01']" in shown.stdout
    assert shown.stderr == "This is what try 1 ran with.\n"
    [row] = project.rows("tasks", "states-for-dag-run", "d", "2024-01-01")
    assert (row["hostname"], row["pid"], row["dag_version"]) == (HOST, daemon.pid, 1)
    assert "preview from today's code" in project.cli("tasks", "render", "d", "hang", "2024-02-02").stderr
    assert [version["number"] for version in project.rows("dags", "versions", "d")] == [1]


async def test_the_record_costs_no_commit_and_an_empty_task_no_row(home):
    @task
    async def step(*words): ...

    with DAG("plain", schedule=None) as plain:
        step() >> step() >> step()
    with DAG("templated", schedule=None) as templated:
        step("{{ run_id }}") >> step(2) >> step(3)

    async with Engine(home, [plain, templated]) as engine:
        driver = engine._runtime.driver

        async def commits(dag_id):
            await driver.committed()
            before = driver.commits
            await finish(engine, dag_id, run_id="r")
            return driver.commits - before

        without_fields = await commits("plain")
        assert count(home, "try_record") == 0
        assert await commits("templated") == without_fields
        assert count(home, "try_record") == 3
        instance = await engine.task_instance(("plain", "r"), "step")
        assert (instance.hostname, instance.pid) == (HOST, os.getpid())
        assert (await engine.rendered_fields(("plain", "r"), "step")).origin == "Try 1 had nothing to render."


class Unprintable:
    def __str__(self):
        raise ValueError


def kept(value, *secrets, limit=100):
    rendered = conceal(capture({"field": value}, limit), Masker(secrets), limit)
    return rendered.fields["field"], rendered.truncated


def test_any_value_is_kept_as_plain_data_of_a_bounded_size():
    loop = []
    loop.append(loop)
    assert kept({1: (2**70, float("nan"), {"b", "a"}), "password": 5}) == (
        {"1": [str(2**70), "nan", ["a", "b"]], "password": "***"},
        [],
    )
    assert kept([len, "\ud800\0"]) == (["<callable len>", "\\ud800\\x00"], [])
    assert kept(Unprintable()) == ("<Unprintable: ValueError>", [])
    assert kept(loop)[0]
    assert kept("x" * 100) == ("x" * 100, [])
    assert kept("x" * 10**6) == ("x" * 100 + "…", ["field"])
    assert kept([[0] * 10**4] * 10**4) == (str([[0] * 40])[:100] + "…", ["field"])


def test_cutting_a_field_short_uncovers_no_part_of_a_secret():
    assert kept("x" * 95 + "hunter22-hunter22" + "y" * 50, "hunter22-hunter22")[0] == "x" * 95 + "***yy…"
    long_secret = "".join(map(str, range(2000)))
    assert "0123" not in kept(long_secret * 5, long_secret)[0]


WORDS = st.sampled_from(
    ["a", "api", "key", "password", "hunter22", 'é"é1', "db://u:pass@h", '{"token": "abcd"}', ""]
)
LEAVES = WORDS | st.sampled_from([None, True, 0, 123456, 1.5, float("inf"), 2**64])


@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner).map(tuple) | st.dictionaries(WORDS, inner), max_leaves=6
    )
)
def test_the_short_way_for_simple_fields_stores_what_the_long_way_does(value):
    masker = Masker(["hunter22", 'é"é1', "123456"])
    stored = as_stored(capture({"field": value}, 100), masker, 100)
    the_long_way = conceal(capture({"field": value, "odd": ...}, 100), masker, 100)
    assert msgspec.json.decode(stored, type=RenderedFields).fields["field"] == the_long_way.fields["field"]


async def test_a_task_can_mask_or_replace_what_is_on_record(project):
    project.write("""
        from airflow.models import RenderedTaskInstanceFields
        from airflow.utils.log.secrets_masker import mask_secret
        with DAG("d", schedule=None):
            @task
            def masks(word, ti=None):
                ti.xcom_push("commit", 1)
                mask_secret(word)
            masks("{{ 'hunter' ~ 22 }}")
            @task
            def replaces(word, ti=None):
                ti.task.op_args = ["compiled"]
                RenderedTaskInstanceFields(ti, render_templates=False).write()
            replaces("raw")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
    async with project.engine() as engine:
        assert (await engine.rendered_fields(run, "masks")).fields["op_args"] == ["***"]
        assert (await engine.rendered_fields(run, "replaces")).fields["op_args"] == ["compiled"]


FLOW = """
    with DAG("d", schedule=None):
        @task(retries={retries})
        def {first}():
            {body}
        @task
        def last(): ...
        {first}() >> last()
"""


async def graph_of(engine, run):
    spec = await services_of(engine).versions.graph_of_run((run.dag_id, run.run_id))
    return {each.task_id: each.upstream for each in spec.tasks}


async def test_a_run_keeps_its_version_until_it_is_cleared_and_cleaning_takes_what_is_unused(project, clock):
    project.write(FLOW.format(first="old", body="raise ValueError", retries=0))
    async with project.engine(clock=clock) as engine:
        first = await finish(engine, "d", run_id="first")
        cleared = await finish(engine, "d", run_id="cleared")
    async with project.engine(clock=clock) as engine:
        await engine.dags()
        assert [version.number for version in await engine.dag_versions("d")] == [1]
        project.write(FLOW.format(first="new", body="pass", retries=3))
        await engine.dags()
        await engine.clear("d", ["last"], run_id="cleared", only_failed=False)
        cleared = await engine.wait(cleared)

        await engine.mark_task(first, "last", "skipped")
        first = await engine.wait(first)
        assert (first.dag_version, cleared.dag_version) == (1, 2)
        assert await graph_of(engine, first) == {"old": (), "last": ("old",)}
        assert await graph_of(engine, cleared) == {"old": (), "new": (), "last": ("new",)}
        assert (await engine.task_instance(cleared, "old")).dag_version == 1
        assert (await services_of(engine).history.find_task(first, "old", -1)).spec.operator == "@task"
        assert "def old" in await engine.version_source("d", 1)
        changes = await engine.version_changes("d", 1, 2)
        assert (changes.removed_tasks, changes.added_tasks) == (["old"], ["new"])
        assert (changes.removed_edges, changes.added_edges) == ([("old", "last")], [("new", "last")])
        assert "\n-        raise ValueError\n" in changes.diff

        project.write(FLOW.format(first="new", body="pass", retries=4))
        await engine.dags()
        assert (await engine.version_changes("d", 2, 3)).changed_tasks == {"new": ["retries"]}
        await clock.advance(timedelta(hours=1))
        await engine.delete_run(first)
        assert (await engine.clean(clock.now() - timedelta(hours=2))).dag_versions == 0
        await finish(engine, "d", logical_date=clock.now())
        assert (await engine.clean(clock.now(), preview=True)).dag_versions == 2
        assert (await engine.clean(clock.now())).dag_versions == 2
        assert [version.number for version in await engine.dag_versions("d")] == [3]
        assert (count(project.home, "content"), count(project.home, "try_record")) == (2, 2)

        await engine.pause("d")
        await engine.delete_dag("d")
        assert [version.number for version in await engine.dag_versions("d")] == [1]
        assert (count(project.home, "content"), count(project.home, "try_record")) == (2, 0)


async def test_a_run_that_spans_an_edit_knows_the_version_of_each_try(project):
    text = FLOW.format(first="first", body="note('began'); wait_for('go')", retries=0)
    project.write(text)
    async with project.engine() as engine:
        run = await engine.trigger("d")
        await soon(project.trace)
        running = await engine.task_instance(run, "first")
        project.write(text.replace("last(): ...", "last(): return 2"))
        project.allow("go")
        run = await engine.wait(run)
        assert {each.task_id: each.dag_version for each in await engine.task_instances(run)} == {
            "first": 1,
            "last": 2,
        }
        record = await services_of(engine).history.run_record((run.dag_id, run.run_id))
        assert [version.number for version in record.versions] == [1, 2]
        assert running.dag_version == 1


async def test_what_differs_at_every_load_makes_no_new_versions(project):
    project.write("""
        import random
        now = datetime.now()
        with DAG("shuffled", schedule=None, start_date=now, params={"at": str(now)}, doc_md=str(now)):
            for name in random.sample("abcdefgh", 8):
                BashOperator(task_id=name, bash_command="true")
        with DAG("random", schedule=None):
            BashOperator(task_id=f"t{time.time_ns()}", bash_command="true")
    """)
    async with project.engine() as engine:
        await finish(engine, "shuffled")
        [file] = engine._runtime.folder.files.values()
        for _ in range(3):
            file.outdate()
            await engine.dags()
        versions = await engine.dag_versions()
        assert [(each.dag_id, each.number) for each in versions] == [("random", 1), ("shuffled", 1)]
        assert count(project.home, "content") == 3


@needs("git")
def test_the_commit_is_found_wherever_git_keeps_it(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    path = str(tmp_path / "dags" / "flow.py")
    git("init", "-q")
    assert git_commit(path) is None
    git("commit", "-qm", "one", "--allow-empty")
    one = git("rev-parse", "HEAD")
    git("worktree", "add", "-q", "linked")
    git("commit", "-qm", "two", "--allow-empty")
    assert git_commit(path) == git("rev-parse", "HEAD") != one
    git("pack-refs", "--all")
    assert git_commit(path) == git("rev-parse", "HEAD")
    assert git_commit(str(tmp_path / "linked" / "flow.py")) == one
    git("checkout", "-q", one)
    assert git_commit(path) == one


async def test_a_duration_is_the_work_of_all_instances_and_tries(home, clock):
    @task(retries=1, retry_delay=timedelta(minutes=5))
    async def work(seconds, ti=None):
        await current_host().sleep(seconds)
        assert ti.try_number == 2 or seconds != 2

    with DAG("d", schedule=None) as dag:
        work.expand(seconds=[1, 2, 4])

    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        overview = services_of(engine).overview
        await clock.advance(timedelta(minutes=1))
        [waiting] = await overview.task_durations([1], [], 12)
        await clock.advance(timedelta(minutes=10))
        await engine.wait(run)
        [ended] = await overview.task_durations([1], [], 12)
    assert (waiting.took, waiting.state) == (7_000_000, "up_for_retry")
    assert (ended.took, ended.state) == (9_000_000, "success")
