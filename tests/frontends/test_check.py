"""`tideloop check`."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from support.project import PRELUDE_LINES, is_alive

GOOD = """
with DAG("good", start_date=START, end_date=START + timedelta(days=9), schedule="@daily"):
    PythonOperator(task_id="t", python_callable=lambda: note("ran"))
"""


def check(project, ok=True):
    return {row["file"]: row for row in project.rows("check", project.dags, ok=ok)}


def found(row, level):
    return [(each["kind"], each["name"]) for each in row["findings"] if each["level"] == level]


def test_it_reports_dialects_and_due_runs_and_leaves_nothing_behind(project):
    project.write(GOOD)
    project.write(
        """
        from airflow.sdk import DAG
        from airflow.timetables.base import DagRunInfo, Timetable
        class Thrice(Timetable):
            def next_dagrun_info(self, *, last_automated_data_interval, restriction):
                last = last_automated_data_interval
                at = last.end + timedelta(days=1) if last else restriction.earliest
                return DagRunInfo.exact(at) if at.day <= 3 else None
        latest = DAG("latest", start_date=START, schedule="@daily")
        own = DAG("own", start_date=START, schedule=Thrice())
        once = DAG("once", start_date=START, schedule="@once")
        never = DAG("never", schedule=None)
        """,
        "team/new.py",
    )
    before = sorted(project.root.rglob("*"))
    rows = check(project)
    assert {
        d["dag_id"]: (d["dialect"], d["runs_on_unpause"]) for row in rows.values() for d in row["dags"]
    } == {
        "good": ("airflow2", 10),
        "latest": ("airflow3", 1),
        "own": ("airflow3", 3),
        "once": ("airflow3", 1),
        "never": ("airflow3", 0),
    }
    assert [(file, row["ok"], row["findings"]) for file, row in rows.items()] == [
        ("flow.py", True, []),
        ("team/new.py", True, []),
    ]
    assert sorted(project.root.rglob("*")) == before
    assert project.trace() == []


async def test_its_count_is_what_unpausing_then_says(project):
    project.write("dag = DAG('d', start_date=datetime(2024, 3, 9), schedule='30 2 1,15 * *')")
    [dag] = check(project)["flow.py"]["dags"]
    async with project.engine(unpause=False) as engine:
        assert dag["runs_on_unpause"] == await engine.backlog("d") > datetime.now(UTC).year - 2024


def test_it_names_all_that_a_file_lacks_and_not_only_the_first(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_GIVEN", "1")
    project.write("from . import deep\nimport lacking_in_helper", "lib/__init__.py", prelude="")
    project.write("import lacking_deeper", "lib/deep.py", prelude="")
    project.write(
        """
        import lacking_first.part
        from airflow.operators.bash import BashOperator, NoSuchOperator
        from airflow.nowhere import Thing
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
        import lib, json.decoder, os.path, lib.absent
        try:
            import optional
        except ImportError:
            pass
        if TYPE_CHECKING:
            import only_for_types
        a, b = Variable.get("first"), Variable.get("second", deserialize_json=True)
        c, d = Variable.get("given"), Variable.get("spare", default_var=1)
        def work():
            import lacking_later
            return Variable.get("later")
        @task.virtualenv(requirements=["far"])
        def apart():
            import far
        """
    )
    row = check(project, ok=False)["flow.py"]
    assert [name for _, name in found(row, "fault")] == [
        "lacking_first",
        "airflow.operators.bash.NoSuchOperator",
        "airflow.nowhere.Thing",
        "airflow.providers.snowflake.hooks.snowflake.SnowflakeHook",
        "lacking_deeper",
        "lacking_in_helper",
        "lib.absent",
        "first",
        "second",
    ]
    assert found(row, "warning") == [("module", "lacking_later")]
    assert row["findings"][0]["where"] == f"{project.dags}/flow.py:{PRELUDE_LINES + 1}"


def test_what_a_home_may_have_is_listed_and_is_no_fault(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_GIVEN", "http://localhost")
    project.write("echo {{ var.value.in_file }}", "run.sh", prelude="")
    project.write(
        """
        from airflow.sensors.filesystem import FileSensor
        Variable.get("spare", default_var=1)
        with DAG("d", schedule=None):
            BashOperator(task_id="a", bash_command="run.sh", pool="few", env={"H": "{{ conn.db.host }}"})
            FileSensor.partial(task_id="many", fs_conn_id="mapped").expand(filepath=["x"])
            for name in ("share", "given", "fs_default"):
                FileSensor(task_id=name, filepath="x", fs_conn_id=name)
        """
    )
    row = check(project)["flow.py"]
    assert sorted(found(row, "need")) == [
        ("connection", "db"),
        ("connection", "mapped"),
        ("connection", "share"),
        ("pool", "few"),
        ("variable", "in_file"),
        ("variable", "spare"),
    ]


def test_a_file_that_loads_can_still_have_faults(project):
    project.write(GOOD, "a.py")
    project.write(GOOD, "b.py")
    project.write(
        """
        with DAG("d", schedule=None):
            BashOperator(task_id="a", bash_command="absent.sh")
            BashOperator(task_id="b", bash_command="echo {{ ds ")
            BashOperator(task_id="c", bash_command="absent.sh ")
            @task
            def late():
                from airflow.nowhere import Thing
        """
    )
    rows = check(project, ok=False)
    assert rows["a.py"]["ok"]
    assert "already used in" in rows["b.py"]["findings"][0]["message"]
    assert found(rows["flow.py"], "fault") == [
        ("airflow", "airflow.nowhere.Thing"),
        ("template", "absent.sh"),
        ("template", "echo {{ ds "),
    ]


def test_a_file_that_hangs_exits_or_crashes_harms_only_itself(project, monkeypatch):
    monkeypatch.setenv("TIDELOOP_LOAD_TIMEOUT", "1")
    monkeypatch.setenv("AIRFLOW_VAR_API_TOKEN", "hunter22")
    project.write(GOOD)
    bad = {
        "hangs": ("note(subprocess.Popen(['sleep', '600']).pid); time.sleep(600)", "took over 1 s"),
        "exits": ("print('noise'); sys.exit(0)", "called exit(0)"),
        "vanishes": ("os._exit(3)", "exited with code 3"),
        "crashes": ("os.kill(os.getpid(), signal.SIGSEGV)", "signal 11"),
        "garbled": ("def (", "SyntaxError"),
        "leaks": ("raise ValueError(Variable.get('api_token'))", "ValueError: ***"),
    }
    for name, (body, _) in bad.items():
        project.write(body, f"{name}.py")
    rows = check(project, ok=False)
    assert rows["flow.py"]["ok"]
    for name, (_, cause) in bad.items():
        [fault] = rows[f"{name}.py"]["findings"]
        assert cause in fault["message"]
    assert not is_alive(*project.trace())


@pytest.mark.parametrize("form", ["table", "plain", "yaml"])
def test_each_format_shows_a_single_file(project, form):
    path = project.write(GOOD + "    BashOperator(task_id='b', bash_command='absent.sh', pool='few')")
    result = project.cli("check", path, "--by-file", "-o", form, ok=False)
    if form == "yaml":
        assert yaml.safe_load(result.stdout)[0]["dags"][0]["runs_on_unpause"] == 10
    else:
        assert "fault at good.b: There is no template file 'absent.sh'" in result.stdout
        assert "needs the pool few" in result.stdout
    assert "1 file, 1 with faults" in result.stderr


def test_a_folder_without_dag_files_is_a_fault(project):
    assert "has no DAG file" in project.cli("check", project.dags, ok=False).stderr


def test_mapped_tasks_and_asset_schedules(project):
    project.write(
        """
        from airflow.datasets import Dataset
        from airflow.decorators import task_group
        from airflow.timetables.datasets import DatasetOrTimeSchedule
        from airflow.timetables.trigger import CronTriggerTimetable
        a, b = Dataset("s3://in/a"), Dataset("s3://in/b")
        with DAG("maps", schedule=a & b, start_date=START):
            @task(outlets=[a])
            def names():
                return ["x"]
            @task_group
            def each(name):
                BashOperator(task_id="echo", bash_command=name, env={"K": "{{ var.value.in_group }}"})
            each.expand(name=names().map(str.upper).zip(names()))
            BashOperator.partial(task_id="many", env={"K": "{{ var.value.shared }}"}, pool="few").expand(
                bash_command=["absent.sh"])
            BashOperator.partial(task_id="kwargs", bash_command="lost.sh").expand_kwargs([{"env": {}}])
        daily = CronTriggerTimetable("0 0 * * *", timezone="UTC")
        either = DAG("either", start_date=START, end_date=START + timedelta(days=2),
            schedule=DatasetOrTimeSchedule(timetable=daily, datasets=a | b))
        """
    )
    row = check(project, ok=False)["flow.py"]
    assert {dag["dag_id"]: dag["runs_on_unpause"] for dag in row["dags"]} == {"maps": 0, "either": 3}
    assert sorted(found(row, "need")) == [("pool", "few"), ("variable", "in_group"), ("variable", "shared")]
    assert found(row, "fault") == [("template", "lost.sh")]


def test_a_count_that_would_take_long_is_cut_short(project):
    project.write(
        "for n in range(20): globals()[f'd{n}'] = DAG(f'd{n}', start_date=START, schedule='* * * * *')"
    )
    result = project.cli("check", project.dags, "--by-file")
    assert result.stdout.count("+ ") >= 20 and "would start at least" in result.stderr


def test_plugins_that_would_be_ignored_are_faults(project):
    plugin = "from airflow.plugins_manager import AirflowPlugin\nclass P(AirflowPlugin): name, {} = 'p', [id]"
    for name, text in {
        "plugins/macros.py": plugin.format("macros"),
        "plugins/listens.py": plugin.format("executors"),
        "plugins/helper.py": "raise ValueError('no plugin, so not run')",
        "config/airflow_local_settings.py": "def task_policy(task): task.retries = 9",
        "dags/airflow_local_settings.py": "# no policy\nSTATE_COLORS = {}",
    }.items():
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).write_text(text)
    project.write(GOOD)
    rows = {Path(file).name: row["findings"] for file, row in check(project, ok=False).items()}
    assert (rows.pop("flow.py"), rows.pop("macros.py")) == ([], [])
    assert "sets executors" in rows.pop("listens.py")[0]["message"]
    assert rows == {}


def test_it_reports_each_cause_once_and_ends_with_one_install_command(project):
    for number in range(12):
        project.write(
            f"""
            from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
            import xmltodict_of_ours, pandera.polars, tools_of_ours
            Variable.get("stage_{number % 2}")
            with DAG("d{number}"):
                BashOperator(task_id="t{number}", bash_command="true", run_as_user="etl")
            """,
            f"flow{number:02}.py",
        )
    project.write("from airflow.hooks.hive_hooks import HiveCliHook", "old.py")
    (project.root / "libs").mkdir()
    (project.root / "libs/tools_of_ours.py").touch()
    (project.root / "requirements.txt").write_text("a-library-of-theirs==1.0\nclick\n")
    lines = project.cli("check", project.dags, ok=False).stdout.splitlines()
    causes = [line for line in lines if line.startswith("Fault")]
    assert [cause.partition(":")[0] for cause in causes] == [
        *["Fault, which stops 12 files"] * 6,
        "Fault, which stops 1 file",
    ]
    assert f"set PYTHONPATH={project.root}/libs " in causes[3]
    assert "the Variables stage_0, stage_1." in causes[4]
    assert "run_as_user" in causes[5]
    assert len(lines) < 30
    # A name that is not a well-known library's is never installed on a guess.
    assert lines[-1] == (
        f"tideloop install -r {project.root}/requirements.txt "
        "apache-airflow-providers-apache-hive apache-airflow-providers-snowflake pandera"
    )


def test_it_sees_what_the_home_has_and_leaves_the_store_as_it_is(project):
    project.cli("variables", "set", "stage", "prod")
    project.cli("pools", "set", "few", "1", "")
    project.write(
        """
        with DAG(Variable.get("stage"), schedule=None):
            BashOperator(task_id="a", bash_command="{{ var.value.stage }} {{ var.value.other }}", pool="few")
        Variable.set("stage", "changed")
        """
    )
    project.write("raise KeyError('backstage'); Variable.get('stage')", "broken.py")
    before = {path: path.read_bytes() for path in project.home.iterdir() if path.is_file()}
    rows = check(project, ok=False)
    assert rows["flow.py"]["dags"][0]["dag_id"] == "prod"
    assert found(rows["flow.py"], "need") == [("variable", "other")]
    assert found(rows["broken.py"], "fault") == [("load", "broken.py")]
    assert {path: path.read_bytes() for path in project.home.iterdir() if path.is_file()} == before


def test_check_and_serve_import_from_the_same_folders_of_a_project(project):
    modules = ("include/a.py", "plugins/b.py", "config/c.py", "src/ours/d.py", "dags/e.py", "pyproject.toml")
    for name in modules:
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_text(f"NAME = {Path(name).stem!r}")
    project.write(
        """
        import b, c
        from include import a
        from ours import d
        with DAG("d", start_date=START, schedule="@once"):
            @task
            def work():
                from dags import e
                note(*(module.NAME for module in (a, b, c, d, e)))
            work()
        """
    )
    assert check(project)["flow.py"]["findings"] == []
    project.catch_up()
    assert project.trace() == ["a b c d e"]


def test_the_provider_of_a_secrets_backend_is_found_in_the_same_pass(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", "airflow.providers.yandex.secrets.lockbox.Backend")
    project.write("import pandera")
    said = project.cli("check", project.dags, ok=False).stdout
    assert said.endswith("tideloop install apache-airflow-providers-yandex pandera\n")
