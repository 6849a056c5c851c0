"""What the tests of the web front end share: one daemon for a module, and a plain HTTP caller."""

import http.client
import json
import os
import re
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from support.project import Project, eventually


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def call(method, url, body=None, **headers):
    """A dict or a list is sent as JSON. No redirect is followed."""
    parts, headers = urlsplit(url), {name.replace("_", "-"): value for name, value in headers.items()}
    if isinstance(body, dict | list):
        body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as link:
        link.request(method, f"{parts.path}?{parts.query}".removesuffix("?"), body, headers)
        response = link.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


class Site:
    def __init__(self, project):
        self.project, self.greeting = project, project.output.read_text()
        self.url = "http://localhost:" + re.search(r"Health check: \S+:(\d+)", self.greeting)[1]
        self.password = re.search(r"password (\w+)\.", self.greeting)[1]
        login = call("POST", f"{self.url}/auth/token", {"username": "admin", "password": self.password})
        assert login.status == 201
        self.token = login.json["access_token"]

    def call(self, method, path, body=None, **headers):
        return call(method, self.url + path, body, **{"Authorization": f"Bearer {self.token}"} | headers)

    def api(self, method, path, body=None):
        reply = self.call(method, f"/api/v2{path}", body)
        assert reply.status < 300, reply.text
        return reply.json if reply.text else None

    def finish(self, dag_id, run_id, **fields):
        """Trigger a run, and return its state once it has ended."""
        self.api("POST", f"/dags/{dag_id}/dagRuns", {"dag_run_id": run_id, "logical_date": None} | fields)
        return self.wait(dag_id, run_id)

    def wait(self, dag_id, run_id):
        lines = self.call("GET", f"/api/v2/dags/{dag_id}/dagRuns/{run_id}/wait?interval=60").text.splitlines()
        return json.loads(lines[-1])["state"]


@contextmanager
def served(folder, files, dag_count, environment=None, flags=(), **settings):
    with closing(Project(folder)) as project:
        for name, text in files.items():
            project.write(text, name)
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(("TIDELOOP_", "AIRFLOW"))]:
                patch.delenv(name)
            patch.setenv("TIDELOOP_HOME", str(project.home))
            for name, value in settings.items():
                patch.setenv(f"TIDELOOP_{name.upper()}", value)
            for name, value in (environment or {}).items():
                patch.setenv(name, value)
            patch.setenv("TRACE", str(project.trace_file))
            project.serve("--unpause", *flags)
        site = Site(project)
        eventually(lambda: site.api("GET", "/dags")["total_entries"] == dag_count)
        yield site
        assert "Exception in ASGI" not in (output := project.output.read_text()), output
