"""Answers, signals and extra links, through a daemon's REST API, CLI and console."""

import pytest

from support.project import eventually, needs
from support.web import served

FLOW = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, BaseOperator, BaseOperatorLink, Param
from tideloop.sensors import SignalSensor

def send_link(context):
    note(HITLOperator.generate_link_to_ui_from_context(context=context, options=["Reject"], params_input={"n": 7}))

with DAG("pay"):
    form = {"n": Param(1, type="integer", maximum=9), "password": "hunter22"}
    subject = "Pay <b>{{ run_id }}</b>?"
    ApprovalOperator(task_id="ok", subject=subject, body="**Sure**", params=form, notifiers=send_link)

with DAG("others"):
    HITLOperator(task_id="pick", subject="?", options=["a"], assigned_users={"id": "ann", "name": "Ann"})
    SignalSensor(task_id="paid")
    SignalSensor(task_id="sent")

class Job(BaseOperatorLink):
    name = "Job"
    def get_link(self, operator, *, ti_key):
        from airflow.sdk.execution_time.xcom import XCom
        return "https://jobs.example.com/" + XCom.get_value(ti_key=ti_key, key="job")

class Script(BaseOperatorLink):
    name = "Script"
    def get_link(self, operator, *, ti_key):
        return " JavaScript:alert(1)"

class Submit(BaseOperator):
    operator_extra_links = (Job(), Script())
    def execute(self, context):
        context["ti"].xcom_push("job", f"try{context['ti'].try_number}")
        assert context["ti"].try_number > 1

with DAG("linked"):
    Submit(task_id="submit", retries=1, retry_delay=timedelta(0))
    EmptyOperator(task_id="empty")
    BashOperator(task_id="bash", bash_command="true")
    TriggerDagRunOperator(task_id="start", trigger_dag_id="child", trigger_run_id="made")

with DAG("child"):
    EmptyOperator(task_id="t")
"""
PLUGIN = """
from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import BaseOperatorLink

class Wiki(BaseOperatorLink):
    name = "Wiki"
    def get_link(self, operator, *, ti_key):
        return f"https://wiki.example.com/{ti_key.task_id}"

class Shell(Wiki):
    name = "Shell"
    operators = [BashOperator]

class Links(AirflowPlugin):
    name = "links"
    global_operator_extra_links = [Wiki()]
    operator_extra_links = [Shell()]
"""
PACKAGE = """
from airflow.plugins_manager import AirflowPlugin
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import BaseOperatorLink

class Help(BaseOperatorLink):
    name = "Help"
    operators = [TriggerDagRunOperator]
    def get_link(self, operator, *, ti_key):
        return "mailto:help@example.com"

class Desk(AirflowPlugin):
    name = "desk"
    operator_extra_links = [Help(), object()]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "desk.py").write_text(PACKAGE)
    (packages / "desk-1.dist-info").mkdir()
    (packages / "desk-1.dist-info/entry_points.txt").write_text("[airflow.plugins]\ndesk = desk:Desk\n")
    files = {"flow.py": FLOW, "../plugins/links.py": PLUGIN}
    with served(tmp_path_factory.mktemp("inbox"), files, 4, {"PYTHONPATH": str(packages)}) as site:
        yield site


def waiting(site, dag_id, run_id, count=1):
    """Start a run, and return the path of its task instances once they wait."""
    site.api("POST", f"/dags/{dag_id}/dagRuns", {"dag_run_id": run_id, "logical_date": None})
    path = f"/dags/{dag_id}/dagRuns/{run_id}/taskInstances"
    eventually(lambda: site.api("GET", f"{path}?state=awaiting_input")["total_entries"] == count)
    return path


def test_airflows_paths_answer_once(site):
    from airflow_client.client import HITLDetailCollection, HITLDetailHistory, HITLDetailResponse

    tasks = waiting(site, "pay", "rest")
    path = f"{tasks}/ok/-1/hitlDetails"
    listed = site.api("GET", "/dags/~/dagRuns/~/hitlDetails?response_received=false&subject_search=rest")
    [detail] = HITLDetailCollection.from_dict(listed).hitl_details
    assert (detail.options, detail.task_instance.state) == (["Approve", "Reject"], "awaiting_input")
    assert detail.params["password"]["value"] == "***"

    def patch(**body):
        return site.call("PATCH", f"/api/v2{path}", body)

    assert patch(chosen_options=[]).status == 422
    assert patch(chosen_options=["Yes"]).status == 400
    assert patch(chosen_options=["Approve"], params_input={"n": 10}).status == 400
    reply = HITLDetailResponse.from_dict(patch(chosen_options=["Approve"], params_input={"n": 2}).json)
    assert (reply.responded_by.name, reply.params_input) == ("admin", {"n": 2, "password": "***"})
    assert patch(chosen_options=["Reject"]).status == 409
    assert site.wait("pay", "rest") == "success"

    site.api(
        "POST", "/dags/pay/clearTaskInstances", {"dry_run": False, "only_failed": False, "dag_run_id": "rest"}
    )
    eventually(lambda: site.call("GET", f"/api/v2{path}").status == 200)
    assert not site.api("GET", path)["response_received"]
    assert HITLDetailHistory.from_dict(site.api("GET", f"{path}/tries/1")).chosen_options == ["Approve"]
    assert patch(chosen_options=["Reject"]).status == 200


def test_the_cli_answers_and_signals(site, monkeypatch):
    monkeypatch.setenv("TIDELOOP_HOME", str(site.project.home))
    tasks = waiting(site, "others", "cli", 3)
    assert site.call("PATCH", f"/api/v2{tasks}/pick/-1/hitlDetails", {"chosen_options": ["a"]}).status == 403
    [row] = site.project.rows("tasks", "inbox", "others")
    assert (row["task_id"], row["assigned_users"]) == ("pick", ["ann"])
    site.project.cli("tasks", "respond", "others", "pick", "cli", "a", "--user", "ann")
    site.project.cli("tasks", "signal", "others", "paid", "cli", "--payload", "[1]")
    site.api("POST", f"{tasks}/sent/signal", {"payload": "by post"})
    assert site.wait("others", "cli") == "success"
    values = [
        site.api("GET", f"{tasks}/{name}/xcomEntries/return_value")["value"] for name in ("paid", "sent")
    ]
    assert values == [[1], "by post"]
    events = [each["event"] for each in site.api("GET", "/eventLogs?dag_id=others")["event_logs"]]
    assert sorted(events) == ["respond", "signal", "signal", "trigger"]


def test_extra_links_are_those_of_each_try(site):
    assert site.finish("linked", "a") == "success"
    tasks = "/dags/linked/dagRuns/a/taskInstances"

    def links(task_id, query=""):
        return site.api("GET", f"{tasks}/{task_id}/links{query}")["extra_links"]

    wiki = "https://wiki.example.com/"
    assert links("submit") == {
        "Job": "https://jobs.example.com/try2",
        "Script": None,
        "Wiki": f"{wiki}submit",
    }
    assert links("submit", "?try_number=1")["Job"].endswith("try1")
    assert links("empty") == {"Wiki": f"{wiki}empty"}
    assert links("bash") == {"Shell": f"{wiki}bash", "Wiki": f"{wiki}bash"}
    assert links("start")["Help"] == "mailto:help@example.com"
    assert links("start")["Triggered DAG"].endswith("/dags/child/runs/made")
    assert site.api("GET", f"{tasks}/submit/xcomEntries/_link_Job")["value"].endswith("try2")
    assert site.api("GET", "/dags/linked/tasks/bash")["extra_links"] == ["Shell", "Wiki"]
    page = site.call("GET", "/dags/linked/runs/a/tasks/submit").text
    assert 'href="https://jobs.example.com/try2"' in page
    assert "alert(1)" not in page


@needs("chromium")
def test_a_link_fills_in_the_form_and_the_inbox_empties(site, admin):
    tasks = waiting(site, "pay", "console")
    admin.page.get_by_role("link", name="Inbox").click()
    admin.sees("Pay <b>console</b>?")
    [link] = [line for line in site.project.trace() if "/console/" in line]
    admin.go(site.url + link[link.index("/dags/") :])
    admin.sees("Sure", "article strong")
    admin.press("Answer")
    admin.expect(admin.dialog.get_by_label("Reject")).to_be_checked()
    admin.expect(admin.dialog.locator("[name='param.n']")).to_have_value("7")
    admin.dialog.locator("[name='param.n']").fill("70")
    admin.submit()
    admin.sees("greater than the maximum", "dialog")
    admin.dialog.locator("[name='param.n']").fill("8")
    admin.confirm("answered with Reject")
    assert site.wait("pay", "console") == "success"
    assert site.api("GET", f"{tasks}/ok/-1/hitlDetails")["params_input"]["n"] == 8
    admin.go(f"{site.url}/inbox")
    admin.sees("Nothing waits for a person")
    admin.page.get_by_role("link", name="Answered").click()
    admin.sees("Pay <b>console</b>?")


def test_what_was_acknowledged_outlives_a_killed_daemon(project):
    project.write("""
        from airflow.providers.standard.operators.hitl import ApprovalOperator
        with DAG("pay", schedule="@once", start_date=START, params={"of_the_dag": 1}):
            ApprovalOperator(task_id="ok", subject="?", params={"n": 1}, notifiers=lambda _: note("asked"))
    """)
    daemon = project.serve("--unpause")
    [asked] = eventually(lambda: project.trace() and project.rows("tasks", "inbox"))
    daemon.kill()
    daemon.wait()
    assert asked["params"] == {"n": 1}
    project.cli("tasks", "respond", "pay", "ok", asked["run_id"], "Approve")
    project.catch_up()
    [task] = project.rows("tasks", "states-for-dag-run", "pay", asked["run_id"])
    assert (task["state"], task["try_number"]) == ("success", 1)
