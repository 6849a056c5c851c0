"""Airflow's options: where they are read from, what they change, and which are refused."""

import json
import os
from datetime import datetime, timedelta

import msgspec
import pytest

from support import settings_manual
from support.project import finish, soon, utc
from support.providers import run_file
from tideloop.engine import DAG, Engine, sleep, task
from tideloop.engine.authoring.configuration import conf, sdk_conf, verify_settings
from tideloop.engine.authoring.dag import Airflow2DAG, Airflow3DAG
from tideloop.engine.model.airflow_options import Effect, options
from tideloop.engine.model.airflow_settings import AirflowSettings
from tideloop.engine.model.errors import AirflowConfigException
from tideloop.engine.model.settings import load_settings
from tideloop.operators import EmptyOperator

OTHER_VALUES = {
    "default_timezone": "Asia/Seoul",
    "dag_ignore_file_syntax": "glob",
    "default_task_weight_rule": "absolute",
    "logging_level": "warn",
    "dags_folder": "/",
    "plugins_folder": "/",
}


def having(effect):
    return [option for option in options() if option.effect is effect]


def other_value(option):
    flipped = {"true": "False", "false": "True"}.get((option.default(2) or "").lower())
    return flipped or OTHER_VALUES.get(option.keys[0].name, "7")


@pytest.fixture
def cfg(home):
    home.mkdir()
    return home / "airflow.cfg"


@pytest.fixture
def choose(monkeypatch):
    def set_options(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"AIRFLOW__{name.upper()}", str(value))

    return set_options


def test_the_manual_is_made_from_the_table():
    assert settings_manual.PAGE.read_text().endswith(settings_manual.generated()), (
        "run tests/support/settings_manual.py"
    )


def test_every_setting_is_changed_by_each_name_of_its_option(cfg, monkeypatch):
    plain = load_settings()
    for option in having(Effect.SETTING):
        for key in option.keys:
            with monkeypatch.context() as patch:
                patch.setenv(key.variable, other_value(option))
                from_environment = load_settings()
            cfg.write_text(f"[{key.section}]\n{key.name} = {other_value(option)}")
            assert load_settings() == from_environment != plain, key
            cfg.unlink()
    fields = {f"airflow.{field.name}" for field in msgspec.structs.fields(AirflowSettings)}
    assert fields <= {option.detail for option in having(Effect.SETTING)}


def test_no_harmless_option_changes_a_setting_or_stops_the_engine(cfg):
    plain = load_settings()
    keys = [key for option in having(Effect.HARMLESS) for key in option.keys]
    cfg.write_text("\n".join(f"[{key.section}]\n{key.name}_cmd = false" for key in keys))
    verify_settings(load_settings())
    assert load_settings() == plain


@pytest.mark.parametrize("option", having(Effect.REFUSED), ids=lambda option: option.keys[0].name)
def test_a_refused_option_is_named_unless_it_has_its_default(option, monkeypatch):
    key = option.keys[0]
    for default in option.defaults.values():
        monkeypatch.setenv(key.variable, default or "")
        verify_settings(load_settings())
    monkeypatch.setenv(key.variable, other_value(option))
    with pytest.raises(AirflowConfigException) as caught:
        verify_settings(load_settings())
    assert str(caught.value) == f"Tideloop does not support {key}. Remove {key.variable}. {option.note}"


async def test_refused_options_stop_all_that_would_run_a_task(project, cfg):
    project.write('with DAG("d", schedule=None): task(lambda: note("ran"), task_id="t")()')
    cfg.write_text("[core]\nenable_xcom_pickling = True\nlogging_config_class_cmd = echo ours.CONFIG")
    for command in (
        ("serve", "--port", "0", "--until-idle"),
        ("check", project.dags),
        ("dags", "test", "d"),
        ("tasks", "test", "d", "t"),
    ):
        said = project.cli(*command, ok=False).stderr
        assert f"[core] enable_xcom_pickling in {cfg}" in said, command
        assert "[logging] logging_config_class" in said
    with pytest.raises(AirflowConfigException, match="enable_xcom_pickling"):
        async with project.engine():
            pass
    assert project.trace() == []


def test_the_order_of_the_forms(cfg, monkeypatch):
    values = cfg.with_name("options.json")
    values.write_text('{"one": "1", "four": "4"}')
    backend = f"""[secrets]
backend = tideloop.engine.authoring.secret_files.LocalFilesystemBackend
backend_kwargs =
backend_kwargs_cmd = echo '{json.dumps({"configs_file_path": "$AIRFLOW_HOME/options.json"})}'
[core]
"""
    for count, line in enumerate(
        ["parallelism_secret = one", "parallelism_cmd = echo 2", "parallelism = 3"], 1
    ):
        cfg.write_text(backend := f"{backend}{line}\n")
        assert load_settings().parallelism == count
    for count, form, text in [(4, "_SECRET", "four"), (5, "_CMD", "echo 5"), (6, "", "6")]:
        monkeypatch.setenv(f"AIRFLOW__CORE__PARALLELISM{form}", text)
        assert load_settings().parallelism == conf.getint("core", "parallelism") == count
    cfg.with_name("tideloop.toml").write_text("parallelism = 7")
    assert load_settings().parallelism == conf.getint("core", "parallelism") == 7


def test_a_key_of_the_users_own_has_no_other_forms(cfg):
    cfg.write_text("[smtp]\nsmtp_password_cmd = echo hunter22\n[team]\nclient_secret = hunter22")
    assert conf.get("smtp", "smtp_password") == "hunter22"
    assert conf.get("team", "client", fallback=None) is None
    assert conf.as_dict()["smtp"]["smtp_password"] == "< hidden >"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("default_timezone = Mars/Base", r"\[core\] default_timezone in .* Unknown time zone 'Mars/Base'"),
        ("default_task_retries = many", r"\[core\] default_task_retries in .* is 'many'"),
        ("check_slas = perhaps", "check_slas in .* is 'perhaps'"),
        ("parallelism_cmd = false hunter22", "parallelism_cmd in .* exited with 1"),
        ("parallelism_cmd = no-such-program", "cannot be started"),
        ("parallelism_secret = n", r"needs a \[secrets\] backend"),
    ],
)
def test_a_bad_value_is_named(cfg, line, words):
    cfg.write_text(f"[core]\n{line}")
    with pytest.raises(AirflowConfigException, match=words) as caught:
        load_settings()
    assert "hunter22" not in str(caught.value)


def test_conf_gives_the_defaults_of_each_airflow(monkeypatch):
    assert conf.get("webserver", "dag_default_view") == "grid"
    assert conf.getint("scheduler", "min_file_process_interval") == 30
    assert (conf.get("core", "default_timezone"), conf.get("core", "dagbag_import_timeout")) == (
        "utc",
        "30.0",
    )
    assert [each.getboolean("scheduler", "catchup_by_default") for each in (conf, sdk_conf)] == [True, False]
    monkeypatch.setenv("TIDELOOP_AIRFLOW_VERSION", "3")
    monkeypatch.setenv("TIDELOOP_DEFAULT_TIMEZONE", "asia/seoul")
    assert conf.getboolean("scheduler", "catchup_by_default") is False
    assert conf.get("core", "default_timezone") == "Asia/Seoul"


def test_airflows_own_file_is_read_if_the_home_has_none(cfg, tmp_path, monkeypatch):
    for count, (variable, value, file) in enumerate(
        [
            ("AIRFLOW_HOME", tmp_path, tmp_path / "airflow.cfg"),
            ("AIRFLOW_CONFIG", tmp_path / "other.cfg", tmp_path / "other.cfg"),
            ("TIDELOOP_HOME", cfg.parent, cfg),
        ],
        1,
    ):
        monkeypatch.setenv(variable, str(value))
        file.write_text(f"[core]\nparallelism = {count}")
        assert load_settings().parallelism == count


async def test_a_task_has_the_configured_defaults(project, cfg):
    cfg.write_text("""
[core]
default_task_retries = 1
default_task_retry_delay = 0
default_task_weight_rule = absolute
default_task_execution_timeout = 900
dag_run_conf_overrides_params = False
default_pool_task_slot_count = 3
sensitive_var_conn_names = Door-Code
security = kerberos
[operators]
default_owner = sales
default_queue = slow
default_deferrable = True
allow_illegal_arguments = True
[sensors]
default_timeout = 77
[logging]
logging_level = WARNING
""")
    source = """
        import logging
        HOME = os.environ["AIRFLOW_HOME"]
        from airflow.sensors.external_task import ExternalTaskSensor
        wait = ExternalTaskSensor(task_id="wait", external_dag_id="other")
        with DAG("d", schedule=None, params={"n": 1}):
            @task(colour="red")
            def t(task, ti, params):
                assert ti.try_number == 2
                Variable.set("door_code", "8642")
                logging.info("quiet")
                logging.warning("loud %s", Variable.get("door_code"))
                return [task.owner, task.queue, task.weight_rule.value, task.execution_timeout.seconds, params["n"],
                    wait.timeout, wait.deferrable, os.environ["AIRFLOW_HOME"], os.environ["KRB5_KTNAME"]]
            t()
            task(lambda task: [task.retries, task.execution_timeout],
                task_id="own", retries=0, execution_timeout=None)()
            task(lambda: HOME, task_id="here", executor="thread")()
    """
    ran = await run_file(project, source, conf={"n": 2})
    assert ran.results["t"] == [
        "sales",
        "slow",
        "absolute",
        900,
        1,
        77,
        True,
        str(project.home),
        "airflow.keytab",
    ]
    assert ran.results["own"] == [0, None]
    assert ran.results["here"] == str(project.home)
    assert "AIRFLOW_HOME" not in os.environ
    assert "loud ***" in ran.logs["t"]
    assert "quiet" not in ran.logs["t"]
    assert project.rows("pools", "list")[0]["slots"] == 3


def test_the_daemon_goes_by_the_schedulers_options(project, cfg, monkeypatch):
    monkeypatch.delenv("TIDELOOP_DAGS_FOLDER")
    project.write("from shared import dag", "plain.py", prelude="")
    project.write("""
        dag = DAG("d", start_date=START, schedule="0 8 * * *")
        task(lambda logical_date, dag: note(logical_date.hour, dag.max_active_runs), task_id="t", dag=dag)()
    """, "../plugins/shared.py")  # fmt: skip
    cfg.write_text(f"""
[core]
dags_folder = {project.dags}
plugins_folder = /opt/nowhere/plugins
dag_discovery_safe_mode = False
dags_are_paused_at_creation = False
default_timezone = Asia/Seoul
max_active_runs_per_dag = 1
[scheduler]
catchup_by_default = False
[webserver]
base_url = https://airflow.example.com
""")
    served = project.cli("serve", "--port", "0", "--until-idle")
    assert project.trace() == ["23 1"]
    assert "Console: http://localhost:" in served.stdout + served.stderr
    project.cli("dags", "trigger", "d", "--logical-date", "2024-02-02", "--run-id", "mine")
    dates = {row["run_id"]: row["logical_date"] for row in project.rows("dags", "list-runs", "d")}
    assert datetime.fromisoformat(dates["mine"]) == utc(2024, 2, 1, 15)


@pytest.mark.parametrize(
    ("kind", "cron", "delta", "expected"),
    [
        (Airflow2DAG, "False", "", "CronTrigger DeltaDataInterval"),
        (Airflow2DAG, "False", "False", "CronTrigger DeltaTrigger"),
        (Airflow3DAG, "True", "False", "CronDataInterval DeltaDataInterval"),
        (Airflow3DAG, "", "True", "CronTrigger DeltaDataInterval"),
        (DAG, "False", "False", "CronDataInterval DeltaDataInterval"),
    ],
)
def test_what_a_bare_schedule_means(choose, kind, cron, delta, expected):
    choose(scheduler__create_cron_data_intervals=cron, scheduler__create_delta_data_intervals=delta)
    dags = [kind("d", schedule=schedule, start_date=utc(2024, 1, 1)) for schedule in ("@daily", timedelta(1))]
    assert [type(dag.timetable).__name__.removesuffix("Timetable") for dag in dags] == expected.split()


def test_airflows_catchup_leaves_native_dags_alone(choose):
    choose(scheduler__catchup_by_default=True)
    assert (Airflow3DAG("d").catchup, DAG("d").catchup) == (True, False)


async def test_a_dag_object_takes_the_zone_of_the_engine_that_is_made_after_it(home, clock):
    with DAG(
        "d", "", "0 8 * * *", start_date=datetime(2024, 1, 1), end_date=datetime(2024, 1, 1, 12), catchup=True
    ) as dag:
        EmptyOperator(task_id="t")
    async with Engine(home, [dag], clock=clock, default_timezone="Asia/Seoul") as engine:
        await engine.wait_until_idle()
        assert [run.logical_date for run in await engine.runs("d")] == [utc(2023, 12, 31, 23)]
        assert (await finish(engine, "d", logical_date="2024-01-01T03:00")).logical_date == utc(
            2023, 12, 31, 18
        )


async def test_backoff_is_capped_and_failures_pause_the_dag(home, clock, choose):
    with DAG("d") as dag:

        @task(retries=1, retry_delay=3600, retry_exponential_backoff=True)
        async def t():
            raise ValueError

        t()
    choose(core__max_task_retry_delay=10, core__max_consecutive_failed_dag_runs_per_dag=1)
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "t", "up_for_retry")
        await clock.advance(timedelta(seconds=11))
        assert [run.state for run in await engine.runs("d")] == ["failed"]
        assert (await engine.dags())[0].is_paused


async def test_a_stopped_task_has_the_configured_time_to_clean_up(project, choose, clock):
    choose(core__killed_task_cleanup_time=600, core__dagbag_import_timeout=0, core__parallelism=0)
    project.write("""
        with DAG("d", schedule=None):
            @task(execution_timeout=timedelta(hours=1))
            def t():
                try:
                    note("started")
                    wait_for("never")
                finally:
                    note("cleaning")
                    wait_for("cleaned")
                    note("cleaned")
            t()
    """)
    async with project.engine(clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(lambda: "started" in project.trace())
        clock.jump(timedelta(hours=2))
        await soon(lambda: "cleaning" in project.trace())
        clock.jump(timedelta(minutes=5))
        await engine.set_variable("lets", "the timers ring")
        project.allow("cleaned")
        assert (await engine.wait(run)).state == "failed"
    assert "cleaned" in project.trace()


@pytest.mark.parametrize("is_checked", [True, False])
async def test_slas_can_be_turned_off(home, clock, choose, is_checked):
    choose(core__check_slas=is_checked)
    missed = []
    schedule = {"schedule": "@hourly", "start_date": utc(2024, 6, 1, 11)}
    with DAG("d", **schedule, sla_miss_callback=lambda *_: missed.append(True)) as dag:

        @task(sla=timedelta(minutes=5))
        async def slow():
            await sleep(timedelta(minutes=20))

        slow()
    async with Engine(home, [dag], clock=clock):
        await clock.advance(timedelta(minutes=30))
    assert bool(missed) == is_checked
