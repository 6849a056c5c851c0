"""The console and the REST API show what ran, whatever the code and the Variables are today."""

import os

import pytest

from support.project import eventually
from support.store import sql
from support.web import served

COMMIT = "c0ffee" + "0" * 34
DEPLOY = """
    with DAG("deploy", schedule=None):
        ship = BashOperator(task_id="ship", bash_command="echo target={{ var.value.target }} {{ var.value.api_token }}")
        check = BashOperator(task_id="check_old", bash_command="exit 1  # <b>")
        ship >> check >> BashOperator(task_id="after", bash_command="echo {{ var.value.target }}")
"""
OTHERS = """
    with DAG("dated", schedule=None):
        BashOperator(task_id="t", bash_command="exit {{ dag_run.conf.get('code', 0) }}")
    with DAG("pooled", schedule=None):
        @task(pool="narrow")
        def each(number):
            wait_for("room")
        each.expand(number=[1, 2, 3])
"""
RUN = "/dags/deploy/dagRuns/old"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A DAG that failed once, and whose file and Variable have been changed since."""
    folder = tmp_path_factory.mktemp("record")
    (folder / ".git").mkdir()
    (folder / ".git" / "HEAD").write_text(f"{COMMIT}\n")
    with served(folder, {"deploy.py": DEPLOY, "others.py": OTHERS}, 3) as site:
        site.api("POST", "/variables", {"key": "target", "value": "prod"})
        site.api("POST", "/variables", {"key": "api_token", "value": "hunter22"})
        assert site.finish("deploy", "old") == "failed"
        site.api("PATCH", "/variables/target", {"key": "target", "value": "staging"})
        site.project.write(DEPLOY.replace("check_old", "check_new").replace("exit 1", "exit 0"), "deploy.py")
        eventually(lambda: site.api("GET", "/dags/deploy/dagVersions")["total_entries"] == 2)
        assert site.finish("deploy", "new") == "success"
        yield site


def test_the_api_gives_each_try_and_each_version(site):
    ship = site.api("GET", f"{RUN}/taskInstances/ship")
    assert ship["rendered_fields"] == {"bash_command": "echo target=prod ***", "env": None, "cwd": None}
    assert (ship["hostname"], ship["dag_version"]["version_number"]) == (os.uname().nodename, 1)
    assert ship["pid"] > 0
    assert site.api("GET", f"{RUN}/taskInstances/ship/tries/1") == ship
    listed = {each["task_id"]: each for each in site.api("GET", f"{RUN}/taskInstances")["task_instances"]}
    assert listed["ship"] == ship
    assert listed["check_old"]["operator"] == "BashOperator"
    assert (listed["after"]["rendered_fields"], listed["after"]["pid"]) == ({}, None)

    new, old = site.api("GET", "/dags/deploy/dagVersions?order_by=-version_number")["dag_versions"]
    assert (old["version_number"], old["bundle_version"]) == (1, COMMIT)
    assert site.api("GET", RUN)["dag_versions"] == [old] == [site.api("GET", "/dags/deploy/dagVersions/1")]
    assert site.api("GET", "/dags/deploy/details")["latest_dag_version"] == new
    assert site.api("GET", "/dags/~/dagVersions?version_number=1")["total_entries"] == 3
    assert "check_old" in site.api("GET", "/dagSources/deploy?version_number=1")["content"]
    assert site.api("GET", "/dagSources/deploy")["version_number"] == 2
    assert [
        run["dag_run_id"] for run in site.api("GET", "/dags/deploy/dagRuns?dag_version=1")["dag_runs"]
    ] == ["old"]
    assert site.api("GET", "/dags/deploy/dagRuns/~/taskInstances?version_number=1")["total_entries"] == 3
    for path in ("/dags/deploy/dagVersions/3", f"/dagSources/deploy?version_number={2**70}"):
        assert site.call("GET", f"/api/v2{path}").status == 404


def test_rendered_fields_are_those_that_ran_or_are_called_a_preview(site, admin):
    admin.go(f"{site.url}/dags/deploy/runs/old/tasks/ship/rendered")
    admin.sees("echo target=prod ***")
    admin.sees("This is what try 1 ran with.")
    admin.follow("Preview today's code")
    admin.sees("echo target=staging ***")
    admin.sees("This is a preview", "#origin")
    admin.follow("Details")
    admin.sees(os.uname().nodename, "table")
    admin.sees(str(site.api("GET", f"{RUN}/taskInstances/ship")["pid"]), "table")
    admin.go(f"{site.url}/dags/deploy/runs/old/tasks/after/rendered")
    admin.sees("This is a preview", "#origin")


def test_an_old_run_is_drawn_with_its_own_tasks_and_code(site, admin):
    page, expect = admin.page, admin.expect
    admin.go(f"{site.url}/dags/deploy")
    expect(page.locator('#grid [data-name="check_old"] .failed')).to_have_count(1)
    expect(page.locator('#grid [data-name="check_new"] .success')).to_have_count(1)
    admin.go(f"{site.url}/dags/deploy/runs/old")
    admin.follow("Graph")
    admin.sees("check_old", "#graph .node.failed")
    expect(page.locator("#graph .node")).to_have_count(3)
    expect(page.locator("#graph .edge")).to_have_count(2)
    admin.follow("Today's graph")
    admin.sees("check_new", "#graph")
    page.go_back()
    admin.sees("check_old", "#graph")
    admin.follow("Code")
    admin.sees("check_old", ".source")
    admin.sees(COMMIT[:12])
    admin.follow("See what changed")
    admin.sees("ship → check_new", "#summary")
    admin.sees('"check_old", bash_command="exit 1  # <b>")', "#diff .gone")
    page.get_by_label("The old version").select_option("2")
    admin.sees("The text of the file is the same.")
    admin.follow("Versions")
    admin.follow("Version 2")
    admin.sees("check_new", ".source")


def test_a_run_from_before_versions_says_so(site, admin):
    assert site.finish("deploy", "ancient") == "success"
    for change in (
        "UPDATE task SET version = NULL, leader = NULL WHERE run = ({})",
        "DELETE FROM try_record WHERE run = ({})",
        "UPDATE run SET first_version = NULL, version = NULL WHERE key = ({})",
    ):
        sql(site.project.home / "tideloop.db", change.format("SELECT key FROM run WHERE run_id = 'ancient'"))
    assert site.api("GET", "/dags/deploy/dagRuns/ancient")["dag_versions"] == []
    admin.go(f"{site.url}/dags/deploy/runs/ancient")
    admin.sees("Not recorded")
    for tab in ("Graph", "Code"):
        admin.follow(tab)
        admin.sees("No version was recorded for this run")
    admin.go(f"{site.url}/dags/deploy/runs/ancient/tasks/ship/rendered")
    admin.sees("No fields are on record for try 1.")


def test_failed_finds_a_run_that_has_just_failed_whatever_its_date(site, admin):
    assert site.finish("dated", "later", logical_date="2024-03-01T00:00:00Z") == "success"
    assert site.finish("dated", "earlier", logical_date="2024-02-01T00:00:00Z", conf={"code": 3}) == "failed"
    admin.go(f"{site.url}/?show=failed")
    admin.sees("dated", "table")
    admin.expect(admin.page.locator('a.failure[href*="/runs/earlier"]')).to_have_count(1)
    assert site.finish("dated", "next", logical_date="2024-01-01T00:00:00Z") == "success"
    admin.expect(admin.main).not_to_contain_text("dated")


def test_mapped_instances_behind_a_pool_count_as_scheduled_and_say_why(site, admin):
    site.api("POST", "/pools", {"name": "narrow", "slots": 1})
    site.api("POST", "/dags/pooled/dagRuns", {"dag_run_id": "r", "logical_date": None})
    admin.go(f"{site.url}/dags/pooled/runs/r/tasks/each")
    admin.sees("waits for room in the pool narrow", "#standing")
    admin.follow("Scheduled 2")
    admin.expect(admin.page.locator("tbody tr")).to_have_count(2)
    site.project.allow("room")
    assert site.wait("pooled", "r") == "success"
    admin.go(f"{site.url}/dags/pooled/durations")
    admin.expect(admin.page.locator(".plots .bars .success")).to_have_count(1)
