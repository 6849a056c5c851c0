"""What each role may do, on every route; `access_control`; and API tokens."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from fastapi.routing import APIRoute

from support.door import opened
from support.project import finish, utc
from tideloop.engine import DAG, Engine, web_app
from tideloop.engine.authoring.describe import describe
from tideloop.engine.model.access import Right, rights_of
from tideloop.engine.model.errors import DefinitionError
from tideloop.engine.service.engine import services_of
from tideloop.engine.web.api.unserved import UNSERVED
from tideloop.engine.web.api.v1 import config, dags, instances, runs, wording  # noqa: F401

OPEN = "health|/version$|^/auth/token(/cli)?$|^/login|^/logout$|^/static"
FOR_ADMINS = "/variables|/connections|^/users|^/pools/|/replay/|/config|/providers|/plugins"
NOT_FOR_OPERATORS = rf"{FOR_ADMINS}|^/actions/delete|/pools"
TEMPLATE = """
from tideloop.engine import DAG, Asset, task
with DAG("{name}", schedule="@daily", start_date=START, end_date=START, catchup=False,
         tags=["{name}"], access_control={grants}):
    @task(outlets=[Asset("shared"), Asset("{name}_asset")])
    async def work():
        return "{name}"
    @task
    async def fail(_):
        raise ValueError("{name} broke")
    fail(work())
"""
GRANTS = {
    "Readers": ["can_read"],
    "team": ["can_read", "can_edit"],
    "menders": {"DAGs": ["can_read", "can_edit"], "DAG Runs": ["can_delete"]},
}


@pytest.fixture
async def door(project, clock):
    """The DAGs `ours` and `payroll`, each with a failed run, a backfill and entries in the audit log."""
    project.write(TEMPLATE.format(name="ours", grants=GRANTS), "ours.py")
    project.write(TEMPLATE.format(name="payroll", grants=None), "payroll.py")
    project.write("raise ValueError('payroll and broken')", "broken.py")
    async with opened(project.engine(clock=clock)) as door:
        door.admin = await door.bearer("ann")
        for dag_id in ("ours", "payroll"):
            await door("PATCH", f"/api/v2/dags/{dag_id}", {"is_paused": False}, **door.admin)
            await finish(door.engine, dag_id, run_id="r")
            await door.engine.backfill(dag_id, utc(2024, 1, 1), utc(2024, 1, 1))
        await door.engine.wait_until_idle()
        yield door


def every_route(engine):
    def leaves(routes):
        for route in routes:
            inner = getattr(route, "original_router", None)
            yield from leaves(inner.routes) if inner else [route]

    app = web_app(engine)
    wording.routes.install(app, is_documented=False)  # The app adds these at their first request.
    routes = list(leaves(app.routes))
    # Only FastAPI's routes are checked, so the others must do nothing but refuse or hand on.
    unchecked = {route.path for route in routes if not isinstance(route, APIRoute)}
    assert unchecked <= {"/api/v1/{_:path}", *(path for _, path in UNSERVED)}
    found = [(method, each.path) for each in routes if isinstance(each, APIRoute) for method in each.methods]
    assert {("POST", "/actions/clear"), ("POST", "/api/v1/dags/{dag_id}/dagRuns")} <= set(found)
    return [(method, path) for method, path in found if not re.search(OPEN, path) and path != "/events"]


def filled(path, dag_id, run_id="r"):
    """Put real names into a route's path, and into the query of a console's action."""
    names = {"dag_id": dag_id, "run_id": run_id, "dag_run_id": run_id, "task_id": "work"}
    names |= {"xcom_key": "return_value", "backfill_id": 2 if dag_id == "payroll" else 1}
    if path.startswith("/actions"):
        path += "?" + "&".join(
            f"{name}={{{name}}}" for name in ("dag_id", "run_id", "task_id", "backfill_id")
        )
    if path.endswith("/wait"):
        path += "?interval=1"
    return re.sub(r"\{(\w+).*?\}", lambda found: str(names.get(found[1], 1)), path)


async def test_every_route_answers_each_role_as_the_manual_says(door):
    roles = {role: await door.bearer(role, role) for role in ("viewer", "operator", "readers")}
    wrong = []
    for method, route in every_route(door.engine):
        is_own = "/tokens" in route
        is_read = (method == "GET" or route.endswith("/list")) and not re.search(
            f"{FOR_ADMINS}|^/actions", route
        )
        is_operation = not (
            method == "DELETE" and route.endswith(("{dag_id}", "{dag_run_id}"))
        ) and not re.search(NOT_FOR_OPERATORS, route)
        allowed = {
            "viewer": is_own or is_read,
            "operator": is_own or is_read or is_operation,
            "readers": is_own or (is_read and not re.search("/pools|/metrics|/jobs", route)),
        }
        # A change goes to a DAG that is not there, so that the walk leaves all as it is.
        path = filled(route, "ours" if method == "GET" or is_read else "absent")
        reply = await door(method, path)
        assert reply.status == 401 or reply.headers.get("Location", "").startswith("/login"), (method, route)
        for role, login in roles.items():
            reply = await door(method, path, **login)
            if reply.status >= 500 or (reply.status != 403) != allowed[role]:
                wrong.append(f"{role} got {reply.status} from {method} {route}")
        if "/config" not in route:  # That takes a setting too.
            assert (await door(method, path, **door.admin)).status != 403, (method, route)
    assert not wrong, "\n".join(["Check engine/web/permissions.py:", *wrong])
    page = (await door("GET", "/dags/ours/runs/r", **roles["viewer"])).text
    assert not re.search("data-dialog|data-post", page)
    page = (await door("GET", "/dags/ours/runs/r", **roles["operator"])).text
    assert "/actions/clear" in page
    assert "/actions/delete" not in page


async def test_a_custom_role_sees_only_its_dags_on_every_route(door, project):
    team = await door.bearer("tom", "team")
    shown_to_all = 0
    for method, route in every_route(door.engine):
        if re.search(r"\{dag_id\}|\{backfill_id\}|^/actions", route):
            reply = await door(
                method, filled(route, "payroll").replace("/backfill/1", "/backfill/pause"), **team
            )
            assert reply.status == 403, (method, route)
        if method != "GET":
            continue
        for path in {filled(route, "ours"), filled(route, "~", "~")}:
            assert "payroll" not in (await door(method, path, **team)).text, path
            shown_to_all += "payroll" in (await door(method, path, **door.admin)).text
    assert shown_to_all > 15

    async def total(path):
        return (await door("GET", f"/api/v2{path}", **team)).json["total_entries"]

    count = len(await door.engine.runs("ours"))
    assert await total("/dags/~/dagRuns?limit=1") == count
    assert await total("/dags/~/dagRuns/~/taskInstances?limit=1") == 2 * count
    for path in ("/dags", "/dagStats", "/dagTags", "/backfills", "/eventLogs", "/dags/~/dagVersions"):
        assert await total(path) == 1, path
    assert await total("/assets") == 2
    assert await total("/importErrors") == 0
    assert "ours broke" in (await door("GET", "/report", **team)).text

    project.write("raise ValueError('ours is broken')", "ours.py")
    await services_of(door.engine).dags.dags()
    assert await total("/importErrors") == 1
    project.write(TEMPLATE.format(name="ours", grants=None), "ours.py")
    await services_of(door.engine).dags.dags()
    assert (await door("GET", "/api/v2/dags/ours", **team)).status == 403
    for path in ("/dags", "/dagStats", "/dags/~/dagRuns", "/dags/~/dagRuns/~/taskInstances", "/assets"):
        assert await total(path) == 0, path


async def test_each_grant_allows_its_changes_and_no_others(door, project, clock):
    dates = {"from_date": "2024-01-01", "to_date": "2024-01-01"}
    changes = {
        "trigger": ("POST", "/dags/ours/dagRuns", {"logical_date": None}),
        "backfill": ("POST", "/backfills/dry_run", {"dag_id": "ours"} | dates),
        "backfill another": ("POST", "/backfills", {"dag_id": "payroll"} | dates),
        "clear": ("POST", "/dags/ours/clearTaskInstances", {"dry_run": False, "dag_run_id": "r"}),
        "mark": (
            "PATCH",
            "/dags/ours/dagRuns/r/taskInstances/fail",
            {"new_state": "failed", "note": "Seen."},
        ),
        "unpause": ("PATCH", "/dags/ours", {"is_paused": False}),
        "delete run": ("DELETE", "/dags/ours/dagRuns/r", None),
    }
    edits = {"clear", "mark", "unpause"}
    async with opened(project.engine(clock=clock)) as follower:
        for roles, expected in (
            (["readers"], set()),
            (["viewer", "team"], edits | {"trigger", "backfill"}),
            (["Op"], edits | {"trigger", "backfill", "backfill another"}),
            (["menders"], edits | {"delete run"}),
        ):
            login = await door.bearer(roles[0], roles)
            await clock.advance(timedelta(seconds=1))
            replies = {
                name: await follower(method, f"/api/v2{path}", body, **login)
                for name, (method, path, body) in changes.items()
            }
            assert {name for name, reply in replies.items() if reply.status < 300} == expected, replies
            assert all(replies[name].status == 403 for name in changes.keys() - expected)


async def test_a_grant_reaches_no_other_dag_through_its_file_or_a_marker(project, clock):
    project.write("""
        from airflow.operators.empty import EmptyOperator
        from airflow.sensors.external_task import ExternalTaskMarker
        with DAG("ours", schedule=None, start_date=START, access_control={"team": {"can_read", "can_edit"}}):
            ExternalTaskMarker(task_id="work", external_dag_id="payroll", external_task_id="work")
        with DAG("payroll", schedule=None, start_date=START):
            EmptyOperator(task_id="work")
    """)
    async with opened(project.engine(clock=clock, unpause=True)) as door:
        team = await door.bearer("tom", "team")
        for dag_id in ("ours", "payroll"):
            await finish(door.engine, dag_id, run_id="r", logical_date=utc(2024, 1, 2))
        clear = "/actions/clear?dag_id=ours&run_id=r"
        assert (await door("POST", clear, "filled=&recursive=on", **team)).status == 403
        assert (await door("POST", clear, "filled=", **team)).status == 200
        for path in ("/dags/ours/code", "/dags/ours/changes", "/api/v2/dagSources/ours"):
            reply = await door("GET", path, **team)
            assert (reply.status, "also defines a DAG" in reply.text) == (403, True), path


async def test_a_route_or_a_command_that_is_not_listed_is_for_admins(home, clock, monkeypatch):
    from tideloop.engine.web.api import system
    from tideloop.engine.web.caller import Who

    monkeypatch.setattr(system.routes, "all", list(system.routes.all))

    @system.routes("GET", "/novel")
    async def novel() -> int:
        return 1

    @system.routes("GET", "/dags/{dag_id}/novel")
    async def novel_command(who: Who) -> int:
        return len(await who.services.accounts.users())

    async with opened(Engine(home, [], clock=clock)) as door:
        logins = await door.bearer("olga", "operator"), await door.bearer("ann")
        for path in ("/api/v2/novel", "/api/v2/dags/any/novel"):
            assert [(await door("GET", path, **login)).status for login in logins] == [403, 200]


@pytest.mark.parametrize(
    ("entry", "rights"),
    [
        ({"can_dag_read"}, "READ"),
        (["can_read", "can_edit", "can_delete"], "READ EDIT TRIGGER DELETE DELETE_RUN"),
        ({"DAGs": {"can_read", "can_edit"}, "DAG Runs": {"can_create"}}, "READ EDIT TRIGGER"),
        ({"DAGs": {"can_read", "can_edit"}, "DAG Runs": {"can_read"}}, "READ EDIT"),
        ({"DAGs": {"can_read"}, "DAG Runs": {"can_create", "can_delete"}}, "READ"),
        ({"DAG Runs": {"can_create"}}, ""),
        (set(), ""),
    ],
)
def test_both_forms_of_access_control_are_read(entry, rights):
    spec = describe(DAG("flow", access_control={"Data Team": entry}))
    granted = rights_of(["data team"], {"flow": spec}).on_dags.get("flow", set())
    assert granted - {Right.READ_CODE} == {Right[name] for name in rights.split()}


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (["team"], "must be a dict"),
        ({"team": "can_read"}, "a set of the actions on DAGs"),
        ({"team": {"can_create"}}, "can_read, can_edit, can_delete"),
        ({"team": {"Pools": {"can_read"}}}, "'DAGs' or 'DAG Runs'"),
    ],
)
def test_a_wrong_access_control_is_refused(given, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        describe(DAG("flow", access_control=given))


async def test_an_api_token_acts_as_its_user_until_it_expires_or_is_revoked(home, clock):
    async with opened(Engine(home, [], clock=clock)) as door:
        admin, olga = await door.bearer("ann"), await door.bearer("olga", "operator")

        async def make(login, **body):
            return await door("POST", "/api/v2/tokens", body, **login)

        async def status(token, path="/api/v2/dags"):
            return (await door("GET", path, Authorization=f"Bearer {token}")).status

        brief = (await make(olga, name="brief", expires="2h")).json["token"]
        lasting = (await make(admin, name="deploys", user="olga")).json["token"]
        anns = (await make(admin, name="deploys")).json["token"]
        assert (await make(olga, name="brief")).status == 409
        assert (await make(olga, name="mine", user="ann")).status == 403
        assert (await make({"Authorization": f"Bearer {brief}"}, name="heir")).status == 403
        for wrong in (
            {"name": "a/b"},
            *({"name": "x", "expires": each} for each in ("soon", "2001-01-01", "99999w")),
        ):
            assert (await make(olga, **wrong)).status == 400, wrong
        assert await status(brief, "/api/v2/variables") == 403
        listed = (await door("GET", "/api/v2/tokens", **olga)).json["tokens"]
        assert [(each["name"], bool(each["last_used_at"]), "token" in each) for each in listed] == [
            ("brief", True, False),
            ("deploys", False, False),
        ]
        assert (await door("GET", "/api/v2/tokens?user=ann", **olga)).status == 403
        assert (await door("DELETE", "/api/v2/tokens/deploys?user=ann", **olga)).status == 403

        await clock.advance(timedelta(hours=3))
        assert [await status(token) for token in (brief, lasting)] == [401, 200]
        assert (await door("DELETE", "/api/v2/tokens/deploys", **admin)).status == 204
        assert [await status(token) for token in (anns, lasting)] == [403, 200]
        entries = (await door("GET", "/api/v2/eventLogs?event_pattern=token", **admin)).json["event_logs"]
        assert [(each["owner"], each["event"], json.loads(each["extra"])["user"]) for each in entries] == [
            ("olga", "create_token", "olga"),
            ("ann", "create_token", "olga"),
            ("ann", "create_token", "ann"),
            ("ann", "revoke_token", "ann"),
        ]
        accounts = services_of(door.engine).accounts
        await accounts.delete_user("olga")
        await accounts.create_user("olga", "admin")
        assert await status(lasting) == 403
        kept = (await make(admin, name="kept")).json["token"]
    with closing(sqlite3.connect(home / "tideloop.db")) as store:
        assert kept[-20:] not in "".join(store.iterdump())
