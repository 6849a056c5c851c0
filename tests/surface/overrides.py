"""Subclasses of the standard operators that note which of their methods are called as they run.

Run it with real Airflow's Python and a migrated scratch AIRFLOW_HOME to record Airflow's calls.
"""

import inspect
import json
import os
import tempfile
from functools import wraps
from pathlib import Path

import samples

HERE = Path(__file__).parent
DATE = samples.START
PRIVATE_STEPS = ["_do_render_template_fields", "_get_dttm_filter"]
NOT_RUN = {
    "BaseBranchOperator",
    "TriggerDagRunOperator",
    "PythonVirtualenvOperator",
    "BranchPythonVirtualenvOperator",
}
"""The first is abstract, the second needs a scheduler, and the others share their steps with ExternalPythonOperator."""


def noting(kind, method):
    @wraps(getattr(kind, method), assigned=("__name__",))
    def step(self, *args, **kwargs):
        with open(os.environ["TRACE"], "a") as file:
            file.write(f"{self.task_id}:{method}\n")
        return getattr(kind, method)(self, *args, **kwargs)

    return step


def subclass(kind, methods):
    return type(kind)(f"Noting{kind.__name__}", (kind,), {name: noting(kind, name) for name in methods})


def build(version, overridden, dag_id="sample"):
    """A DAG with a task for each entry of `overridden`: its id, then its class and the methods to override."""
    classes = samples.task_classes(version)
    empty = classes["EmptyOperator"][0]
    with samples.home(version, "models", "sdk").DAG(dag_id, start_date=DATE, schedule=None) as dag:
        first = empty(task_id="first")
        last = empty(task_id="last", trigger_rule="all_done")
        for task_id, (name, methods) in overridden.items():
            kind, arguments = classes[name]
            first >> subclass(kind, methods)(task_id=task_id, **arguments) >> last
    return dag


def every_method(version):
    found = {}
    for name, (kind, _) in samples.task_classes(version).items():
        names = [each for each in dir(kind) if not each.startswith("_") or each in PRIVATE_STEPS]
        methods = [each for each in names if inspect.isfunction(inspect.getattr_static(kind, each))]
        if name not in NOT_RUN:
            found[name] = name, methods
    return found


def calls_of(lines):
    found = {}
    for line in sorted(set(lines)):
        task_id, method = line.split(":")
        found.setdefault(task_id, []).append(method)
    return found


if __name__ == "__main__":
    import subprocess
    import sys

    import airflow

    version = int(airflow.__version__[0])
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        dag_file = Path(folder, "sample.py")
        dag_file.write_text(
            "# An airflow dag\n"
            "import overrides\n"
            f"dag = overrides.build({version}, overrides.every_method({version}))\n"
            "dag.fileloc = __file__\n"
        )
        settings = {"AIRFLOW__CORE__DAGS_FOLDER": folder, "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
        env = os.environ | settings | {"TRACE": str(trace), "PYTHONPATH": str(HERE)}
        subprocess.run([sys.executable, "-m", "airflow", "dags", "test", "sample", DATE.isoformat()], env=env)
        calls = calls_of(trace.read_text().split())
    lines = [f" {json.dumps(name)}: {json.dumps(methods)}" for name, methods in calls.items()]
    (HERE / f"overrides-{version}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
