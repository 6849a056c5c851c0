"""Who gets in, and what they may see and do. The app is served beside a real engine, on a virtual clock."""

import asyncio
import re
import sqlite3
from base64 import b64encode
from contextlib import closing
from datetime import timedelta
from urllib.parse import urlencode

import pytest

from support.door import opened
from support.project import finish, soon
from support.web import call
from tideloop.engine import DAG, Engine, Variable, task
from tideloop.engine.service import overview
from tideloop.engine.service.engine import services_of
from tideloop.operators import BashOperator


def flow():
    with DAG("flow") as dag:
        BashOperator(task_id="greet", bash_command="true {{ var.value.get('api_token', '') }} {{ run_id }}")

        @task
        async def keep():
            return Variable.get("plain", None)

        keep()
    return dag


@pytest.fixture
async def door(home, clock):
    async with opened(
        Engine(home, [flow()], clock=clock, allowed_hosts="flows.example, *.corp.example")
    ) as door:
        yield door


def cookie(reply):
    return {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}


async def test_tokens_end_with_time_a_new_password_or_their_user(door, clock, home):
    engine, password = door.engine, await door.engine._services.accounts.create_user("ann", "admin")

    async def status(token):
        return (await door("GET", "/api/v2/pools", Authorization=f"Bearer {token}")).status

    by_form = await door("POST", "/auth/token", urlencode({"username": "ann", "password": password}))
    token = by_form.json["access_token"]
    assert (by_form.status, await status(token), await status(token + "x"), await status("")) == (
        201,
        200,
        403,
        403,
    )
    assert (await door("POST", "/auth/token", {"username": "ann"})).json["detail"][0]["loc"] == [
        "body",
        "password",
    ]
    basic = b64encode(f"ann:{password}".encode()).decode()
    assert "tideloop_healthy 1.0" in (await door("GET", "/metrics", Authorization=f"Basic {basic}")).text
    assert (await door("GET", "/metrics", Authorization="Basic ?")).status == 401
    with closing(sqlite3.connect(f"file:{home}/tideloop.db?mode=ro", uri=True)) as store:
        stored = "".join(store.iterdump())
    assert "scrypt:" in stored
    assert password not in stored
    assert token.partition(".")[2] not in stored

    await clock.advance(timedelta(hours=23, minutes=59))
    assert await status(token) == 200
    await clock.advance(timedelta(minutes=1))
    assert await status(token) == 401
    token = (await door.token("ann", password)).json["access_token"]
    newer = await engine._services.accounts.set_password("ann")
    assert (await status(token), (await door.token("ann", password)).status) == (403, 401)
    token = (await door.token("ann", newer)).json["access_token"]
    await engine._services.accounts.delete_user("ann")
    assert await status(token) == 403


async def test_guessing_is_limited_even_side_by_side(door, clock):
    password, other = (
        await door.engine._services.accounts.create_user("ann", "admin"),
        await door.engine._services.accounts.create_user("bob", "admin"),
    )
    guesses = await asyncio.gather(*(door.token("ann", f"guess {n}") for n in range(8)))
    assert sorted(reply.status for reply in guesses) == [401] * 5 + [429] * 3
    assert (await door.token("ann", password)).status == 429
    assert (await door.token("bob", other)).status == 201
    await clock.advance(timedelta(minutes=1))
    token = (await door.token("ann", password)).json["access_token"]
    log = await door("GET", "/api/v2/eventLogs?event=login_failed", Authorization=f"Bearer {token}")
    assert log.json["total_entries"] == 5
    assert "guess" not in log.text


async def test_a_link_logs_in_once_and_a_login_leads_only_to_this_site(door, clock):
    password = await door.engine._services.accounts.create_user("ann", "admin")
    first, path = await door.follow_link("ann")
    assert {"HttpOnly", "SameSite=lax"} <= set(first.headers["Set-Cookie"].split("; "))
    assert (await door("GET", "/", **cookie(first))).status == 200
    assert (await door("GET", path)).status == 401
    await door("POST", "/logout", **cookie(first))
    assert (await door("GET", "/", **cookie(first))).headers["Location"] == "/login"

    code = (await door.engine._services.accounts.login_link("ann")).partition("code=")[2]
    assert (await door("GET", "/api/v2/dags", Authorization=f"Bearer {code}")).status == 403
    await clock.advance(timedelta(minutes=15))
    assert (await door("GET", f"/login?code={code}")).status == 401

    for wanted in (
        "/dags/flow?runs=15",
        "//elsewhere.example",
        "/\\elsewhere.example",
        "http://elsewhere.example",
        "/\t/x",
    ):
        reply = await door(
            "POST", "/login", urlencode({"username": "ann", "password": password, "next": wanted})
        )
        assert reply.headers["Location"] == (wanted if wanted.startswith("/dags") else "/")


async def test_other_sites_and_foreign_hosts_are_refused(door):
    await door.engine._services.accounts.create_user("ann", "admin")
    session = cookie((await door.follow_link("ann"))[0])
    for foreign in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        for path in ("/actions/pause?dag_id=flow", "/api/v2/dags/flow/dagRuns", "/login", "/logout"):
            assert (await door("POST", path, **session, **foreign)).status == 403
    assert not (await door.engine.dag("flow")).is_paused
    assert (await door("POST", "/actions/pause?dag_id=flow", **session, Origin=door.url)).status == 200
    assert (await door.engine.dag("flow")).is_paused

    for host in ("localhost:9", "[::1]:80", "FLOWS.example", "a.corp.example:443"):
        assert (await door("GET", "/", **session, Host=host)).status == 200
    for host in (
        "elsewhere.example",
        "flows.example.elsewhere.example",
        "elsewhere.example@localhost",
        "[",
        "",
    ):
        reply = await door("GET", "/api/v2/dags", **session, Host=host)
        assert (reply.status, "allowed_hosts" in reply.text) == (400, True)


async def test_secrets_are_never_sent_back_and_survive_an_edit(door):
    engine, admin = door.engine, await door.bearer("ann")
    await engine.set_variable("api_token", "sesame-1")
    await engine.set_variable("settings", '{"db": [{"password": "sesame-2"}], "size": 1}')
    await engine.add_connection("db", uri="postgres://me:sesame-3@host/shop?private_key=sesame-4&mode=a")
    await engine.add_connection("odd", conn_type="http", extra="sesame-5")
    run = await finish(engine, "flow", run_id="r")
    paths = """/variables /variables/edit?key=api_token /variables/edit?key=settings /connections /audit
        /connections/edit?key=db /connections/edit?key=odd /api/v2/variables /api/v2/connections /api/v2/eventLogs
        /dags/flow/runs/r/tasks/greet /dags/flow/runs/r/tasks/greet/rendered"""
    for path in paths.split():
        reply = await door("GET", path, **admin)
        assert (reply.status, "sesame" in reply.text) == (200, False), path
    assert f"true *** {run.run_id}" in reply.text

    for path, field, change in (
        ("variables/settings", "value", ('"size": 1', '"size": 2')),
        ("variables/api_token", "value", ("", "")),
        ("connections/db", "extra", ('"a"', '"b"')),
        ("connections/odd", "extra", ("", "")),
    ):
        shown = (await door("GET", f"/api/v2/{path}", **admin)).json
        shown.pop("is_encrypted", None)
        reply = await door(
            "PATCH", f"/api/v2/{path}", shown | {field: shown[field].replace(*change)}, **admin
        )
        assert (reply.status, "sesame" in reply.text) == (200, False)
    assert await engine.variables() == {
        "api_token": "sesame-1",
        "settings": '{"db": [{"password": "sesame-2"}], "size": 2}',
    }
    stored = await engine.connections()
    assert (stored["db"]["password"], stored["odd"]["extra"]) == ("sesame-3", "sesame-5")
    assert stored["db"]["extra"] == '{"private_key": "sesame-4", "mode": "b"}'


async def test_health_fails_while_the_scheduler_is_stalled(door, home, monkeypatch):
    assert (await door("HEAD", "/health")).status == 200
    with closing(sqlite3.connect(home / "tideloop.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        stuck = asyncio.ensure_future(door.engine.pause("flow"))
        with monkeypatch.context() as patch:
            patch.setattr(overview, "STALL", 0.1)
            reply = await door("GET", "/api/v2/monitor/health")
    assert (reply.status, reply.json["scheduler"]["status"]) == (503, "unhealthy")
    await stuck
    assert (await door("GET", "/health")).status == 200


async def test_a_browser_hears_of_changes_and_not_of_reads_and_one_that_is_gone_leaves_nothing(door):
    engine, admin = door.engine, await door.bearer("ann")
    await finish(engine, "flow", run_id="r")
    seen = await services_of(engine).events.revision()
    for path in ("/health", "/", "/dags/flow/details", "/dags/flow/runs/r/tasks/keep"):
        assert (await door("GET", path, **admin)).status == 200
    assert await services_of(engine).events.revision() == seen

    def streams():
        return [each for each in asyncio.all_tasks() if "run_asgi" in repr(each.get_coro())]

    reader, writer = await asyncio.open_connection(*door.url.removeprefix("http://").split(":"))
    head = f"GET /events?since={seen} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {admin['Authorization']}\r\n\r\n"
    writer.write(head.encode())
    await reader.readuntil(b"retry:")
    await engine.pause("flow")
    await reader.readuntil(b"data: changed")
    assert streams()
    writer.transport.abort()
    await soon(lambda: not streams(), 5)


async def test_a_follower_serves_the_same_pages(home, clock):
    async with (
        Engine(home, [flow()], clock=clock) as leader,
        opened(Engine(home, [flow()], clock=clock)) as door,
    ):
        assert door.engine._backend.is_following
        admin = await door.bearer("ann")
        await leader.set_variable("plain", "seen")
        body = {"dag_run_id": "r", "logical_date": None}
        assert (await door("POST", "/api/v2/dags/flow/dagRuns", body, **admin)).status == 200
        await leader.wait(("flow", "r"))
        run = "/dags/flow/runs/r"
        paths = f"""/ /?show=failed&q=fl /runs /backfills /audit /pools /variables /connections /assets /metrics
            /dags/flow /dags/flow/graph /dags/flow/runs /dags/flow/gantt /dags/flow/durations /dags/flow/calendar
            /dags/flow/code /dags/flow/details /actions/clear?dag_id=flow&run_id=r&task_id=keep
            /api/v2/dags /api/v2/dagStats /api/v2/dags/~/dagRuns/~/taskInstances /api/v2/assets/events
            {run} {run}/tasks/greet {run}/tasks/greet/rendered {run}/tasks/keep/details {run}/tasks/keep/xcom"""
        for path in paths.split():
            assert (reply := await door("GET", path, **admin)).status == 200, (path, reply.text[-300:])
        assert "<pre>seen</pre>" in reply.text
        assert (await door("GET", "/api/v2/eventLogs?event=trigger", **admin)).json["total_entries"] == 1


def test_users_are_managed_by_the_cli_and_its_changes_are_audited(project, monkeypatch):
    project.write('with DAG("d", schedule=None): task(note)("ran")')
    monkeypatch.setenv("TIDELOOP_ADMIN_PASSWORD", "from the environment")
    project.serve()
    greeting = project.output.read_text()
    assert "password" not in greeting
    url = re.search(r"Console: (\S+)", greeting)[1]

    def log_in(name, password):
        return call("POST", f"{url}/auth/token", {"username": name, "password": password})

    admin = {"Authorization": f"Bearer {log_in('admin', 'from the environment').json['access_token']}"}
    assert (
        "8 to" in project.cli("users", "create", "-u", "eve", "-r", "Viewer", "-p", "short", ok=False).stderr
    )
    [created] = project.rows("users", "create", "-u", "eve", "-r", "Viewer", "--use-random-password")
    assert log_in("eve", created["password"]).status == 201
    assert project.rows("users", "list")[1] == {"username": "eve", "roles": ["viewer"]}
    assert call("GET", project.cli("users", "link", "-u", "eve").stdout.strip()).status == 303
    project.cli("users", "delete", "-u", "eve")
    entries = call("GET", f"{url}/api/v2/eventLogs?event_pattern=user", **admin).json["event_logs"]
    assert [(each["event"], '"via": "cli"' in each["extra"]) for each in entries] == [
        ("create_user", True),
        ("delete_user", True),
    ]
