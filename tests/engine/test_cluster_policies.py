"""Cluster policies, from `airflow_local_settings.py` and from a package, wherever a file is loaded."""

import subprocess
import sys
from textwrap import dedent

from support.project import finish, reasons, soon, states

POLICIES = """
from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation

def dag_policy(the_dag):
    if the_dag.dag_id == "draft":
        raise AirflowClusterPolicySkipDag("not here")
    if not the_dag.tags:
        raise AirflowClusterPolicyViolation(f"{the_dag.dag_id} has no tags")

def task_policy(task):
    task.owner = "platform"

def task_instance_mutation_hook(task_instance, dag_run=None):
    if task_instance.task_id == "shell":
        task_instance.pool = "narrow"
        task_instance.priority_weight += 10
    if task_instance.try_number >= 1:
        task_instance.queue = "tried"
    if dag_run and dag_run.conf.get("pool"):
        task_instance.pool = dag_run.conf["pool"]

def get_airflow_context_vars(context):
    return {"cluster": "main-" + context["ti"].task_id}

def pod_mutation_hook(pod):
    pod.append("mutated")
"""
PACKAGE = """
from airflow.policies import hookimpl

@hookimpl
def task_policy(task):
    task.owner += "+package"
"""
FLOW = """
with DAG("good", schedule=None, tags=["x"]):
    @task
    def plain(ti=None, task=None):
        from airflow.settings import pod_mutation_hook
        pod_mutation_hook(pod := [])
        note("plain", task.owner, ti.queue, *pod)
    plain()
    command = "echo $AIRFLOW_CTX_CLUSTER {{ ti.pool }} {{ ti.priority_weight }} >> $TRACE"
    BashOperator(task_id="shell", bash_command=command)
with DAG("on_loop", schedule=None, tags=["x"]):
    @task
    async def waits(ti=None, task=None):
        note("waits", task.owner, ti.queue)
    waits()
with DAG("draft", schedule=None): pass
with DAG("bare", schedule=None): pass
"""


def write_policies(folder, text):
    (folder / "config").mkdir(parents=True, exist_ok=True)
    (folder / "config/airflow_local_settings.py").write_text(dedent(text))


async def test_policies_change_and_reject_dags_and_follow_their_file(project, monkeypatch):
    project.write(FLOW)
    write_policies(project.root, POLICIES)
    packages = project.root / "site-packages"
    (packages / "rules-1.dist-info").mkdir(parents=True)
    (packages / "rules-1.dist-info/entry_points.txt").write_text("[airflow.policy]\n_ = team_rules\n")
    (packages / "team_rules.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setenv("PYTHONPATH", str(packages))

    async with project.engine(unpause=True) as engine:

        async def errors():
            return " ".join((await engine.import_errors()).values())

        async def has_error(text):
            return text in await errors()

        await engine.set_pool("narrow", 1)
        assert (await finish(engine, "good")).state == "success"
        assert (await finish(engine, "on_loop")).state == "success"
        assert sorted(project.trace()) == [
            "main-shell narrow 11",
            "plain platform+package tried mutated",
            "waits platform+package tried",
        ]
        assert {dag.dag_id for dag in await engine.dags()} == {"good", "on_loop"}
        assert "AirflowClusterPolicyViolation: bare has no tags" in await errors()
        assert "draft" not in await errors()

        run = await finish(engine, "good", {"pool": "other"})
        assert await states(engine, run) == {"plain": "failed", "shell": "failed"}
        assert "task_instance_mutation_hook that sets pool" in (await reasons(engine, run))["plain"]

        write_policies(project.root, "import no_such_module")
        await soon(lambda: has_error("do not load, and so no DAG does. ModuleNotFoundError"))
        write_policies(project.root, "def get_dagbag_import_timeout(path): return 9")
        await soon(lambda: has_error("does not support the policy get_dagbag_import_timeout"))


def test_check_and_a_dag_bag_apply_the_policies_of_the_home(project):
    project.write(FLOW)
    write_policies(project.home, POLICIES)
    assert "bare has no tags" in project.cli("check", project.dags, ok=False).stdout
    program = f"""
        from tideloop.engine.imports import hook
        hook.install()
        from airflow.models import DagBag
        bag = DagBag({str(project.dags)!r})
        print(sorted(bag.dags), bag.dags["good"].get_task("shell").pool, *bag.import_errors.values())
    """
    shown = subprocess.check_output([sys.executable, "-c", dedent(program)], text=True)
    assert shown.startswith("['good', 'on_loop'] narrow") and "bare has no tags" in shown
