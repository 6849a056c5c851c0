"""Hiding values by the names that they stand under, and restoring those that come back as masks."""

import json
from collections import namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tideloop.engine.model import masking
from tideloop.engine.model.errors import StrayMask
from tideloop.engine.model.masked_texts import restored_entry, shown_entry

NAMES = st.sampled_from(["user", "host", "password", "api", "key", "token"])
VALUES = st.recursive(
    st.none() | st.integers(0, 9) | st.sampled_from(["", "text", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


def test_whatever_stands_under_a_sensitive_name_is_hidden():
    pair = namedtuple("pair", "left right")
    value = {"token": {"n": 1}, "password": None, "rest": [({"secret": 7},), pair(1, 2)], "api": {"key": "k"}}
    assert str(masking.redact(value)) == str(
        {"token": "***", "password": None, "rest": [({"secret": "***"},), pair(1, 2)], "api": {"key": "***"}}
    )


def test_names_and_known_secrets_are_hidden_in_one_pass():
    masker = masking.Masker()
    masker.add(["hunter22"])
    value = {"token": {"n": 1, "text": ["t"]}, "note": "is hunter22"}
    shown = masking.redact(value, mask_text=masker.mask, only_strings=True, replacement="?")
    assert shown == {"token": {"n": 1, "text": ["?"]}, "note": "is ?"}


def test_switches_and_quantities_are_not_secrets():
    value = {"use_proxy": False, "max_tokens": 4096, "token_usage": {"total_tokens": 7}, "password": ""}
    assert masking.redact(value) == value
    assert list(masking.secrets_in(value, "")) == []


@pytest.mark.parametrize(
    ("key", "text", "shown", "secret"),
    [
        ("greeting", "a=b", "a=b", None),
        ("my_token", "a=b", "***", "a=b"),
        ("v", '\n[{"n":1.10, "password": 48151623}]', '\n[{"n":1.10, "password": "***"}]', "48151623"),
        ("v", r'{"token": "a\/b\u00C9cd"}', '{"token": "***"}', r"a\/b\u00C9cd"),
        ("v", r'{"a": "{\"token\": \"abcd\"}"}', r'{"a": "{\"token\": \"***\"}"}', "abcd"),
        ("v", "postgres://me:p%40ss@db/x", "postgres://me:***@db/x", "p@ss"),
        ("v", '["redis://:p@ss@db"]', '["redis://:***@db"]', "p@ss"),
        ("v", "https://h/x?n=1&api_key=abcd", "https://h/x?n=1&api_key=***", "abcd"),
        ("v", "ssh://deploy@host", "ssh://deploy@host", None),
        ("v", "Server=db;Password=abcd;", "Server=db;Password=***;", "abcd"),
        ("v", "user: me\r\npassword: 'a b c'\r\n", "user: me\r\npassword: '***'\r\n", "a b c"),
        ("v", "{'user': 'me', 'password': 'a b'}", "{'user': 'me', 'password': '***'}", "a b"),
        ("v", '{"token":12345,}', '{"token":***,}', "12345"),
        ("v", "token: ask the team", "token: ask the team", None),
    ],
)
def test_a_secret_is_found_wherever_a_variable_has_it(key, text, shown, secret):
    assert shown_entry(key, {"value": text}) == {"value": shown}
    found = list(masking.secrets_in(text, key))
    assert secret in found if secret else not found
    assert restored_entry(key, {"value": shown}, {"value": text}) == {"value": text}


def test_an_extra_that_is_not_json_is_hidden_whole():
    assert shown_entry("c", {"password": "", "extra": "a=b"}) == {"password": "", "extra": "***"}


A, B = '{"user": "a", "password": "one"}', '{"user": "b", "password": 2.50}'
SHOWN_A, SHOWN_B = '{"user": "a", "password": "***"}', '{"user": "b", "password": "***"}'


@pytest.mark.parametrize(
    ("old", "new", "stored"),
    [
        (f"[{A}, {B}]", f"[{SHOWN_B}]", f"[{B}]"),
        (f"[{A}, {B}]", f"[{SHOWN_B},\r\n{SHOWN_A}, 1.10]", f"[{B},\r\n{A}, 1.10]"),
        (f"[{A}, {B}]", f"[{SHOWN_A}, {SHOWN_B.replace('b', 'c')}]", f"[{A}, {B.replace('b', 'c')}]"),
        (f"[{A}, {B}]", f"[{SHOWN_B.replace('b', 'c')}]", None),
        ('[{"token": "x"}, {"token": "y"}]', '[{"token": "***"}]', None),
        (A, SHOWN_A.replace("password", "passwd"), None),
        (A, SHOWN_A.replace("password", "pw"), None),
        (A, SHOWN_A.replace("***", "***new"), None),
        (A, SHOWN_A.replace("***", "a***b"), A.replace("one", "a***b")),
        (A, SHOWN_A[:-1], None),
        (A, "***", None),
        ("", SHOWN_A, None),
        ("", "***bold***", "***bold***"),
        ("db://me:secret@old", "db://me:***@new", "db://me:secret@new"),
        ("db://me:secret@old", "db://you:***@old", None),
        ("db://me:secret@old", "db://me:***new@old", None),
    ],
)
def test_a_mask_keeps_its_own_secret_or_is_refused(old, new, stored):
    if stored is None:
        with pytest.raises(StrayMask):
            restored_entry("v", {"value": new}, {"value": old})
    else:
        assert restored_entry("v", {"value": new}, {"value": old}) == {"value": stored}


@given(st.dictionaries(NAMES, VALUES))
def test_an_addition_to_a_masked_extra_leaves_the_rest_as_it_was(extra):
    stored = {"password": "hunter22", "extra": json.dumps({"n": 0} | extra, indent=1)}
    shown = shown_entry("c", stored)
    for entry in (shown, changed := dict(stored)):
        entry["extra"] = entry["extra"].replace("{", '{"new": 1.10,', 1)
    assert restored_entry("c", shown, stored) == changed
