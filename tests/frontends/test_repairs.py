"""Previews and confirmations as people meet them: in a browser, in the CLI and through REST, on one daemon."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from support.project import TIDELOOP, eventually, needs
from support.web import served

pytestmark = needs("chromium")

GROWING = """
from airflow.operators.empty import EmptyOperator
with DAG("growing", schedule=None):
    task(lambda: 1 / 0, task_id="load")() >> EmptyOperator(task_id="report")
"""
FLOWS = """
import pendulum
from airflow.datasets import Dataset
from airflow.operators.empty import EmptyOperator
with DAG("cluster", schedule=None):
    up, down = EmptyOperator(task_id="up"), task(note, task_id="down")("torn down")
    up >> task(lambda: (note("working"), wait_for("never")), task_id="work")() >> down.as_teardown(setups=up)
with DAG("daily", schedule="@daily", start_date=START, catchup=False, max_active_runs=1):
    EmptyOperator(task_id="x")
with DAG("held", schedule="@daily", start_date=pendulum.datetime(2099, 1, 1, tz="America/New_York")):
    BashOperator(task_id="x", bash_command="true", pool="absent")
for name in ("rest_a", "rest_b"):
    with DAG(name, schedule=[Dataset("s3://in")], start_date=START, is_paused_upon_creation=True) as globals()[name]:
        EmptyOperator(task_id="x")
with DAG("rest_late", schedule="@daily", start_date=START, end_date=START + timedelta(2), is_paused_upon_creation=True):
    EmptyOperator(task_id="x")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with served(tmp_path_factory.mktemp("repairs"), {"growing.py": GROWING, "flows.py": FLOWS}, 7) as site:
        yield site


@pytest.fixture
def cli(site, monkeypatch):
    monkeypatch.setenv("TIDELOOP_HOME", str(site.project.home))
    return site.project.cli


def test_a_clear_and_a_mark_do_what_their_dialogs_show(admin, site, cli):
    assert site.finish("growing", "one") == "failed"
    path = "/dags/growing/dagRuns/one/taskInstances/load/dry_run"
    listed = site.api("PATCH", path, {"new_state": "success"})["task_instances"]
    assert [each["task_id"] for each in listed] == ["load", "report"]
    admin.go(f"{site.url}/dags/growing/runs/one/tasks/load")
    admin.press("Mark")
    admin.sees("1 task instance will be marked success", ".preview")
    admin.sees("1 task instance will run again", ".preview")
    admin.page.keyboard.press("Escape")

    cli("dags", "pause", "growing")
    admin.press("Clear")
    admin.sees("2 task instances will be cleared", ".preview")
    admin.sees("growing is paused", ".preview")
    gained = GROWING.replace('"report")', '"report") >> EmptyOperator(task_id="mail")')
    site.project.write(gained + '    EmptyOperator(task_id="aside")\n', "growing.py")
    admin.submit()
    admin.sees("Nothing was changed", "[role=alert]:visible")
    admin.expect(admin.page.locator(".preview li b")).to_have_text(["load", "mail", "report"])
    admin.confirm("3 task instances cleared. growing is paused")
    assert "until `tideloop dags unpause`" in cli("tasks", "clear", "growing", "-t", "load", "-y").stdout

    admin.go(f"{site.url}/dags/growing")
    admin.press("Trigger")
    admin.tick("Unpause it, which also starts 1 queued run")
    cli("dags", "trigger", "growing")
    admin.submit()
    admin.sees("Nothing was changed", "[role=alert]:visible")
    assert site.api("GET", "/dags/growing")["is_paused"]


def test_a_run_that_is_marked_failed_runs_its_teardown(admin, site):
    site.api("POST", "/dags/cluster/dagRuns", {"dag_run_id": "one", "logical_date": None})
    eventually(site.project.trace)
    admin.go(f"{site.url}/dags/cluster/runs/one")
    admin.press("Mark")
    admin.tick("Failed")
    admin.sees("will be marked failed", ".preview")
    admin.sees("1 teardown will still run", ".preview")
    admin.confirm("ends after its teardowns")
    assert (site.wait("cluster", "one"), site.project.trace()) == ("failed", ["working", "torn down"])


def test_a_hung_task_is_marked_while_its_file_is_broken(admin, site, cli):
    for run_id in ("by_cli", "by_console"):
        site.api("POST", "/dags/cluster/dagRuns", {"dag_run_id": run_id, "logical_date": None})
        path = f"/dags/cluster/dagRuns/{run_id}/taskInstances/work"
        eventually(lambda path=path: site.api("GET", path)["state"] == "running")
    site.project.write("def (", "flows.py")
    try:
        eventually(lambda: site.api("GET", "/importErrors")["total_entries"])
        assert cli("tasks", "mark", "cluster", "work", "by_cli", "failed").stdout.startswith("Marked 1")
        admin.go(f"{site.url}/dags/cluster/runs/by_console/tasks/work")
        admin.press("Mark")
        admin.confirm("1 task instance marked success")
    finally:
        site.project.write(FLOWS, "flows.py")
    assert [site.wait("cluster", run_id) for run_id in ("by_cli", "by_console")] == ["failed", "success"]


def test_the_backfill_dialog_counts_the_dags_days_and_leaves_today_alone(admin, site):
    admin.go(f"{site.url}/dags/daily")
    before = datetime.now(UTC)
    admin.press("Backfill")
    end = admin.dialog.locator("[name=end]").input_value()
    assert end in {f"{now - timedelta(1):%F}T23:59" for now in (before, datetime.now(UTC))}
    admin.fill(start=f"{before - timedelta(3):%F}T00:00", end=f"{before + timedelta(1):%F}T00:00")
    admin.tick("Newest first")
    admin.sees("has not ended, so it is left to the schedule", ".preview")
    admin.fill(start="2024-09-01T00:00", end="2024-09-30T00:00")  # The reader is in Tokyo.
    admin.tick("Newest first")
    admin.sees("30 dates will run", ".preview")
    admin.sees("2024-09-01 00:00:00 Sep 1, 09:00 in Asia/Tokyo", ".preview li:first-child")
    admin.confirm("A backfill of 30 dates")
    admin.sees("30 of 30")


def test_pausing_a_dag_stops_its_backfill_and_a_cancel_asks(admin, site):
    body = {"dag_id": "held", "from_date": "2024-01-01", "to_date": "2024-01-05", "max_active_runs": 2}
    assert site.api("POST", "/backfills/dry_run", body)["total_entries"] == 5  # Its days are New York's.
    made = site.api("POST", "/backfills", body)["id"]
    admin.go(f"{site.url}/dags/held/backfills")
    admin.main.get_by_role("switch").click()
    admin.sees(f"The backfill #{made} waits too", "#toast")
    admin.sees("It waits until its DAG is unpaused", "tbody")
    admin.press("Cancel")
    admin.sees("3 dates will not run", "dialog")
    admin.dialog.get_by_role("button", name="Keep it").click()
    assert site.api("GET", f"/backfills/{made}")["completed_at"] is None
    admin.press("Cancel")
    admin.confirm("The backfill is cancelled")


def test_paused_dags_miss_an_asset_event_and_unpausing_by_regex_asks(admin, site, cli):
    [asset] = site.api("GET", "/assets")["assets"]
    admin.go(f"{site.url}/assets/{asset['id']}")
    admin.press("Add an event")
    admin.sees("0 DAGs will run", ".preview")
    admin.sees("rest_b is paused, and will never hear of it", ".preview")

    command = ("dags", "unpause", "--treat-dag-id-as-regex", "rest_.*")
    refused = cli(*command, ok=False).stderr
    assert "rest_late: 3 runs that its schedule calls for (from 2024-01-01" in refused
    assert "Unpause 3 DAGs, which starts 3 runs?" in refused
    assert site.api("GET", "/dags/rest_a")["is_paused"]
    subprocess.run([TIDELOOP, *command], input=b"y\n", check=True, capture_output=True)

    admin.submit()
    admin.sees("2 DAGs will run", ".preview")
    assert site.api("GET", "/assets/events")["total_entries"] == 0
    admin.confirm("is marked as updated")
    eventually(lambda: site.api("GET", "/dags/rest_b/dagRuns")["total_entries"] == 1)
