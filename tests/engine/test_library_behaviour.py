"""Where aiohttp, watchfiles and the loop do something other than what one would expect of them."""

import asyncio
import os
import shutil
import socket
import ssl
import threading

import pytest
import trustme
from aiohttp import web

from support.file_sensors import create, quiet
from support.http import as_json, echo
from support.project import finish, reasons, soon, states
from tideloop.engine import DAG, Engine
from tideloop.engine.dagfiles import watching
from tideloop.operators import HttpOperator
from tideloop.sensors import FileSensor, file_hub


async def answers(home, **tasks):
    with DAG("d") as dag:
        for name, options in tasks.items():
            HttpOperator(task_id=name, **{"response_filter": as_json} | options)
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert await reasons(engine, run) == {}
        return {name: await engine.xcom(run, name) for name in tasks}


async def test_an_address_is_sent_as_it_was_written(home, serve):
    signed = "/a%3Ab?signature=x%2Fy%3D%2B"

    async def handler(request):
        if request.path == "/moved":
            return web.Response(status=302, headers={"Location": signed})
        return web.json_response(request.raw_path)

    await serve(handler)
    assert await answers(
        home,
        direct={"endpoint": signed},
        redirected={"endpoint": "moved"},
        text={"endpoint": "q?a=1", "method": "GET", "data": "b=c%20d"},
        typed={"endpoint": "é 100%", "method": "GET", "data": {"k": "a/b c"}},
    ) == {
        "direct": signed,
        "redirected": signed,
        "text": "/q?a=1&b=c%20d",
        "typed": "/%C3%A9%20100%25?k=a%2Fb+c",
    }


async def test_a_body_has_the_type_that_requests_gives_it(home, serve):
    await serve(echo)
    got = await answers(
        home,
        none={},
        text={"data": "{}"},
        named={"data": "{}", "headers": {"Content-Type": "application/x-mine"}},
        form={"data": {"a": 1}},
        json={"request_kwargs": {"json": [1]}},
        both={"data": "x", "request_kwargs": {"json": [1]}},
    )
    assert {name: (seen.get("content-type"), seen["body"]) for name, seen in got.items()} == {
        "none": (None, ""),
        "text": (None, "{}"),
        "named": ("application/x-mine", "{}"),
        "form": ("application/x-www-form-urlencoded", "a=1"),
        "json": ("application/json", "[1]"),
        "both": (None, "x"),
    }


async def test_odd_headers_fail_nothing(home, serve):
    odd = {"Content-Type": "text/plain; charset=none", "Link": "<http://[>; rel=next", "X-Long": "x" * 30_000}

    async def handler(_):
        return web.Response(body=b"fine", headers=odd)

    await serve(handler)
    assert await answers(home, odd={"response_filter": None}) == {"odd": "fine"}


async def test_a_cookie_lasts_through_its_requests_redirects_and_no_longer(home, serve):
    async def handler(request):
        if request.path == "/login":
            return web.Response(status=302, headers={"Location": "/in", "Set-Cookie": "id=a/b=; Path=/"})
        return web.json_response(request.headers.get("Cookie"))

    await serve(handler)
    pages = iter([{"endpoint": "in"}, None])
    options = {
        "pagination_function": lambda _: next(pages),
        "response_filter": lambda got: list(map(as_json, got)),
    }
    assert await answers(home, t={"endpoint": "login", **options}) == {"t": ["id=a/b=", None]}


async def test_the_environment_is_read_as_requests_reads_it(home, serve, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    await serve(echo, "secure", tls=tls)
    proxy = (await serve(echo)).removeprefix("http://")
    got = await answers(
        home, secure={"http_conn_id": "secure"}, proxied={"extra_options": {"proxies": {"http": proxy}}}
    )
    assert (got["secure"]["method"], got["proxied"]["host"]) == ("POST", proxy)


async def test_stopping_one_task_does_not_end_a_lookup_that_another_shares(home, serve, monkeypatch):
    port = (await serve(echo)).rpartition(":")[2]
    monkeypatch.setenv("AIRFLOW_CONN_HTTP_DEFAULT", f"http://localhost:{port}")
    monkeypatch.setenv("no_proxy", "localhost")
    asked, answer = asyncio.Event(), asyncio.Event()

    async def slow_lookup(_host, port, **_):
        asked.set()
        await answer.wait()
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", slow_lookup)
    with DAG("d") as dag:
        HttpOperator(task_id="t")
    async with Engine(home, [dag]) as engine:
        first = await engine.trigger("d")
        await asked.wait()
        second = await engine.trigger("d")
        await engine.wait_for_task(second, "t", "running")
        await engine.mark_run(first, "failed")
        await soon(lambda: len(engine._runtime.dispatcher.live) < 2)
        answer.set()
        assert await states(engine, await engine.wait(second)) == {"t": "success"}


async def test_stopping_one_sensor_does_not_end_the_look_that_others_share(home, clock, inbox, monkeypatch):
    looking, go, look = threading.Event(), threading.Event(), file_hub._look_at
    monkeypatch.setattr(file_hub, "_look_at", lambda *what: (looking.set(), go.wait(30), look(*what))[2])
    with DAG("d") as dag:
        FileSensor(task_id="t", filepath="file", post_execute=lambda *_: None)
    async with Engine(home, [dag], clock=clock) as engine:
        first = await engine.trigger("d")
        await soon(looking.is_set)
        await engine.mark_run(first, "failed")
        await soon(lambda: not engine._runtime.dispatcher.live)
        create(inbox / "file")
        go.set()
        assert (await asyncio.wait_for(finish(engine, "d"), 20)).state == "success"


async def test_a_name_that_is_not_utf_8_does_not_deafen_file_sensors(any_events, waiting, inbox, clock):
    os.mkdir(os.fsencode(inbox) + b"/\xfe")
    async with waiting(filepath="**/file", recursive=True) as (engine, run):
        events = engine._runtime.infra.singletons[file_hub.FileHub]._events
        before = list(getattr(events, "_listeners", ()))
        create(inbox / "\udcff")
        await soon(lambda: not any(listener in events._listeners for listener in before))
        await quiet(engine, clock)
        create(inbox / "file")
        assert (await asyncio.wait_for(engine.wait(run), 20)).state == "success"


@pytest.mark.parametrize("upset", ["odd name", "made again", "link moved"])
async def test_the_dag_folder_is_heard_again_after_its_watcher_is_upset(tmp_path, monkeypatch, upset):
    monkeypatch.setattr(watching, "_CHECK_MS", 100)
    root, heard, stop = tmp_path / ".tox/dags", set(), asyncio.Event()
    for folder in ("one", "two"):
        (root.parent / folder).mkdir(parents=True)
    root.symlink_to("one") if upset == "link moved" else root.mkdir()
    watcher = asyncio.create_task(
        watching.watch_folder(str(root), str(tmp_path / "home"), heard.update, stop)
    )

    async def hears(name):
        await soon(lambda: str(root / name) in heard or (root / name).touch(), 20)

    try:
        await hears("before.py")
        if upset == "odd name":
            (root / "\udcff").touch()
        elif upset == "made again":
            shutil.rmtree(root)
            root.mkdir()
        else:
            root.unlink()
            root.symlink_to("two")
        await hears("after.py")
    finally:
        stop.set()
        await watcher
