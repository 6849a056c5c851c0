"""The real SQL providers, against PostgreSQL, MariaDB, SQLite and a JDBC driver."""

import json
import os
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from support.project import needs, utc
from support.providers import Ran, needs_provider, run_file

pytestmark = needs_provider("postgres")
JAR = "/usr/share/java/postgresql.jar"


async def test_postgres_as_an_airflow_2_file_uses_it(project, postgres):
    other = postgres.fresh()
    project.write("insert into sales values ('{{ ds }}', %(amount)s, {{ params.note }})", "sql/add.sql", "")
    project.write(f"""
        from airflow.hooks.postgres_hook import PostgresHook
        from airflow.operators.check_operator import CheckOperator
        from airflow.operators.postgres_operator import PostgresOperator
        from airflow.providers.common.sql.operators.sql import BranchSQLOperator, SQLExecuteQueryOperator
        from airflow.sensors.sql_sensor import SqlSensor
        with DAG("d", schedule=None, default_args={{"postgres_conn_id": "pg", "conn_id": "pg"}}):
            make = PostgresOperator(task_id="make", sql="create table sales (day date, amount numeric, note text)")
            add = PostgresOperator(task_id="add", sql="sql/add.sql", parameters={{"amount": 1.5}},
                params={{"note": "'é'"}})
            @task
            def hook():
                hook = PostgresHook("pg")
                hook.insert_rows("sales", [("2024-02-01", 2, "it's")])
                with hook.get_sqlalchemy_engine().connect() as connection:
                    count = connection.exec_driver_sql("select count(*) from sales").scalar()
                print("the password is", hook.get_connection("pg").password)
                return [count, hook.get_pandas_df("select note from sales order by day")["note"].tolist(),
                    type(hook.get_conn()).__module__,
                    PostgresHook(postgres_conn_id="pg", schema="{other.name}").get_first(
                        "select current_database()")[0]]
            branch = BranchSQLOperator(task_id="branch", sql="select count(*) = 2 from sales",
                follow_task_ids_if_true="read", follow_task_ids_if_false="never")
            make >> add >> hook() >> SqlSensor(task_id="sensor", sql="select count(*) from sales") >> branch >> [
                SQLExecuteQueryOperator(task_id="read", sql="select day, amount from sales order by day"),
                PostgresOperator(task_id="never", sql="drop table sales")]
            PostgresOperator(task_id="elsewhere", database="{other.name}",
                runtime_parameters={{"application_name": "a b"}},
                sql="select current_database(), current_setting('application_name')")
            CheckOperator(task_id="check", sql="select 0")
            PostgresOperator(task_id="retried", retries=1, retry_delay=0, sql="select 4 / {{{{ ti.try_number - 1 }}}}")
            PostgresOperator(task_id="lost", postgres_conn_id="absent", sql="select 1")
            PostgresOperator.partial(task_id="mapped").expand(sql=["select 1", "select 2"])
    """)
    async with project.engine(load_timeout=120) as engine:
        await engine.add_connection("pg", uri=postgres.uri)
        await engine.wait_until_idle()
        ran = await Ran.of(engine, fails=["check", "lost"], logical_date=utc(2024, 1, 31))
    assert ran.results["hook"] == [2, ["é", "it's"], "psycopg2.extensions", other.name]
    assert ran.results["read"] == [[date(2024, 1, 31), Decimal("1.5")], [date(2024, 2, 1), 2]]
    assert (ran.results["elsewhere"], ran.results["retried"]) == ([[other.name, "a b"]], [[4]])
    assert (ran.states["never"], ran.results["mapped"]) == ("skipped", [[2]])
    assert "insert into sales values ('2024-01-31'" in ran.logs["add"]
    assert "the password is ***" in ran.logs["hook"]
    assert "Test failed" in ran.reasons["check"]
    assert "`absent` isn't defined" in ran.reasons["lost"]


async def test_postgres_as_an_airflow_3_file_uses_it(project, postgres):
    postgres.query("create table arrivals (n int)")
    project.write("""
        from airflow.providers.common.sql.sensors.sql import SqlSensor
        from airflow.sdk import DAG, Connection, task
        with DAG("d"):
            @task.sql(conn_id="pg")
            def plus(n):
                return f"select sum(n) + {n}, '{{{{ dag.dag_id }}}}' from arrivals"
            @task
            def driver():
                return type(Connection.get("pg").get_hook().get_conn()).__module__
            SqlSensor(task_id="wait", conn_id="pg", sql="select count(*) from arrivals", deferrable=True,
                poke_interval=0.05) >> plus(2) >> driver()
    """)
    async with project.engine(load_timeout=120) as engine:
        await engine.add_connection("pg", uri=postgres.uri)
        await engine.wait_until_idle()
        assert await engine.import_errors() == {}
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "wait", "deferred")
        postgres.query("insert into arrivals values (5)")
        assert (await engine.wait(run)).state == "success"
        assert (await engine.xcom(run, "plus"), await engine.xcom(run, "driver")) == ([(7, "d")], "psycopg")


async def test_a_fork_finds_the_driver_of_a_listed_hook_imported(project, postgres, monkeypatch):
    monkeypatch.setenv("TIDELOOP_PRELOAD_MODULES", "airflow.providers.postgres.hooks.postgres")
    monkeypatch.setenv("AIRFLOW_CONN_PG", postgres.uri)
    ran = await run_file(
        project,
        """
        from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
        with DAG("d", schedule=None):
            SQLExecuteQueryOperator(task_id="t", conn_id="pg", sql="select 1",
                pre_execute=lambda _: note("psycopg" in sys.modules))
        """,
    )
    assert (ran.results["t"], project.trace()) == ([[1]], ["True"])


@needs_provider("mysql")
async def test_mariadb_and_sqlite_and_a_transfer_between_them(project, mariadb, monkeypatch, tmp_path):
    monkeypatch.setenv("AIRFLOW_CONN_MYSQL_DEFAULT", mariadb.uri)
    monkeypatch.setenv(
        "AIRFLOW_CONN_SQLITE_DEFAULT", json.dumps({"conn_type": "sqlite", "host": f"{tmp_path}/db"})
    )
    ran = await run_file(
        project,
        """
        from airflow.hooks.mysql_hook import MySqlHook
        from airflow.operators.generic_transfer import GenericTransfer
        from airflow.operators.mysql_operator import MySqlOperator
        from airflow.providers.sqlite.hooks.sqlite import SqliteHook
        from airflow.providers.sqlite.operators.sqlite import SqliteOperator
        with DAG("d", schedule=None):
            @task
            def read():
                chunks = SqliteHook().get_pandas_df_by_chunks("select * from copy", chunksize=1)
                return [MySqlHook().get_records("select * from t"), [len(chunk) for chunk in chunks]]
            [
                MySqlOperator(task_id="fill",
                    sql=["create table t (name text)", "insert into t values ('{{ dag.dag_id }}'), ('é')"]),
                SqliteOperator(task_id="make", sql="create table copy (name text)"),
            ] >> GenericTransfer(task_id="copy", sql="select * from t", destination_table="copy",
                source_conn_id="mysql_default", destination_conn_id="sqlite_default") >> read()
            MySqlOperator(task_id="elsewhere", database="mysql", sql="select database()")
        """,
    )
    assert ran.results["read"] == [[["d"], ["é"]], [1, 1]]
    assert [list(row) for row in ran.results["elsewhere"]] == [["mysql"]]
    with closing(sqlite3.connect(tmp_path / "db")) as copy:
        assert copy.execute("select * from copy").fetchall() == [("d",), ("é",)]


@needs("java")
@pytest.mark.skipif(not (os.path.exists(JAR) or os.environ.get("CI")), reason="no JDBC driver")
async def test_jdbc_through_a_real_driver(project, postgres, monkeypatch):
    connection = {
        "conn_type": "jdbc",
        "host": f"jdbc:postgresql://{postgres.host}:{postgres.port}/{postgres.name}",
        "login": postgres.user,
        "password": postgres.password,
        "extra": {"driver_path": JAR, "driver_class": "org.postgresql.Driver"},
    }
    monkeypatch.setenv("AIRFLOW_CONN_JDBC_DEFAULT", json.dumps(connection))
    for key in ("PATH", "CLASS"):
        monkeypatch.setenv(f"AIRFLOW__PROVIDERS_JDBC__ALLOW_DRIVER_{key}_IN_EXTRA", "true")
    ran = await run_file(
        project,
        """
        from airflow.operators.jdbc_operator import JdbcOperator
        with DAG("d", schedule=None):
            JdbcOperator(task_id="fill", sql="create table t as select 7 n, '{{ dag.dag_id }}' s", autocommit=True
            ) >> JdbcOperator(task_id="read", sql="select n, s from t where n = ?", parameters=[7])
        """,
    )
    assert (ran.results["read"], postgres.query("select * from t")) == ([[7, "d"]], [(7, "d")])


async def test_sql_server_and_oracle_get_as_far_as_their_drivers_connecting(
    project, closed_port, monkeypatch
):
    monkeypatch.setenv("AIRFLOW_CONN_MSSQL_DEFAULT", f"mssql://me:hunter22@127.0.0.1:{closed_port}/db")
    monkeypatch.setenv(
        "AIRFLOW_CONN_ORACLE_DEFAULT", f"oracle://me:hunter22@127.0.0.1:{closed_port}/?service_name=x"
    )
    monkeypatch.setenv("AIRFLOW_CONN_SNOW", "snowflake://")
    ran = await run_file(
        project,
        """
        from airflow.operators.mssql_operator import MsSqlOperator
        from airflow.providers.oracle.operators.oracle import OracleOperator, OracleStoredProcedureOperator
        with DAG("d", schedule=None):
            MsSqlOperator(task_id="mssql", sql="select '{{ dag.dag_id }}'")
            OracleOperator(task_id="oracle", sql="select '{{ dag.dag_id }}' from dual")
            OracleOperator(task_id="snow", oracle_conn_id="snow", sql="select 1")
        """,
        fails=["mssql", "oracle", "snow"],
    )
    assert "pymssql" in ran.logs["mssql"] and "Connection refused" in ran.reasons["mssql"]
    assert "DPY-6005" in ran.reasons["oracle"]
    assert all("Executing: select 'd'" in ran.logs[name] for name in ("mssql", "oracle"))
    assert "Run `tideloop providers install snowflake`" in ran.reasons["snow"]
