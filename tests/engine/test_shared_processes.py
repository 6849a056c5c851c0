"""A process that has only run a command serves the next attempt too. No task can tell, but by its process id."""

import os
import signal
from datetime import timedelta

import psutil
import pytest

from support.project import eventually, finish, is_alive, soon, states, utc
from tideloop.engine import DAG, Engine
from tideloop.operators import BashOperator

STEPS = 12
STEP = 'echo "$PPID" >> "$TRACE"'


def chain_of(project, command="", task="", dag="", top=""):
    """The file is slow to load, so that one load stays fresh for the whole chain."""
    project.write(f"""
        from airflow.models.baseoperator import chain
        time.sleep(0.3)
        {top}
        with DAG("d", schedule=None, {dag}):
            script = {STEP + "; " + command!r}
            chain(*(BashOperator(task_id=f"t{{n}}", bash_command=script, {task}) for n in range({STEPS})))
    """)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": "echo {{ macros.ds_add(ds, 1) ~ logical_date.strftime('%Y') ~ ti.xcom_pull('t0') }}"},
        {
            "command": "echo {{ params.get('a') }} {{ name.upper() }}",
            "dag": "params={'a': [1]}, user_defined_macros={'name': 'x'}",
        },
        {"task": "on_failure_callback=print, env={'A': 'b'}, append_env=True"},
    ],
    ids=["plain", "dates and xcom", "data", "callback that does not run"],
)
async def test_plain_commands_share_processes(project, options):
    chain_of(project, **options)
    async with project.engine() as engine:
        assert (await finish(engine, "d")).state == "success"
    assert len(set(project.trace())) < STEPS == len(project.trace())


@pytest.mark.parametrize(
    "options",
    [
        {"command": "{{ '' if task.env.update(A='c') }}", "task": "env={'A': 'b'}, append_env=True"},
        {
            "command": "echo {{ following() }}",
            "dag": "user_defined_macros={'following': iter(range(9)).__next__}",
        },
        {"command": "echo {{ seen.append(1) }}", "dag": "user_defined_macros={'seen': []}"},
        {"command": "echo {{ 1 | same }}", "dag": "user_defined_filters={'same': lambda x: x}"},
        {"command": "echo '{{ params.it }}'", "top": "class It: pass", "task": "params={'it': It()}"},
        {"task": "output_processor=str"},
        {"task": "pre_execute=id"},
        {"task": "on_success_callback=id"},
        {"top": "old = BashOperator.execute; BashOperator.execute = lambda *given: old(*given)"},
        {"top": "class BashOperator(BashOperator): pass"},
        {"command": "sleep 600 >/dev/null 2>&1 &"},
        {"command": "exit 1", "task": "trigger_rule='all_done'"},
    ],
    ids=lambda options: " ".join(options.values())[:40],
)
async def test_an_attempt_that_may_have_left_a_trace_is_the_last_in_its_process(project, options):
    chain_of(project, **options)
    async with project.engine() as engine:
        ended = await states(engine, await finish(engine, "d"))
    assert set(ended.values()) == {"failed" if options.get("command") == "exit 1" else "success"}
    assert len(set(project.trace())) == STEPS


async def test_nothing_of_an_attempt_reaches_the_next_in_its_process(project):
    project.write("""
        from airflow.sdk import DAG, chain
        time.sleep(0.3)
        with DAG("d", schedule=None):
            script = 'echo "$AIRFLOW_CTX_TASK_ID ${AIRFLOW_CTX_LOGICAL_DATE:-undated} $(ls) $LEFT"'
            script += "; touch left; export LEFT=1"
            chain(*(BashOperator(task_id=f"t{n}", bash_command=script) for n in range(6)))
    """)
    async with project.engine() as engine:
        dated = await finish(engine, "d", logical_date=utc(2024, 1, 1))
        undated = await finish(engine, "d")
        for n in range(6):
            assert await engine.xcom(dated, f"t{n}") == f"t{n} 2024-01-01T00:00:00+00:00"
            assert await engine.xcom(undated, f"t{n}") == f"t{n} undated"
            assert (await engine.log(undated, f"t{n}")).splitlines()[1:] == [f"t{n} undated  "]


async def test_a_process_that_has_served_others_is_still_killed_with_its_attempt(project, clock):
    project.write("""
        with DAG("d", schedule=None, default_args={"execution_timeout": timedelta(hours=1)}):
            hangs = BashOperator(task_id="hangs", bash_command='trap "" TERM; echo $$ >> "$TRACE"; sleep 600')
            BashOperator(task_id="first", bash_command="true") >> hangs
            hangs >> BashOperator(task_id="last", bash_command="true", trigger_rule="all_done")
    """)
    async with project.engine(clock=clock) as engine:
        run = await engine.trigger("d")
        [shell] = await soon(project.trace)
        clock.jump(timedelta(hours=1))
        assert await states(engine, await engine.wait(run)) == {
            "first": "success",
            "hangs": "failed",
            "last": "success",
        }
        assert not is_alive(shell)


async def test_a_process_that_nothing_needs_ends(project, home):
    with DAG("d", schedule=None) as dag:
        BashOperator(task_id="only", bash_command=STEP)
    async with Engine(home, dags=[dag]) as engine:
        await finish(engine, "d")
        await soon(lambda: not is_alive(project.trace()[0]))
        assert (await finish(engine, "d")).state == "success"


@pytest.mark.parametrize("victim", ["attempt", "worker"])
def test_a_kill_leaves_no_temporary_folder(project, victim):
    project.write("""
        with DAG("d", schedule="@once", start_date=START):
            BashOperator(task_id="t", bash_command='touch data; echo "$PPID $PWD" >> "$TRACE"; sleep 600')
    """)
    daemon = project.serve("--unpause")
    pid, folder = eventually(project.trace)[0].split()
    assert os.listdir(folder) == ["data"]
    os.kill(psutil.Process(daemon.pid).children()[0].pid if victim == "worker" else int(pid), signal.SIGKILL)
    eventually(lambda: not os.path.exists(folder))
