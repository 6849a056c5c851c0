"""XCom's values on their way between real tasks, and to the people who look at them."""

import sqlite3
from contextlib import closing

import pydantic
import pytest

from support.project import finish, reasons
from support.web import Site
from tideloop.engine import DAG, Engine, task
from tideloop.engine.model.errors import XComError

VALUES = """
from dataclasses import dataclass
import pandas, pydantic
from airflow.sdk import Asset, AssetAlias, Connection, ObjectStoragePath, Param, dag

@dataclass
class Shop:
    city: str
    def __post_init__(self):
        note("made in", os.getpid())

class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr

def table(city):
    return pandas.DataFrame({"city": [city], "sales": [[3, 4]]})

def login():
    return Login(user="shop", password="open-sesame")

@dag
def values():
    @task
    def shops():
        return [Shop("Busan"), Shop("Lyon")]

    @task
    def sales(shop):
        return table(shop.city)

    @task
    def gather(tables):
        return tables

    @task
    def large():
        return pandas.DataFrame({"number": range(100_000)})

    @task
    def secret():
        return login()

    @task
    def airflow_s():
        return {
            "asset": Asset("orders", "s3://shop/orders", extra={"rows": 1}),
            "alias": AssetAlias("latest"),
            "path": ObjectStoragePath("file:///data/x", conn_id="disk"),
            "param": Param(3, type="integer"),
            "connection": Connection(conn_id="db", conn_type="postgres", password="open-barley"),
        }

    @task
    def read(tables, given, things):
        assert tables[0].equals(table("Busan")) and tables[1].equals(table("Lyon"))
        assert given == login()
        print("The password is", given.password.get_secret_value())
        asset = things["asset"]
        assert (asset.name, asset.uri, asset.extra) == ("orders", "s3://shop/orders", {"rows": 1})
        assert things["alias"] == AssetAlias("latest")
        assert (things["path"].path, things["path"].conn_id) == ("/data/x", "disk")
        assert (things["param"].resolve(), things["param"].schema) == (3, {"type": "integer"})
        assert things["connection"].password == "open-barley"

    large()
    read(gather(sales.expand(shop=shops())), secret(), airflow_s())

values()
"""


def test_values_reach_tasks_whole_and_people_without_their_secrets_or_code(project):
    project.write(VALUES)
    daemon = project.serve("--unpause")
    site = Site(project)
    assert site.finish("values", "first") == "success"
    made = project.trace()

    def shown(task_id):
        path = f"/dags/values/dagRuns/first/taskInstances/{task_id}/xcomEntries/return_value"
        return site.api("GET", path)["value"]

    assert shown("shops") == [{"city": "Busan"}, {"city": "Lyon"}]
    assert shown("secret") == {"user": "shop", "password": "***"}
    assert shown("gather")[0].split() == ["city", "sales", "0", "Busan", "[3,", "4]"]
    page = site.call("GET", "/dags/values/runs/first/tasks/large/xcom").text
    assert "[100000 rows x 1 columns]</pre>" in page
    assert project.trace() == made
    assert f"made in {daemon.pid}" not in made

    log = project.cli("tasks", "logs", "values", "read", "first").stdout
    assert "The password is ***" in log
    with closing(sqlite3.connect(project.home / "tideloop.db")) as store:
        stored = str(store.execute("SELECT value FROM xcom").fetchall())
    assert "Busan" in stored
    assert "open-" not in stored


async def test_a_secret_is_still_read_after_the_home_s_key_has_been_rotated(project):
    project.write("""
        import pydantic
        with DAG("keys", schedule=None):
            @task
            def write():
                return pydantic.SecretStr("open-sesame")
            @task
            def read(secret):
                note(secret.get_secret_value())
            read(write())
    """)
    async with project.engine() as engine:
        run = await finish(engine, "keys")
        await engine.rotate_key()
        await engine.clear("keys", ["read"], run_id=run.run_id)
        await engine.wait(run)
        with pytest.raises(XComError, match="only a task"):
            await engine.xcom(run, "write")
    assert project.trace() == ["open-sesame", "open-sesame"]


async def test_a_value_that_would_not_come_back_fails_its_writer_and_not_its_reader(project):
    project.write("""
        from dataclasses import InitVar, dataclass
        @dataclass
        class Scaled:
            factor: InitVar[int]
        with DAG("unreadable", schedule=None):
            @task
            def write():
                return Scaled(2)
            @task
            def read(value):
                pass
            read(write())
    """)
    async with project.engine() as engine:
        why = await reasons(engine, await finish(engine, "unreadable"))
    assert "The task 'write' cannot push its XCom 'return_value'" in why["write"]
    assert "reading it back fails with TypeError" in why["write"]
    assert "XCom" not in why.get("read", "")


async def test_a_task_on_the_loop_passes_a_secret(home):
    with DAG("loop") as dag:

        @task
        async def write():
            return pydantic.Secret[int](42)

        @task
        async def read(secret):
            return secret.get_secret_value() + 1

        read(write())

    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "loop"), "read") == 43
