"""HttpOperator and HttpSensor against real servers on loopback."""

import asyncio
import socket
import ssl
from datetime import timedelta
from itertools import pairwise

import pytest
import trustme
from aiohttp import web

from support.http import as_json, echo
from support.project import finish, reasons, soon, states
from tideloop.engine import DAG, Engine
from tideloop.engine.model.errors import DefinitionError
from tideloop.operators import HttpOperator
from tideloop.sensors import HttpSensor


async def test_a_request_is_made_from_the_connection_and_the_templates(home, serve):
    await serve(echo, credentials="me:hunter22@", query="?X-Api-Key=k3y-k3y&timeout=30")
    with DAG("d", default_args={"response_filter": as_json}) as dag:
        post = HttpOperator(
            task_id="post",
            endpoint="/{{ dag.dag_id }}",
            data='{"t": "{{ task.task_id }}"}',
            headers={"X-Run": "{{ params.n }}"},
        )
        get = HttpOperator(
            task_id="get",
            method="get",
            endpoint="q",
            data={"a": [1, 2], "b": True, "c": None},
            deferrable=True,
        )
        post >> get
        HttpOperator(
            task_id="check", response_check=lambda response, ti: ti.task_id not in response.text + "check"
        )
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d", {"n": 3})
        posted, got = await engine.xcom(run, "post"), await engine.xcom(run, "get")
        assert await reasons(engine, run) == {"check": "AirflowException: Response check returned False."}
    assert (posted["method"], posted["path"], posted["body"]) == ("POST", "/d", '{"t": "post"}')
    assert (posted["x-run"], posted["x-api-key"], posted["authorization"]) == (
        "3",
        "k3y-k3y",
        "Basic bWU6aHVudGVyMjI=",
    )
    assert (got["method"], got["path"]) == ("GET", "/q?a=1&a=2&b=True")
    assert not {"cookie", "timeout"} & got.keys()


async def test_credentials_follow_a_redirect_only_within_their_origin(home, serve):
    elsewhere = await serve(echo, "elsewhere")

    async def redirect(request):
        target = {"/away": elsewhere, "/near": "/echo", "/loop": "/loop"}.get(request.path)
        return web.Response(status=302, headers={"Location": target}) if target else await echo(request)

    await serve(redirect, credentials="me:hunter22@", query="?X-Api-Key=k3y-k3y")
    with DAG(
        "d", default_args={"response_filter": as_json, "headers": {"X-Mine": "1"}, "data": "body"}
    ) as dag:
        for name in ("away", "near", "loop"):
            HttpOperator(task_id=name, endpoint=name)
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        away, near = await engine.xcom(run, "away"), await engine.xcom(run, "near")
        assert "redirects more than 30 times" in (await reasons(engine, run))["loop"]
    private = {"authorization", "x-api-key", "x-mine"}
    assert (private & away.keys(), private & near.keys()) == (set(), private)
    assert (near["method"], near["body"]) == ("GET", "")


async def test_a_bad_server_fails_only_its_own_task_with_the_cause(home, serve, monkeypatch):
    async def misbehave(request):
        if request.path == "/error":
            return web.Response(status=500, text="the details")
        if request.path == "/hangs":
            await asyncio.Event().wait()
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"x" * (1 if request.path == "/drips" else 10_000))
            await asyncio.sleep(0.01)

    await serve(misbehave)
    await serve(echo, "good")
    with socket.socket() as closed, DAG("d") as dag:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AIRFLOW_CONN_CLOSED", f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("hangs", "drips"):
            HttpSensor(task_id=name, endpoint=f"{name}?token=hidden", extra_options={"timeout": 0.2})
        HttpOperator(task_id="error", endpoint="error")
        HttpOperator(task_id="floods", endpoint="floods")
        HttpSensor(task_id="refused", endpoint="", http_conn_id="closed")
        HttpSensor(task_id="good", endpoint="", http_conn_id="good")
        async with Engine(home, [dag], max_http_body_bytes=50_000) as engine:
            run = await finish(engine, "d")
            why = await reasons(engine, run)
            assert "the details" in await engine.log(run, "error")
    assert why.keys() == {"hangs", "drips", "error", "floods", "refused"}
    assert "/hangs did not answer in full within 0.2 s" in why["hangs"]
    assert "within 0.2 s" in why["drips"]
    assert "500:Internal Server Error" in why["error"]
    assert "max_http_body_bytes" in why["floods"]
    assert "Cannot connect" in why["refused"]


async def test_one_host_gets_only_so_many_requests_and_starves_no_other(home, serve):
    open_requests, release = [], asyncio.Event()

    async def slow(request):
        open_requests.append(request)
        await release.wait()
        return web.Response()

    await serve(slow)
    await serve(echo, "good")
    with DAG("d") as dag:
        for n in range(40):
            HttpSensor(task_id=f"slow_{n}", endpoint="", priority_weight=9)
        HttpOperator(task_id="good", http_conn_id="good")
    async with Engine(home, [dag], http_requests_per_host=3) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "good", "success")
        await soon(lambda: len(open_requests) >= 3)
        assert len(open_requests) == 3
        release.set()
        assert (await engine.wait(run)).state == "success"


async def test_a_sensor_waits_through_404_and_retry_after_with_jitter(home, serve, clock):
    asked = []
    answers = [
        {"status": 404},
        {"text": "no"},
        {"status": 429, "headers": {"Retry-After": "600"}},
        {"text": "yes"},
    ]

    async def in_turn(request):
        asked.append(clock.now())
        return web.Response(**answers[len(asked) - 1])

    await serve(in_turn)
    with DAG("d") as dag:
        HttpSensor(task_id="wait", endpoint="", response_check=lambda response: response.text == "yes")
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(timedelta(hours=1))
        assert await states(engine, run) == {"wait": "success"}
    first, second, third = ((later - earlier).total_seconds() for earlier, later in pairwise(asked))
    assert first != second
    assert 54 <= first <= 66
    assert 600 <= third <= 660


async def test_an_operator_pages_and_waits_out_retry_after(home, serve, clock):
    async def pages(request):
        if clock.now().minute < 2:
            return web.Response(status=503, headers={"Retry-After": "Sat, 01 Jun 2024 12:02:00 GMT"})
        return web.Response(text=request.query["size"] + request.query.get("page", "1"))

    await serve(pages)
    with DAG("d") as dag:
        HttpOperator(
            task_id="t",
            method="GET",
            data={"size": "s"},
            pagination_function=lambda last: last.text == "s1" and {"data": {"page": 2}},
        )
    async with Engine(home, [dag], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(90)
        assert await engine.xcom(run, "t") == ["s1", "s2"]


async def test_certificates_are_checked_unless_told_otherwise(home, serve, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    await serve(echo, tls=tls)
    with DAG("d") as dag:
        for name, options in {
            "default": {},
            "own": {"verify": str(tmp_path / "ca.pem")},
            "off": {"verify": False},
        }.items():
            HttpOperator(task_id=name, extra_options=options)
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert await states(engine, run) == {"default": "failed", "own": "success", "off": "success"}
        await asyncio.sleep(0)


async def test_an_airflow_file_and_its_sync_subclasses(project, serve):
    await serve(echo)
    project.write("""
        from airflow.providers.http.operators.http import HttpOperator
        from airflow.providers.http.sensors.http import HttpSensor
        class Shouts(HttpOperator):
            def execute(self, context):
                return super().execute(context).upper()
        with DAG("d", schedule=None):
            HttpSensor(task_id="loop", endpoint="") >> HttpSensor(task_id="own", endpoint="", executor="process")
            Shouts(task_id="shouts", endpoint="quiet")
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert (run.state, "/QUIET" in await engine.xcom(run, "shouts")) == ("success", True)


def test_a_misspelt_option_is_refused_by_name():
    with pytest.raises(DefinitionError, match="'timeout'"):
        HttpOperator(task_id="t", extra_options={"timeot": 1})
