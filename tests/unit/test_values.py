"""XCom's encoding: a value comes back equal, or fails its writer."""

import json
import math
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Literal
from zoneinfo import ZoneInfo

import dateutil.tz
import pendulum
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from multidict import MultiDict
from value_samples import (
    CONVERTED,
    EQUAL,
    Aliased,
    Box,
    Colour,
    Frozen,
    Holder,
    Money,
    Page,
    Pair,
    Point,
    Stage,
)

from tideloop.engine.model.errors import XComError
from tideloop.engine.model.values import decode, encode, encode_item, readable, split
from tideloop.engine.tools.import_airflow.values import read_xcom

LIMIT = 1 << 20


def passed(value, airflow=None):
    return decode(encode(value, LIMIT, airflow))


@dataclass
class Growing:
    items: list

    def __post_init__(self):
        self.items.append("more")


class Rounding(Money):
    def serialize(self):
        return {"amount": round(self.amount)}


class Unreadable(Money):
    __version__ = 4


class Guarded(pydantic.BaseModel):
    _lock: object = pydantic.PrivateAttr(default_factory=threading.Lock)


ZONES = st.sampled_from([None, UTC, ZoneInfo("America/New_York"), pendulum.timezone("Australia/Lord_Howe")])
KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.sampled_from(["\0type", "value", "1", Colour.RED, Stage.LIVE, Pair(1, 2)]),
    st.binary(),
    st.uuids(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(timezones=ZONES),
    st.times(timezones=ZONES),
    st.timedeltas(),
)
HOLDABLE = KEYS | st.sampled_from(list(EQUAL.values()))
DOUBTFUL = (
    st.builds(Rounding, st.floats(0, 3)) | st.builds(Growing, st.just([]).map(list)) | st.builds(object)
)


def nested(leaves):
    def around(inner):
        return st.one_of(
            st.lists(inner, max_size=3),
            st.tuples(inner, inner),
            st.frozensets(KEYS, max_size=3),
            st.dictionaries(KEYS, inner, max_size=3),
            st.builds(Point, inner, inner),
            st.builds(Frozen, value=inner),
            st.builds(Box, inner),
            st.builds(Money, inner),
            st.builds(Holder, value=inner),
        )

    return st.recursive(leaves, around, max_leaves=8)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(nested(HOLDABLE))
def test_what_can_be_held_comes_back_equal(value):
    assert passed(value) == value


@settings(derandomize=True, deadline=None, max_examples=200)
@given(nested(HOLDABLE | DOUBTFUL), st.sampled_from([None, 2, 3]))
def test_any_value_comes_back_equal_or_fails_its_writer(content, airflow):
    value = Point(content)  # which keeps it from Airflow's conversions
    try:
        text = encode(value, LIMIT, airflow)
    except XComError:
        return
    assert decode(text) == value
    json.dumps(readable(text))


@pytest.mark.parametrize("airflow", [None, 2, 3])
@pytest.mark.parametrize("value", EQUAL.values(), ids=EQUAL)
def test_a_value_keeps_its_class(value, airflow):
    result = passed(value, airflow)
    assert result == value
    assert type(result) is type(value)
    assert repr(result) == repr(value)


@pytest.mark.parametrize("value", CONVERTED.values(), ids=CONVERTED)
def test_the_native_dialect_converts_nothing_to_an_unequal_value(value):
    assert passed(value) == value


ON_AIRFLOW = """
import json, sys
from value_samples import CONVERTED
if sys.argv[1] == "2":
    from airflow.utils.json import XComDecoder, XComEncoder
    passed = lambda value: json.loads(json.dumps(value, cls=XComEncoder), cls=XComDecoder)
else:
    from airflow.sdk.serde import deserialize, serialize
    passed = lambda value: deserialize(json.loads(json.dumps(serialize(value))))
answers = {}
for name, value in CONVERTED.items():
    try:
        answers[name] = repr(passed(value))
    except TypeError:
        answers[name] = "refused"
print(json.dumps(answers))
"""


def answer(value, airflow):
    try:
        return repr(passed(value, airflow))
    except XComError:
        return "refused"


@pytest.mark.parametrize("airflow", [2, 3])
def test_keys_and_tuples_are_converted_as_real_airflow_converts_them(airflow, tmp_path):
    python = Path(sys.prefix, f"airflow-{airflow}/bin/python")
    if not python.exists():
        pytest.skip("Airflow is not installed")
    command = [python, "-c", ON_AIRFLOW, str(airflow)]
    output = subprocess.check_output(command, env={"AIRFLOW_HOME": str(tmp_path)}, cwd=Path(__file__).parent)
    ours = {name: answer(value, airflow) for name, value in CONVERTED.items()}
    assert ours == json.loads(output.splitlines()[-1])


def test_nan_survives_at_any_depth():
    plain, inside = passed([{"a": math.nan}, Point(Holder(value=math.nan))])
    assert math.isnan(passed({math.nan}).pop())
    assert math.isnan(plain["a"])
    assert math.isnan(inside.x.value)


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("day", [3, 4])
def test_a_time_in_another_library_s_zone_keeps_its_instant(day, fold):
    moment = datetime(2024, 11, day, 1, 30, tzinfo=dateutil.tz.gettz("America/New_York"), fold=fold)
    assert passed(moment).isoformat() == moment.isoformat()


def test_a_model_remembers_what_was_set_and_makes_its_lock_again():
    assert passed(Aliased(written=1)).model_dump(exclude_unset=True) == {"written": 1}
    assert passed(Guarded())._lock.acquire()


def test_a_generic_model_whose_arguments_have_no_name_comes_back_equal():
    page = Page[Literal["a"]](items=["a"])
    assert passed(page) == page


def test_any_mapping_arrives_as_a_dict():
    assert passed([MappingProxyType({"a": (1,)})]) == [{"a": (1,)}]


def test_kubernetes_objects_come_back_equal():
    for library in ("kubernetes", "kubernetes_asyncio"):
        k8s = pytest.importorskip(f"{library}.client")
        resources = k8s.V1ResourceRequirements(limits={"cpu": "1"})
        spec = k8s.V1PodSpec(containers=[k8s.V1Container(name="base", resources=resources)])
        pod = k8s.V1Pod(metadata=k8s.V1ObjectMeta(creation_timestamp=datetime.now(UTC)), spec=spec)
        assert passed(pod) == pod


def holding_itself():
    point = Point([])
    point.x.append(point)
    return point.x


def of_a_local_class():
    @dataclass
    class Local:
        pass

    return Local()


REFUSED = {
    "an object": (object(), "type object.*return the path"),
    "a generator": ((n for n in ()), "type generator"),
    "a loop": (holding_itself(), "plain data"),
    "a local class": (of_a_local_class(), "top of its module"),
    "a long text": ("x" * (LIMIT + 1), "max_xcom_bytes"),
    "a long list": ([1] * LIMIT, "max_xcom_bytes"),
    "long keys": ([{"x" * LIMIT: 1}] * 100_000, "max_xcom_bytes"),
    "an integer that Python cannot read": ([10**5000], "4300 digits"),
    "keys that become one": ({1: "a", "1": "b"}, "two keys would become '1'"),
    "a repeated key": (MultiDict([("a", 1), ("a", 2)]), "repeats a key"),
    "a field that pydantic cannot write": (Holder(value=object()), "field 'value' of a Holder"),
    "a constructor that changes a list": ([Growing([])], "Growing.*a difference in items"),
    "a serializer that loses something": (Point(Rounding(1.5)), "Point.*a difference in x"),
    "a reader that fails": (Unreadable(1), "reading it back fails with AssertionError"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_held_is_refused_with_the_mend(name):
    value, words = REFUSED[name]
    with pytest.raises(XComError, match=words):
        encode(value, LIMIT, 3)


@pytest.mark.parametrize(
    "value", [[Point(1), {2}], (1, (2,)), {"a": Point(1)}, {1: "a", (2,): "b"}], ids=repr
)
def test_a_value_is_split_into_the_items_that_tasks_expand_over(value):
    items = [decode(encode_item(item)) for item in split(encode(value, LIMIT))]
    assert items == list(value.items() if isinstance(value, dict) else value)


RELEASED = [
    ('"datetime","value":[1730615400000000,"America/New_York"]', "2024-11-03T01:30:00-05:00", None),
    ('"naive","value":"2024-01-02T03:04:05"', "2024-01-02T03:04:05", datetime(2024, 1, 2, 3, 4, 5)),
    ('"date","value":"2024-01-02"', "2024-01-02", date(2024, 1, 2)),
    ('"time","value":"03:04:00"', "03:04:00", time(3, 4)),
    ('"timedelta","value":1.5', 1.5, timedelta(seconds=1.5)),
    ('"decimal","value":"1.10"', "1.10", Decimal("1.10")),
    ('"object","value":["value_samples","Point",{"x":1,"tags":2}]', {"x": 1, "tags": 2}, Point(1, 2)),
    ('"object","value":["value_samples","Box",{"corner":1,"depth":2}]', {"corner": 1, "depth": 2}, Box(1, 2)),
    ('"object","value":["value_samples","Holder",{"value":1}]', {"value": 1}, Holder(value=1)),
    ('"object","value":["value_samples","Money",{"amount":1}]', {"amount": 1}, Money(1)),
]


@pytest.mark.parametrize(("stored", "shown", "value"), RELEASED)
def test_what_the_last_release_stored_is_still_read(stored, shown, value):
    text = f'{{"\\u0000type":{stored}}}'
    assert readable(text) == shown
    assert decode(text) == value if value else decode(text).isoformat() == shown


def test_a_time_that_airflow_stored_keeps_its_class():
    data = {"timestamp": 0, "tz": ["Asia/Seoul", "pendulum.tz.timezone.Timezone", 1, True]}
    stored = {"__classname__": "pendulum.datetime.DateTime", "__version__": 2, "__data__": data}
    _, text = read_xcom(json.dumps(stored), LIMIT)
    assert decode(text).to_iso8601_string() == "1970-01-01T09:00:00+09:00"


def test_a_value_is_shown_without_its_classes():
    moment = pendulum.datetime(2024, 1, 2, tz="Asia/Seoul")
    value = [Page[Point](items=[Point(Colour.RED, {1: moment})]), timedelta(minutes=1), Money({2})]
    script = (
        "import json, sys; from tideloop.engine.model.values import readable;"
        "print(json.dumps([readable(input()), {'value_samples', 'pydantic', 'pendulum'} & {*sys.modules} or 0]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=encode(value, LIMIT), text=True, cwd=Path(__file__).parent
    )
    shown = [{"items": [{"x": 1, "tags": {"1": "2024-01-02T00:00:00+09:00"}}]}, 60, {"amount": [2]}]
    assert json.loads(output) == [shown, 0]


def test_a_reader_that_lacks_the_class_gets_the_fields():
    text = encode([Point(Colour.RED, 2), Holder(value=3)], LIMIT).replace("value_samples", "another_file")
    assert decode(text) == [{"x": 1, "tags": 2}, {"value": 3}]


def test_a_reader_calls_no_class_that_a_writer_would_not_name():
    text = encode(Colour.RED, LIMIT).replace("value_samples", "builtins").replace("Colour", "bytearray")
    with pytest.raises(XComError, match=r"builtins\.bytearray is no longer"):
        decode(text)
