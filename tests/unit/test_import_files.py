"""An import stores each value as its file has it."""

import json

import pytest

from tideloop.engine.authoring.secret_files import connection_from_entry
from tideloop.engine.cli.variables import _entry, _parsed
from tideloop.engine.model.named_values import parse_named_values


def read(name, text):
    return parse_named_values(name, text.encode(), as_written=True)


@pytest.mark.parametrize(
    "text", ["012345", "NO", "on", "True", "1.10", "1_000", "0x1F", "12:30", "1e3", ".inf", "2024-01-01", "="]
)
def test_yaml_takes_no_text_for_something_else(text):
    assert _entry(read("v.yaml", f"key: {text}")["key"])["value"] == text
    fields = read("c.yml", f"db:\n  conn_type: pg\n  port: 5432\n  login: ~\n  password: {text}")["db"]
    connection = connection_from_entry("db", fields)
    assert (connection.password, connection.port, connection.login) == (text, 5432, None)


def test_a_yaml_value_with_parts_keeps_its_plain_numbers_and_booleans():
    text = "base: &b {n: 3, ok: False}\nv: {<<: *b, zip: 012345, country: NO, py: 3.10, rate: 0.5, 7: null}"
    assert json.loads(_entry(read("v.yaml", text)["v"])["value"]) == (
        {"n": 3, "ok": False, "zip": "012345", "country": "NO", "py": "3.10", "rate": 0.5, "7": None}
    )


def test_json_keeps_its_numbers_as_they_are_written():
    found = read(
        "v.json", '{"a": NaN, "b": 1.10, "c": {"x": [1e400, NaN, "é"], "y": {}}, "d": true, "a": NaN}'
    )
    nested = json.dumps({"x": [1, 2, "é"], "y": {}}, indent=2).replace("1,", "1e400,").replace("2,", "NaN,")
    assert [_entry(each)["value"] for each in found.values()] == ["NaN", "1.10", nested, "true"]


@pytest.mark.parametrize(
    "text", ['{"v": 1.10}', "[12345678901234567890.5]", "1.10", "NaN", '"quoted"', "007"]
)
def test_an_export_and_an_import_change_no_number(text):
    assert _entry(read("v.json", json.dumps({"v": _parsed(text)}))["v"])["value"] == text


def test_a_hash_in_the_json_of_an_env_file_starts_no_comment():
    line = 'db={"conn_type": "pg", "password": "a #b\u2028c"}'
    assert connection_from_entry("db", read("c.env", line)["db"]).password == "a #b\u2028c"


@pytest.mark.parametrize(("name", "text"), [("v.yaml", "a: 1\na: 2"), ("v.json", '{"a": 1, "a": 2}')])
def test_a_name_with_two_values_is_refused(name, text):
    with pytest.raises(ValueError, match="'a' stands twice"):
        read(name, text)
