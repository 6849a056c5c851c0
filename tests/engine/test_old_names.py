"""What files of real projects ask of Airflow's names, from 1.10 on."""

from functools import partial
from importlib import metadata

import pydantic
import pytest

from support.providers import needs_provider
from tideloop.engine import compat
from tideloop.engine.authoring.describe import describe
from tideloop.engine.model.errors import ArgumentError


def run(source):
    scope = {"__name__": __name__}
    with compat.installed():
        exec(source, scope)
    return scope


@pytest.mark.parametrize("rules_from", ["airflow.utils.trigger_rule", "airflow.sdk"])
@pytest.mark.parametrize(("dag_from", "count"), [("airflow", 14), ("airflow.sdk", 13)])
def test_every_rule_that_a_loop_over_them_yields_is_accepted(dag_from, count, rules_from):
    scope = run(f"""
from {dag_from} import DAG
from {rules_from} import TriggerRule
from airflow.operators.empty import EmptyOperator
with DAG("d", schedule=None) as dag:
    for rule in TriggerRule:
        task = EmptyOperator(task_id=rule.value, trigger_rule=rule)
        assert task.trigger_rule is TriggerRule[rule.name] is TriggerRule(rule.value)
        assert isinstance(task.trigger_rule, TriggerRule) and TriggerRule.is_valid(rule.value)
""")
    assert len(describe(scope["dag"]).tasks) == count


def test_outside_a_dag_the_rules_are_those_of_their_module_and_are_an_enumeration():
    scope = run(
        "from airflow.utils.trigger_rule import TriggerRule as Old\nfrom airflow.sdk import TriggerRule as New"
    )
    old = scope["Old"]
    new = scope["New"]
    assert old.all_triggers() - new.all_triggers() == {"dummy", "none_failed_or_skipped"}
    assert not old.is_valid("all_done_min_one_success")
    assert pydantic.TypeAdapter(new).validate_python("all_done") is old.ALL_DONE


def test_a_star_brings_working_and_refused_names_and_hides_no_builtin():
    scope = run("from airflow.sdk import *\nfrom airflow.models import *\nfrom airflow.exceptions import *")
    assert {"Context", "DeadlineAlert", "PoolNotFound", "Variable", "Base"} <= scope.keys()
    assert "ImportError" not in scope


def test_a_logger_from_one_of_airflows_modules_logs(caplog):
    run("from airflow.hooks.base import log\nlog.warning('seen')")
    assert caplog.messages == ["seen"]


def test_a_context_can_be_made_by_hand():
    scope = run("from airflow.models.taskinstance import Context\ncontext = Context(ds='2024-01-01')")
    assert scope["context"] == {"ds": "2024-01-01"}


def test_libraries_find_airflows_version_by_name_but_in_no_list():
    with compat.installed():
        assert metadata.version("Apache_Airflow") == run("from airflow import __version__")["__version__"]
        assert "apache-airflow" not in {found.name for found in metadata.distributions()}


SHARED = """
from airflow.models.dag import DagStateChangeCallback
from airflow.www import utils as web
from airflow.utils.dot_renderer import render_dag

def callback() -> DagStateChangeCallback | None:
    return isinstance(callback, web.UIAlert)

def picture(dag):
    return render_dag(dag)
"""


def test_check_names_the_refused_names_that_are_used_and_not_those_only_imported(project):
    project.write(SHARED, "shared.py")
    project.write("import shared\nDAG('quiet', schedule=None)", "quiet.py")
    project.write(
        """
        import airflow.utils.db_cleanup
        with DAG("cleans", schedule=None):
            task(lambda: airflow.utils.db_cleanup.run_cleanup(), task_id="t")()
        """,
        "cleans.py",
    )
    project.write(
        "from airflow.sdk import AllowedKeyMapper\nDAG('d', schedule=None)\nAllowedKeyMapper()", "stops.py"
    )
    rows = {row["file"]: row for row in project.rows("check", project.dags, ok=False)}
    found = {
        file: [(each["level"], each["name"]) for each in row["findings"] if each["kind"] == "airflow"]
        for file, row in rows.items()
    }
    assert found["quiet.py"] == [("warning", "airflow.utils.dot_renderer.render_dag")]
    assert found["cleans.py"] == [("fault", "airflow.utils.db_cleanup.run_cleanup")]
    assert "`tideloop db clean`" in rows["cleans.py"]["findings"][0]["message"]
    assert "does not support airflow.sdk.AllowedKeyMapper." in rows["stops.py"]["findings"][0]["message"]
    assert [file for file, row in rows.items() if not row["ok"]] == ["cleans.py", "shared.py", "stops.py"]


@needs_provider("amazon")
def test_an_operator_takes_the_old_name_of_an_argument():
    scope = run("from airflow.providers.amazon.aws.operators.athena import AthenaOperator")
    make = partial(scope["AthenaOperator"], task_id="t", query="q", database="d")
    assert make(max_tries=3).max_polling_attempts == 3
    with pytest.raises(
        ArgumentError, match="max_tries=3 and also 4, but the provider now has only max_polling"
    ):
        make(max_tries=3, max_polling_attempts=4)
