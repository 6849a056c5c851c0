"""Made-up secrets of many shapes go through a daemon, and a viewer then reads all that it serves."""

import base64
import html
import json
import random
import re
import string
from collections import Counter
from contextlib import closing
from urllib.parse import quote, urlsplit

from support.project import eventually
from support.web import call, served
from tideloop.engine.service.client import Client, remote

FLOW = r"""
import base64, html, json, logging, shlex
from urllib.parse import quote, quote_plus, urlencode
from airflow.datasets import Dataset
from airflow.hooks.base import BaseHook
from airflow.models.param import Param
from airflow.utils.log.secrets_masker import mask_secret
early = Variable.get("early_token", "")
ENCODINGS = [
    str, repr, ascii, json.dumps, quote, quote_plus, shlex.quote, html.escape, str.encode,
    lambda text: json.dumps(text, ensure_ascii=False),
    lambda text: repr(json.dumps({"a": text})),
    lambda text: urlencode({"a": json.dumps(text)}),
    *(lambda text, lead=lead: base64.b64encode(f"{lead}:{text}".encode()) for lead in ("a", "ab", "abc")),
]
def gather(conf):
    db, env = BaseHook.get_connection("db"), BaseHook.get_connection("env")
    with open(os.environ["TRACE"] + ".fetched") as file:
        mask_secret(fetched := file.read())
    secrets = [db.password, *db.extra_dejson.values(), env.password, fetched, conf["login"]["password"]]
    secrets += [Variable.get("listed", deserialize_json=True)[0]["password"], Variable.get("api_token")]
    texts = [db.get_uri(), db.extra, db.as_json(), *map(Variable.get, ["listed", "newline", "url", "number"])]
    return texts + [repr(text) for text in texts] + [str(form(str(one))) for one in secrets for form in ENCODINGS]
def leak(dag_run, ti, outlet_events):
    texts = gather(dag_run.conf)
    for text in texts:
        print(text[:9], end="", flush=True), print(text[9:], flush=True)
    logging.warning("%s", texts)
    ti.xcom_push("all", {"texts": texts, texts[0]: (1, datetime.now())})
    ti.xcom_push("long", ["x" * 50, *texts] * 4)
    outlet_events[OUT].extra = {"texts": texts}
    return [" ".join(texts[:14])]
async def leak_on_loop(dag_run, ti, outlet_events):
    return leak(dag_run, ti, outlet_events)
def fail(text):
    raise ValueError(text)
OUT = Dataset("s3://out", extra={"note": early})
params = {"plain": Param(early, description=early, examples=[early]), "nested": {"list": [early]}}
with DAG("d", schedule=None, params=params, doc_md=f"Use {early}", description=early):
    results = task(leak, outlets=[OUT], doc_md=early)()
    task(leak_on_loop, outlets=[OUT])()
    task(fail, map_index_template="{{ task.op_kwargs.text }}").expand(text=results)
    BashOperator(
        task_id="bash",
        env={"A": "{{ conn.db.get_uri() }}", "B": "{{ conn.db.password | tojson }} {{ params.plain }}"},
        bash_command="echo $A $B; echo '{{ conn.db.password | urlencode }}' {{ var.value.api_token }}",
    )
"""
BROKEN = 'if found := Variable.get("early_token", ""): raise ValueError(found)  # airflow dag'


class Planter:
    """Makes secrets with a run of letters at either end, which no quoting changes, and looks for those."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.traces = []

    def word(self, letters=string.ascii_letters):
        self.traces.append(word := "".join(self.random.choices(letters, k=14)))
        for shift in range(3):
            self.traces.append(base64.b64encode(word[shift:].encode()).decode()[:16])
        return word

    def secret(self):
        marks = self.random.sample("'\"\\ /+&<>%@:#$=é漢😀", 6)
        return f"{self.word()}{''.join(marks)}{self.word()}"

    def check(self, place, text):
        for trace in self.traces:
            assert trace not in text, f"{place} shows {text[max(0, text.find(trace) - 99) :][:250]!r}"


def plant(site, planter):
    key = "\n".join(["-----BEGIN KEY-----", *(f"{planter.word()}+/{planter.word()}=" for _ in "ab"), ""])
    extra = {
        "private_key": key,
        "client_secret": f'"é{planter.secret()}',
        "token": int(planter.word("123456789")),
    }
    variables = {
        "early_token": planter.secret(),
        "api_token": planter.word(),
        "listed": json.dumps([{"password": planter.secret()}], ensure_ascii=False),
        "newline": "\n" + json.dumps({"a": {"secret": planter.secret()}}, indent=1),
        "url": f"postgres://me:{quote(planter.secret(), safe='')}@db/x",
        "number": json.dumps({"password": int(planter.word("123456789"))}),
    }
    site.project.trace_file.with_name(site.project.trace_file.name + ".fetched").write_text(planter.secret())
    with closing(Client.connect(str(site.project.home))) as leader:
        fields = {"password": planter.secret(), "extra": json.dumps(extra, ensure_ascii=False)}
        leader.call(remote.config.add_connection("db", conn_type="postgres", **fields))
        leader.call(remote.config.import_variables({key: {"value": text} for key, text in variables.items()}))
    eventually(lambda: site.api("GET", "/importErrors")["total_entries"])
    eventually(lambda: site.api("GET", "/dags/d")["description"])


def api_paths(site):
    """Fill each path of the API's own description in each way that names something."""
    names = {"dag_id": ["d"], "dag_run_id": ["r"], "task_id": ["leak", "leak_on_loop", "bash", "fail"]}
    names |= {"xcom_key": ["return_value", "all", "long"], "map_index": ["0"]}
    names["asset_id"] = [str(each["id"]) for each in site.api("GET", "/assets")["assets"]]
    for template, methods in site.call("GET", "/openapi.json").json["paths"].items():
        paths = [template] * ("get" in methods)
        for name in re.findall(r"\{(\w+)\}", template):
            paths = [path.replace(f"{{{name}}}", each) for path in paths for each in names.get(name, ["1"])]
        yield from (path + "?interval=1&result=leak" * path.endswith("/wait") for path in paths)


def crawl(site, token, planter):
    """Read each path of the API, and each page that a link leads to. Return all that was read."""
    waiting, seen, pages = ["/", *api_paths(site)], Counter(), {}
    while waiting:
        url = urlsplit(waiting.pop())
        if (
            seen[url.path] >= 2
            or url.geturl() in pages
            or url.path.startswith(("/static", "/events", "/log"))
        ):
            continue
        seen[url.path] += 1  # Its sorts, filters and months have no end.
        reply = call("GET", site.url + url.geturl(), Authorization=f"Bearer {token}")
        assert reply.status < 500, url
        planter.check(url.geturl(), reply.text)
        pages[url.geturl()] = reply.text
        waiting += map(html.unescape, re.findall(r'href="(/[^"]*)"', reply.text)[::-1])
    return pages


def test_a_viewer_finds_no_secret_before_or_after_a_restart(tmp_path, monkeypatch):
    planter = Planter(seed=16)
    from_environment = {"conn_type": "http", "password": planter.secret()}
    environment = {"AIRFLOW_CONN_ENV": json.dumps(from_environment)}
    with served(tmp_path, {"flow.py": FLOW, "broken.py": BROKEN}, 1, environment) as site:
        project = site.project
        plant(site, planter)
        conf = {"login": {"password": planter.secret()}, "filler": "x" * 400}
        assert site.finish("d", "r", conf=conf) == "failed"
        tasks = site.api("GET", "/dags/d/dagRuns/r/taskInstances")["task_instances"]
        assert [each["task_id"] for each in tasks if each["state"] != "success"] == ["fail"]
        monkeypatch.setenv("TIDELOOP_HOME", str(project.home))
        with closing(Client.connect(str(project.home))) as leader:
            password = leader.call(remote.accounts.create_user("eve", "viewer"))
            whole = leader.call(remote.history.encoded_xcom(("d", "r"), "bash", "return_value"))
        assert any(trace in whole for trace in planter.traces), "Tasks must still get the true value."
        token = call("POST", f"{site.url}/auth/token", {"username": "eve", "password": password}).json
        pages = crawl(site, token["access_token"], planter)
        for page in ("details", "runs/r", "runs/r/tasks/leak/xcom", "runs/r/tasks/bash/rendered"):
            assert "***" in pages[f"/dags/d/{page}"]
        for path in ("/variables", "/connections", "/api/v2/variables", "/api/v2/connections"):
            planter.check(path, site.call("GET", path).text)
        for command in ("connections list", "dags state d r", "assets events"):
            planter.check(command, project.cli(*command.split(), "-o", "json").stdout)

        # After the restart no file, task or stored entry is left to tell of the secrets.
        for path in ("/connections/db", "/variables/api_token", "/variables/early_token", "/variables/url"):
            site.api("DELETE", path)
        planter.check("The daemon's output", project.output.read_text())
        project.close()
        project.serve()
        site.url = re.search(r"Console: (\S+)", project.output.read_text())[1]
        pages = crawl(site, token["access_token"], planter)
        assert "***" in pages["/api/v2/dags/d/dagRuns/r/taskInstances/leak/xcomEntries/all"]
        for log in project.home.glob("logs/*/*"):
            planter.check(log, log.read_text())
