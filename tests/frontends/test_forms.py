"""The trigger form and the dialogs of Variables and connections, in a real browser."""

import json
import re
from contextlib import closing

import pytest

from support.project import needs
from support.web import served
from tideloop.engine.service.client import Client, remote

pytestmark = needs("chromium")

FORM = r"""
from airflow.models.param import Param
params = {
    "n": Param(2, type="integer", minimum=1, maximum=9, title="Count", description="How many."),
    "ratio": 1.0,
    "big": 2**63 + 1,
    "mode": Param("a", enum=["a", "b"], values_display={"a": "Append", "b": "Begin again"}),
    "fast": True,
    "strict": Param(None, type=["null", "boolean"]),
    "note": Param(None, type=["null", "string"], examples=["rerun", "fix"], description_md="**Why** it runs"),
    "day": Param("2024-05-01", type="string", format="date", section="When"),
    "at": Param(datetime.now().astimezone().isoformat(), type="string", format="date-time", section="When"),
    "until": Param("2024-05-01T00:00:00Z", type="string", format="date-time", section="When"),
    "clock": Param("09:30:00", type="string", format="time", section="When"),
    "tables": Param(["orders", "refunds"], type="array", section="What"),
    "ids": Param([1], type="array", items={"type": "integer"}, section="What"),
    "regions": Param(["us", "eu"], type="array", examples=["eu", "us", "asia"], section="What"),
    "options": Param({"a": [1]}, type="object", section="What"),
    "sql": "select 1\r\nfrom t",
    "version": Param("v2", const="v2"),
    "api_token": "default-" + "token",
    "span": timedelta(days=1),
}
with DAG("form", schedule=None, start_date=START, params=params):
    @task(params={"n": 7})
    def report(params):
        return [repr(params["n"]), params["api_token"] == "default-token", params["span"].days]
    report()
with DAG("needy", schedule=None, start_date=START, params={"who": Param(type="string"), "n": params["n"]}):
    task(note, task_id="t")()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with served(tmp_path_factory.mktemp("forms"), {"form.py": FORM}, 2) as site:
        yield site


@pytest.fixture
def ask(site):
    with closing(Client.connect(str(site.project.home))) as leader:
        yield leader.call


def control(person, name):
    return person.dialog.locator(f'[name="{name}"]').first


def problem(person, name):
    """The error that the control names as its own."""
    person.expect(control(person, name)).to_have_attribute("aria-invalid", "true")
    return person.page.locator("#" + control(person, name).get_attribute("aria-describedby"))


def trigger(person, site, run_id):
    person.dialog.get_by_text("Conf, date and id").click()
    person.fill(run_id=run_id)
    person.confirm("form was triggered")
    assert site.wait("form", run_id) == "success"
    run = f"/dags/form/dagRuns/{run_id}"
    result = site.api("GET", f"{run}/taskInstances/report/xcomEntries/return_value")["value"]
    return site.api("GET", run)["conf"], result


def test_a_form_left_alone_sends_each_default_that_it_showed(admin, site):
    admin.press("Trigger form")
    kinds = {"day": "date", "at": "datetime-local", "clock": "time", "n": "number", "api_token": "password"}
    assert {name: control(admin, f"param.{name}").get_attribute("type") for name in kinds} == kinds
    admin.expect(control(admin, "param.until")).to_have_value("2024-05-01T09:00")
    admin.expect(admin.dialog.locator("summary")).to_have_text(["When", "What", "Conf, date and id"])
    shown_at = json.loads(control(admin, "shown.at").input_value())
    site.project.write(FORM + "# loaded again", "form.py")
    conf, result = trigger(admin, site, "defaults")
    assert repr(conf) == repr(
        {"n": 2, "ratio": 1.0, "big": 2**63 + 1, "mode": "a", "fast": True, "strict": None, "note": None}
        | {"day": "2024-05-01", "at": shown_at, "until": "2024-05-01T00:00:00Z", "clock": "09:30:00"}
        | {"tables": ["orders", "refunds"], "ids": [1], "regions": ["us", "eu"], "options": {"a": [1]}}
        | {"sql": "select 1\r\nfrom t", "version": "v2", "api_token": "***"}
    )
    assert result == ["2", True, 1]


def test_each_control_sends_its_own_type(admin, site):
    admin.press("Trigger form")
    admin.fill(Count="5.0", ratio="2", note="why", day="2024-06-02", until="2024-06-02T10:00", clock="18:05")
    admin.fill(tables="a, b\n\n007\n", ids="3\n4.0", options='{"b": null}', sql="select 2\nfrom t")
    admin.dialog.get_by_label("mode").select_option(label="Begin again")
    admin.dialog.get_by_label("strict").select_option(label="False")
    for label in ("fast", "us", "asia"):
        admin.dialog.get_by_label(label, exact=True).click()
    conf, result = trigger(admin, site, "typed")
    expected = {"n": 5, "ratio": 2.0, "mode": "b", "fast": False, "strict": False, "note": "why"}
    expected |= {"day": "2024-06-02", "until": "2024-06-02T10:00:00+09:00", "clock": "18:05:00"}
    expected |= {"tables": ["a, b", "007"], "ids": [3, 4], "regions": ["eu", "asia"], "options": {"b": None}}
    expected |= {"sql": "select 2\r\nfrom t"}
    assert repr({name: conf[name] for name in expected}) == repr(expected)
    assert result == ["5", True, 1]


def test_each_error_stands_at_its_field_and_the_first_is_in_sight(admin, site):
    admin.press("Trigger form")
    admin.fill(Count="10", ids="1\nx", options="{", day="")
    admin.submit()
    errors = {"n": "maximum of 9", "ids": "'x' is not a number", "options": "not valid JSON", "day": "Give a"}
    for name, words in errors.items():
        admin.expect(problem(admin, f"param.{name}")).to_contain_text(words)
    admin.expect(problem(admin, "param.n")).to_be_in_viewport()
    admin.fill(Count="1")
    admin.expect(admin.dialog.locator(".problem")).to_have_count(3)

    admin.go(site.url)
    admin.press("Trigger needy")
    admin.submit()
    admin.expect(problem(admin, "param.who")).to_have_text("Give a value.")
    admin.dialog.get_by_text("Conf, date and id").click()
    for fields, name, words in [
        ({"who": "me", "conf": '{"n": 0}'}, "conf", "minimum of 1"),
        ({"conf": "", "run_id": "a b"}, "run_id", "cannot be used"),
        ({"run_id": "", "logical_date": "2023-12-31T09:00"}, "logical_date", "before the start_date"),
    ]:
        admin.fill(**fields)
        admin.submit()
        admin.expect(problem(admin, name)).to_contain_text(words)
    assert site.api("GET", "/dags/needy/dagRuns")["total_entries"] == 0


def test_the_api_agrees_with_the_form(site):
    early = site.call("POST", "/api/v2/dags/form/dagRuns", {"logical_date": "2023-01-01T00:00:00Z"})
    assert (early.status, "before the start_date" in early.json["detail"]) == (400, True)
    edited = site.call(
        "POST", "/api/v2/dags/form/dagRuns", {"logical_date": None, "conf": {"api_token": "***x"}}
    )
    assert (edited.status, "Write the secret" in edited.json["detail"]) == (400, True)
    assert site.finish("form", "api", conf={"n": 5.0, "api_token": "***"}) == "success"
    path = "/dags/form/dagRuns/api/taskInstances/report/xcomEntries/return_value"
    assert site.api("GET", path)["value"] == ["5", True, 1]


def edit(person, site, section, key):
    person.go(f"{site.url}/{section}")
    person.press(f"Edit {key}")


def retype(person, name, old, new):
    control(person, name).fill(control(person, name).input_value().replace(old, new))


def test_an_edit_of_a_variable_changes_only_what_was_typed(admin, site, ask):
    first = ' {"user": "a", "password": "one-\\u00e9"},\r\n'
    text = f'\n[{first} {{"user": "b", "password": 12345678901234567890123}},\r\n 1.10, "é"]\r\n'
    ask(remote.config.set_variable("logins", text, "two\nlines"))

    edit(admin, site, "variables", "logins")
    admin.fill(description="Who")
    admin.confirm("saved")
    assert ask(remote.config.variable_entries())["logins"] == {"value": text, "description": "Who"}

    for old, new in [('"password"', '"pw"'), ('"***"', '"***new"'), ("]", "")]:
        edit(admin, site, "variables", "logins")
        retype(admin, "value", old, new)
        admin.submit()
        admin.expect(problem(admin, "value")).to_contain_text("nothing was saved")

    edit(admin, site, "variables", "logins")
    retype(admin, "value", ' {"user": "a", "password": "***"},\n', "")
    admin.confirm("saved")
    assert ask(remote.config.variable("logins")) == text.replace(first, "")


def test_a_password_is_kept_replaced_or_removed(admin, site, ask):
    extra = '{"n":1.10,\r\n"token":"abcd"}'
    ask(remote.config.add_connection("db", conn_type="pg", login=" me ", password="old", extra=extra))
    stored = ask(remote.config.connections())["db"]
    for change, expected in [
        (lambda: admin.fill(port="5433"), {"port": 5433}),
        (lambda: control(admin, "password").press_sequentially("new"), {"password": "new"}),
        (lambda: admin.tick("Remove what is stored"), {"password": None}),
    ]:
        edit(admin, site, "connections", "db")
        change()
        admin.confirm("saved")
        stored |= expected
        assert ask(remote.config.connections())["db"] == stored


def test_a_dialog_left_open_undoes_nothing(admin, site, ask):
    ask(remote.config.set_variable("stage", "test"))
    edit(admin, site, "variables", "stage")
    admin.fill(description="Where")
    ask(remote.config.set_variable("stage", "prod"))
    admin.submit()
    admin.sees("has been changed since", "dialog")
    assert ask(remote.config.variable_entries())["stage"] == {"value": "prod", "description": None}

    ask(remote.config.add_connection("gone", conn_type="pg", password="sesame"))
    edit(admin, site, "connections", "gone")
    admin.fill(host="h")
    ask(remote.config.delete_connection("gone"))
    admin.submit()
    admin.sees("has been deleted since", "dialog")
    assert "gone" not in ask(remote.config.connections())


def test_no_interface_stores_a_mask_or_a_stale_edit(site, ask):
    body = {"connection_id": "api", "conn_type": "pg", "password": "***"}
    assert site.call("POST", "/api/v2/connections", body).status == 400
    assert "nothing was saved" in site.project.cli("variables", "set", "new_token", "***", ok=False).stderr
    with pytest.raises(ValueError, match=re.escape("has a ***")):
        ask(remote.config.import_variables({"fine": {"value": "1"}, "v": {"value": {"token": "***"}}}))
    assert ask(remote.config.variable("fine")) is None

    site.api("POST", "/connections", body | {"password": "sesame", "extra": '{"token":1234}'})
    read = site.call("GET", "/api/v2/connections/api")
    assert site.call("PATCH", "/api/v2/connections/api", body | {"password": "***new"}).status == 400
    for host, status in [("first", 200), ("second", 412)]:
        change = read.json | {"host": host}
        assert (
            site.call("PATCH", "/api/v2/connections/api", change, If_Match=read.headers["ETag"]).status
            == status
        )
    stored = ask(remote.config.connections())["api"]
    assert (stored["host"], stored["password"], stored["extra"]) == ("first", "sesame", '{"token":1234}')
