"""OpenLineage through the real provider, OpenTelemetry traces and StatsD, each against a receiver on loopback."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import entry_points

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from support.databases import free_port
from support.project import finish, soon
from tideloop.engine.model.errors import AirflowConfigException

TIMED = """
from airflow.stats import Stats
with DAG("timed", schedule=None):
    @task
    def work():
        from opentelemetry import trace
        with trace.get_tracer("mine").start_as_current_span("step"), Stats.timer("own.time"):
            Stats.incr("own.rows", 3)
            Stats.incr("hidden.rows")
    @task
    async def fails(): raise ValueError
    work() >> fails()
"""
LINEAGE = """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, Asset, task
with DAG("shop", schedule=None, tags=["sales"]):
    lake = "postgres://lake:5432/raw/public"
    @task(inlets=[Asset(f"{lake}/orders")], outlets=[Asset(f"{lake}/out")])
    def export():
        pass
    sql = "INSERT INTO totals SELECT sum(amount) FROM orders /* {{ conn.db.password }} */"
    SQLExecuteQueryOperator(task_id="total", conn_id="db", sql=sql)
    export()
with DAG("after", schedule=[Asset("postgres://lake:5432/raw/public/out")]):
    @task
    async def fails(): raise ValueError("no good")
    fails()
"""


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def configure(project, statsd_port, traces_port):
    project.home.mkdir()
    (project.home / "airflow.cfg").write_text(
        f"[metrics]\nstatsd_on = True\nstatsd_host = 127.0.0.1\nstatsd_port = {statsd_port}\n"
        "metrics_block_list = ^hidden\n"
        f"[traces]\notel_on = True\notel_host = 127.0.0.1\notel_port = {traces_port}\n"
    )


async def test_spans_nest_and_metrics_have_airflows_names(project, collector):
    project.write(TIMED)
    lines = []
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        statsd.setblocking(False)
        configure(project, statsd.getsockname()[1], collector.server_port)
        async with project.engine(unpause=True) as engine:
            with TracerProvider().get_tracer("shop").start_as_current_span("request") as request:
                await finish(engine, "timed")
        with suppress(BlockingIOError):
            while True:
                lines += statsd.recv(65536).decode().splitlines()

    counted = "own.rows:3 ti_successes:1 ti_failures:1 ti.start.timed.work:1 ti.finish.timed.fails.failed:1"
    assert [lines.count(f"airflow.{name}|c") for name in counted.split()] == [1] * 5
    timed = {line.partition(":")[0].removeprefix("airflow.") for line in lines if line.endswith("|ms")}
    assert timed >= {"own.time", "dag.timed.work.duration", "task.duration", "dagrun.duration.failed.timed"}
    assert "airflow.scheduler_heartbeat:1|c" in lines and not any("hidden" in line for line in lines)

    batches = [
        each
        for body in collector.bodies
        for each in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    spans = {span.span_id: span for batch in batches for scope in batch.scope_spans for span in scope.spans}
    caller = request.get_span_context()
    names = {caller.span_id.to_bytes(8): "request"} | {key: span.name for key, span in spans.items()}
    parents = {span.name: names[span.parent_span_id] for span in spans.values()}
    assert parents == {
        "dag_run.timed": "request",
        "task_run.work": "dag_run.timed",
        "task_run.fails": "dag_run.timed",
        "worker.work": "task_run.work",
        "step": "worker.work",
    }
    assert {span.trace_id for span in spans.values()} == {caller.trace_id.to_bytes(16)}
    failed = {span.name for span in spans.values() if span.status.code == span.status.STATUS_CODE_ERROR}
    assert failed == {"dag_run.timed", "task_run.fails"}


async def test_receivers_that_are_down_are_named_once_and_fail_nothing(project, caplog, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")
    project.write("with DAG('quick', schedule=None):\n    @task\n    async def work(): pass\n    work()")
    configure(project, free_port(), free_port())
    async with project.engine(unpause=True) as engine:
        for _ in range(3):
            assert (await finish(engine, "quick")).state == "success"
    assert sorted(record.getMessage().split()[0] for record in caplog.records) == [
        "statsd_unreachable",
        "traces_not_sent",
    ]

    monkeypatch.setenv("AIRFLOW__METRICS__STAT_NAME_HANDLER", "team.rename")
    with pytest.raises(AirflowConfigException, match=r"does not support \[metrics\] stat_name_handler"):
        async with project.engine():
            pass


@pytest.mark.skipif(
    not entry_points(group="airflow.plugins", name="openlineage"), reason="it needs the provider"
)
async def test_openlineage_reports_runs_tasks_and_datasets(project, collector, postgres, monkeypatch):
    database = postgres
    database.query("CREATE TABLE orders (amount int); CREATE TABLE totals (total int)")
    transport = {"type": "http", "url": f"http://127.0.0.1:{collector.server_port}"}
    monkeypatch.setenv("AIRFLOW__OPENLINEAGE__TRANSPORT", json.dumps(transport))
    monkeypatch.setenv("AIRFLOW__OPENLINEAGE__NAMESPACE", "team")
    monkeypatch.setenv("AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT", "29")
    monkeypatch.setenv("AIRFLOW_CONN_DB", database.uri)
    project.write(LINEAGE, prelude="")
    async with project.engine(unpause=True) as engine:
        run = await finish(engine, "shop")
        assert run.state == "success"
        await soon(lambda: len(collector.bodies) == 10, 60)

    events = {(each["job"]["name"], each["eventType"]): each for each in map(json.loads, collector.bodies)}
    ends = {
        "shop": "COMPLETE",
        "shop.total": "COMPLETE",
        "shop.export": "COMPLETE",
        "after": "FAIL",
        "after.fails": "FAIL",
    }
    assert events.keys() == {*ends.items(), *((job, "START") for job in ends)}
    for (job, _), event in events.items():
        assert (event["job"]["namespace"], event["run"]["runId"]) == (
            "team",
            events[job, "START"]["run"]["runId"],
        )
        if "." in job:
            parent = event["run"]["facets"]["parent"]["run"]["runId"]
            assert parent == events[job.partition(".")[0], "START"]["run"]["runId"]

    def datasets(job):
        event = events[job, "COMPLETE"]
        return [
            [f"{each['namespace']} {each['name']}" for each in event[side]] for side in ("inputs", "outputs")
        ]

    schema = f"postgres://127.0.0.1:{database.port} {database.name}.public"
    assert datasets("shop.total") == [[f"{schema}.orders"], [f"{schema}.totals"]]
    assert datasets("shop.export") == [
        [f"postgres://lake:5432 raw.public.{name}"] for name in ("orders", "out")
    ]
    assert events["shop", "COMPLETE"]["run"]["facets"]["airflowState"]["tasksState"] == {
        "total": "success",
        "export": "success",
    }
    assert events["shop", "START"]["job"]["facets"]["airflow"]["tasks"].keys() == {"total", "export"}
    [cause] = events["after", "START"]["run"]["facets"]["jobDependencies"]["upstream"]
    assert cause["run"]["runId"] == events["shop.export", "START"]["run"]["runId"]
    assert "no good" in events["after.fails", "FAIL"]["run"]["facets"]["errorMessage"]["message"]
    assert database.password.encode() not in b"".join(collector.bodies)
