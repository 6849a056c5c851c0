"""Call a daemon through apache-airflow-client 2, which checks each reply. Print as JSON the calls that fail."""

import json
import sys
import time
from datetime import UTC, datetime

import airflow_client.client as sdk
from airflow_client.client import apis
from airflow_client.client import models as m

url, password = sys.argv[1:]
link = sdk.ApiClient(sdk.Configuration(host=f"{url}/api/v1", username="admin", password=password))
groups = [getattr(apis, name)(link) for name in dir(apis) if name.endswith("Api")]
methods = {name: getattr(each, name) for each in groups for name in vars(type(each)) if name[0] != "_"}
tried, failed = set(), {}


def call(name, *arguments, **options):
    tried.add(name)
    try:
        return methods[name](*arguments, **options)
    except Exception as error:
        failed[name] = str(error)


def run_once(run_id, **fields):
    call("post_dag_run", "etl", m.DAGRun(dag_run_id=run_id, **fields))
    while str(call("get_dag_run", "etl", run_id).state) != "success":
        time.sleep(0.05)
    return "etl", run_id


for name in """dags import_errors dag_warnings datasets dataset_events variables connections pools event_logs
               providers plugins health version config""".split():  # noqa: SIM905
    call(f"get_{name}")
call("get_value", "core", "parallelism")
call("get_dag_stats", "etl")
token = call("get_dag", "etl").file_token
call("get_dag_source", token)
call("reparse_dag_file", token)
for dag_id in ("etl", "daily", "both"):
    call("get_dag_details", dag_id)
call("get_tasks", "etl")
call("get_task", "etl", "numbers")
call("get_import_error", call("get_import_errors").import_errors[0].import_error_id)
call("patch_dag", "etl", m.DAG(is_paused=False), update_mask=["is_paused"])
call("patch_dags", "etl", m.DAG(is_paused=False))

run = run_once("two", logical_date=datetime(2024, 3, 1, tzinfo=UTC), conf={"n": 1})
call("get_dag_runs", "etl", state=["success"], order_by="-execution_date")
call("get_dag_runs_batch", m.ListDagRunsForm(dag_ids=["etl"]))
call("set_dag_run_note", *run, m.SetDagRunNote(note="seen"))
call("get_upstream_dataset_events", *run)
call("get_task_instances", *run)
call("get_task_instances_batch", m.ListTaskInstanceForm(dag_ids=["etl"]))
call("get_mapped_task_instances", *run, "double")
for word, task in (("task_instance", (*run, "numbers")), ("mapped_task_instance", (*run, "double", 1))):
    call(f"get_{word}", *task)
    call(f"get_{word}_dependencies", *task)
    call(f"get_{word}_tries", *task)
    call(f"get_{word}_try_details", *task, 1)
    call(f"set_{word}_note", *task, m.SetTaskInstanceNote(note="fine"))
    change = m.UpdateTaskInstance(new_state=m.UpdateTaskState("failed"))
    call(f"patch_{word}", *task, update_task_instance=change)
call("get_extra_links", *run, "numbers")
call("get_log", *run, "numbers", 1)
call("get_xcom_entries", *run, "numbers")
call("get_xcom_entry", *run, "numbers", "return_value")
call("post_clear_task_instances", "etl", m.ClearTaskInstances(only_failed=False))
mark = m.UpdateTaskInstancesState(task_id="numbers", dag_run_id="two", new_state=m.UpdateTaskState("failed"))
call("post_set_task_instances_state", "etl", mark)
call("clear_dag_run", *run, m.ClearDagRun(dry_run=True))
call("update_dag_run_state", *run, m.UpdateDagRunState(state="failed"))
call("delete_dag_run", *run)

uri = "s3://shop/orders"
call("get_dataset", uri)
for name, arguments in [
    ("dataset_queued_events", [uri]),
    ("dag_dataset_queued_events", ["both"]),
    ("dag_dataset_queued_event", ["both", uri]),
]:
    call("create_dataset_event", m.CreateDatasetEvent(dataset_uri=uri))
    call(f"get_{name}", *arguments)
    call(f"delete_{name}", *arguments)

for kind, post, body in [
    ("variable", "post_variables", m.Variable(key="x", value="1")),
    ("connection", "post_connection", m.Connection(connection_id="x", conn_type="fs", password="secret")),
    ("pool", "post_pool", m.Pool(name="x", slots=1)),
]:
    call(post, body)
    call(f"patch_{kind}", "x", body)
    call(f"get_{kind}", "x")
    call(f"get_{kind}s")
    call(f"delete_{kind}", "x")
call("test_connection", m.Connection(connection_id="t", conn_type="sqlite", host=":memory:"))
call("get_event_log", call("get_event_logs").event_logs[0].event_log_id)
call("delete_dag", "aliased")
print(json.dumps({"count": len(tried), "failed": failed, "untried": sorted(methods.keys() - tried)}))
