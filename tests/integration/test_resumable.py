"""Providers' jobs that run elsewhere: a retry goes back to its job, and marking a deferred task cancels it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.project import PRELUDE, finish, reasons, soon, states
from support.providers import needs_provider

pytestmark = pytest.mark.anyio


@pytest.fixture
def service(monkeypatch, tmp_path):
    """A server on loopback that answers with `service.answer(what, body)`. No client may look anywhere else."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            what = self.headers["X-Amz-Target"] or f"{self.command} {self.path.partition('?')[0]}"
            server.requests.append(what)
            status, reply = server.answer(what, json.loads(body or "{}"))
            text = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(text))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("GCE_METADATA_HOST", server.address)
        monkeypatch.setenv("https_proxy", f"http://{server.address}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@needs_provider("amazon")
@pytest.mark.parametrize(("dag_class", "submitted_after_clear"), [("airflow.sdk", 0), ("airflow", 1)])
async def test_a_retry_goes_back_to_its_job_unless_that_failed(
    project, service, monkeypatch, dag_class, submitted_after_clear
):
    # What each poll of a statement is told. None is an error, which ends the try and not the statement.
    polls = {
        "running": [None, "STARTED"],
        "finished": [None],
        "failed": ["FAILED", "FAILED"],
        "fragile": [None],
    }
    submitted = []

    def answer(what, body):
        if what.endswith("ExecuteStatement"):
            submitted.append(body["Sql"])
            return 200, {"Id": f"{body['Sql']}-{submitted.count(body['Sql'])}"}
        waiting = polls[body["Id"].partition("-")[0]]
        status = waiting.pop(0) if waiting else "FINISHED"
        if status is None:
            return 400, {"__type": "AccessDeniedException"}
        return 200, {"Id": body["Id"], "Status": status}

    service.answer = answer
    extra = {"endpoint_url": f"http://{service.address}", "region_name": "us-east-1"}
    connection = {"conn_type": "aws", "login": "dummy", "password": "dummy", "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", json.dumps(connection))
    project.write(
        """
        from airflow.providers.amazon.aws.operators.redshift_data import RedshiftDataOperator
        shared = {"retries": 1, "retry_delay": timedelta(0), "database": "db", "cluster_identifier": "c"}
        with DAG("d", schedule=None, default_args=shared):
            for name in ("running", "finished", "failed"):
                RedshiftDataOperator(task_id=name, sql=name)
            RedshiftDataOperator(task_id="fragile", sql="fragile", durable=False)
        """,
        prelude=f"{PRELUDE}from {dag_class} import DAG\n",
    )
    async with project.engine(load_timeout=120) as engine:
        run = await finish(engine, "d")
        assert run.state == "success", await reasons(engine, run)
        results = {name: await engine.xcom(run, name) for name in polls}
        assert results == {
            "running": ["running-1"],
            "finished": ["finished-1"],
            "failed": ["failed-2"],
            "fragile": ["fragile-2"],
        }
        await engine.clear("d", ["finished"])
        assert (await engine.wait(run)).state == "success"
    assert submitted.count("finished") == 1 + submitted_after_clear


@needs_provider("google")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the provider's own, from its trigger
async def test_marking_a_deferred_bigquery_task_cancels_its_job_and_stopping_does_not(
    project, service, monkeypatch
):
    job = {}

    def answer(what, body):
        job.update(body if what.endswith("/jobs") else {}, status={"state": "RUNNING"})
        return 200, job

    def count(ending):
        return sum(what.endswith(ending) for what in service.requests)

    service.answer = answer
    connection = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True, "project": "p"}}
    monkeypatch.setenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT", json.dumps(connection))
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://{service.address}")
    # The library that cancels reads the same variable, but wants the address without its scheme.
    (project.root / "sitecustomize.py").write_text(
        "from gcloud.aio.bigquery import bigquery\n"
        f"bigquery.init_api_root = lambda *_, **__: (True, 'http://{service.address}/bigquery/v2')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    project.write("""
        from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
        with DAG("d", schedule=None):
            BigQueryInsertJobOperator(task_id="job", configuration={"query": {"query": "select 1"}},
                location="EU", deferrable=True, poll_interval=1000)
    """)
    async with project.engine(load_timeout=120) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "job", "deferred")
    assert count("/cancel") == 0
    before = len(service.requests)
    async with project.engine(load_timeout=120) as engine:
        await soon(lambda: len(service.requests) > before, 120)  # its trigger has polled
        await engine.mark_task(run, "job", "failed")
        await soon(lambda: count("/cancel"), 60)
        assert await states(engine, run) == {"job": "failed"}
    assert service.requests[-1].endswith(f"/projects/p/jobs/{job['jobReference']['jobId']}/cancel")
