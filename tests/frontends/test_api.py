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
MORE = """
from airflow.datasets import Dataset, DatasetAlias
from airflow.utils.task_group import TaskGroup
with DAG("both", schedule=[Dataset("s3://shop/orders"), Dataset("s3://shop/stock")], start_date=START):
    with TaskGroup("load"):
        task(note, task_id="first", pool="absent")("x") >> task(note, task_id="second")("y")
with DAG("aliased", schedule=DatasetAlias("latest"), start_date=START):
    task(note)("aliased")
"""
FOR_AIRFLOW_3 = """
from airflow.sdk import DAG, task
with DAG("third", schedule="@daily", is_paused_upon_creation=True):
    task(print)()
"""
PLUGIN = """
from airflow.plugins_manager import AirflowPlugin
print("loading")
def shout(text):
    return text.upper()
class Shout(AirflowPlugin):
    name = "shout"
    macros = [shout]
"""
OPTIONS = {
    "AIRFLOW__API__EXPOSE_CONFIG": "True",
    "AIRFLOW__CORE__TEST_CONNECTION": "Enabled",
    "AIRFLOW__SMTP__SMTP_PASSWORD": "hunter22",
    "AIRFLOW__OURS__ADDRESS": "https://me:hunter22@example.org",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    files = {"flows.py": FLOWS, "broken.py": "raise ValueError('no good')"}
    with served(tmp_path_factory.mktemp("api"), files, 6, OPTIONS) as site:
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

    def has(self, name):
        return any(hasattr(api, name) for api in self._apis)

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
        for drive in (queues, stored_values, in_bulk, installation):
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
    # Questions to people are driven in test_inbox.py, and the client lacks the operations that are ours alone.
    offered = {name for name in offered if client.has(name) and "hitl" not in name}
    assert len(offered) > 110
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


def queues(c, site):
    def queued():
        return [event.asset_id for event in c.get_dag_asset_queued_events("both").queued_events]

    site.project.write(MORE, "more.py")
    eventually(lambda: c.get_dags(dag_id_pattern="both", paused=False).dags)
    orders, stock = (asset.id for asset in c.get_assets(order_by=["uri"], uri_pattern="shop").assets)
    c.create_asset_event(c.CreateAssetEventsBody(asset_id=orders))
    assert queued() == [orders]
    assert [event.dag_id for event in c.get_asset_queued_events(orders).queued_events] == ["both"]
    assert c.get_dag_asset_queued_event("both", orders).dag_display_name == "both"
    with c.refused(404, "no such queued event"):
        c.delete_dag_asset_queued_events("both", before="2020-01-01T00:00:00Z")
    c.delete_dag_asset_queued_event("both", orders)
    for forget in (
        lambda: c.delete_asset_queued_events(stock),
        lambda: c.delete_dag_asset_queued_events("both"),
    ):
        c.create_asset_event(c.CreateAssetEventsBody(asset_id=stock))
        assert queued() == [stock]
        forget()
        assert queued() == []
    assert c.get_dag_runs("both").total_entries == 0
    heard = c.get_dag_runs("listener").dag_runs[0].dag_run_id
    assert {event.asset_id for event in c.get_upstream_asset_events("listener", heard).asset_events} == {
        orders
    }
    [alias] = c.get_asset_aliases().asset_aliases
    assert c.get_asset_alias(alias.id)["name"] == "latest"
    with c.refused(404, "No DAG has"):
        c.materialize_asset(stock)
    run = c.materialize_asset(orders, c.MaterializeAssetBody(dag_run_id="made"))
    assert (run.dag_id, site.wait("etl", "made")) == ("etl", "failed")


def stored_values(c, site):
    task = {"dag_id": "etl", "dag_run_id": "made", "task_id": "double"}
    new = c.XComCreateBody(key="a/key", value={"password": "swordfish"}, map_index=1)
    shown = c.create_xcom_entry(**task, x_com_create_body=new).value
    assert shown == {"password": "***"}
    with c.refused(409, "already has"):
        c.create_xcom_entry(**task, x_com_create_body=new)
    with c.refused(400, "Send the secret itself"):
        c.update_xcom_entry(
            **task, xcom_key="a/key", x_com_update_body=c.XComUpdateBody(value=shown, map_index=1)
        )
    edit = c.XComUpdateBody(value=[1], map_index=1)
    assert c.update_xcom_entry(**task, xcom_key="a/key", x_com_update_body=edit).value == [1]
    c.delete_xcom_entry(**task, xcom_key="a/key", map_index=1)
    with c.refused(404, "no XCom"):
        c.delete_xcom_entry(**task, xcom_key="a/key", map_index=1)

    task["map_index"] = 0
    for key in "abc":
        c.set_task_state_store(**task, key=key, task_state_store_body={"value": 1})
    site.api(
        "PUT", f"{MADE}/double/state-store/b?map_index=0", {"value": 1, "expires_at": "2999-01-01T00:00:00Z"}
    )
    c.patch_task_state_store(**task, key="b", task_state_store_patch_body={"value": {"job": 7}})
    kept = c.get_task_state_store(**task, key="b")
    assert (kept.value, kept.expires_at) == ({"job": 7}, utc(2999, 1, 1))
    c.delete_task_state_store(**task, key="a")
    assert [each.key for each in c.list_task_state_store(**task).task_state_store] == ["b", "c"]
    c.clear_task_state_store("etl", "made", "double", all_map_indices=True)
    assert c.list_task_state_store(**task).total_entries == 0

    asset = c.get_assets(uri_pattern="orders").assets[0].id
    for key in "ab":
        c.set_asset_state_store(asset_id=asset, key=key, asset_state_store_body={"value": key})
    c.delete_asset_state_store(asset_id=asset, key="a")
    assert c.get_asset_state_store(asset_id=asset, key="b").value == "b"
    c.clear_asset_state_store(asset)
    assert c.list_asset_state_store(asset).total_entries == 0


MADE = "/dags/etl/dagRuns/made/taskInstances"


def in_bulk(c, site):
    def act(method, model, *actions, **path):
        body = model.from_dict({"actions": list(actions)})
        reply = method(*path.values(), body).to_dict()
        return {
            name: each["success"] + [e["status_code"] for e in each["errors"]]
            for name, each in reply.items()
            if each
        }

    def create(*entities, **more):
        return {"action": "create", "entities": list(entities)} | more

    def update(*entities):
        return {"action": "update", "entities": list(entities)}

    for method, model, path, one, two, change in [
        (
            c.bulk_variables,
            c.BulkBodyVariableBody,
            "variables",
            {"key": "1", "value": "a"},
            {"key": "2", "value": "b"},
            {"value": "c"},
        ),
        (
            c.bulk_pools,
            c.BulkBodyPoolBody,
            "pools",
            {"name": "1", "slots": 1},
            {"name": "2", "slots": 2},
            {"slots": 3},
        ),
        (
            c.bulk_connections,
            c.BulkBodyConnectionBody,
            "connections",
            {"connection_id": "1", "conn_type": "fs"},
            {"connection_id": "2", "conn_type": "fs"},
            {"host": "h"},
        ),
    ]:
        assert act(method, model, create(one), create(one, two)) == {"create": ["1", 409]}
        assert act(method, model, update(one | change, two)) == {"update": [404]}
        done = act(method, model, create(one, two, action_on_existence="skip"), update(one | change))
        assert done == {"create": ["2"], "update": ["1"]}
        assert site.api("GET", f"/{path}/1").items() >= change.items()
        delete = {"action": "delete", "entities": ["1", two, "3"], "action_on_non_existence": "skip"}
        assert site.api("PATCH", f"/{path}", {"actions": [delete]})["delete"]["success"] == ["1", "2"]

    marks = update({"task_id": "last", "new_state": "success", "note": "by hand"})
    done = act(c.bulk_task_instances, c.BulkBodyBulkTaskInstanceBody, marks, dag="etl", run="made")
    assert (done, site.wait("etl", "made")) == ({"update": ["etl.made.last[-1]"]}, "success")
    body = c.TaskInstancesBatchBody(dag_run_ids=["made"], task_ids=["last", "numbers"], state=["success"])
    assert {each.note for each in c.get_task_instances_batch("~", "~", body).task_instances} == {
        None,
        "by hand",
    }
    mapped = {"dag_id": "etl", "dag_run_id": "made", "task_id": "double", "map_index": 1}
    assert c.get_mapped_task_instance_try_details(**mapped, task_try_number=1).try_number == 1
    failing = c.PatchTaskInstanceBody(new_state="failed")
    assert (
        c.patch_task_instance_dry_run_by_map_index(**mapped, patch_task_instance_body=failing).total_entries
        == 1
    )

    clear = {"dag_runs": [{"dag_id": "etl", "dag_run_id": "made"}]}
    assert site.api("POST", "/dags/~/clearDagRuns", clear)["total_entries"] == 4
    c.clear_dag_runs("~", c.BulkDAGRunClearBody.from_dict(clear | {"dry_run": False}))
    assert site.wait("etl", "made") == "failed"
    batch = c.DAGRunsBatchBody(dag_ids=["etl"], states=["failed"], order_by="-id", page_limit=1)
    assert [run.dag_run_id for run in c.get_list_dag_runs_batch("~", batch).dag_runs] == ["made"]
    run = {"dag_id": "etl", "dag_run_id": "made"}
    actions = update(run | {"state": "success"}), {"action": "delete", "entities": [run]}, create(run)
    done = site.api("PATCH", "/dags/~/dagRuns", {"actions": actions})
    assert (done["update"]["success"], done["delete"]["success"]) == (["etl.made"], ["etl.made"])
    assert done["create"]["errors"][0]["status_code"] == 405
    assert act(c.bulk_dag_runs, c.BulkBodyBulkDAGRunBody, update(run), dag="etl") == {"update": [404]}

    site.api("POST", "/dags/both/dagRuns", {"dag_run_id": "grouped", "logical_date": None})
    group = "both", "grouped", "load", c.PatchTaskInstanceBody(new_state="skipped")
    assert c.patch_task_group_instances_dry_run(*group).total_entries == 2
    assert [each.state for each in c.patch_task_group_instances(*group).task_instances] == ["skipped"] * 2
    paused = c.patch_dags(c.DAGPatchBody(is_paused=True), dag_id_pattern="both|aliased", limit=1).dags
    assert [(dag.dag_id, dag.is_paused) for dag in paused] == [("aliased", True)]
    assert c.get_dag("both").is_paused


def installation(c, site):
    assert c.get_extra_links("both", "grouped", "load.first").extra_links == {}
    folder = site.project.home / "plugins"
    folder.mkdir(exist_ok=True)
    (folder / "shout.py").write_text(PLUGIN)
    (folder / "torn.py").write_text("class AirflowPlugin(")
    [plugin] = [each for each in c.get_plugins().plugins if each.source == "shout.py"]
    assert (plugin.name, plugin.macros) == ("shout", ["shout"])
    assert c.import_errors().import_errors[0].source == "torn.py"
    assert "apache-airflow-providers-sqlite" in [each.package_name for each in c.get_providers().providers]
    text = c.get_config().to_json()
    assert ("example.org" in text, "hunter22" in text) == (True, False)
    [section] = c.get_config_value("core", "test_connection").sections
    assert section.options[0].value.actual_instance == "Enabled"
    assert [job.job_type for job in c.get_jobs(job_type="SchedulerJob", is_alive=True).jobs] == [
        "SchedulerJob"
    ]
    assert [(each.dag_id, "absent" in each.message) for each in c.list_dag_warnings().dag_warnings] == [
        ("both", True)
    ]
    tried = c.ConnectionBody(
        connection_id="new", conn_type="sqlite", host=str(site.project.root / "tried.db")
    )
    assert c.test_connection(tried).status
    reply = site.call("POST", "/api/v2/dags/etl/favorite")
    assert (reply.status, "does not serve POST /api/v2/dags/{dag_id}/favorite" in reply.text) == (501, True)


def test_the_interval_of_a_triggered_run_is_that_of_its_logical_date(site):
    site.project.write(FOR_AIRFLOW_3, "third.py", prelude="")
    run = site.api("POST", "/dags/third/dagRuns", {"logical_date": "2024-03-01T00:00:00Z"})
    assert run["data_interval_start"] == run["data_interval_end"] == "2024-03-01T00:00:00Z"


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
        ("PATCH", "/dags?tags=a", {"is_paused": True}, 422, "dag_id_pattern"),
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
