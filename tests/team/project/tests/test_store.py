"""Variables, connections and runs that a test stores, and removes again."""

import pendulum
import pytest
from airflow import settings
from airflow.exceptions import AirflowNotFoundException
from airflow.models import Connection, DagRun, Pool, TaskInstance, Variable
from airflow.utils import db
from airflow.utils.session import create_session, provide_session


@pytest.fixture(autouse=True)
def emptied():
    yield
    with create_session() as session:
        session.query(Variable).delete()
        session.query(Connection).filter(Connection.conn_id.in_(["till", "bank"])).delete()


def stored(conn_id):
    return Connection.get_connection_from_secrets(conn_id)


def test_a_variable_is_set_changed_and_deleted():
    Variable.set("limits", {"most": 3}, serialize_json=True)
    assert Variable.get("limits", deserialize_json=True) == {"most": 3}
    Variable.update("limits", "none")
    assert Variable.get("limits") == "none"
    Variable.delete("limits")
    with pytest.raises(KeyError):
        Variable.get("limits")


def test_the_environment_stands_over_the_store(monkeypatch):
    Variable.set("stage", "stored")
    monkeypatch.setenv("AIRFLOW_VAR_STAGE", "environment")
    assert Variable.get("stage") == "environment"


def test_merge_conn_keeps_what_is_there():
    db.merge_conn(Connection(conn_id="till", conn_type="http", host="first", extra='{"a": 1}'))
    db.merge_conn(Connection(conn_id="till", conn_type="http", host="second"))
    assert (stored("till").host, stored("till").extra_dejson) == ("first", {"a": 1})


def test_a_connection_is_added_changed_and_deleted():
    session = settings.Session()
    session.add(Connection(conn_id="till", uri="postgres://me:pw@db.test:5432/shop"))
    session.commit()
    assert stored("till").schema == "shop"
    found = session.query(Connection).filter(Connection.conn_id == "till").first()
    found.host = "other.test"
    session.commit()
    assert stored("till").host == "other.test"
    session.delete(session.query(Connection).filter_by(conn_id="till").one())
    session.commit()
    session.close()
    with pytest.raises(AirflowNotFoundException):
        stored("till")


def test_a_session_commits_at_its_end_unless_there_is_an_error():
    with create_session() as session:
        session.add_all([Variable(key="one", val="1"), Variable(key="two", val="2")])
    with pytest.raises(ZeroDivisionError), create_session() as session:
        session.add(Variable(key="three", val="3"))
        raise ZeroDivisionError
    with create_session() as session:
        found = session.query(Variable).order_by(Variable.key).all()
        assert [(variable.key, variable.val) for variable in found] == [("one", "1"), ("two", "2")]
        assert session.query(Variable).filter(Variable.key != "one").count() == 1
        assert session.query(Variable.key).filter(Variable.key.like("t%")).scalar() == "two"


def test_a_session_is_provided():
    @provide_session
    def add(conn_id, session=None):
        session.merge(Connection(conn_id=conn_id, conn_type="http", host="provided"))

    add("bank")
    assert stored("bank").host == "provided"


def test_a_pool_is_made():
    Pool.create_or_update_pool("tills", slots=2, description="", include_deferred=False)
    assert Pool.get_pool("tills").slots == 2
    with create_session() as session:
        session.query(Pool).filter(Pool.pool == "tills").delete()
    assert Pool.get_pool("tills") is None


def test_runs_are_found_and_removed(bag):
    run = bag.dags["waits"].test(run_conf={"mine": True})
    with create_session() as session:
        mine = session.query(TaskInstance).filter(
            TaskInstance.dag_id == "waits", TaskInstance.run_id == run.run_id
        )
        assert sorted(ti.task_id for ti in mine) == ["count", "echo"]
        assert session.query(DagRun).filter(DagRun.run_id == run.run_id).one().conf == {"mine": True}
        session.query(TaskInstance).delete()
        session.query(DagRun).delete()
    assert DagRun.find(dag_id="waits") == []


@pytest.mark.airflow2
def test_xcoms_are_found_and_removed(bag):
    from airflow.models import XCom

    run = bag.dags["waits"].test(pendulum.datetime(2024, 5, 1))
    with create_session() as session:
        found = session.query(XCom).filter(XCom.dag_id == "waits", XCom.run_id == run.run_id).all()
        assert [(xcom.task_id, xcom.key, xcom.value) for xcom in found] == [("echo", "return_value", "TIDE")]
        session.query(XCom).delete()
    assert run.get_task_instance("echo").xcom_pull("echo") is None


def test_resetdb_empties_the_store():
    Variable.set("stage", "stored")
    db.resetdb()
    assert Variable.get("stage", None) is None
