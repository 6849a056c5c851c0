"""Airflow 2's REST API on a real daemon. Where Airflow is installed, each reply is held to its OpenAPI file."""

import re
import subprocess
from ast import literal_eval
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest
import yaml

from support.project import TIDELOOP, eventually
from support.real_airflow import needs_airflow, python_of
from support.web import call, served
from tideloop.engine.web.api.unserved import UNSERVED

FLOWS = """
from airflow.datasets import Dataset
ORDERS = Dataset("s3://shop/orders")
with DAG("etl", schedule=None, tags=["a"], dagrun_timeout=timedelta(hours=1)):
    @task(outlets=[ORDERS])
    def numbers():
        print("it's \\"é\\"")
        return [1, 2]
    @task
    def double(x):
        return 2 * x
    double.expand(x=numbers()) >> BashOperator(task_id="last", bash_command="airflow variables set seen yes; exit 1")
with DAG("hourly", schedule=timedelta(hours=1), start_date=START, catchup=False, is_paused_upon_creation=True):
    task(note)("hourly")
with DAG("listener", schedule=[ORDERS], start_date=START):
    task(note)("heard")
with DAG("both", schedule=[ORDERS, Dataset("s3://shop/stock")], start_date=START):
    task(note, pool="absent")("both")
"""
RUN = "/dags/etl/dagRuns/one"
TASKS = f"{RUN}/taskInstances"
ORDERS = quote("s3://shop/orders", safe="")
DATE = "2024-03-01T00:00:00+00:00"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    files = {"flows.py": FLOWS, "broken.py": "raise ValueError('no good')"}
    with served(tmp_path_factory.mktemp("v1"), files, 4) as site:
        yield site


def airflows_document(major, name):
    root = Path(python_of(major)).parents[1]
    files = [each for each in root.glob(f"lib/*/site-packages/airflow/{name}") if each.is_file()]
    return yaml.load(files[0].read_text(), yaml.CSafeLoader) if files else {"paths": {}}


def operations(document, prefix=""):
    paths = document["paths"].items()
    return {(verb.upper(), prefix + path) for path, each in paths for verb in each if verb != "parameters"}


def unserved():
    return {(method, path) for methods, path in UNSERVED for method in methods.split()}


def allowing_null(schema):
    """Turn OpenAPI 3.0's `nullable` into JSON Schema."""
    if isinstance(schema, list):
        return [allowing_null(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: allowing_null(value) for key, value in schema.items()}
    if "oneOf" in plain:  # Airflow's own replies fit several of their choices.
        plain["anyOf"] = plain.pop("oneOf")
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


class Script:
    """Calls the API with a password, and notes which of Airflow's operations it has called."""

    def __init__(self, site):
        self.site, self.called = site, set()
        self.login = "Basic " + b64encode(f"admin:{site.password}".encode()).decode()
        self.document = airflows_document(2, "api_connexion/openapi/v1.yaml")
        self.components = allowing_null(self.document.get("components"))

    def __call__(self, method, path, body=None, status=None):
        headers = {"Authorization": self.login, "Accept": "application/json"}
        reply = call(method, f"{self.site.url}/api/v1{path}", body, **headers)
        assert reply.status == status if status else reply.status < 300, reply.text
        fitting = [
            template
            for verb, template in operations(self.document)
            if verb == method and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path.partition("?")[0])
        ]
        if fitting:
            template = min(fitting, key=lambda each: each.count("{"))
            self.called.add((method, f"/api/v1{template}"))
            self.check(self.document["paths"][template][method.lower()]["responses"], reply)
        return reply.json if reply.text else None

    def check(self, responses, reply):
        if reply.status >= 400:
            schema = {"$ref": "#/components/schemas/Error"}
        else:
            schema = responses[str(reply.status)].get("content", {}).get("application/json", {}).get("schema")
        if schema:
            jsonschema.Draft7Validator(allowing_null(schema) | {"components": self.components}).validate(
                reply.json
            )


def test_a_script_for_airflow_2_works(site):
    api = Script(site)
    for drive in (dags, runs, datasets, instances, repairs, settings, the_rest):
        drive(api, site)
    assert operations(api.document, "/api/v1") - api.called - unserved() == set()


@needs_airflow(3)
def test_each_operation_of_v2_is_served_or_answers_by_name(site):
    theirs = airflows_document(3, "api_fastapi/core_api/openapi/v2-rest-api-generated.yaml")
    assert operations(theirs) - operations(site.call("GET", "/openapi.json").json) <= unserved()
    assert len(operations(theirs)) > 100


def test_a_viewer_reads_and_changes_nothing(site):
    call_cli = [TIDELOOP, "users", "create", "-u", "vera", "-r", "viewer", "-p", "a long password"]
    subprocess.run(call_cli, env={"TIDELOOP_HOME": site.project.home}, check=True)
    login = {"Authorization": "Basic " + b64encode(b"vera:a long password").decode()}
    site.finish("etl", "seen")
    run = "/dags/etl/dagRuns/seen"
    task = f"{run}/taskInstances/numbers"
    marks = {"actions": [{"action": "update", "entities": [{"dag_run_id": "seen", "state": "success"}]}]}
    for status, method, path, body in [
        *(
            (200, "GET", f"/v1{path}", None)
            for path in ("/dags", "/datasets", "/dagWarnings", f"{task}/logs/1")
        ),
        *((200, "GET", f"/v2{path}", None) for path in ("/assets/aliases", "/jobs", f"{task}/state-store")),
        *((200, "POST", f"/{version}/dags/~/dagRuns/list", {}) for version in ("v1", "v2")),
        *(
            (403, "GET", path, None)
            for path in ("/v1/variables", "/v1/connections", "/v2/plugins", "/v2/config")
        ),
        (403, "PATCH", "/v1/dags?dag_id_pattern=~", {"is_paused": True}),
        (403, "PATCH", f"/v1{run}", {"state": "queued"}),
        (403, "PATCH", "/v2/dags/etl/dagRuns", marks),
        (403, "PATCH", "/v2/variables", {"actions": []}),
        (403, "POST", f"/v2{task}/xcomEntries", {"key": "k", "value": 1}),
        (403, "PUT", f"/v2{task}/state-store/k", {"value": 1}),
        (403, "DELETE", "/v1/dags/both/datasets/queuedEvent", None),
    ]:
        assert call(method, f"{site.url}/api{path}", body, **login).status == status, (method, path)


def dags(api, site):
    assert api("GET", "/dags?tags=a&fields=dag_id,tags")["dags"] == [
        {"dag_id": "etl", "tags": [{"name": "a"}]}
    ]
    hour = {"__type": "TimeDelta", "days": 0, "seconds": 3600, "microseconds": 0}
    assert api("GET", "/dags/hourly")["schedule_interval"] == hour
    assert api("GET", "/dags/etl/details")["dag_run_timeout"] == hour
    assert api("GET", "/dags/both")["schedule_interval"]["value"] == "Dataset"
    expression = api("GET", "/dags/both/details")["dataset_expression"]
    assert expression == {"all": ["s3://shop/orders", "s3://shop/stock"]}
    assert api("PATCH", "/dags?dag_id_pattern=et", {"is_paused": True})["dags"][0]["is_paused"]
    assert not api("PATCH", "/dags/etl?update_mask=is_paused", {"is_paused": False})["is_paused"]
    assert api("GET", "/dags/etl/tasks")["total_entries"] == 3
    assert api("GET", "/dags/etl/tasks/numbers")["downstream_task_ids"] == ["double"]
    token = api("GET", "/dags/etl")["file_token"]
    assert "ORDERS" in api("GET", f"/dagSources/{token}")["content"]
    api("PUT", f"/parseDagFile/{token}")
    [error] = api("GET", "/importErrors")["import_errors"]
    assert "no good" in api("GET", f"/importErrors/{error['import_error_id']}")["stack_trace"]
    assert api("GET", "/dagWarnings")["dag_warnings"][0]["warning_type"] == "non-existent pool"


def runs(api, site):
    run = api("POST", "/dags/etl/dagRuns", {"dag_run_id": "one", "execution_date": DATE, "conf": {"n": 1}})
    assert (run["logical_date"], run["external_trigger"], run["conf"]) == (DATE, True, {"n": 1})
    assert api("POST", "/dags/etl/dagRuns", {"dag_run_id": "one"}, 409)["title"] == "Conflict"
    assert site.wait("etl", "one") == "failed"
    assert api("GET", "/variables/seen")["value"] == "yes"  # A task has set it with `airflow`.
    assert api("GET", f"{RUN}?fields=state") == {"state": "failed"}
    assert (
        api("GET", f"/dags/~/dagRuns?execution_date_lte={quote(DATE)}&order_by=-execution_date")[
            "total_entries"
        ]
        == 1
    )
    batch = {"dag_ids": ["etl"], "states": ["failed"], "execution_date_gte": DATE, "page_limit": 500}
    assert api("POST", "/dags/~/dagRuns/list", batch)["total_entries"] == 1
    assert api("PATCH", f"{RUN}/setNote", {"note": "seen"})["note"] == "seen"
    assert {"state": "failed", "count": 1} in api("GET", "/dagStats?dag_ids=etl,both")["dags"][1]["stats"]


def datasets(api, site):
    def add():
        return api("POST", "/datasets/events", {"dataset_uri": "s3://shop/orders", "extra": {"n": 1}})

    dataset = api("GET", f"/datasets/{ORDERS}")
    assert api("GET", "/datasets?dag_ids=listener,etl")["datasets"] == [dataset]
    assert (
        api("GET", f"/datasets/events?dataset_id={dataset['id']}")["dataset_events"][0]["source_run_id"]
        == "one"
    )
    [run] = eventually(lambda: api("GET", "/dags/listener/dagRuns")["dag_runs"])
    assert run["run_type"] == "dataset_triggered"
    assert (
        api("GET", f"/dags/listener/dagRuns/{quote(run['dag_run_id'])}/upstreamDatasetEvents")[
            "total_entries"
        ]
        == 1
    )
    queue = "/datasets/queuedEvent"
    for path in (f"{queue}/{ORDERS}", f"/dags/both{queue}", f"/dags/both{queue}/{ORDERS}"):
        assert "s3://shop/orders" in str(api("GET", path))
        api("DELETE", path)
        api("GET", path, status=404)
        assert add()["extra"] == {"n": 1}


def instances(api, site):
    assert [each["task_id"] for each in api("GET", f"{TASKS}?state=failed")["task_instances"]] == ["last"]
    batch = {"dag_ids": ["etl"], "task_ids": ["double"], "state": ["success", None]}
    assert api("POST", "/dags/~/dagRuns/~/taskInstances/list", batch)["total_entries"] == 2
    assert api("GET", f"{TASKS}/double/listMapped")["total_entries"] == 2
    for task in (f"{TASKS}/numbers", f"{TASKS}/double/1"):
        assert api("GET", task)["execution_date"] == DATE
        assert api("GET", f"{task}/tries")["task_instances"] == [api("GET", f"{task}/tries/1")]
        assert api("GET", f"{task}/dependencies") == {"dependencies": []}
        assert api("PATCH", f"{task}/setNote", {"note": "fine"})["note"] == "fine"
        assert api("PATCH", task, {"new_state": "failed"})["dag_run_id"] == "one"
        assert api("GET", task)["state"] == "success"
    assert api("GET", f"{TASKS}/numbers/links") == {}
    assert api("GET", f"{TASKS}/numbers/xcomEntries")["xcom_entries"][0]["key"] == "return_value"
    assert api("GET", f"{TASKS}/numbers/xcomEntries/return_value")["value"] == "[1, 2]"
    log = api("GET", f"{TASKS}/numbers/logs/1?full_content=true")
    [(_, text)] = literal_eval(log["content"])
    assert 'it\'s "é"' in text
    assert site.call("GET", f"/api/v1{TASKS}/numbers/logs/1", Accept="*/*").text == text
    rest = api("GET", f"{TASKS}/numbers/logs/1?token={log['continuation_token']}")
    assert literal_eval(rest["content"])[0][1] == ""


def repairs(api, site):
    last = {"task_id": "last", "dag_id": "etl", "dag_run_id": "one", "execution_date": DATE}
    assert api("POST", "/dags/etl/clearTaskInstances", {"include_subdags": True}) == {
        "task_instances": [last]
    }
    refusal = api("POST", "/dags/etl/clearTaskInstances", {"dry_run": False, "reset_dag_runs": False}, 400)
    assert "reset_dag_runs" in refusal["detail"]
    assert len(api("POST", f"{RUN}/clear", {})["task_instances"]) == 4
    mark = {"task_id": "last", "execution_date": DATE, "new_state": "success", "dry_run": False}
    assert api("POST", "/dags/etl/updateTaskInstancesState", mark) == {"task_instances": [last]}
    assert site.wait("etl", "one") == "success"
    assert api("PATCH", RUN, {"state": "failed"})["state"] == "failed"
    api("PATCH", RUN, {"state": "queued"})
    assert site.wait("etl", "one") == "success"
    api("DELETE", RUN)
    api("DELETE", "/dags/hourly")


def settings(api, site):
    for kind, new, change in [
        ("variables", {"key": "x", "value": "1"}, {"key": "x", "value": "2"}),
        ("connections", {"connection_id": "x", "conn_type": "fs", "password": "hunter22"}, {"host": "h"}),
        ("pools", {"name": "x", "slots": 1}, {"name": "x", "slots": 2}),
    ]:
        assert "hunter22" not in str(api("POST", f"/{kind}", new))
        assert api("PATCH", f"/{kind}/x", change).items() >= change.items()
        assert any(each.items() >= change.items() for each in api("GET", f"/{kind}")[kind])
        api("DELETE", f"/{kind}/x")
        api("GET", f"/{kind}/x", status=404)


def the_rest(api, site):
    [entry] = api("GET", "/eventLogs?included_events=delete_run,nothing")["event_logs"]
    assert api("GET", f"/eventLogs/{entry['event_log_id']}")["owner"] == "admin"
    assert api("GET", "/health")["scheduler"]["status"] == "healthy"
    assert api("GET", "/version")["version"].startswith("2.")
    assert api("GET", "/providers")["total_entries"] > 0
    assert api("GET", "/plugins?offset=100")["plugins"] == []
    assert api("GET", "/pools?limit=0")["pools"]
    for path in ("/config", "/config/section/core/option/parallelism"):
        assert "EXPOSE_CONFIG" in api("GET", path, status=403)["detail"]
    assert (
        "disabled"
        in api("POST", "/connections/test", {"connection_id": "c", "conn_type": "fs"}, 403)["detail"]
    )
    assert "tideloop users" in api("GET", "/users", status=501)["detail"]
    assert "limt" in api("GET", "/dags?limt=1", status=400)["detail"]
    stranger = call("GET", f"{site.url}/api/v1/dags")
    assert (stranger.status, stranger.headers["WWW-Authenticate"][:5]) == (401, "Basic")
