"""numpy's and pandas' values in XCom."""

import random
from datetime import date
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import pendulum
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from value_samples import Point

from tideloop.engine.model.errors import XComError
from tideloop.engine.model.values import decode, encode, preview, readable

LIMIT = 32 << 20


def passed(value, airflow=3):
    return decode(encode(value, LIMIT, airflow))


DAYS = pd.date_range("2024-11-02 01:30", periods=3, freq="24h", tz="America/New_York")
COLUMNS = {
    "integers": pd.Series([1, 2, 2**63], dtype="uint64"),
    "floats": pd.Series([0.1, np.nan, np.inf], dtype="float32"),
    "complex": pd.Series([1j, 2, 3]),
    "booleans": pd.Series([True, False, True]),
    "text": pd.Series(["a", None, "é"]),
    "text as objects": pd.Series(["a", None, np.nan], dtype=object),
    "strings": pd.Series(["a", None, ""], dtype="string[python]"),
    "integers as objects": pd.Series([1, 2, 3], dtype=object),
    "dates as objects": pd.Series([pd.Timestamp(1), pd.NaT, pd.Timestamp(2)], dtype=object),
    "lists": pd.Series([[1, 2], [3, 4], [5, 6]]),
    "dicts": pd.Series([{"a": 1}, {"b": 2}, {}]),
    "mixed": pd.Series([Decimal("1.10"), date(2024, 1, 2), (1, np.int8(2))]),
    "nullable": pd.Series([2**62 + 1, None, 3], dtype="Int64"),
    "nullable booleans": pd.Series([True, None, False], dtype="boolean"),
    "seconds": pd.Series(np.array(["2024-01-02", "NaT", "9999-01-01"], dtype="datetime64[s]")),
    "nanoseconds": pd.Series([1, 2, 3], dtype="datetime64[ns]"),
    "zoned": pd.Series(DAYS),
    "zoned by dateutil": pd.Series(DAYS.tz_convert("dateutil/Asia/Seoul")),
    "zoned as boto3 does": pd.Series(DAYS.tz_convert(dateutil.tz.tzutc())),
    "zoned by an offset": pd.Series(DAYS.tz_convert(dateutil.tz.tzoffset(None, 3600))),
    "zoned by pendulum": pd.Series([pendulum.datetime(2024, 1, day) for day in (1, 2, 3)]),
    "lengths": pd.Series(pd.to_timedelta([1, None, 3], unit="h")),
    "periods": pd.Series(pd.PeriodIndex(["2024Q1", None, "2024Q3"], freq="Q")),
    "categories": pd.Series(pd.Categorical([3, None, 1], categories=[3, 2, 1], ordered=True)),
    "bins": pd.cut(pd.Series([1, 5, 9]), 2),
    "sparse": pd.Series([0.0, np.nan, 1.0], dtype="Sparse[float]"),
    "arrow": pd.Series([[1], None, []], dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
    "arrow text": pd.Series(["a", None, "b"], dtype=pd.ArrowDtype(pa.string())),
}
INDEXES = {
    "a range": pd.RangeIndex(5, -1, -2, name="row"),
    "repeats": pd.Index(["a", "a", "b"], name=("odd", 1)),
    "mixed": pd.Index([1, "a", None]),
    "tuples": pd.Index([(1, 2), (3, 4), (5, 6)], tupleize_cols=False),
    "days": DAYS,
    "months": pd.period_range("2024-01", periods=3, freq="M"),
    "categories": pd.CategoricalIndex(["b", "a", "b"]),
    "levels": pd.MultiIndex.from_arrays([["a", "a", None], DAYS], names=["x", "x"]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_values_and_its_dtype(name):
    series = COLUMNS[name].rename(name)
    assert_series_equal(passed(series), series, check_exact=True)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_table_comes_back_equal(seed):
    chance = random.Random(seed)
    frame = pd.DataFrame(dict(enumerate(chance.sample(list(COLUMNS.values()), 3))))
    frame.index = chance.choice(list(INDEXES.values()))
    frame.columns = chance.choice(list(INDEXES.values()))
    frame.attrs["source"] = "test"
    frame = frame.iloc[: chance.choice([0, 2, 3, 3]), : chance.choice([0, 2, 3, 3])]
    result = passed({"tables": [Point(frame)]}, chance.choice([None, 2, 3]))["tables"][0].x
    assert_frame_equal(result, frame, check_exact=True)
    assert result.equals(frame)
    assert result.attrs == frame.attrs


def test_a_table_can_be_changed_by_its_reader():
    frame = passed(pd.DataFrame({"a": [1, 2]}))
    frame.loc[0, "a"] = 5
    assert frame["a"].tolist() == [5, 2]


SCALARS = [
    np.int8(-3),
    np.uint64(2**64 - 1),
    np.float16(0.1),
    np.float32(0.1),
    np.float64(0.1),
    np.longdouble(1) / 3,
    np.bool_(True),
    np.complex64(1 + 2j),
    np.datetime64("2024-01-02", "ns"),
    np.datetime64("NaT", "s"),
    np.timedelta64(5, "ns"),
    pd.NaT,
    pd.NA,
    pd.Timestamp("2024-01-02 03:04:05.123456789"),
    DAYS[0],
    pd.Timedelta(1),
    pd.Period("2024-01-02", "W"),
    pd.Interval(0.5, 2.0, "left"),
]


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_a_scalar_keeps_its_class(value):
    [result] = passed([value])
    assert type(result) is type(value)
    assert repr(result) == repr(value)


def test_numbers_arrive_as_each_dialect_gives_them():
    numbers = [np.int64(1), np.float64(2)]
    assert list(map(type, passed(numbers, None))) == [int, float]
    assert list(map(type, passed(numbers, 2))) == [np.int64, float]


ARRAYS = [
    np.arange(6.0).reshape(2, 3).T,
    np.array(["a", "bc"]),
    np.array([(1, 2.5)], dtype=[("a", "i1"), ("b", "f8")]),
    np.array([[{"a": 1}], [None]]),
    np.empty((0, 2)),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
def test_an_array_comes_back_equal(array):
    np.testing.assert_array_equal(passed(array), array, strict=True)


def test_what_an_array_or_a_table_would_lose_is_refused():
    with pytest.raises(XComError, match="MaskedArray"):
        passed(np.ma.masked_array([1], [True]))
    with pytest.raises(XComError, match="type object"):
        passed(pd.DataFrame({"a": [object()]}))


def test_a_large_table_is_compressed_and_shown_in_short():
    rows = 100_000
    frame = pd.DataFrame({"number": np.arange(rows), "city": ["Busan", "Lyon"] * (rows // 2)})
    with pd.option_context("display.max_rows", None):
        text = encode(frame, LIMIT)
    assert len(text) < 4 * rows
    assert decode(text).equals(frame)
    shown = readable(text)
    assert "Busan" in shown
    assert shown.endswith("[100000 rows x 2 columns]")
    assert len(shown) < 1000
    assert preview(text[:2000]) == shown
