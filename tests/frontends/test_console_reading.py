"""Finding and reading things in the console, in Chromium, among data that is hard on it."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from support.awkward import ASSET, AWKWARD, CONSUMERS, DAG_COUNT, LONG, populate
from support.project import eventually, needs
from support.web import served

pytestmark = needs("chromium")
DAG = f"/dags/{LONG * 2}"
RUN = f"{DAG}/runs/{LONG}"
FAILED = f"{RUN}/tasks/{LONG}_end"
WAITING = "/dags/waits/runs/r/tasks"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with served(tmp_path_factory.mktemp("reading"), {"awkward.py": AWKWARD}, DAG_COUNT) as site:
        populate(site)
        yield site


@pytest.fixture
def admin(person, site):
    """One who has been here before, which spares each test three page loads."""
    context = person.page.context
    context.set_extra_http_headers({"Authorization": f"Bearer {site.token}"})
    context.add_cookies([{"name": "tideloop_zone", "value": "Asia%2FTokyo", "url": site.url}])
    return person


def column(person, number):
    return person.page.locator(f"tbody td:nth-child({number})")


def type_in(person, label, text):
    person.main.get_by_label(label, exact=True).fill(text)


def test_runs_narrow_by_dag_and_by_the_readers_days_and_sort(admin, site):
    admin.go(site.url + "/runs")
    type_in(admin, "DAG", "ETL")
    admin.expect(column(admin, 2)).to_have_text(["etl", "etl_copy", "etl", "etl"])
    type_in(admin, "DAG", "etl")
    admin.expect(column(admin, 4)).to_have_text(["day_3", "day_1", "day_2"])
    admin.follow("Logical date")
    admin.expect(column(admin, 4)).to_have_text(["day_1", "day_2", "day_3"])
    admin.follow("Logical date")
    admin.sees("Logical date", "[aria-sort=descending]")
    admin.main.get_by_label("From").fill("2024-03-03")  # in Tokyo, each run is on the next day
    admin.expect(column(admin, 4)).to_have_text(["day_3", "day_2"])
    admin.main.locator("[name=until]").fill("2024-03-03")
    admin.expect(column(admin, 4)).to_have_text(["day_2"])
    type_in(admin, "Search run ids", "day_3")
    admin.sees("Nothing matches this search")
    admin.follow("Show all")
    admin.sees("late", "tbody")


def test_the_audit_log_narrows_by_dag_task_user_and_words(admin, site):
    admin.go(site.url + "/audit")
    type_in(admin, "DAG", "etl_copy")
    admin.expect(column(admin, 4)).to_have_text(["etl_copy / day_2"])
    type_in(admin, "DAG", "")
    type_in(admin, "Task", "after")
    admin.expect(column(admin, 4)).to_have_text(["etl / day_1 / after"])
    type_in(admin, "User", "kim")
    admin.sees("Nothing matches this search")
    admin.go(site.url + "/audit?owner=admin&q=add+connection")
    admin.expect(column(admin, 3)).to_have_text(["add connection"] * 2)


def test_every_table_sorts_by_each_heading_and_says_when_a_search_has_no_match(admin, site):
    [asset] = site.api("GET", "/assets")["assets"]
    paths = f"""/ /runs /backfills /audit /pools /variables /connections /assets /assets/{asset["id"]}
        {DAG}/runs {DAG}/details {RUN} {FAILED}/details /dags/etl/runs/day_1/tasks/push/xcom"""
    for path in paths.split():
        links = re.findall(r'<th [^>]*><a href="([^"]+)"', site.call("GET", path).text)
        assert links, path
        for link in links:
            assert "aria-sort" in site.call("GET", link).text, link
        assert "Nothing matches this search" in site.call("GET", f"{path}?q=no+such+thing").text, path
    assert "cannot be sorted by" in site.call("GET", "/runs?sort=conf").text

    admin.go(site.url + "/pools?q=a_pool|warehouse")
    admin.follow("Slots")
    admin.expect(column(admin, 2)).to_have_text(["9", "10"])
    admin.follow("Slots")
    admin.expect(column(admin, 2)).to_have_text(["10", "9"])


def test_an_asset_shows_all_its_consumers(admin, site):
    admin.go(site.url + "/assets")
    admin.follow("and 2 more")
    admin.sees(ASSET, "h1")
    admin.expect(admin.main.get_by_role("link", name="consumer_")).to_have_count(CONSUMERS)


def test_a_waiting_sensors_log_says_what_for_and_times_are_the_readers(admin, site):
    for task, line in [
        ("file", "Waiting for the file /no/such/orders.csv."),
        ("paid", "Waiting for the function is_paid to return true."),
        ("time", "Waiting for the time 2200-01-01 09:00:00."),
    ]:
        admin.go(f"{site.url}{WAITING}/{task}")
        admin.expect(admin.page.locator("#log")).to_have_text(line)
    admin.sees("waits for the time 2200-01-01 09:00:00.", "#standing")
    admin.page.get_by_role("button", name="Asia/Tokyo").click()
    admin.sees("waits for the time 2200-01-01 00:00:00.", "#standing")
    assert site.call("GET", f"{WAITING}/time/log.txt").text.count("Waiting for") == 1


def test_a_failure_shows_its_traceback_in_the_readers_zone_whatever_its_callback_prints(admin, site):
    def stored():
        return site.call("GET", f"{FAILED}/log.txt").text

    eventually(lambda: stored().count("paging") == 3000)
    admin.go(site.url + FAILED)
    error = admin.page.locator("#log .error").last
    admin.expect(error).to_contain_text("ValueError")
    admin.expect(error).to_be_in_viewport()
    admin.sees("paging the person on call", "#callbacks")
    at = datetime.fromisoformat(re.search(r"(?m)^(.+) INFO began", stored())[1]).astimezone(
        ZoneInfo("Asia/Tokyo")
    )
    admin.sees(f"{at:%F %T}.{at.microsecond // 1000:03} INFO began at 2024-01-01T00:00:00+00:00", "#log")


def test_reasons_are_sentences_xcoms_have_types_and_notes_keep_their_lines(admin, site):
    admin.go(site.url)
    admin.sees("It ran past its dagrun_timeout.", "#dag-late")
    for path in ("/dags/late/runs/r", "/dags/late/details", "/dags/etl/runs/day_1", RUN):
        admin.go(site.url + path)
        said = " ".join(admin.page.locator(".callout, tbody").all_inner_texts())
        assert not re.search("timed_out|task_failure", said), path
    assert "First line\nSecond line" in said
    admin.go(site.url + "/dags/etl/runs/day_1/tasks/push/xcom")
    admin.expect(column(admin, 1)).to_have_text(["day", "number", "price", "text", LONG])
    admin.expect(column(admin, 2)).to_have_text(["datetime", "int", "Decimal", "str", "list"])


def test_long_names_fit_at_1024_pixels_and_show_their_ends(admin, site):
    page = admin.page
    page.set_viewport_size({"width": 1024, "height": 768})
    tabs = [f"{DAG}/{tab}" for tab in ("runs", "durations", "details", "audit")]
    lists = [
        "/?sort=-dag_id",
        "/runs",
        "/backfills",
        "/audit",
        "/pools",
        "/variables",
        "/connections",
        "/assets",
    ]
    for path in [*lists, *tabs, RUN, f"{FAILED}/details", "/dags/etl/runs/day_1/tasks/push/xcom"]:
        admin.go(site.url + path)
        too_wide = """[...document.querySelectorAll('html, .card, td')]
            .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML.slice(0, 80))"""
        assert page.evaluate(too_wide) == [], path
    last_letters = """names => names.flatMap(name => {
        const text = name.lastChild.firstChild, range = new Range();
        range.setStart(text, text.length - 3);
        range.setEnd(text, text.length);
        const [end, frame] = [range, name.closest('.node, .row > span')].map(it => it.getBoundingClientRect());
        return end.right <= frame.right ? [range.toString()] : [];
    })"""
    for path in (DAG, f"{DAG}/graph"):
        admin.go(site.url + path)
        ends = page.eval_on_selector_all(":is(.node, .row) .clip", last_letters)
        assert {"_eu", "_us", "_jp", "end"} <= set(ends), path


def test_as_the_browser_draws_them_no_edge_is_behind_a_box(admin, site):
    admin.go(f"{site.url}{DAG}/graph")
    counts = admin.page.evaluate("""[...document.querySelectorAll('.edge')].map(edge => {
        const nodes = [...document.querySelectorAll('.node')];
        const points = Array.from({length: 200}, (_, n) => edge.getPointAtLength(2 + edge.getTotalLength() * n / 200));
        const hides = (node, {x, y}) => x > node.offsetLeft && x < node.offsetLeft + node.offsetWidth
            && y > node.offsetTop && y < node.offsetTop + node.offsetHeight;
        return points.filter(point => nodes.some(node => hides(node, point))).length;
    })""")
    assert counts == [0] * 6


def test_a_filling_grid_follows_new_runs_unless_the_reader_has_scrolled_back(admin, site):
    def add_runs(numbers):
        for number in numbers:
            site.finish("etl_copy", f"more_{number}")
        admin.expect(runs).to_have_count(numbers[-1] + 2)

    runs = admin.page.locator("#grid .runs a")
    admin.page.set_viewport_size({"width": 420, "height": 700})
    admin.go(site.url + "/dags/etl_copy")
    add_runs(range(14))
    admin.expect(runs.last).to_be_in_viewport()
    admin.page.evaluate("grid.scrollLeft = 0")
    add_runs([14])
    assert admin.page.evaluate("grid.scrollLeft") == 0
    for number in range(15):
        site.api("DELETE", f"/dags/etl_copy/dagRuns/more_{number}")


def test_many_open_logs_share_one_stream_and_all_follow(admin, site):
    context, streams = admin.page.context, set()
    context.on("request", lambda request: "/events" in request.url and streams.add(request))
    for event in ("requestfailed", "requestfinished"):
        context.on(event, lambda request: streams.discard(request))
    tabs = [admin.page, *(context.new_page() for _ in range(6))]  # one more than a browser's connections
    for tab in tabs:
        tab.goto(f"{site.url}{WAITING}/talk")
    site.project.allow("talk")
    for tab in tabs:
        admin.expect(tab.locator("#log")).to_have_text("now it talks")
    eventually(lambda: admin.page.evaluate("true") and len(streams) == 1)

    tabs.pop().close()  # it has the stream
    site.project.allow("end")
    for tab in tabs:
        admin.expect(tab.locator("h1")).to_contain_text("success")
