"""Cancelling, poking, rates and stored schedules, from the command line and the REST API."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.project import eventually
from support.web import served
from tideloop.engine.service.client import Client, remote

FLOW = """
    from airflow.sensors.python import PythonSensor
    with DAG("order", schedule=None):
        stock = PythonSensor(task_id="stock", python_callable=lambda: note("asked"), poke_interval=3600, pool="partner")
        stock >> PythonOperator(task_id="refund", python_callable=lambda: note("refund"), trigger_rule="one_failed")

    from tideloop.engine import DAG as Native
    from tideloop.operators import EmptyOperator
    with Native("sync"):
        EmptyOperator(task_id="nothing")
"""
YEARLY = "0 9 1 1 *"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Its API is called as an operator."""
    with served(tmp_path_factory.mktemp("control"), {"flow.py": FLOW}, 2) as site:
        with closing(Client.connect(str(site.project.home))) as client:
            password = client.call(remote.accounts.create_user("olga", "operator"))
        login = site.call("POST", "/auth/token", {"username": "olga", "password": password})
        site.token = login.json["access_token"]
        yield site


@pytest.fixture
def site(daemon, monkeypatch):
    monkeypatch.setenv("TIDELOOP_HOME", str(daemon.project.home))
    return daemon


def audited(site, event):
    entries = site.api("GET", f"/eventLogs?event={event}")["event_logs"]
    return [json.loads(entry["extra"]) for entry in entries if entry["owner"] == "olga"]


def test_a_sensor_in_a_process_is_poked_and_its_run_cancelled(site, tmp_path):
    project = site.project
    project.cli("pools", "set", "partner", "1", "--rate", "25.5")
    project.cli("pools", "export", str(exported := tmp_path / "pools.json"))
    assert json.loads(exported.read_text())["partner"]["rate"] == 25.5
    project.cli("pools", "set", "partner", "1", "--rate", "0")
    project.cli("pools", "import", str(exported))
    assert "25.5" in project.cli("pools", "get", "partner").stdout

    run = "/dags/order/dagRuns/r"
    project.cli("dags", "trigger", "order", "--run-id", "r")
    eventually(lambda: len(project.trace()) == 1)
    assert "Poked stock" in project.cli("tasks", "poke", "order", "stock", "r").stdout
    eventually(lambda: len(project.trace()) == 2)
    assert site.api("POST", f"{run}/taskInstances/stock/poke") == {"was_waiting": True}
    eventually(lambda: len(project.trace()) == 3)
    assert site.call("POST", f"/api/v2{run}/taskInstances/refund/poke").status == 400

    assert site.api("POST", f"{run}/cancel")["dag_run_id"] == "r"
    assert site.wait("order", "r") == "failed"
    assert project.trace() == ["asked", "asked", "asked", "refund"]
    assert "Cancelled the run r" in project.cli("dags", "cancel", "order", "r").stdout
    assert site.api("POST", f"{run}/taskInstances/stock/poke") == {"was_waiting": False}

    assert site.finish("sync", "done") == "success"
    assert site.call("POST", "/api/v2/dags/sync/dagRuns/done/cancel").status == 409
    assert (len(audited(site, "cancel")), len(audited(site, "poke"))) == (1, 2)


def test_stored_schedules_are_changed_without_losing_or_showing_their_secrets(site):
    def stored_conf():
        with closing(sqlite3.connect(project.home / "tideloop.db")) as store:
            return json.loads(store.execute("SELECT conf FROM schedule WHERE key = 'eu/acme'").fetchone()[0])

    project = site.project
    path = "/dags/sync/schedules/eu/acme"
    conf = {"login": {"password": "hunter2hunter2"}, "n": 1}
    made = site.api("PUT", path, {"cron": YEARLY, "timezone": "asia/seoul", "conf": conf})
    assert made["conf"] == {"login": {"password": "***"}, "n": 1}
    assert made["next_run"].endswith("-01-01T00:00:00Z")
    shown = site.api("GET", "/dags/sync")
    assert (shown["next_dagrun_run_after"], shown["next_dagrun_logical_date"]) == (made["next_run"], None)
    assert site.api("GET", path) == made

    [changed] = project.rows("schedules", "set", "sync", "eu/acme", "0 10 1 1 *")
    assert (changed["timezone"], changed["conf"], stored_conf()) == ("Asia/Seoul", made["conf"], conf)
    site.api("PUT", path, {"cron": YEARLY, "conf": made["conf"] | {"n": 2}})
    assert stored_conf() == conf | {"n": 2}
    for bad, told in [
        ({"conf": {"login": {"token": "***"}}}, "Write the secret itself"),
        ({"cron": "9am"}, "9am"),
        ({"timezone": "Asia/Soul"}, "Asia/Soul"),
    ]:
        reply = site.call("PUT", f"/api/v2{path}", {"cron": YEARLY} | bad)
        assert (reply.status, told in reply.text) == (400, True), reply.text
    assert site.call("PUT", f"/api/v2{path}", {"cron": YEARLY, "timezone": 10**6}).status == 422
    assert stored_conf() == conf | {"n": 2}
    entries = audited(site, "set_schedule")
    assert [entry["key"] for entry in entries] == ["eu/acme", "eu/acme"]
    assert "hunter2" not in str(entries)

    for key in "abc":
        site.api("PUT", f"/dags/sync/schedules/{key}", {"cron": YEARLY})
    page = site.api("GET", "/dags/sync/schedules?after=a&limit=2")
    assert ([each["key"] for each in page["schedules"]], page["total_entries"]) == (["b", "c"], 3)
    assert (
        site.api("GET", "/dags/sync/schedules?key_pattern=ACME")["schedules"][0]["conf"]["login"]
        == made["conf"]["login"]
    )
    assert site.api("GET", "/dags/order/schedules")["total_entries"] == 0
    listed = project.cli("schedules", "list", "sync", "--after", "a", "--limit", "1", "-o", "json")
    assert [each["key"] for each in json.loads(listed.stdout)] == ["b"]
    assert "Not shown: 2 more" in listed.stderr

    project.cli("schedules", "delete", "sync", "a")
    assert "has no stored schedule 'a'" in project.cli("schedules", "get", "sync", "a", ok=False).stderr
    assert [site.call("DELETE", f"/api/v2{path}").status for _ in range(2)] == [204, 404]
    assert len(audited(site, "delete_schedule")) == 1

    site.api("PUT", path, {"cron": YEARLY, "conf": {"file": "\ud800"}})
    assert "\\ud800" in project.cli("schedules", "list", "sync").stdout
