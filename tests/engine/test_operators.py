"""The date branches, tasks in another Python, plugins and object storage paths."""

import json
import sys
import zipfile
from datetime import datetime, time
from zoneinfo import ZoneInfo

import pytest

from support.project import finish, reasons, states, utc
from tideloop.engine import DAG, Engine, task
from tideloop.operators import (
    BranchDateTimeOperator,
    BranchDayOfWeekOperator,
    EmptyOperator,
    LatestOnlyOperator,
)


@pytest.mark.parametrize(
    ("kind", "options", "holds"),
    [  # The clock shows Saturday 12:00:30 in UTC, which is Sunday in Auckland. The logical date is a Monday.
        (BranchDayOfWeekOperator, {"week_day": "sunday"}, True),
        (BranchDayOfWeekOperator, {"week_day": {"Saturday", "Monday"}}, False),
        (BranchDayOfWeekOperator, {"week_day": "Monday", "use_task_logical_date": True}, True),
        (BranchDateTimeOperator, {"target_lower": time(23), "target_upper": time(1)}, True),
        (BranchDateTimeOperator, {"target_lower": time(11), "target_upper": time(13)}, False),
        (BranchDateTimeOperator, {"target_lower": utc(2024, 6, 1, 12), "target_upper": None}, True),
        (BranchDateTimeOperator, {"target_lower": None, "target_upper": datetime(2024, 6, 1, 13)}, False),
    ],
)
async def test_a_date_branch(home, clock, kind, options, holds):
    with DAG("d", start_date=datetime(2024, 1, 1, tzinfo=ZoneInfo("Pacific/Auckland"))) as dag:
        branch = kind(task_id="if", follow_task_ids_if_true="yes", follow_task_ids_if_false=["no"], **options)
        branch >> [EmptyOperator(task_id="yes"), EmptyOperator(task_id="no")]
    async with Engine(home, [dag], clock=clock) as engine:
        found = await states(engine, await finish(engine, "d", logical_date=utc(2024, 5, 27, 20)))
    assert (found["yes"], found["no"]) == (("success", "skipped") if holds else ("skipped", "success"))


async def test_latest_only_passes_the_last_interval_and_manual_runs(home, clock):
    with DAG("d", schedule="@daily", start_date=utc(2024, 5, 30), catchup=True) as dag:
        LatestOnlyOperator(task_id="latest") >> EmptyOperator(task_id="after")
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.trigger("d", logical_date=utc(2024, 1, 1))
        await engine.wait_until_idle()
        found = [(await states(engine, run))["after"] for run in await engine.runs("d")]
    assert found == ["success", "skipped", "success"]


def build_wheel(folder):
    files = {
        "tiny.py": "ANSWER = 42",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "tiny-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


async def test_functions_run_in_other_pythons(project):
    build_wheel(project.root)
    (project.dags / "needs.txt").write_bytes(b"\xef\xbb\xbf# pinned\r\ntiny=={{ 1 }}\r\n")
    project.write("WORD = 'sibling'", "words.py", prelude="")
    project.write(f"""
        from airflow.operators.empty import EmptyOperator
        from airflow.operators.python import PythonVirtualenvOperator
        OFFLINE = dict(index_urls=[], pip_install_options=["--find-links", {str(project.root)!r}])

        def old_style():
            return virtualenv_string_args

        with DAG("d", schedule=None):
            @task.virtualenv(
                requirements="needs.txt", system_site_packages=False, venv_cache_path={str(project.root)!r}, **OFFLINE
            )
            def isolated(n, ds=None, logical_date=None, dag_run=None):
                import importlib.util, sys, tiny, words
                return [tiny.ANSWER + n, words.WORD, ds, logical_date.day, dag_run.conf, sys.prefix,
                        bool(importlib.util.find_spec("pendulum"))]

            @task.virtualenv(env_vars={{"AIRFLOW_VAR_X": "x"}})
            async def shared(**context):
                from airflow.models import Variable
                return [context["logical_date"].add(days=1).day, Variable.get("x"), "ti" in context]

            @task.virtualenv(requirements=["absent"], **OFFLINE)
            def unmet():
                pass

            @task.external_python(python={sys.executable!r}, skip_on_exit_code=7)
            def exits(code):
                raise SystemExit(code) if code else ValueError("no good")

            @task.external_python(python={sys.executable!r})
            def wants_ti(ti):
                pass

            @task.branch_external_python(python={sys.executable!r})
            def choose():
                return "left"

            isolated.expand(n=[1, 2]), shared(), unmet(), wants_ti()
            exits(7), exits.override(task_id="raises")(0)
            choose() >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
            PythonVirtualenvOperator(task_id="old", python_callable=old_style, string_args=["a", "b"])
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d", {"k": 1}, logical_date=utc(2024, 1, 5))
        why, found = await reasons(engine, run), await states(engine, run)
        assert why.keys() == {"unmet", "exits", "raises", "wants_ti"}, why
        first, second = [await engine.xcom(run, "isolated", map_index=index) for index in (0, 1)]
        assert await engine.xcom(run, "shared") == [6, "x", False]
        assert await engine.xcom(run, "old") == ["a", "b"]
    [cached] = project.root.glob("venv-*[!k]")
    assert first == [43, "sibling", "2024-01-05", 5, {"k": 1}, str(cached), False]
    assert second == [44, *first[1:]]
    assert (found["exits"], found["left"], found["right"]) == ("skipped", "success", "skipped")
    assert "ValueError: no good" in why["raises"]
    assert "could not be made" in why["unmet"]
    assert "takes 'ti', which cannot be sent" in why["wants_ti"]


PLUGIN = """
from airflow.plugins_manager import AirflowPlugin
from operators.greet import Greet

def shout(text):
    return text.{}()

class Plugin(AirflowPlugin):
    name = "team"
    macros = [shout]
    operators = [Greet]
"""


async def test_a_plugin_offers_macros_and_operators_and_follows_edits(project):
    plugins = project.root / "plugins"
    (plugins / "operators").mkdir(parents=True)
    (plugins / "operators" / "__init__.py").touch()
    (plugins / "operators" / "greet.py").write_text(
        "from airflow.operators.bash import BashOperator\nclass Greet(BashOperator): pass"
    )
    (plugins / "__init__.py").write_text(PLUGIN.format("upper"))
    project.write("""
        from airflow.macros.team import shout
        from airflow.operators import Greet
        from airflow.operators.team import Greet as Same

        with DAG("d", schedule=None):
            Greet(task_id="known", bash_command="echo {{ macros.team.shout('Hi') }} " + shout("Yo"))
            Same(task_id="unknown", bash_command="echo {{ macros.tream.shout('a') }}")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "known") == "HI YO"
        assert "tream" in (await reasons(engine, run))["unknown"]
        (plugins / "__init__.py").write_text(PLUGIN.format("lower"))
        assert await engine.xcom(await finish(engine, "d"), "known") == "hi yo"


async def test_an_object_storage_path_passes_between_tasks(project):
    project.write(f"""
        from airflow.sdk import ObjectStoragePath
        base = ObjectStoragePath("file://{project.root}/lake", conn_id="disk")
        remote = ObjectStoragePath("s3://aws@bucket/in") / "a.csv"

        with DAG("d", schedule=None):
            @task
            def write():
                (base / "raw").mkdir(parents=True)
                (path := base / "raw" / "a.txt").write_text("data")
                return path

            @task
            def read(path):
                path.move(base)
                names = sorted(each.name for each in base.glob("**/*.txt"))
                return [path.conn_id, names, (base / "a.txt").size(), remote.conn_id, remote.bucket, remote.key]

            read(write())
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await reasons(engine, run) == {}
        assert await engine.xcom(run, "read") == ["disk", ["a.txt"], 4, "aws", "bucket", "in/a.csv"]


async def test_a_bash_task_can_have_multiple_outputs(home):
    with DAG("d") as dag:
        task.bash(
            lambda: """echo '{"n": 3}'""", task_id="a", multiple_outputs=True, output_processor=json.loads
        )()
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "d"), "a", "n") == 3
