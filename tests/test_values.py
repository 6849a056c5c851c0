import json
import math
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tideloop.engine.model.errors import XComError
from tideloop.engine.model.values import decode, encode

LIMIT = 1 << 20


@dataclass
class Point:
    x: int
    tags: tuple


@attrs.define
class Box:
    corner: Point


leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.dates()
)
nested = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner)
)


@given(nested)
def test_plain_data_comes_back_as_it_went(value):
    assert repr(decode(encode(value, LIMIT))) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        {1, 2},
        frozenset({(1, "a")}),
        Decimal("1.10"),
        timedelta(days=1, microseconds=1),
        datetime(2024, 1, 2, 3, 4, 5, 6),
        date(2024, 1, 2),
        time(3, 4),
        UUID(int=5),
        Path("/data/x"),
        2**80,
        "lone \ud800 and \0",
        Box(Point(1, ("a",))),
    ],
    ids=ascii,
)
def test_a_value_keeps_its_type(value):
    result = decode(encode([value], LIMIT))[0]
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize("key", [1, True, None, 1.5, 2**80])
def test_a_key_becomes_text_as_in_json(key):
    assert decode(encode([{key: [1]}], LIMIT)) == json.loads(json.dumps([{key: [1]}]))


def test_the_second_pass_of_a_repeated_hour_and_nan_survive():
    moment = datetime(2024, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1)
    assert decode(encode(moment, LIMIT)).isoformat() == "2024-11-03T01:30:00-05:00"
    assert math.isnan(decode(encode([{"a": math.nan}], LIMIT))[0]["a"])


def test_what_cannot_be_held_is_refused_with_the_mend():
    loop = []
    loop.append(loop)

    @dataclass
    class Local:
        pass

    for value, words in [
        (object(), "type object.*return the path"),
        ({(1, 2): 3}, "plain data"),
        (loop, "plain data"),
        (Local(), "top of its module"),
        ("x" * (LIMIT + 1), "max_xcom_bytes"),
        ([1] * LIMIT, "max_xcom_bytes"),
    ]:
        with pytest.raises(XComError, match=words):
            encode(value, LIMIT)
