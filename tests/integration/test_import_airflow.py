"""`tideloop import-airflow`, on databases that real Airflow writes as the tests run."""

import asyncio
import json
import os
import pickle
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest
from cryptography.fernet import Fernet

from support.project import ROOT, states, utc
from tideloop.engine import Engine
from tideloop.engine.model.errors import TideloopError
from tideloop.engine.service.client import Client
from tideloop.engine.service.engine import services_of
from tideloop.engine.tools.import_airflow.connection import connect, read_url
from tideloop.engine.tools.import_airflow.copying import Import
from tideloop.engine.tools.import_airflow.tables import AirflowTables
from tideloop.engine.tools.import_airflow.values import Keys, read_conf, read_xcom

HERE = Path(__file__).parents[1] / "switching"
KEY = Fernet.generate_key().decode()
SOURCES = [(2, "sqlite"), (3, "postgres")]
if os.environ.get("EVERY_DATABASE"):
    SOURCES += [(2, "postgres"), (2, "mariadb"), (3, "sqlite")]


class Airflow:
    def __init__(self, major, url, home):
        self.python, self.url = ROOT / f".venv/airflow-{major}/bin/python", url
        if not self.python.with_name("airflow").exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("no real Airflow: see .ci/airflow")
        options = {
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "CORE__DAGS_FOLDER": str(HERE / "dags"),
            "CORE__FERNET_KEY": KEY,
            "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
            "CORE__PARALLELISM": "1",
            "DATABASE__SQL_ALCHEMY_CONN": url,
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0",
            "SCHEDULER__STANDALONE_DAG_PROCESSOR": "True",
        }
        self._environment = {f"AIRFLOW__{name}": value for name, value in options.items()}
        self._environment |= {"AIRFLOW_HOME": str(home), "DO_NOT_TRACK": "1", "PYTHONDONTWRITEBYTECODE": "1"}

    def live(self, chapter):
        command = [self.python, HERE / "in_airflow.py", chapter]
        done = subprocess.run(command, env=os.environ | self._environment, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]


def contents(home):
    with closing(sqlite3.connect(f"file:{home}/tideloop.db?mode=ro", uri=True)) as store:
        return list(store.iterdump())


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("major", "kind"), SOURCES)
async def test_a_team_switches_and_reruns_nothing(project, monkeypatch, request, tmp_path, major, kind):
    def bring(*flags):
        rows = project.rows("import-airflow", airflow.url, "--logs", str(tmp_path / "airflow/logs"), *flags)
        return {row.pop("kind"): {name: n for name, n in row.items() if n} for row in rows}

    def engine():
        return Engine(project.home, HERE / "dags", unpause=False)

    url = f"sqlite:///{tmp_path}/airflow.db"
    if kind != "sqlite":
        url = request.getfixturevalue(kind).sqlalchemy_url.replace("psycopg", "psycopg2")
    airflow = Airflow(major, url, tmp_path / "airflow")
    monkeypatch.setenv("DIALECT", str(major))
    monkeypatch.setenv("DAYS", "3")
    monkeypatch.setenv("TIDELOOP_DAGS_FOLDER", str(HERE / "dags"))
    airflow.live("first")

    for flags, words in [
        ((), "no Fernet key"),
        (("--fernet-key", Fernet.generate_key().decode()), "not open"),
    ]:
        assert words in project.cli("import-airflow", url, *flags, ok=False).stderr
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", f"{Fernet.generate_key().decode()},{KEY}")
    foreseen = bring("--dry-run")
    assert not project.home.exists()
    assert bring("--paused") == foreseen
    assert (foreseen["run"], foreseen["task instance"]) == ({"added": 10}, {"added": 23})
    assert [foreseen[kind] for kind in ("log", "note", "asset event")] == [{"added": n} for n in (1, 2, 1)]
    users = [{"username": "kim", "roles": ["admin"]}] if major == 2 else []
    assert project.rows("users", "list") == users
    before = contents(project.home)
    assert all(counts.keys() <= {"unchanged"} for counts in bring("--paused").values())
    assert contents(project.home) == before
    assert (project.home / "tideloop.toml").read_text() == f"airflow_version = {major}\n"
    assert "p@ss-word" not in str(before)
    with connect(url) as connection, pytest.raises(Exception, match=r"(?i)read.?only"):
        connection.exec_driver_sql("DELETE FROM dag_run")
    await an_import_that_is_cut_off_can_be_run_again(url, tmp_path / "other")

    async with engine() as ours:
        await ours.wait_until_idle()
        assert await ours.import_errors() == {}
        assert all(dag.is_paused for dag in await ours.dags())
        assert [await ours.backlog(name) for name in ("daily", "stepped", "once", "resting")] == [0, 0, 0, 3]
        (run,) = await ours.runs("values")
        assert (run.state, run.logical_date, run.conf) == ("success", utc(2024, 2, 1), {"n": [1, "é"]})
        assert [
            await ours.xcom(run, "plain", key) for key in ("return_value", "digits", "number", "typed")
        ] == [
            {"word": "é", "items": [1.5, None]},
            "123",
            123,
            (utc(2024, 1, 1), date(2024, 2, 3), timedelta(hours=1), {1}, Decimal("1.5")),
        ]
        assert await ours.xcom(run, "plain", "pickled") is None
        assert [each.state for each in await ours.attempts(run, "flaky")] == ["failed", "success"]
        log = await ours.log(run, "flaky", 1)
        assert "ERROR - Failed\n" in log and log.endswith("ValueError: once\n")
        assert (await services_of(ours).history.find_task(run, "flaky", -1)).note == "Fails once\non purpose"
        (mapped,) = await ours.runs("mapped")
        assert [await ours.xcom(mapped, "double", map_index=index) for index in (0, 1)] == [6, 8]
        assert await ours.variable("region") == "nörth"
        found = (await ours.connections())["warehouse"]
        assert (found["password"], found["port"], found["extra"]) == (
            "p@ss-word",
            5433,
            '{"sslmode": "require"}',
        )

        # Airflow goes on for two more days, and someone here changes a Variable. The engine is up for this import.
        await ours.set_variable("limit", "ours")
        monkeypatch.setenv("DAYS", "5")
        airflow.live("later")
        assert (await asyncio.to_thread(bring))["run"] == {"added": 4, "updated": 1, "unchanged": 9}
        assert [await ours.variable(key) for key in ("region", "limit")] == ["south", "ours"]
        assert [dag.dag_id for dag in await ours.dags() if dag.is_paused] == ["resting"]
    assert bring("--overwrite")["variable"] == {"updated": 1, "unchanged": 1}

    monkeypatch.setenv("DAYS", "6")
    async with engine() as ours:
        await ours.wait_until_idle()
        for name in ("daily", "stepped"):
            runs = sorted(await ours.runs(name), key=lambda run: run.logical_date)
            assert [(run.logical_date.day, run.state) for run in runs] == [
                (day, "success") for day in range(1, 7)
            ]
        assert [len(await ours.runs(name)) for name in ("once", "resting")] == [1, 0]
        # Airflow had heard of one of the two assets that this DAG waits for.
        assert await ours.runs("both") == []
        await ours.add_asset_event("s3://lake/other")
        await ours.wait_until_idle()
        assert [await ours.xcom(each, "causes") for each in await ours.runs("both")] == [2]
        # The branch's choice came too, so the task that it passed over is skipped again.
        await ours.clear("values", task_ids=["passed_over"])
        await ours.wait_until_idle()
        assert (await states(ours, run))["passed_over"] == "skipped"


async def an_import_that_is_cut_off_can_be_run_again(url, home):
    """It is stopped before each of its steps in turn, beside an engine that would start whatever it could."""

    class CutOff(Exception):
        pass

    def bring(calls):
        def call(*arguments, **options):
            if next(made) == calls:
                raise CutOff
            return client.call(*arguments, **options)

        made = count()
        with connect(url) as connection, closing(Client.connect(str(home))) as client, suppress(CutOff):
            source = AirflowTables(connection)
            work = Import(source, Keys(KEY), engine.settings, dry_run=False, overwrite=False, paused=False)
            work.run(SimpleNamespace(call=call), lambda _: None)
            return True
        return False

    engine_started = datetime.now(UTC)
    async with Engine(home, HERE / "dags", unpause=False) as engine:
        await engine.wait_until_idle()
        for calls in count():
            if await asyncio.to_thread(bring, calls):
                break
            await engine.wait_until_idle()
            assert len(await engine.runs("daily")) in (0, 3)
        assert calls > 5
        assert {run.started_at < engine_started for run in await engine.runs("daily")} == {True}
        # The run that Airflow had not finished goes on here, with its XComs, at its next try.
        (run,) = await engine.runs("stuck")
        await engine.set_pool("closed", 1)
        assert await engine.xcom(await engine.wait(run), "held") == "by Airflow"
        assert [each.state for each in await engine.attempts(run, "held")] == ["failed", "success"]
    with closing(sqlite3.connect(home / "tideloop.db")) as store:
        assert store.execute(
            "SELECT count(*) FROM task WHERE run NOT IN (SELECT key FROM run)"
        ).fetchone() == (0,)


@pytest.mark.parametrize(
    "text",
    [
        "postgres://me:p%40ss@db/airflow",
        "\ufeffsql_alchemy_conn = postgresql+psycopg2://me:p%%40ss@db/airflow\r\n",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN='PostgreSQL+asyncpg://me:p%40ss@db/airflow'",
    ],
)
def test_a_url_is_read_as_people_paste_it(text):
    assert read_url(text).render_as_string(False) == "postgresql+psycopg://me:p%40ss@db/airflow"


def test_what_is_not_airflows_database_is_refused_and_no_password_is_shown(tmp_path, closed_port):
    def database(name, script):
        with closing(sqlite3.connect(tmp_path / name)) as file:
            file.executescript(script)
        return str(tmp_path / name)

    (tmp_path / "text").write_text("not a database" * 20)
    old = "CREATE TABLE dag_run (run_type); CREATE TABLE task_instance (task_id)"
    for url, words in [
        (database("other", "CREATE TABLE t (a)"), "not Airflow's"),
        (database("old", old), "Airflow 2.0 or 2.1"),
        (str(tmp_path / "text"), "not a database"),
        ("sqlite:///absent.db", "four slashes"),
        ("mssql://me:hunter22@127.0.0.1/db", "not from mssql"),
        (f"postgres://me:hunter22@x@127.0.0.1:{closed_port}/db", "percent-encode"),
        (f"postgres://me:hunter22@127.0.0.1:{closed_port}/db", "refused"),
        (f"mysql+mysqldb://me:hunter22@127.0.0.1:{closed_port}/db", "refused"),
    ]:
        with pytest.raises(TideloopError, match=words) as caught, connect(url) as connection:
            AirflowTables(connection)
        assert "hunter22" not in str(caught.value)


def test_nothing_in_a_stored_value_is_run(tmp_path):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert read_conf(pickle.dumps({"a": [1]})) == '{"a": [1]}'
    assert read_conf(pickle.dumps({"a": Makes()})) is read_xcom(pickle.dumps(Makes()), 1000) is None
    assert not (tmp_path / "made").exists()
    assert read_xcom('"' + "x" * 1000 + '"', 1000) is None


@pytest.mark.parametrize("name", ["pandas.core.frame.DataFrame", "pandas.DataFrame"])
def test_a_data_frame_comes_over_unless_it_is_damaged(name):
    def stored(parquet):
        return json.dumps({"__classname__": name, "__version__": 1, "__data__": parquet.hex()})

    frame = pandas.DataFrame({"city": ["Busan", "Daegu"], "amount": [42, 5]}, index=[7, 3])
    parquet = frame.to_parquet()
    value, _ = read_xcom(stored(parquet), 10_000)
    pandas.testing.assert_frame_equal(value, frame)
    assert read_xcom(stored(parquet[:-20]), 10_000) is None
    assert read_xcom(stored(parquet[:8] + bytes(40) + parquet[48:]), 10_000) is None
