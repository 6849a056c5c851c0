"""The HTTP operators and sensors against the real provider on real Airflow, over the cases in http_matrix/."""

import json
import os
import subprocess
import sys
from functools import cache
from unittest import mock

import pytest
import trustme

from support.project import ROOT
from support.real_airflow import needs_airflow, run_on_airflow

RUN = ROOT / "tests/http_matrix/run.py"
TEXT = "Größe café, très déjà vu, naïve"

# Where Airflow's answer is a bug. Each case has a test of the right one below.
KEPT_FROM_ANOTHER_ORIGIN = {"redirect away, secret header", "redirect away, connection's header"}
AIRFLOW_FAILS = {
    "connection type https",
    "connection type generic",
    "connection number header",
    "connection options as text",
}
AIRFLOWS_BUGS = KEPT_FROM_ANOTHER_ORIGIN | AIRFLOW_FAILS | {"connection no password"}

# Where the native ones differ by design.
READ_BETTER = {
    "text latin-1 as application/json": TEXT,
    "text utf-8 as text/plain": TEXT,
    **{
        f"text {body} as {kind}": '{"size": "Größe"}'
        for body in ("bom", "utf-16")
        for kind in (
            "text/plain",
            "application/json",
            "text/html; charset=ISO-8859-1",
            "text/csv; charset=utf-8",
        )
    },
}
WAIT_WHEN_BUSY = {f"busy {method}" for method in ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")}
NATIVE_WAYS = {
    *READ_BETTER,
    *WAIT_WHEN_BUSY,
    "sensor busy",
    "redirect away, plain header",  # no header of the task's goes to another origin
    "redirect DELETE 301",  # an empty body gets a Content-Length
    "hang-up GET",  # a pooled connection may have gone stale, so a read is tried twice
    "hang-up HEAD",
    "sensor hang-up",
    "timeout, dripping",  # the timeout is for the whole exchange
    "unknown option",  # it is refused
    "connection latin login",  # it is sent as UTF-8
    "two slashes",  # they become one
    "deferred 404",  # the message has no prefix
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Give the answers of "airflow", "tideloop" or "native", by case."""
    folder = tmp_path_factory.mktemp("http")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    @cache
    def run(subject):
        # The machine's own proxies and certificates must play no part.
        with mock.patch.dict(os.environ, {"PATH": os.environ["PATH"], "HOME": str(folder)}, clear=True):
            if subject == "airflow":
                run_on_airflow(2, folder, RUN, subject, folder)
            else:
                subprocess.run([sys.executable, RUN, subject, folder], check=True)

    def answers_of(subject, part=""):
        run(subject)
        return json.loads((folder / f"{subject}{part}.json").read_text())

    return answers_of


def differing(theirs, ours):
    assert len(theirs) > 200
    return {name for name in theirs if ours[name] != theirs[name]}


def without_error_classes(answers):
    return {name: answer | {"error": "error" in answer} for name, answer in answers.items()}


def methods(answer):
    return [request["method"] for request in answer["seen"]]


@needs_airflow(2)
def test_airflows_names_give_airflows_answers(answers):
    assert differing(answers("airflow"), answers("tideloop")) == AIRFLOWS_BUGS


@needs_airflow(2)
def test_the_classes_have_the_providers_names_and_defaults(answers):
    for theirs, ours in zip(answers("airflow", " surface"), answers("tideloop", " surface"), strict=True):
        assert set(theirs["names"]) - set(ours["names"]) == set()
        shared = theirs["defaults"].keys() & ours["defaults"].keys()
        assert theirs["defaults"].keys() - shared <= {"deferrable"}  # it comes from the settings, when read
        assert {name for name in shared if theirs["defaults"][name] != ours["defaults"][name]} == set()


@needs_airflow(2)
def test_the_native_ones_differ_only_by_design(answers):
    theirs, ours = (without_error_classes(answers(subject)) for subject in ("airflow", "native"))
    assert differing(theirs, ours) == AIRFLOWS_BUGS | NATIVE_WAYS


@pytest.mark.parametrize("subject", ["tideloop", "native"])
def test_nothing_that_changes_data_is_sent_twice(answers, subject):
    got = answers(subject)
    assert methods(got["redirect DELETE 302"]) == ["DELETE", "GET"]
    assert methods(got["redirect PUT 302"]) == ["PUT", "GET"]
    for method in ("POST", "PATCH"):
        assert methods(got[f"busy {method}"]) == [method]
    for method in ("POST", "PATCH", "PUT", "DELETE"):
        assert methods(got[f"hang-up {method}"]) == [method]


@pytest.mark.parametrize("subject", ["tideloop", "native"])
def test_credentials_go_only_where_they_should(answers, subject):
    got = answers(subject)
    for name in ("connection schema HTTPS", "connection type https"):
        (request,) = got[name]["seen"]
        assert (request["server"], request["headers"]["authorization"]) == (
            "secure",
            "Basic bWU6aHVudGVyMjI=",
        )
    assert got["connection schema unknown"]["seen"] == []
    for name in KEPT_FROM_ANOTHER_ORIGIN:
        assert ["k3y" in request["headers"].values() for request in got[name]["seen"]] == [True, False]
    assert got["connection no password"]["seen"][0]["headers"]["authorization"] == "Basic bWU6"
    assert {got[name]["result"] for name in AIRFLOW_FAILS} == {"fine"}


@pytest.mark.parametrize("subject", ["tideloop", "native"])
def test_proxies_bodies_and_responses_are_those_of_requests(answers, subject):
    got = answers(subject)
    assert got["http_proxy but for '127.0.0.0/8'"]["seen"][0]["server"] == "main"
    assert got["http_proxy but for '10.0.0.0/8'"]["seen"][0]["server"] == "proxy"
    assert got["proxy for all"]["seen"][0]["server"] == "proxy"
    assert got["body POST bytes in form"]["seen"][0]["body"] == "a=%FF+raw"
    assert got["text latin-1 as text/plain"]["result"] == TEXT
    assert [status for status, _, _ in got["redirect history"]["result"]] == [302, 200]
    response = got["response"]["result"]
    assert (response["lines"], response["cookies"]) == (["one", "two"], {"a": "1"})
    assert (response["request"], response["elapsed"]) == (["POST", "/lines"], "timedelta")


def test_a_timeout_is_for_each_read_under_airflows_name(answers):
    assert answers("tideloop")["timeout, dripping"]["result"] == "." * 60
    assert answers("tideloop")["timeout, silent"]["error"] == "ReadTimeout"


def test_the_native_ones_read_text_and_wait_for_a_busy_server(answers):
    got = answers("native")
    assert {name: got[name]["result"] for name in READ_BETTER} == READ_BETTER
    assert {len(got[name]["seen"]) for name in WAIT_WHEN_BUSY} == {4}
    assert got["sensor busy"]["result"] is False
