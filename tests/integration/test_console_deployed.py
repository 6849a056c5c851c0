"""The console as it is deployed: behind nginx as the manual sets it up, with TLS and a path, and with Dask."""

import http.client
import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import pytest
import trustme

from support.browser import Person
from support.dask_cluster import Cluster
from support.firefox import firefox
from support.project import ROOT, eventually, is_alive, needs
from support.web import Reply, served

NGINX = shutil.which("nginx") or "/usr/sbin/nginx"
pytestmark = needs(NGINX)
FLOWS = """
with DAG("talks", schedule=None):
    @task
    def talk(ti, run_id):
        print("see", ti.log_url, flush=True)
        wait_for(run_id)
        print("after the gate")
    talk() >> BashOperator(task_id="after", bash_command="true")
with DAG("remote", schedule=None):
    @task(executor="dask", retries=1, retry_delay=0)
    def work():
        child = subprocess.Popen(["sleep", "600"])
        note(os.getpid(), child.pid)
        print("working on", os.environ["WORKER"], flush=True)
        wait_for("never")
    work()
"""


@contextmanager
def nginx(folder, port, behind, authority):
    """Run the manual's recipe, with only its ports and its certificate changed."""
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "key.pem")
    recipe = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/console.md").read_text(), re.DOTALL)[1]
    recipe = recipe.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8080", f":{behind}")
    recipe = re.sub(r"/etc/ssl/[\w.]+", f"{folder}/key.pem", recipe)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{recipe} }}"
    )
    with subprocess.Popen([NGINX, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield
        finally:
            process.kill()


class Proxied:
    """A site as it is reached through nginx, by a caller whose address is not nginx's own."""

    def __init__(self, site, port, authority):
        self.site, self.port, self.url = site, port, f"https://127.0.0.1:{port}/tideloop"
        self.authority, self.tls = authority, ssl.create_default_context()
        authority.configure_trust(self.tls)

    @contextmanager
    def open(self, method, path, body=None, **headers):
        link = http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=60, source_address=("127.0.0.2", 0), context=self.tls
        )
        with closing(link):
            link.request(method, path, body, {name.replace("_", "-"): each for name, each in headers.items()})
            with link.getresponse() as response:
                yield response

    def call(self, *arguments, **headers):
        with self.open(*arguments, **headers) as response:
            return Reply(response.status, response.headers, response.read().decode())

    def log_in(self, **headers):
        form = urlencode({"username": "admin", "password": self.site.password, "next": "/runs"})
        return self.call(
            "POST", "/tideloop/login", form, Content_Type="application/x-www-form-urlencoded", **headers
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster.start_scheduler()


@pytest.fixture(scope="module")
def proxied(tmp_path_factory, cluster):
    folder, authority = tmp_path_factory.mktemp("deployed"), trustme.CA()
    with (
        socket.socket() as reserved
    ):  # it does not listen, so nginx can take the port, and nothing else is given it
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        settings = {
            "base_url": f"https://127.0.0.1:{port}/tideloop/",
            "dask_address": cluster.address,
            "dask_environment": "TRACE",
        }
        with (
            served(folder, {"flows.py": FLOWS}, 2, **settings) as site,
            nginx(folder, port, site.url.rpartition(":")[2], authority),
        ):
            yield Proxied(site, port, authority)


@pytest.fixture
def operator(playwright, proxied):
    browser, expect = playwright
    with closing(browser.new_context(ignore_https_errors=True, reduced_motion="reduce")) as context:
        person = Person(context.new_page(), expect)
        yield person
        assert person.faults == []


def test_redirects_and_the_cookie_have_the_path_and_the_callers_address_is_believed(proxied):
    assert proxied.call("GET", "/tideloop/runs").headers["Location"] == "/tideloop/login?next=%2Fruns"
    reply = proxied.log_in(X_Forwarded_For="127.0.0.9")
    assert reply.headers["Location"] == "/tideloop/runs"
    cookie, *attributes = reply.headers["Set-Cookie"].split("; ")
    assert {"Secure", "HttpOnly", "Path=/tideloop"} <= set(attributes)
    audit = proxied.call("GET", "/tideloop/audit", Cookie=cookie).text
    assert ("127.0.0.2" in audit, "127.0.0.9" in audit) == (True, False)
    assert proxied.log_in(Origin="https://elsewhere.example").status == 403
    assert proxied.call("GET", "/tideloop/login", Host="elsewhere.example").status == 400

    for path in ("/", "/tideloop", "/tideloop/"):  # past nginx, or through a proxy that strips the path
        assert 'href="/tideloop/runs"' in proxied.site.call("GET", path).text, path


def test_a_head_request_leaves_the_login_link_for_its_reader(proxied):
    link = re.search(r"https://[^/]+(/\S+code=\S+)", proxied.site.greeting)[1]
    scanned = proxied.call("HEAD", link)
    assert (scanned.status, scanned.headers["Set-Cookie"]) == (200, None)
    assert [proxied.call("GET", link).status for _ in range(2)] == [303, 401]


def test_the_event_stream_is_not_held_back(proxied):
    with proxied.open("GET", "/tideloop/events", Authorization=f"Bearer {proxied.site.token}") as stream:
        assert b"data: changed\n" in iter(stream.readline, b"")
        # Had nginx buffered the stream to its end, no later change could be in it.
        proxied.site.api("POST", "/pools", {"name": "news", "slots": 1})
        assert b"data: changed\n" in iter(stream.readline, b"")


@needs("chromium")
@needs("curl")
def test_in_chromium_nothing_leaves_the_path_and_the_apis_example_works(proxied, operator, tmp_path):
    site, page, asked = proxied.site, operator.page, []
    page.on("request", lambda request: asked.append(request.url))
    site.api("POST", "/dags/talks/dagRuns", {"dag_run_id": "chromium", "logical_date": None})
    task = f"{proxied.url}/dags/talks/runs/chromium/tasks/talk"
    operator.go(task)
    operator.log_in(site.password)
    operator.sees(f"see {task}?try_number=1", "#log")
    site.project.allow("chromium")
    operator.sees("after the gate", "#log")
    operator.sees("success", "h1")
    page.get_by_role("link", name="API").click()
    operator.sees("/tideloop/api/v2/dags/{dag_id}")
    links = page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
    assert [each for each in asked + links if not each.startswith(f"{proxied.url}/")] == []

    proxied.authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    script = page.locator("#example").inner_text().replace("PASSWORD", site.password)
    environment = {"PATH": os.environ["PATH"], "CURL_CA_BUNDLE": str(tmp_path / "authority.pem")}
    assert '"dag_id":"talks"' in subprocess.check_output(["sh", "-ec", script], env=environment, text=True)
    page.get_by_role("button", name="Log out").click()
    operator.sees("Password")
    assert [each for each in page.context.cookies() if each["httpOnly"]] == []


@needs("firefox-esr")
def test_in_firefox_a_log_follows_a_task_is_cleared_and_lists_narrow(proxied, tmp_path):
    site = proxied.site
    site.api("POST", "/dags/talks/dagRuns", {"dag_run_id": "firefox", "logical_date": None})
    with firefox(tmp_path) as browser:
        browser.go(f"{proxied.url}/dags/talks/runs/firefox/tasks/talk")
        browser.type("//input[@name='username']", "admin")
        browser.type("//input[@name='password']", site.password)
        browser.click("//button[.='Log in']")
        browser.find("//*[@id='clock'][contains(., 'Asia/Tokyo')]")
        browser.find("//*[@id='log'][contains(., 'see https')]")
        site.project.allow("firefox")
        browser.find("//*[@id='log'][contains(., 'after the gate')]")
        assert site.wait("talks", "firefox") == "success"
        browser.find("//h1[contains(., 'success')]")
        browser.click("//main//button[.='Clear']")
        browser.click("//dialog[@open]//footer/button[last()]")
        browser.find("//a[@aria-current][contains(., 'Try 2')]")

        browser.go(f"{proxied.url}/runs")
        browser.type("//input[@name='q']", "no such run")
        browser.find("//p[contains(., 'Nothing matches')]")
        browser.go(f"{proxied.url}/dags/talks/graph")
        talk, after = browser.evaluate("[...document.querySelectorAll('.node')].map(node => node.offsetLeft)")
        assert talk < after


@needs("chromium")
def test_marking_a_task_failed_stops_it_on_its_dask_worker(proxied, operator, cluster):
    site = proxied.site
    cluster.start_worker("far")
    site.api("POST", "/dags/remote/dagRuns", {"dag_run_id": "r", "logical_date": None})
    operator.go(f"{proxied.url}/dags/remote/runs/r/tasks/work")
    operator.log_in(site.password)
    processes = eventually(site.project.trace, 120)[0].split()
    operator.sees("working on far", "#log")
    assert all(is_alive(int(pid)) for pid in processes)
    operator.press("Mark")
    operator.tick("Failed")
    operator.sees("failed", ".preview")
    operator.confirm("marked failed")
    operator.sees("failed", "h1")
    eventually(lambda: not any(is_alive(int(pid)) for pid in processes))
    assert site.wait("remote", "r") == "failed"
    assert len(site.project.trace()) == 1  # neither Dask nor a retry has run it again
