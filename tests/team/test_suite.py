"""A team's own tests pass unchanged. `on_airflow.py` runs the same project on real Airflow."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from on_airflow import HERE, run_suite

TIDELOOP = str(Path(sys.executable).with_name("tideloop"))
ONE_TASK = """
from airflow import DAG
from airflow.models import Variable
from airflow.operators.python import PythonOperator

def dag_of(function, **options):
    with DAG("d", schedule=None) as dag:
        PythonOperator(task_id="t", python_callable=function, **options)
    return dag
"""


@pytest.fixture
def run(tmp_path):
    """Run a command in a project that has these files, and return what it printed."""

    def run(*command, files, code=0, given="", **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(dedent(text))
        environment = os.environ | variables
        ran = subprocess.run(
            command, cwd=tmp_path, env=environment, input=given, capture_output=True, text=True, timeout=100
        )
        assert ran.returncode == code, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    return run


def pytest_command(*options):
    return sys.executable, "-m", "pytest", "-q", *options


@pytest.mark.parametrize("major", [2, 3])
def test_the_suite_passes_and_leaves_nothing_behind(major, tmp_path):
    user = tmp_path / "user"
    scratch = tmp_path / "scratch"
    user.mkdir()
    scratch.mkdir()
    assert run_suite(sys.executable, major, tmp_path, HOME=str(user), TMPDIR=str(scratch)) == 0
    assert not list(user.iterdir())
    assert not list(scratch.glob("tideloop-test-*"))
    assert not list(tmp_path.rglob("tideloop.db"))


def test_the_plugin_loads_nothing_for_a_suite_without_airflow(run):
    test = """
        import logging, sys

        def test_it():
            ours = {name for name in sys.modules if name.startswith("tideloop.engine.")}
            assert ours == {"tideloop.engine.testing", "tideloop.engine.testing.plugin"}
            assert logging.getLogger().level == logging.WARNING
    """
    run(*pytest_command(), files={"test_it.py": test})


def test_the_plugin_steps_aside_for_an_installed_airflow(run, tmp_path):
    files = {
        "real/airflow.py": "IS_REAL = True",
        "test_it.py": "import airflow\ndef test_it(): assert airflow.IS_REAL",
    }
    run(*pytest_command(), files=files, PYTHONPATH=str(tmp_path / "real"))


@pytest.mark.parametrize("conftest", ["", "from tideloop.engine import compat\ncompat.install()"])
def test_the_project_is_the_root_folder_when_no_home_is_named(run, monkeypatch, conftest):
    monkeypatch.delenv("TIDELOOP_HOME")
    files = {
        "pytest.ini": "[pytest]",
        "airflow.cfg": "[core]\ndefault_task_retries = 4",
        "dags/etl.py": ONE_TASK + "dag = dag_of(print)",
        "plugins/tools.py": "NAME = 'tools'",
        "tests/conftest.py": conftest,
        "tests/test_it.py": """
            from airflow.models import DagBag
            import etl, tools

            def test_it():
                assert DagBag().get_dag("d").get_task("t").retries == 4
        """,
    }
    run(*pytest_command(), files=files)


def test_the_real_home_is_neither_read_for_variables_nor_written(run, home):
    run(TIDELOOP, "variables", "set", "stage", "production", files={})
    before = (home / "tideloop.db").read_bytes()
    test = """
def test_it():
    assert Variable.get("stage", "none") == "none"
    assert dag_of(lambda: Variable.set("stage", "test")).test().state == "success"
    assert Variable.get("stage") == "test"
"""
    run(*pytest_command(), files={"test_it.py": ONE_TASK + test})
    assert (home / "tideloop.db").read_bytes() == before


def test_a_dag_file_runs_as_a_script(run):
    project = HERE / "project"
    variables = {"AIRFLOW_HOME": str(project), "SHOP_AIRFLOW": "2", "PYTHONDONTWRITEBYTECODE": "1"}
    script = f"import airflow, runpy\nrunpy.run_path({str(project / 'dags/sales.py')!r}, run_name='__main__')"
    printed = run(TIDELOOP, "python", "main.py", files={"main.py": script}, **variables)
    assert "INFO small 20" in printed
    assert printed.endswith("ended in success\n")


def test_a_program_that_is_no_test_gets_no_store_to_lose_its_writes_in(run):
    program = "from tideloop.engine import Variable\nVariable.set('stage', 'lost')"
    assert "only inside a task" in run(sys.executable, "main.py", files={"main.py": program}, code=1)


def test_unittest_runs_without_pytest(run):
    test = """
import unittest

class Tests(unittest.TestCase):
    def test_it(self):
        self.assertEqual(dag_of(print).test().state, "success")
"""
    assert "Ran 1 test" in run(
        TIDELOOP, "python", "-m", "unittest", "-v", files={"test_it.py": ONE_TASK + test}
    )


def test_the_debugger_stops_in_a_task_and_quits_the_run(run):
    script = """
def work():
    answer = 42
    breakpoint()
    print("went", "on")

dag_of(work).test()
print("after", "the first")
dag_of(work).test()
print("after", "the second")
"""
    files = {"main.py": ONE_TASK + script}
    printed = run(TIDELOOP, "python", "main.py", files=files, given="p answer + 1\nc\nq\n", code=1)
    assert "43" in printed
    assert (printed.count("went on"), "after the first" in printed) == (1, True)
    assert "after the second" not in printed


def test_use_executor_runs_each_task_in_a_process_of_its_own(run):
    script = """
import os
dag = dag_of(lambda: [os.getpid(), Variable.get("stage")])

if __name__ == "__main__":
    Variable.set("stage", "test")
    pid, stage = dag.test(use_executor=True).get_task_instance("t").xcom_pull("t")
    print("answer", pid != os.getpid(), stage)
    print("then", dag.test().get_task_instance("t").xcom_pull("t")[0] == os.getpid())
"""
    printed = run(TIDELOOP, "python", "main.py", files={"main.py": ONE_TASK + script})
    assert "answer True test\nthen True\n" in printed
