"""The commands and flags that scripts written for Airflow's CLI use."""

import json
import subprocess

import click
import pytest
from click.testing import CliRunner

from support.real_airflow import needs_airflow, python_of
from support.web import served
from tideloop.engine.cli import airflow_only
from tideloop.engine.cli.main import tideloop

FLOWS = """
from airflow.datasets import Dataset
note("loaded")
with DAG("etl", schedule="@daily", start_date=START, is_paused_upon_creation=True):
    task(note, outlets=[Dataset("s3://shop/orders")])("x")
"""
AIRFLOWS_COMMANDS = """
import json
from airflow.cli.cli_config import core_commands
def walk(words, command):
    words = [*words, command.name]
    if not hasattr(command, "subcommands"):
        yield words, [flag for argument in command.args for flag in argument.flags if flag.startswith("-")]
    for each in getattr(command, "subcommands", ()):
        yield from walk(words, each)
print(json.dumps([each for command in core_commands for each in walk([], command)]))
"""


def test_commands_that_scripts_use(tmp_path):
    with served(tmp_path, {"flows.py": FLOWS}, 1) as site:
        project = site.project
        options = {"TIDELOOP_HOME": str(project.home), "AIRFLOW__SMTP__SMTP_PASSWORD": "hunter22"}

        def here(*words):
            result = CliRunner(env=options).invoke(tideloop, words, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return json.loads(result.stdout) if "json" in words else result.stdout

        def airflow(*words, **more):
            command = [project.home / "bin/airflow", *words]
            return subprocess.run(command, capture_output=True, text=True, env=options | more)

        listed = here(
            "dags", "list", "-v", "-l", "-B", "dags-folder", "--columns", "dag_id,is_active", "-o", "json"
        )
        assert listed == [{"dag_id": "etl", "is_active": True}]
        assert here("dags", "next-execution", "etl", "--field", "run_after").endswith("00:00:00+00:00\n")
        assert here("dags", "report", "-o", "json")[0]["dags"] == ["etl"]
        loads = len(project.trace())
        assert here("dags", "reserialize") == "Loaded 1 DAG.\n"
        assert len(project.trace()) == loads + 1
        [run] = here("assets", "materialize", "--uri", "s3://shop/orders", "-o", "json")
        assert "paused" in here("tasks", "failed-deps", "etl", "note", run["run_id"])
        here("dags", "mark", "etl", run["run_id"], "success")
        assert len(here("dags", "clear", "etl", "--run-id", run["run_id"], "-y", "-o", "json")) == 1
        here("variables", "set", "flags", "-v5")
        assert here("variables", "list", "--show-values", "-o", "json") == [{"key": "flags", "val": "-v5"}]

        assert airflow("version").stdout == "3.3.2\n"
        assert airflow("jobs", "check", "--job-type", "SchedulerJob", "--local").returncode == 0
        assert airflow("config", "get-value", "smtp", "smtp_password").stdout == "hunter22\n"
        assert "smtp_password = < hidden >" in airflow("config", "list", "--section", "smtp").stdout
        here("connections", "add", "db", "--conn-type", "sqlite", "--conn-host", str(tmp_path / "a.db"))
        assert "disabled" in airflow("connections", "test", "db").stderr
        tried = airflow("connections", "test", "db", AIRFLOW__CORE__TEST_CONNECTION="Enabled")
        assert tried.stdout == "Connection success!\n"
        assert "`scheduler` has no meaning" in airflow("scheduler").stderr
    assert "No alive jobs" in airflow("jobs", "check").stderr


@pytest.mark.parametrize("major", [pytest.param(each, marks=needs_airflow(each)) for each in (2, 3)])
def test_each_command_and_flag_of_airflow_works_or_is_refused_by_name(major, tmp_path):
    printed = subprocess.check_output(
        [python_of(major), "-c", AIRFLOWS_COMMANDS], env={"AIRFLOW_HOME": tmp_path}
    )
    commands = json.loads(printed.splitlines()[-1])
    assert len(commands) > 70
    assert [" ".join([*words, flag]) for words, flags in commands for flag in unknown(words, flags)] == []


def unknown(words, flags):
    context = click.Context(tideloop)
    for word in words:
        try:
            _, command, _ = context.command.resolve_command(context, [word])
        except click.UsageError as error:
            return [] if "has no meaning" in error.message else [""]
        context = click.Context(command, context, word)
    own = {name for param in context.command.params for name in (*param.opts, *param.secondary_opts)}
    return [flag for flag in flags if flag not in own and not is_accounted_for(context, flag)]


def is_accounted_for(context, flag):
    try:
        return airflow_only.words_to_drop(context, [flag, airflow_only.BUNDLE]) > 0
    except click.UsageError:
        return True
