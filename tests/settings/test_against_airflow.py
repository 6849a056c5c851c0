"""The table of options, the time zone and connections, each held to real Airflow 2 and 3."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest

from support.project import ROOT
from tideloop.engine.authoring.configuration import conf, verify_settings
from tideloop.engine.model.airflow_options import Effect, Key, options_by_key
from tideloop.engine.model.refusals import refusals
from tideloop.engine.model.settings import load_settings

HERE = Path(__file__).parent
ZONE = {"AIRFLOW__CORE__DEFAULT_TIMEZONE": "America/New_York"}
CASES = int(os.environ.get("CONNECTION_CASES", 600))
WORDS = ["a", "Sales", "p@ss:w/rd", "é ü", "50%", "a+b", "x?y#z", "1", "true", "a=b&c"]
HOSTS = ["db", "DB.Example.com", "10.0.0.1", "/var/run/My.sock", "https://Api.example.com", "http://api", ""]
TYPES = ["postgres", "postgresql", "http", "google-cloud-platform", "google_cloud_platform", "MySQL"]
EXTRAS = [{"a": "b"}, {"n": 1}, {"a": {"b": [1, None]}}, {"url": "https://x/?a=1", "e": ""}, {"é": "p@ss"}]


def connection_case(rng):
    def maybe(choices):
        return rng.choice(choices) if rng.random() < 0.7 else None

    login, password, schema = maybe(WORDS), maybe(WORDS), maybe(WORDS)
    host, port, extra = maybe(HOSTS), maybe([1, 5432]), maybe(EXTRAS)
    fields = {"conn_type": maybe(TYPES), "host": host, "login": login, "password": password, "schema": schema}
    form = rng.choice(["fields", "json", "uri"])
    if form == "fields":
        return form, fields | {"port": port, "extra": extra and json.dumps(extra)}
    if form == "json":
        spelled = {
            "port": rng.choice([port, str(port or "")]),
            "extra": extra and rng.choice([extra, json.dumps(extra)]),
        }
        return form, json.dumps(fields | spelled)
    protocol, _, host = (host or "").rpartition("://")
    uri = rng.choice(TYPES).lower().replace("_", "-") + "://" + (protocol and f"{protocol}://")
    if login or password:
        uri += quote(login or "", safe="") + (f":{quote(password, safe='')}" if password else "") + "@"
    uri += (
        quote(host, safe="") + (f":{port}" if port else "") + (f"/{quote(schema, safe='')}" if schema else "")
    )
    if extra:
        uri += "?" + urlencode(rng.choice([extra, {"__extra__": json.dumps(extra)}]))
    return form, uri


@pytest.fixture(scope="module", params=[2, 3])
def real(request, tmp_path_factory):
    python = ROOT / f".venv/airflow-{request.param}/bin/python"
    if not python.with_name("airflow").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no real Airflow: see .ci/airflow")
    folder = tmp_path_factory.mktemp("airflow")
    rng = random.Random(0)
    cases = [connection_case(rng) for _ in range(CASES)]
    (folder / "questions").write_text(json.dumps(cases))
    command = [python, HERE / "in_airflow.py", folder / "questions", folder / "answers"]
    environment = {"PATH": os.environ["PATH"], "AIRFLOW_HOME": str(folder), **ZONE}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-2000:]
    answers = json.loads((folder / "answers").read_text())
    return answers | {"version": request.param, "home": folder, "cases": cases}


def ours(real, question):
    code = f"""
import json, sys
from tideloop.engine.compat import install
install()
from probes import *
print(json.dumps({question}))
"""
    environment = os.environ | ZONE | {"TIDELOOP_AIRFLOW_VERSION": str(real["version"])}
    ran = subprocess.run(
        [sys.executable, "-c", code],
        input=json.dumps(real["cases"]),
        env=environment,
        cwd=HERE,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_the_table_has_every_option_with_its_default_and_former_names(real):
    table, listed = options_by_key(), real["options"]
    assert len(listed["defaults"]) > 250
    for name, default in listed["defaults"].items():
        option = table[Key.of(name)]
        assert option.is_secret == (name in listed["secret"]), name
        if not option.is_secret and name != "webserver.page_size":  # Airflow 3 merged it with another
            expected = default and default.replace(str(real["home"]), "$AIRFLOW_HOME")
            assert option.defaults[real["version"]] == expected, name
    for new, old in listed["renamed"]:
        assert table[Key.of(new)] is table[Key.of(old)]


def test_a_file_that_airflow_generated_is_accepted_and_read_back(real, home):
    home.mkdir()
    text = real["options"]["file"].replace("\nexecutor = ", "\nexecutor = CeleryExecutor\n# ")
    (home / "airflow.cfg").write_text(text)
    settings = load_settings()
    verify_settings(settings)
    assert (settings.max_map_length, settings.dags_folder, settings.plugins_folder) == (1024, None, None)
    assert settings.airflow.catchup_by_default == (real["version"] == 2)
    assert conf.get("core", "executor") == "CeleryExecutor"
    in_force = {"executor", "dags_folder", "plugins_folder"}
    for name, default in real["options"]["defaults"].items():
        key = Key.of(name)
        option = options_by_key()[key]
        if default and not option.is_secret and key.name not in in_force and option.effect != Effect.REFUSED:
            assert conf.get(*key) == default, name


def test_every_name_of_conf_works_or_is_refused(real):
    refused = refusals()["AirflowConfigParser"]
    assert [
        name for name in real["options"]["names"] if not hasattr(conf, name) and name not in refused
    ] == []


def test_the_time_zone_governs_naive_dates_as_in_airflow(real):
    assert ours(real, "probe_dates()") == real["dates"]


def test_connections_are_parsed_and_written_as_by_airflow(real):
    answers = ours(real, "[probe_connection(*case) for case in json.load(sys.stdin)]")
    assert sum(map(bool, real["connections"])) > CASES * 0.9
    for case, answer, expected in zip(real["cases"], answers, real["connections"], strict=True):
        if "http://http://" not in case[1]:  # Airflow 2 writes such a URI, and both reject or garble it
            assert answer == expected, case
