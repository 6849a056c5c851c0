from datetime import datetime
from importlib import import_module
from zoneinfo import ZoneInfo

import pytest
from dateutil import tz

from support.project import PRELUDE_LINES, utc
from tideloop.engine import (
    DAG,
    BaseOperator,
    Connection,
    DagBag,
    Label,
    Param,
    TaskGroup,
    chain,
    compat,
    dag,
    task,
)
from tideloop.engine.authoring.dag import Airflow2DAG, Airflow3DAG
from tideloop.engine.authoring.describe import describe
from tideloop.engine.imports.names import MODULES
from tideloop.engine.model.errors import AirflowBadRequest, AirflowConfigException, DefinitionError
from tideloop.engine.model.settings import Settings, load_settings
from tideloop.operators import BashOperator, EmptyOperator, PythonOperator


def empty(*names, **options):
    return [EmptyOperator(task_id=name, **options) for name in names]


def test_every_airflow_name_resolves_and_none_outlives_its_block():
    with compat.installed():
        for module, names in MODULES.items():
            assert all(hasattr(import_module(module), name) for name in names), module
        airflow = import_module("airflow")
        assert airflow.utils.dates.days_ago(2).hour == 0
        with pytest.raises(AttributeError, match=r"does not have Airflow's airflow\.models\.Nonsense"):
            _ = airflow.models.Nonsense


@pytest.mark.parametrize(
    ("kind", "settings", "timetable", "catchup"),
    [
        (Airflow2DAG, {}, "CronDataIntervalTimetable", True),
        (Airflow3DAG, {}, "CronTriggerTimetable", False),
        (DAG, {}, "CronDataIntervalTimetable", False),
        (Airflow2DAG, {"airflow_version": 3}, "CronTriggerTimetable", False),
        (Airflow3DAG, {"airflow_version": 2}, "CronDataIntervalTimetable", True),
        (Airflow2DAG, {"catchup_by_default": False}, "CronDataIntervalTimetable", False),
    ],
)
def test_the_class_picks_the_dialect_and_settings_override_it(kind, settings, timetable, catchup):
    made = kind("d", schedule="@daily", start_date=utc(2024, 1, 1))
    made.tl_configure(Settings(**settings))
    assert (type(made.timetable).__name__, made.catchup) == (timetable, catchup)


@pytest.mark.parametrize(
    "zone", [ZoneInfo("Asia/Seoul"), tz.gettz("Asia/Seoul")], ids=["zoneinfo", "dateutil"]
)
def test_the_start_date_gives_the_time_zone(zone):
    assert DAG("d", start_date=datetime(2024, 1, 1, tzinfo=zone)).timezone.name == "Asia/Seoul"


def test_labels_groups_and_late_adoption():
    with DAG("d") as made:
        a, b, c = empty("a", "b", "c")
        chain(a, [Label("left"), Label("right")], [b, c])
        with TaskGroup("nothing") as nothing:
            pass
    [loose] = empty("loose")
    c >> nothing >> loose
    assert made.get_edge_info("a", "c") == {"label": "right"}
    assert (loose.dag, loose.upstream_task_ids) == (made, {"c"})


def test_priority_counts_each_descendant_once():
    with DAG("d") as made:
        top, left, right = empty("top", "left", "right")
        top >> [left, right] >> empty("foot", priority_weight=10, weight_rule="upstream")[0]
    assert [spec.priority for spec in describe(made).tasks] == [13, 11, 11, 13]


def test_a_subclass_gets_default_args_and_keeps_its_own_defaults():
    class Export(BaseOperator):
        def __init__(self, table, region="north", retries=7, **kwargs):
            super().__init__(retries=retries, **kwargs)
            self.table, self.region = table, region

    with DAG("d", default_args={"region": "south", "table": "unused", "depend_on_past": True}):
        export = Export("orders", task_id="export")
    assert (export.table, export.region, export.retries) == ("orders", "south", 7)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: empty("a", "a"), "'a' is used twice"),
        (lambda: empty("a b"), "letters, digits"),
        (lambda: empty("a", retrys=1), "'retrys'.*Did you mean 'retries'"),
        (lambda: empty("a", retries="many"), "retries='many'.*whole number"),
        (lambda: empty("a", trigger_rule="all_sucess"), "one of all_success"),
        (lambda: empty("a", executor="Nowhere"), "one of loop, thread, process"),
        (lambda: empty("a", run_as_user="bob"), "sets run_as_user, which Tideloop does not support"),
        (lambda: BashOperator(task_id="a"), "lacks the argument 'bash_command'"),
        (lambda: PythonOperator(task_id="a", python_callable=None), r"Leave off the \(\)"),
        (lambda: task(lambda needed: None, task_id="a")(), "missing a required argument: 'needed'"),
        (lambda: empty("a")[0] >> task(print), "Call it first"),
        (lambda: chain(empty("a", "b"), empty("c")), "chain_linear"),
        (lambda: DAG("e", schedule="0 0 30 2 *"), "never ticks"),
        (lambda: DAG("e", schedule="R 0 * * *"), "another time at each load"),
        (lambda: DAG("e", schedule=5), "not None, a cron string"),
        (lambda: DAG("e", schedule="@daily", catchup=True), "no start_date"),
        (lambda: DAG("e", catch_up=True), "Did you mean 'catchup'"),
        (
            lambda: DAG("e", schedule="@daily", params={"n": Param(type="integer")}).validate(),
            "valid default",
        ),
        (
            lambda: DAG("e", params={"n": Param("x", type="integer")}).validate(),
            "'x' is not of type 'integer'",
        ),
    ],
)
def test_a_mistake_is_refused_by_name(declare, words):
    with pytest.raises(DefinitionError, match=words), DAG("d"):
        declare()


def test_a_cycle_is_spelled_out():
    with DAG("d") as made:
        a, b = empty("a", "b")
        a >> b >> a
    with pytest.raises(DefinitionError, match="a >> b >> a"):
        made.validate()


def test_dag_test_runs_a_decorated_dag(capsys):
    @dag
    def greet(name="world"):
        @task
        def say(word):
            print("hello", word)

        say(name)

    assert greet().test(run_conf={"name": "tide"}).state == "success"
    assert capsys.readouterr().out == "hello tide\n"


def test_a_dag_bag_holds_the_good_and_names_the_bad(project):
    project.write("LABEL = 'shared'", "common.py", prelude="")
    project.write("from common import LABEL\nwith DAG(LABEL, schedule=None): pass", "good.py")
    bad = project.write("1 / 0", "bad.py")
    bag = DagBag(project.dags, include_examples=False)
    assert (bag.size(), list(bag.dags)) == (1, ["shared"])
    assert bag.import_errors[str(bad)].startswith(f"{bad}:{PRELUDE_LINES + 1}: ZeroDivisionError")


@pytest.mark.parametrize(
    "fields",
    [
        {
            "conn_type": "postgres",
            "host": "db",
            "login": "a@b",
            "password": "p:/?#%",
            "port": 5,
            "schema": "s",
        },
        {"conn_type": "google_cloud_platform", "extra": '{"scopes": ["a"], "n": 1}'},
        {"conn_type": "http", "host": "https://example.com", "extra": '{"X-Key": "a b"}'},
    ],
)
def test_a_connection_survives_its_uri(fields):
    parsed = Connection("c", uri=Connection("c", **fields).get_uri()).fields()
    assert {name: value for name, value in parsed.items() if value} == fields


def test_a_bad_uri_is_refused_without_showing_its_password():
    with pytest.raises(AirflowBadRequest, match="percent-encode") as caught:
        Connection("c", uri="postgres://me:top/secret@db/x")
    assert "top" not in str(caught.value)


def test_settings_as_people_save_them(home, monkeypatch):
    home.mkdir()
    file = home / "tideloop.toml"
    file.write_bytes(b'\xef\xbb\xbfParallelism = "8"\r\ndags-folder = "flows"\r\nairflow_version = 2\r\n')
    monkeypatch.setenv("TIDELOOP_CATCHUP_BY_DEFAULT", "False")
    monkeypatch.setenv("TIDELOOP_AIRFLOW_VERSION", "3")
    settings = load_settings()
    assert (settings.parallelism, settings.dags_folder) == (8, str(home / "flows"))
    assert (settings.catchup_by_default, settings.airflow_version) == (False, 3)
    for text, words in [
        ("paralelism = 1", "Did you mean 'parallelism'"),
        ("parallelism = 0", ">= 1"),
        ("= 1", "TOML"),
    ]:
        file.write_text(text)
        with pytest.raises(AirflowConfigException, match=words):
            load_settings()


@pytest.mark.parametrize(
    ("form", "good"), [("date", "2024-01-31"), ("date-time", "2024-01-31T09:00:00Z"), ("duration", "PT5M")]
)
def test_a_params_format_is_checked(form, good):
    param = Param(good, type="string", format=form)
    assert param.resolve() == good
    with pytest.raises(ValueError, match=f"is not a '{form}'"):
        param.resolve("soon")
