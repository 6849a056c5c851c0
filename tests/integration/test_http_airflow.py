"""Airflow's HTTP names: from any code, in a running engine, and without the provider."""

import asyncio
import json
import socket
import subprocess
import sys
from datetime import timedelta
from unittest import mock

import psutil
import pytest
import requests
from aiohttp import web

from support.http import echo
from support.project import finish, reasons, soon, states
from support.providers import needs_provider, run_file
from tideloop.engine import DAG, Engine
from tideloop.engine.authoring.connection_uris import base_url_of, join_url
from tideloop.engine.authoring.connections import Connection
from tideloop.engine.model.refusals import Refused
from tideloop.operators import http, http_airflow
from tideloop.operators.http_airflow import HttpOperator
from tideloop.operators.http_hook import HttpHook
from tideloop.sensors import PokeReturnValue
from tideloop.sensors.http_airflow import HttpSensor


@pytest.mark.parametrize("module", ["airflow.providers.http.operators.http", "tideloop.operators"])
async def test_execute_sends_from_a_task_and_from_a_callback(project, serve, module):
    paths = []

    async def handle(request):
        paths.append(request.path)
        return web.Response(text=request.path)

    await serve(handle)
    ran = await run_file(
        project,
        f"""
        from {module} import HttpOperator
        def post(path, context, **options):
            return HttpOperator(task_id="inner", endpoint=path, **options).execute(context).lower()
        with DAG("d", schedule=None):
            for executor in ("process", "thread"):
                task(lambda **context: post("task", context), task_id=executor, executor=executor)()
            task(lambda **context: post("deferrable", context, deferrable=True), task_id="deferrable")()
            task(lambda: 1 / 0, task_id="fails", on_failure_callback=lambda context: post("callback", context))()
            @task(on_success_callback=lambda context: post("callback-of-async", context))
            async def on_loop():
                pass
            on_loop()
        """,
        fails=["fails"],
    )
    assert [ran.results[name] for name in ("process", "thread", "deferrable")] == [
        "/task",
        "/task",
        "/deferrable",
    ]
    assert sorted(paths) == ["/callback", "/callback-of-async", "/deferrable", "/task", "/task"]


@pytest.mark.parametrize("kind", [http_airflow.HttpOperator, http.HttpOperator])
@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_the_users_functions_may_be_async(home, serve, kind, executor):
    async def path_of(response, ti):
        await asyncio.sleep(0)
        return ti.task_id + response.json()["path"]

    await serve(echo)
    with DAG("d") as dag:
        kind(task_id="t", endpoint="x", response_check=path_of, response_filter=path_of, executor=executor)
    async with Engine(home, [dag]) as engine:
        assert await engine.xcom(await finish(engine, "d"), "t") == "t/x"


async def test_waiting_takes_no_slot_and_no_process(project, serve):
    asked, release = [], asyncio.Event()

    async def handle(request):
        asked.append(request.path)
        if request.path == "/slow":
            await release.wait()
        return web.Response(status=200 if release.is_set() else 404, text="done")

    await serve(handle)
    project.write("""
        from airflow.providers.http.operators.http import HttpOperator
        from airflow.providers.http.sensors.http import HttpSensor
        with DAG("d", schedule=None):
            for n in range(20):
                HttpSensor(task_id=f"sensor_{n}", endpoint="later", poke_interval=0.2, priority_weight=9)
            for n in range(2):
                HttpOperator(task_id=f"call_{n}", endpoint="slow", deferrable=True, priority_weight=9)
            task(lambda: 1, task_id="work")()
    """)
    before = len(psutil.Process().children(recursive=True))
    async with project.engine(parallelism=1, http_requests_per_host=50) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "work", "success")
        await soon(lambda: asked.count("/slow") == 2 and asked.count("/later") >= 40)
        assert len(psutil.Process().children(recursive=True)) - before < 20
        release.set()
        assert (await engine.wait(run)).state == "success"
        assert await engine.xcom(run, "call_0") == "done"
    assert asked.count("/slow") == 2


async def test_sensors_in_the_daemon_keep_to_its_limits(home, serve):
    open_requests, release = [], asyncio.Event()

    async def slow(request):
        open_requests.append(request)
        await release.wait()
        return web.Response()

    async def large(request):
        return web.Response(body=b"x" * 60_000)

    await serve(slow)
    await serve(large, "large")
    with DAG("d") as dag:
        for n in range(10):
            HttpSensor(task_id=f"slow_{n}", endpoint="", priority_weight=9)
        HttpSensor(task_id="large", endpoint="", http_conn_id="large")
    async with Engine(home, [dag], http_requests_per_host=3, max_http_body_bytes=50_000) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "large", "failed")
        await soon(lambda: len(open_requests) >= 3)
        assert len(open_requests) == 3
        release.set()
        await engine.wait(run)
        assert list(await reasons(engine, run)) == ["large"]
        assert "max_http_body_bytes" in (await reasons(engine, run))["large"]


@pytest.mark.parametrize("kind", [HttpOperator, HttpSensor])
async def test_a_server_that_never_answers_does_not_hold_up_the_retry(home, serve, clock, kind):
    asked = []

    async def hangs_once(request):
        asked.append(request)
        if len(asked) == 1:
            await asyncio.Event().wait()
        return web.Response()

    await serve(hangs_once)
    with DAG(
        "d", default_args={"retries": 1, "retry_delay": 0, "execution_timeout": timedelta(hours=1)}
    ) as dag:
        kind(task_id="t", endpoint="", deferrable=True, extra_options={"timeout": 3600})
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await soon(lambda: asked)
        clock.jump(timedelta(hours=2))
        assert (await asyncio.wait_for(engine.wait(run), 30)).state == "success"


async def test_a_sensor_waits_through_404_and_takes_the_checks_value(home, serve, clock):
    statuses = [200, 404, 404]

    async def in_turn(request):
        return web.Response(status=statuses.pop(), text="there")

    await serve(in_turn)
    with DAG("d") as dag:
        HttpSensor(task_id="t", endpoint="", response_check=lambda got: PokeReturnValue(True, got.text))
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(timedelta(seconds=119))
        assert await states(engine, run) == {"t": "running"}
        await clock.advance(1)
        assert await engine.xcom(run, "t") == "there"


async def test_a_deferrable_subclass_goes_on_in_execute_complete(project, serve):
    await serve(echo)
    ran = await run_file(
        project,
        """
        from airflow.providers.http.operators.http import HttpOperator
        class Own(HttpOperator):
            def execute(self, context):
                super().execute(context)
                note("after the deferral")
            def execute_complete(self, context, event):
                return [event["status"], super().execute_complete(context, event)]
        with DAG("d", schedule=None):
            Own(task_id="t", endpoint="x", deferrable=True, response_filter=lambda got: got.json()["path"])
        """,
    )
    assert (ran.results["t"], project.trace()) == (["success", "/x"], [])


def test_an_adapter_and_a_patched_hook_stand_in_for_the_server(monkeypatch):
    class Canned(requests.adapters.BaseAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code, response._content = 200, request.url.encode()
            return response

    monkeypatch.setenv("AIRFLOW_CONN_HTTP_DEFAULT", "http://127.0.0.1:1")
    for kind in (HttpOperator, http.HttpOperator):
        assert kind(task_id="t", endpoint="x", adapter=Canned()).execute({}) == "http://127.0.0.1:1/x"
    with mock.patch.object(HttpHook, "run") as run:
        HttpOperator(task_id="t", endpoint="x", data="d").execute({})
    run.assert_called_once_with("x", "d", {}, {})


def test_connections_are_kept_alive(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_HTTP_DEFAULT", "http://127.0.0.1:1")
    adapter = HttpHook(tcp_keep_alive_count=7).get_conn().get_adapter("https://any")
    assert (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 7) in adapter.poolmanager.connection_pool_kw[
        "socket_options"
    ]


@pytest.mark.parametrize(
    ("fields", "endpoint", "address"),
    [
        ({"host": "https://h/api", "port": 8443}, "x", "https://h:8443/api/x"),
        ({"uri": "https://h"}, "x", "https://h/x"),
        ({}, "https://h/x", "https://h/x"),
    ],
)
def test_addresses_that_airflow_garbles(fields, endpoint, address):
    assert join_url(base_url_of(Connection("c", **fields)), endpoint) == address


def test_srv_lookup_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_HTTP_DEFAULT", "http://127.0.0.1:1?srv_lookup=true")
    with pytest.raises(Refused, match="srv_lookup"):
        HttpHook().get_conn()


WITHOUT_THE_PROVIDER = """
import json, sys
from tideloop.engine import compat
from tideloop.engine.imports import hook, provider_modules
hook.folders_of = provider_modules.folders_of = lambda package: []
compat.install()
from airflow.hooks.http_hook import HttpHook as Old
from airflow.operators.http_operator import SimpleHttpOperator
from airflow.providers.http.hooks.http import HttpHook
from airflow.providers.http.sensors.http import HttpSensor
from airflow.models import Connection
assert Old is HttpHook and type(Connection.get("http_default").get_hook()) is HttpHook
assert HttpSensor(task_id="s", endpoint="x").poke({}) is True
print(SimpleHttpOperator(task_id="t", endpoint="x").execute({}))
files = [getattr(vars(module).get("__spec__"), "origin", None) or "" for module in sys.modules.values()]
assert not [file for file in files if "airflow/providers/http" in file or "aiohttp" in file]
"""


async def test_no_provider_is_needed(serve):
    await serve(echo)
    output = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", WITHOUT_THE_PROVIDER])
    assert json.loads(output.splitlines()[-1])["user-agent"].startswith("python-requests")


@needs_provider("http")
async def test_the_providers_other_classes_work_beside_ours(project, serve):
    await serve(echo)
    ran = await run_file(
        project,
        """
        from airflow.providers.http.hooks.http import HttpAsyncHook
        from airflow.providers.http.notifications.http import HttpNotifier
        from airflow.providers.http.triggers.http import HttpTrigger
        from airflow.models import BaseOperator
        class Defers(BaseOperator):
            def execute(self, context):
                self.defer(trigger=HttpTrigger(endpoint="x"), method_name="done")
            def done(self, context, event):
                HttpNotifier(http_conn_id="http_default", endpoint="told").notify(context)
                return event.get("message") or event["response"]["status_code"]
        with DAG("d", schedule=None):
            Defers(task_id="t")
        """,
    )
    assert ran.results["t"] == 200
