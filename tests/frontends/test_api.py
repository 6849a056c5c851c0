"""The REST API of a real daemon, driven by Airflow's own client and by hand."""

import json
import re
import socket
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

from support.project import eventually, utc
from support.web import served

FLOWS = """
from airflow.datasets import Dataset
from airflow.models.param import Param
from airflow.sensors.filesystem import FileSensor
ORDERS = Dataset("s3://shop/orders")
with DAG("etl", schedule=None, tags=["a", "b"], doc_md="# Etl", dagrun_timeout=timedelta(hours=1),
         params={"n": Param(2, type="integer", minimum=1)}):
    @task(outlets=[ORDERS])
    def numbers(params, ti):
        print("first line\\nsecond line")
        ti.xcom_push("a/b", {"at": START, "pair": (1, 2)})
        return list(range(params["n"]))
    @task(retries=1, retry_delay=timedelta(0))
    def double(x, ti):
        assert (x, ti.try_number) != (1, 1)
        return 2 * x
    double.expand(x=numbers()) >> BashOperator(task_id="last", bash_command="exit 1")
with DAG("stuck", schedule=None, tags=["a"]):
    FileSensor(task_id="wait", filepath=os.environ["TRACE"] + ".never") >> task(note, task_id="after")("x")
with DAG("daily", schedule="@daily", start_date=START, catchup=False, is_paused_upon_creation=True):
    task(note)("daily")
with DAG("listener", schedule=[ORDERS], start_date=START):
    task(note)("heard")
with DAG("spare", schedule=None):
    @task
    def talk(params):
        for line in range(params.get("lines", 0)):
            print(f"{line:06} " + "é" * 500)
    talk()
with DAG("doomed", schedule=None):
    task(note)("doomed")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    files = {"flows.py": FLOWS, "broken.py": "raise ValueError('no good')"}
    with served(tmp_path_factory.mktemp("api"), files, 6) as site:
        yield site


class Client:
    """All the classes of apache-airflow-client behind one name. It notes which operations were called."""

    def __init__(self, site):
        import airflow_client.client as sdk

        self.sdk, self.called = sdk, set()
        self._link = sdk.ApiClient(sdk.Configuration(host=site.url, access_token=site.token))
        self._apis = [getattr(sdk, name)(self._link) for name in dir(sdk) if name.endswith("Api")]

    def __getattr__(self, name):
        if name[0].isupper():
            return getattr(self.sdk, name)
        self.called.add(name)
        return next(getattr(api, name) for api in self._apis if hasattr(api, name))

    @contextmanager
    def refused(self, status, words):
        with pytest.raises(self.sdk.ApiException) as caught:
            yield
        assert (caught.value.status, words in caught.value.body) == (status, True), caught.value.body

    def close(self):
        self._link.rest_client.pool_manager.clear()


def test_airflows_client_drives_every_path(site):
    client = Client(site)
    try:
        for drive in (dags, runs, instances, repairs, backfills, settings, assets, the_rest):
            drive(client, site)
    finally:
        client.close()
    document = site.call("GET", "/openapi.json").json
    offered = {
        operation["operationId"].partition("_api_v2")[0]
        for path, operations in document["paths"].items()
        for operation in operations.values()
        if path.startswith("/api/v2")
    }
    assert len(offered) > 60
    assert offered - client.called == set()
    references = set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document)))
    assert references <= document["components"]["schemas"].keys()


def dags(c, site):
    def ids(**filters):
        return [dag.dag_id for dag in c.get_dags(**filters).dags]

    assert ids(tags=["a", "b"]) == ["etl", "stuck"]
    assert ids(tags=["a", "b"], tags_match_mode="all") == ["etl"]
    assert ids(paused=True) == ["daily"]
    assert ids(dag_id_pattern="T_C|dai", order_by=["-dag_id"]) == ["stuck", "daily"]
    assert ids(has_asset_schedule=True) == ["listener"]
    page = c.get_dags(limit=2, offset=2)
    assert ([dag.dag_id for dag in page.dags], page.total_entries) == (["etl", "listener"], 6)
    daily = c.get_dag("daily")
    assert (daily.is_paused, daily.is_backfillable, daily.relative_fileloc) == (True, True, "flows.py")
    assert daily.next_dagrun_data_interval_end - daily.next_dagrun_data_interval_start == timedelta(1)
    assert c.patch_dag("doomed", c.DAGPatchBody(is_paused=True), update_mask=["is_paused"]).is_paused
    assert not c.patch_dag("doomed", c.DAGPatchBody(is_paused=False)).is_paused
    details = c.get_dag_details("etl")
    assert (details.doc_md, details.params["n"]["value"], details.timezone) == ("# Etl", 2, "UTC")
    assert c.get_dag_details("listener").asset_expression == {"all": [{"asset": {"uri": "s3://shop/orders"}}]}
    assert [task.task_id for task in c.get_tasks("etl", order_by="-task_id").tasks] == [
        "numbers",
        "last",
        "double",
    ]
    double = c.get_task("etl", "double")
    assert (double.is_mapped, double.retries, double.downstream_task_ids) == (True, 1, ["last"])
    assert 'DAG("etl"' in c.get_dag_source("etl").content
    assert c.get_dag_versions("etl").dag_versions == [c.get_dag_version("etl", 1)]
    assert c.get_dag_tags().tags == ["a", "b"]
    [error] = eventually(lambda: c.get_import_errors().import_errors)
    assert error.filename == "broken.py"
    assert "no good" in c.get_import_error(error.import_error_id).stack_trace
    c.reparse_dag_file(daily.file_token)
    assert c.get_dag("daily").last_parsed_time > daily.last_parsed_time
    with c.refused(404, "Did you mean 'etl'"):
        c.get_dag("etll")


def runs(c, site):
    body = c.TriggerDAGRunPostBody(
        dag_run_id="one", logical_date=utc(2024, 3, 1), conf={"n": 3}, note="hello"
    )
    run = c.trigger_dag_run("etl", body)
    assert (run.conf, run.note, run.triggering_user_name, run.triggered_by) == (
        {"n": 3},
        "hello",
        "admin",
        "rest_api",
    )
    with c.refused(409, "one"):
        c.trigger_dag_run("etl", body)
    with c.refused(400, "param n"):
        c.trigger_dag_run("etl", c.TriggerDAGRunPostBody(logical_date=None, conf={"n": 0}))
    c.called.add("wait_dag_run_until_finished")  # the client leaves the lines of a stream to its caller
    stream = c.wait_dag_run_until_finished_without_preload_content("etl", "one", 0.1, result=["double"])
    assert json.loads(stream.read().splitlines()[-1]) == {"state": "failed", "results": {"double": [0, 2, 4]}}
    interval = {"data_interval_start": utc(2024, 1, 1), "data_interval_end": utc(2024, 2, 1)}
    c.trigger_dag_run(
        "stuck", c.TriggerDAGRunPostBody(dag_run_id="two", logical_date=utc(2024, 3, 2), **interval)
    )
    assert c.get_dag_run("stuck", "two").data_interval_end == utc(2024, 2, 1)
    early = {"logical_date_lt": utc(2024, 4, 1)}
    assert [run.dag_run_id for run in c.get_dag_runs("~", order_by=["-logical_date"], **early).dag_runs] == [
        "two",
        "one",
    ]
    assert [run.dag_id for run in c.get_dag_runs("~", state=["failed"], conf_contains='"n"').dag_runs] == [
        "etl"
    ]
    [stats] = c.get_dag_stats(dag_ids=["etl"]).dags
    assert {each.state: each.count for each in stats.stats} == {
        "queued": 0,
        "running": 0,
        "success": 0,
        "failed": 1,
    }


def instances(c, site):
    one = "etl", "one"
    assert c.get_task_instances(*one).total_entries == 5
    assert [each.task_id for each in c.get_task_instances("etl", "~", state=["failed"]).task_instances] == [
        "last"
    ]
    assert c.get_task_instances("~", "one", operator=["BashOperator"]).total_entries == 1
    assert [each.task_id for each in c.get_task_instances("stuck", "two", state=["none"]).task_instances] == [
        "after"
    ]
    last = c.get_task_instance(*one, "last")
    assert (last.state, last.try_number, last.logical_date) == ("failed", 1, utc(2024, 3, 1))
    assert [each.map_index for each in c.get_mapped_task_instances(*one, "double").task_instances] == [
        0,
        1,
        2,
    ]
    assert c.get_mapped_task_instance(*one, "double", 1).try_number == 2
    with c.refused(404, "is mapped"):
        c.get_task_instance(*one, "double")
    assert [each.state for each in c.get_mapped_task_instance_tries(*one, "double", 1).task_instances][
        1:
    ] == ["success"]
    assert c.get_task_instance_tries(*one, "last").total_entries == 1
    assert c.get_task_instance_try_details(*one, "double", 1, map_index=1).state != "success"
    log = c.get_log(*one, "numbers", 1)
    assert [line.event for line in log.content.actual_instance if "line" in line.event] == [
        "first line",
        "second line",
    ]
    assert log.continuation_token is None
    assert "AssertionError" in str(c.get_log(*one, "double", 1, map_index=1, full_content=True).content)
    assert [entry.key for entry in c.get_xcom_entries(*one, "numbers").xcom_entries] == [
        "a/b",
        "return_value",
    ]
    value = c.get_xcom_entry("etl", "numbers", "one", "a/b").actual_instance.value
    assert value == {"at": "2024-01-01T00:00:00", "pair": [1, 2]}
    [reason] = c.get_task_instance_dependencies("stuck", "two", "after").dependencies
    assert "upstream wait" in reason.reason
    assert c.get_task_instance_dependencies_by_map_index(*one, "double", 0).dependencies == []


def repairs(c, site):
    one = "etl", "one"

    def names(reply):
        return [(each.task_id, each.map_index) for each in reply.task_instances]

    assert names(c.post_clear_task_instances("etl", c.ClearTaskInstancesBody())) == [("last", -1)]
    assert c.get_task_instance(*one, "last").state == "failed"
    fields = {"task_ids": [["double", 2]], "only_failed": False, "include_downstream": True, "dry_run": False}
    cleared = c.post_clear_task_instances(
        "etl", c.ClearTaskInstancesBody.from_dict(fields | {"reset_dag_runs": True})
    )
    assert names(cleared) == [("double", 2), ("last", -1)]
    assert site.wait(*one) == "failed"
    assert c.get_task_instance(*one, "last").try_number == 2
    success = c.PatchTaskInstanceBody(new_state="success", note="by hand")
    assert names(c.patch_task_instance_dry_run(*one, "last", success)) == [("last", -1)]
    assert c.get_task_instance(*one, "last").state == "failed"
    [marked] = c.patch_task_instance(*one, "last", success).task_instances
    assert (marked.state, marked.note, site.wait(*one)) == ("success", "by hand", "success")
    failed = c.PatchTaskInstanceBody(new_state="failed", note="only this")
    [noted] = c.patch_task_instance_by_map_index(
        *one, "double", 0, failed, update_mask=["note"]
    ).task_instances
    assert (noted.state, noted.note) == ("success", "only this")
    # The client cannot parse this reply: by Airflow's schema, a task instance fits both sides of a `oneOf`.
    assert c.clear_dag_run_without_preload_content(*one, c.DAGRunClearBody()).json()["total_entries"] == 5
    assert c.clear_dag_run(*one, c.DAGRunClearBody(dry_run=False)).actual_instance.state in (
        "queued",
        "running",
    )
    assert site.wait(*one) == "failed"
    assert c.patch_dag_run("stuck", "two", c.DAGRunPatchBody(state="failed")).state == "failed"
    c.delete_dag_run("stuck", "two")
    with c.refused(404, "no run 'two'"):
        c.get_dag_run("stuck", "two")
    assert site.finish("doomed", "r") == "success"
    c.delete_dag("doomed")
    assert c.get_dag_runs("doomed").total_entries == 0


def backfills(c, site):
    body = c.BackfillPostBody(
        dag_id="daily", from_date=utc(2024, 1, 1), to_date=utc(2024, 1, 3), run_backwards=True
    )
    assert [each.logical_date.day for each in c.create_backfill_dry_run(body).backfills] == [3, 2, 1]
    first = c.create_backfill(body).id
    assert c.pause_backfill(first).is_paused
    assert not c.unpause_backfill(first).is_paused
    assert c.cancel_backfill(first).completed_at
    with c.refused(409, "cancelled"):
        c.pause_backfill(first)
    body.from_date, body.to_date = utc(2024, 2, 1), utc(2024, 2, 2)
    second = c.create_backfill(body).id
    c.patch_dag("daily", c.DAGPatchBody(is_paused=False))
    eventually(lambda: c.get_backfill(second).completed_at)
    assert c.get_dag_runs("daily", run_type=["backfill"], state=["success"]).total_entries == 2
    assert [each.id for each in c.list_backfills("daily").backfills] == [first, second]


def settings(c, site):
    variable = c.VariableBody(key="team/name", value="blue", description="who")
    assert c.post_variable(variable).value == "blue"
    with c.refused(409, "team/name"):
        c.post_variable(variable)
    c.patch_variable("team/name", c.VariableBody(key="team/name", value={"a": 1}), update_mask=["value"])
    assert (c.get_variable("team/name").value, c.get_variable("team/name").description) == ('{"a": 1}', "who")
    assert c.get_variables(variable_key_pattern="team").total_entries == 1
    c.delete_variable("team/name")
    assert c.get_variables(variable_key_pattern="team").total_entries == 0

    connection = c.ConnectionBody(
        connection_id="db", conn_type="postgres", var_schema="shop", password="hunter22"
    )
    assert c.post_connection(connection).password == "***"
    with c.refused(409, "db"):
        c.post_connection(connection)
    c.patch_connection("db", c.ConnectionBody(connection_id="db", conn_type="postgres", port=5433))
    assert (c.get_connection("db").port, c.get_connection("db").var_schema) == (5433, "shop")
    assert [each.connection_id for each in c.get_connections().connections] == ["db"]
    c.delete_connection("db")
    with c.refused(404, "db"):
        c.get_connection("db")

    assert c.post_pool(c.PoolBody(name="gpu", slots=2, description="cards")).open_slots == 2
    c.patch_pool("gpu", c.PoolPatchBody(slots=3))
    assert (c.get_pool("gpu").slots, c.get_pool("gpu").description) == (3, "cards")
    c.delete_pool("gpu")
    assert [pool.name for pool in c.get_pools().pools] == ["default_pool"]
    with c.refused(400, "default_pool"):
        c.delete_pool("default_pool")


def assets(c, site):
    [asset] = c.get_assets(dag_ids=["etl"]).assets
    assert (asset.uri, asset.scheduled_dags[0].dag_id) == ("s3://shop/orders", "listener")
    event = c.create_asset_event(c.CreateAssetEventsBody(asset_id=asset.id, extra={"rows": 3}))
    assert c.get_asset(asset.id).last_asset_event.id == event.id
    newest, *rest = c.get_asset_events(asset_id=asset.id, order_by=["-timestamp"]).asset_events
    assert (newest.extra, {each.source_task_id for each in rest}) == ({"rows": 3}, {"numbers"})
    assert c.get_asset_events(source_dag_id="etl").total_entries == len(rest)
    eventually(
        lambda: (
            c.get_dag_runs("listener", run_type=["asset_triggered"], run_after_gte=event.timestamp).dag_runs
        )
    )


def the_rest(c, site):
    assert c.get_health().scheduler.status == "healthy"
    assert c.get_version().git_version.startswith("tideloop")
    [entry] = c.get_event_logs(dag_id="etl", event="mark_task").event_logs
    entry = c.get_event_log(entry.event_log_id)
    assert (entry.owner, entry.run_id, entry.task_id) == ("admin", "one", "last")
    assert json.loads(entry.extra) == {"state": "success", "via": "api"}
    assert (
        c.get_event_logs(dag_id="etl", included_events=["clear"]).total_entries == 2
    )  # and none of the dry runs
    assert "hunter22" not in str(c.get_event_logs(limit=100))
    figures = site.call("GET", "/metrics").text.splitlines()
    assert {"tideloop_healthy 1.0", "tideloop_import_errors 1.0"} <= set(figures)
    assert 'tideloop_runs_ended_total{dag_id="etl",state="success"} 1.0' in figures


def test_bad_input_gets_a_status_and_names_its_field(site):
    runs, clear, null = "/dags/spare/dagRuns", "/dags/spare/clearTaskInstances", {"logical_date": None}
    for method, path, body, status, words in [
        ("GET", "/dags?limit=-1", None, 422, "limit"),
        ("GET", "/dags?offset=many", None, 422, "offset"),
        ("GET", f"/dags?offset={10**30}", None, 422, "offset"),
        ("GET", "/dags?order_by=1;drop", None, 400, "order_by"),
        ("GET", "/dags?is_favorite=true", None, 422, "is_favorite"),
        ("GET", f"{runs}?state=green", None, 422, "state"),
        ("GET", f"{runs}?start_date_gte=soon", None, 422, "start_date_gte"),
        ("GET", f"{runs}?run_id_pattern={'x' * 600}", None, 422, "run_id_pattern"),
        ("GET", "/dags/%00/dagRuns", None, 404, "no DAG"),
        ("GET", f"{runs}/nope/taskInstances", None, 404, "nope"),
        ("GET", f"{runs}/nope/wait?interval=0", None, 422, "interval"),
        ("GET", f"{runs}/nope/taskInstances/talk/{10**30}", None, 422, "map_index"),
        ("GET", f"/backfills/{10**30}", None, 422, "backfill_id"),
        ("GET", "/backfills/99", None, 404, "99"),
        ("GET", "/nothing", None, 404, "Not Found"),
        ("PUT", "/dags", None, 405, "Not Allowed"),
        ("POST", runs, {}, 422, "logical_date"),
        ("POST", runs, [], 422, "body"),
        ("POST", runs, "{", 422, "JSON"),
        ("POST", runs, "[" * 100_000, 400, "body"),
        ("POST", runs, b"\xff\xfe\xfd", 400, "body"),
        ("POST", runs, null | {"conf": [1]}, 422, "conf"),
        ("POST", runs, null | {"conf": {"x": float("nan")}}, 400, "conf"),
        ("POST", runs, null | {"confs": {}}, 422, "confs"),
        ("POST", runs, null | {"run_after": "soon"}, 422, "run_after"),
        ("POST", runs, null | {"dag_run_id": "../up"}, 400, "run id"),
        ("POST", runs, null | {"note": "x" * 1001}, 422, "note"),
        ("POST", runs, null | {"data_interval_end": "2024-01-01"}, 422, "data_interval_start"),
        ("POST", runs, {"logical_date": "0001-01-01T00:00:00+14:00"}, 422, "logical_date"),
        ("POST", clear, {"reset_dag_runs": False}, 422, "reset_dag_runs"),
        ("POST", clear, {"task_ids": []}, 422, "task_ids"),
        ("POST", clear, {"task_ids": ["tlak"]}, 404, "Did you mean 'talk'"),
        ("POST", clear, {"dag_run_id": "\ud800"}, 400, "Unicode"),
        ("PATCH", "/dags/spare?update_mask=owners", {"is_paused": True}, 400, "update_mask"),
        ("POST", "/connections", {"connection_id": "c", "conn_type": "t", "extra": "hunter22"}, 422, "extra"),
        ("POST", "/connections", {"connection_id": "c", "password": "hunter22"}, 422, "conn_type"),
        ("POST", "/pools", {"name": "p", "slots": -2}, 422, "slots"),
        ("PUT", "/parseDagFile/..%2Fflows.py", None, 404, "Not Found"),
    ]:
        reply = site.call(method, f"/api/v2{path}", body, **{"Content-Type": "application/json"})
        assert (reply.status, words in reply.text) == (status, True), (path, reply.text[:300])
        assert "hunter22" not in reply.text
    assert site.api("GET", f"{runs}?start_date_gte=2024-01-01T00:00:00+01:00&limit=0")["dag_runs"] == []


def test_a_body_past_the_limit_is_refused_before_it_is_read(site):
    def status(path, headers, body=b""):
        with socket.create_connection(("127.0.0.1", urlsplit(site.url).port)) as link:
            link.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode() + body)
            return int(link.recv(100).split()[1])

    token = f"Authorization: Bearer {site.token}\r\nContent-Type: application/json"
    assert status("/api/v2/variables", f"{token}\r\nContent-Length: {(4 << 20) + 1}") == 413
    assert status("/api/v2/variables", "Content-Length: 1000") == 401
    assert status("/auth/token", "Content-Length: 20000") == 413
    assert status("/auth/token", "Transfer-Encoding: chunked", b"5000\r\n" + b"x" * 0x5000 + b"\r\n") == 413
    chunk = b"%x\r\n%b\r\n" % ((4 << 20) + 1, b" " * ((4 << 20) + 1))
    assert status("/api/v2/variables", f"{token}\r\nTransfer-Encoding: chunked", chunk) == 413


def test_a_long_log_comes_whole_by_every_way(site):
    assert site.finish("spare", "long", conf={"lines": 2500}) == "success"
    path, lines, token = "/dags/spare/dagRuns/long/taskInstances/talk/logs/1", [], "0"
    while token:
        page = site.api("GET", f"{path}?token={token}")
        assert len(page["content"]) < 1100
        lines, token = lines + page["content"], page["continuation_token"]
    assert [line["event"] for line in lines if "é" in line["event"]] == [
        f"{n:06} " + "é" * 500 for n in range(2500)
    ]
    assert site.api("GET", f"{path}?full_content=true")["content"] == lines
    stream = site.call("GET", f"/api/v2{path}", Accept="application/x-ndjson").text
    assert list(map(json.loads, stream.splitlines())) == lines

    page, numbers = "/dags/spare/runs/long/tasks/talk", []
    assert site.call("GET", f"{page}/log.txt").text.splitlines() == [line["event"] for line in lines]
    while page:
        html = site.call("GET", page).text
        numbers[:0] = map(int, re.findall(r"<span>(\d{6}) é{500}\n", html))
        page = (earlier := re.search(r'href="([^"]+)">Earlier', html)) and earlier[1].replace("&amp;", "&")
    assert numbers == list(range(2500))
    assert site.call("GET", "/api/v2" + path.replace("logs/1", "logs/2")).status == 404
