"""The console in Debian's Chromium: against a real daemon, and mounted under a prefix in a service."""

import asyncio
import re
import socket
import threading
from contextlib import asynccontextmanager, closing

import pytest

from support.project import Project, eventually, needs
from support.web import call, served
from tideloop.engine.service.client import Client, remote

pytestmark = needs("chromium")

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'"
ORDERS = """
with DAG("orders", schedule=None, tags=["sales"]):
    @task
    def load(ti):
        note(ti.log_url)
        print("loading")
        {"price": 3}["currency"]
    BashOperator(task_id="fetch", bash_command="true") >> load() >> task(note, task_id="report")("reported")
"""
FLOWS = f"""
from airflow.datasets import Dataset
from airflow.models.param import Param
from airflow.operators.empty import EmptyOperator
from airflow.sensors.external_task import ExternalTaskMarker
from airflow.utils.edgemodifier import Label
from airflow.utils.task_group import TaskGroup
HOSTILE = {HOSTILE!r}
params = {{"n": Param(2, type="integer", maximum=9), "mode": Param("a", enum=["a", "b"]), "fast": True,
          "who": Param(type="string"), "ids": [1]}}
with DAG("asked", schedule=None, params=params):
    @task
    def talk():
        print("before the gate", flush=True)
        wait_for("gate")
        print("after the gate", flush=True)
        wait_for("end")
    talk() >> EmptyOperator(task_id="after")
with DAG("daily", schedule="@daily", start_date=START, end_date=START + timedelta(2), is_paused_upon_creation=True):
    marker = ExternalTaskMarker(task_id="c", external_dag_id="child", external_task_id="x")
    EmptyOperator(task_id="a") >> EmptyOperator(task_id="b") >> marker
with DAG("child", schedule=None, start_date=START):
    EmptyOperator(task_id="x")
with DAG("old", schedule="@daily", start_date=START, catchup=False, is_paused_upon_creation=True):
    EmptyOperator(task_id="held", pool="narrow") >> BashOperator(task_id="work", bash_command="true", pool="narrow")
with DAG("heard", schedule=[Dataset("s3://shop/in")], start_date=START):
    EmptyOperator(task_id="x")
with DAG("odd", schedule=None, description=HOSTILE, tags=[HOSTILE], dag_display_name=HOSTILE,
         params={{HOSTILE: HOSTILE}}, doc_md="**Runbook** [go](javascript:alert(3)) ![](/pixel) " + HOSTILE):
    @task(doc_md=HOSTILE)
    def items(ti):
        print(HOSTILE)
        ti.xcom_push(HOSTILE, HOSTILE)
        return [HOSTILE, "plain"]
    found = items()
    with TaskGroup("inner") as inner:
        @task(task_display_name=HOSTILE, map_index_template="{{{{ task.op_kwargs.text }}}}")
        def fail(text):
            assert text == "plain", text
        fail.expand(text=found)
    inner >> Label(HOSTILE) >> BashOperator(task_id="last", bash_command="# {{{{ dag_run.conf.text }}}}")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    files = {"orders.py": ORDERS, "flows.py": FLOWS, "broken.py": f"raise ValueError({HOSTILE!r})"}
    with served(tmp_path_factory.mktemp("console"), files, 7) as site:
        yield site


def on_call(person, project, trigger):
    """From something red to its log line, and on to green, with no reload."""
    person.sees("orders")
    trigger()
    person.main.get_by_role("link", name="load KeyError: 'currency'").click()
    person.expect(person.page.locator("#log .error").last).to_have_text("KeyError: 'currency'")
    person.page.evaluate("window.isSamePage = true")
    project.write(ORDERS.replace('"currency"', '"price"'), "orders.py")
    person.press("Clear")
    person.sees("2 task instances will run again", ".preview")
    person.confirm("2 task instances cleared")
    person.sees("success", "h1")
    person.sees("Try 2", ".pills [aria-current]")
    person.sees("loading", "#log")
    person.expect(person.page.locator("#log .error")).to_have_count(0)
    assert person.page.evaluate("window.isSamePage")
    person.page.locator(".crumbs").get_by_role("link", name="orders").click()
    person.expect(person.page.locator("#grid .row a.success")).to_have_count(3)


def test_the_on_call_path(person, site):
    person.go(site.url)
    person.log_in("wrong")
    person.sees("password is wrong")
    person.log_in(site.password)
    on_call(person, site.project, lambda: site.finish("orders", "nightly+1"))

    person.page.get_by_role("button", name="Log out").click()
    person.sees("Password")
    person.go(next(line for line in site.project.trace() if line.endswith("try_number=1")))
    person.log_in(site.password)
    person.sees("KeyError: 'currency'", "#log")
    person.page.get_by_role("button", name="Log out").click()
    person.sees("Password")
    person.go(re.search(r"http\S+code=\S+", site.greeting)[0])
    person.sees("DAGs", "h1")


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A FastAPI service with the console mounted twice: with Tideloop's login, and behind its own."""
    import fastapi
    import uvicorn

    from tideloop.engine import Role, User, web_app

    project = Project(tmp_path)
    project.write(ORDERS, "orders.py")
    monkeypatch.setenv("TRACE", str(project.trace_file))
    monkeypatch.setenv("TIDELOOP_ADMIN_PASSWORD", "for the service")
    engine = project.engine()

    @asynccontextmanager
    async def lifespan(_):
        async with engine:
            yield

    async def staff(request):
        return User(name, Role.ADMIN) if (name := request.cookies.get("staff")) else None

    app = fastapi.FastAPI(lifespan=lifespan)
    app.mount("/ops/flows", web_app(engine))
    app.mount("/staff", web_app(engine, authenticate=staff))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield project, url
        finally:
            server.should_exit = True
            thread.join()


def test_mounted_under_a_prefix_and_behind_the_hosts_login(service, person):
    project, url = service
    asked = []
    person.page.on("request", lambda request: asked.append(request.url))
    person.go(f"{url}/ops/flows")
    person.log_in("for the service")

    def trigger():
        person.press("Trigger orders")
        person.confirm("orders was triggered")
        person.page.get_by_role("link", name="Tideloop").click()

    on_call(person, project, trigger)
    links = person.page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
    assert [each for each in asked + links if not each.startswith(f"{url}/ops/flows")] == []

    assert [call("GET", f"{url}/staff{path}").status for path in ("/", "/api/v2/dags", "/login")] == [
        401,
        401,
        404,
    ]
    person.page.context.add_cookies([{"name": "staff", "value": "kim", "url": url}])
    person.go(f"{url}/staff/dags/orders/audit")
    person.main.get_by_role("switch").click()
    person.sees("kim · console pause")


def test_trigger_from_params_follow_the_log_and_see_why_a_task_waits(admin, site):
    admin.press("Trigger asked")
    admin.fill(n="3", who="me", ids="[1, 2")
    admin.dialog.get_by_label("mode").select_option("b")
    admin.tick("fast")
    admin.submit()
    admin.sees("is not a number", "dialog")
    admin.dialog.get_by_text("Conf, date and id").click()
    admin.fill(ids="1", conf='{"n": 10}', run_id="mine", logical_date="2024-05-01T09:00")
    admin.submit()
    admin.sees("10 is greater than the maximum of 9", "dialog")
    admin.fill(conf='{"extra": 1}')
    admin.confirm("asked was triggered")
    run = site.api("GET", "/dags/asked/dagRuns/mine")
    assert run["conf"] == {"n": 3, "mode": "b", "fast": False, "who": "me", "ids": [1], "extra": 1}
    assert (run["logical_date"], run["triggered_by"]) == ("2024-05-01T00:00:00Z", "ui")

    admin.follow("after")
    admin.sees("It waits for its upstream talk")
    admin.page.go_back()
    admin.follow("talk")
    admin.sees("before the gate", "#log")
    site.project.allow("gate")
    admin.sees("after the gate", "#log")
    assert admin.page.locator("#log").inner_text().count("the gate") == 2
    admin.press("Mark")
    admin.tick("Downstream")
    admin.tick("Failed")
    admin.sees("2 task instances will be marked failed", ".preview")
    admin.confirm("2 task instances marked failed")
    admin.sees("failed", "h1")
    admin.press("Edit the note")
    admin.fill(For_whoever="stopped by hand")
    admin.confirm("saved")
    admin.sees("stopped by hand")

    admin.follow("mine")
    admin.press("Mark")
    admin.confirm("marked success")
    admin.sees("success", "h1")
    admin.press("Delete the run")
    admin.confirm("deleted")
    admin.sees("No runs yet")


def test_unpause_clear_with_each_reach_and_use_the_grid_by_keyboard(admin, site):
    page = admin.page
    page.keyboard.press("/")
    page.keyboard.type("dai")
    admin.expect(page.locator(".dags .name")).to_have_text(["daily"])
    assert page.url.endswith("?q=dai")
    admin.follow("daily")
    admin.main.get_by_role("switch").click()
    admin.sees("This starts 3 runs now", "dialog")
    admin.confirm("starts 3 runs")
    admin.expect(page.locator("#grid .row a.success")).to_have_count(9)
    assert site.finish("child", "below", logical_date="2024-01-02") == "success"

    page.locator("#grid .runs a").last.focus()
    for key in ("ArrowLeft", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    admin.expect(page.locator(":focus")).to_have_attribute("title", "b, 2024-01-02 09:00:00: success")
    page.keyboard.press("Enter")
    admin.press("Clear")
    for label, count in [
        ("Recursive", 3),
        ("Recursive", 2),
        ("Upstream", 3),
        ("Past", 6),
        ("Only failed", 0),
        ("Only failed", 6),
        ("Future", 9),
        ("Downstream", 6),
    ]:
        admin.tick(label)
        admin.sees(f"{count} task instances", ".preview p")
    admin.confirm("6 task instances cleared")

    admin.follow("daily")
    admin.follow("Calendar")
    page.get_by_title("2024-01-03: 1 success").click()
    admin.expect(page.locator("tbody tr")).to_have_count(1)
    admin.sees("2024-01-03 09:00:00", "tbody")
    page.get_by_role("button", name="Asia/Tokyo").click()
    admin.sees("2024-01-03 00:00:00", "tbody")
    admin.follow("Details")
    admin.press("Delete its history")
    admin.confirm("3 runs of daily deleted")


def test_backfills_pools_variables_connections_assets_and_the_audit_log(admin, site):
    def section(name):
        admin.page.get_by_label("Sections").get_by_role("link", name=name).click()
        admin.sees(name, "h1")

    admin.follow("old")
    admin.press("Backfill")
    admin.fill(start="2024-02-01T00:00", end="2024-02-03T00:00", runs_at_once="1")
    admin.tick("Newest first")
    admin.expect(admin.page.locator(".preview li time")).to_have_text(
        [f"2024-02-0{day} 00:00:00" for day in (3, 2, 1)]
    )
    admin.confirm("A backfill of 3 dates")
    admin.sees("0 of 3")
    admin.press("Pause")
    admin.sees("paused", "tbody")
    section("Pools")
    admin.press("Add a pool")
    admin.fill(name="narrow", slots="1", rate="50.5")
    admin.confirm("narrow is saved")
    admin.sees("50.5 a second", "tbody")
    section("Backfills")
    admin.sees("1 of 3")
    site.api("PATCH", "/pools/narrow", {"slots": 0})
    admin.press("Resume")
    admin.sees("running", "tbody")
    admin.press("Cancel")
    admin.confirm("is cancelled")
    admin.sees("cancelled", "tbody")

    section("Variables")
    admin.press("Add a Variable")
    admin.fill(key="a/b&c", value=HOSTILE)
    admin.confirm("saved")
    admin.sees(HOSTILE)
    admin.press("Edit a/b&c")
    admin.fill(value="two\nlines")
    admin.confirm("saved")
    eventually(lambda: site.api("GET", "/variables/a%2Fb%26c")["value"] == "two\nlines")
    admin.press("Delete a/b&c")
    admin.confirm("deleted")
    admin.sees("No Variables")

    section("Connections")
    admin.press("Add a connection")
    admin.fill(id="db", type="postgres", host="first", password="sesame")
    admin.confirm("saved")
    admin.press("Edit db")
    admin.fill(host="second")
    admin.submit()
    admin.sees("second", "tbody")
    with closing(Client.connect(str(site.project.home))) as leader:
        assert leader.call(remote.config.connections())["db"]["password"] == "sesame"

    section("Assets")
    admin.follow("s3://shop/in")
    admin.press("Add an event")
    admin.fill(extra='{"rows": 5}')
    admin.confirm("marked as updated")
    admin.sees('{"rows": 5}', "tbody")
    eventually(lambda: site.api("GET", "/dags/heard/dagRuns")["total_entries"])
    section("Audit")
    for action in ("cancel backfill", "set pool", "delete variable", "add connection", "add asset event"):
        admin.sees(f"admin · console {action}")


def test_every_view_keeps_text_as_text_and_fits_a_phone(admin, site):
    page, task = admin.page, "/dags/odd/runs/r/tasks"
    assert site.finish("odd", "r", conf={"text": HOSTILE}, note=HOSTILE) == "failed"
    page.get_by_label("Tag").select_option(HOSTILE)
    admin.expect(page.locator(".dags .name")).to_have_text([HOSTILE])
    admin.press("Trigger odd")
    admin.expect(admin.dialog.get_by_label(HOSTILE)).to_have_value(HOSTILE)

    page.set_viewport_size({"width": 380, "height": 700})
    page.emulate_media(color_scheme="dark")
    views = [
        "/?show=failed",
        *(
            f"/dags/odd{tab}"
            for tab in [
                "",
                "/graph",
                "/runs",
                "/gantt",
                "/durations",
                "/calendar",
                "/details",
                "/code",
                "/runs/r",
            ]
        ),
        *(
            f"{task}/{rest}"
            for rest in ["items", "items/xcom", "items/details", "inner.fail", "inner.fail/mapped/0"]
        ),
        f"{task}/last/rendered",
    ]
    for path in views:
        admin.go(site.url + path)
        text, planted, width = page.evaluate(
            """[main.textContent, main.querySelectorAll('img, script, [href^=javascript]').length,
                document.documentElement.scrollWidth]"""
        )
        assert (text.count(HOSTILE) > 0, planted, width) == (True, 0, 380), path
    admin.sees(f"# {HOSTILE}")

    admin.go(site.url + "/dags/odd/graph")
    admin.sees(f"{HOSTILE} [2]", ".node.failed")
    admin.expect(page.locator(".caption")).to_have_text(HOSTILE)
    signs = page.eval_on_selector_all(
        ".node .s", "all => all.map(each => getComputedStyle(each).backgroundImage)"
    )
    assert len(set(signs)) == 3  # success, failed and upstream failed differ in more than colour
    admin.follow("inner")
    admin.sees("1 task", ".node.failed")

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    dark = background()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert background() != dark
    admin.go(site.url + "/docs")
    admin.sees("/api/v2/dags/{dag_id}/clearTaskInstances")
