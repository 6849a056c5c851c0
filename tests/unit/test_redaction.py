"""Hiding values by the names that they stand under, and restoring those that come back as masks."""

import json
from collections import namedtuple

from hypothesis import given
from hypothesis import strategies as st

from tideloop.engine.model import masking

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


def test_an_entry_with_a_secret_inside_is_hidden_whole():
    entries = {"login": {"user": "u", "password": "p"}, "token": 123, "region": {"name": "eu"}}
    assert masking.redact_entries(entries) == {"login": "***", "token": "***", "region": {"name": "eu"}}


def test_text_that_is_not_json_is_shown_in_a_variable_and_hidden_in_an_extra():
    assert masking.redact_variable("greeting", "a=b") == "a=b"
    assert masking.redact_variable("my_token", "a=b") == "***"
    assert masking.redact_connection({"password": "", "extra": "a=b"}) == {"password": "", "extra": "***"}


@given(st.dictionaries(NAMES, VALUES))
def test_a_connection_that_is_sent_back_as_shown_is_unchanged(extra):
    stored = {"password": "hunter22", "extra": json.dumps(extra, ensure_ascii=False)}
    assert masking.restore_connection(masking.redact_connection(stored), stored) == stored
