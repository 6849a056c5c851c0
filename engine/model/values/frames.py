"""pandas' tables and scalars.

A table is stored a column at a time, each in a form that suits its dtype. Parquet would be shorter to write,
but gives back arrays for lists, fills the gaps of dicts with None, and changes dtypes and labels.
"""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from ..errors import XComError
from ..instants import zone_of
from . import arrays
from .tags import Packed, Packer, dumps, previewed, tagged


def _pandas() -> Any:
    return import_module("pandas")


def columns_of(frame: Any) -> list[Any]:
    return [column for _, column in frame.items()]


def levels_of(index: Any) -> list[Any]:
    return [index.get_level_values(level) for level in range(index.nlevels)]


def _pack_frame(frame: Any, pack: Packer) -> Packed:
    columns = [_pack_column(column, pack) for column in columns_of(frame)]
    content = [columns, pack(frame.index), pack(frame.columns), _pack_attrs(frame, pack)]
    return previewed("DataFrame", content, _preview(frame))


def _read_frame(parts: list[Any]) -> Any:
    columns, index, labels, attrs = parts
    by_position = dict(enumerate[Any](columns))
    frame = _pandas().DataFrame(by_position, index=range(len(index)))
    frame.index = index
    frame.columns = labels
    frame.attrs = attrs
    return frame


def _pack_series(series: Any, pack: Packer) -> Packed:
    content = [_pack_column(series, pack), pack(series.index), pack(series.name), _pack_attrs(series, pack)]
    return previewed("Series", content, _preview(series))


def _read_series(parts: list[Any]) -> Any:
    series, index, name, attrs = parts
    series.index = index
    series.name = name
    series.attrs = attrs
    return series


def _pack_attrs(table: Any, pack: Packer) -> Packed:
    """pandas does not compare them, so those that cannot be held are left out."""
    with suppress(XComError):
        return pack(table.attrs)
    return {}


def _preview(table: Any) -> str:
    """The task's own display options may ask for every row."""
    limits = {"max_rows": 20, "max_columns": 20, "max_colwidth": 50, "width": 160}
    options = [part for name, limit in limits.items() for part in (f"display.{name}", limit)]
    with _pandas().option_context(*options):
        return repr(table)


def _pack_index(index: Any, pack: Packer) -> Packed:
    pandas = _pandas()
    if isinstance(index, pandas.RangeIndex):
        return tagged("RangeIndex", [index.start, index.stop, index.step, pack(index.name)])
    if isinstance(index, pandas.MultiIndex):
        return tagged("MultiIndex", pack(levels_of(index)))
    frequency = None
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) and index.freq == index.freqstr:
        frequency = index.freqstr
    return tagged("Index", [_pack_column(index, pack), pack(index.name), frequency])


def _read_index(parts: list[Any]) -> Any:
    column, name, frequency = parts
    index = _pandas().Index(column, dtype=column.dtype, name=name, tupleize_cols=False)
    if frequency is not None:
        index.freq = frequency
    return index


def _pack_column(column: Any, pack: Packer) -> Packed:
    """The values of a Series or an Index. They are read as a Series."""
    pandas = _pandas()
    dtype = column.dtype
    values = column.array
    if isinstance(dtype, pandas.CategoricalDtype):
        return tagged("categories", [arrays.pack_bare(values.codes), pack(dtype.categories), dtype.ordered])
    if isinstance(dtype, pandas.DatetimeTZDtype):
        in_utc = values.tz_convert(None).to_numpy()
        return tagged("zoned column", [arrays.pack_bare(in_utc), _pack_zone(dtype.tz, pack)])
    if type(dtype).__name__ == "ArrowDtype":
        return tagged("arrow column", _save_arrow(values))
    if not isinstance(dtype, pandas.api.extensions.ExtensionDtype) and dtype.kind != "O":
        return tagged("column", [arrays.pack_bare(column.to_numpy()), None])
    cells = dumps(pack(column.astype(object).tolist()))
    dtype_name = f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)
    return tagged("column", [tagged("compressed", arrays.compress(cells.encode())), dtype_name])


def _pack_zone(zone: Any, pack: Packer) -> Packed:
    """Any other zone of pytz or dateutil goes by the name under which pandas finds it."""
    with suppress(XComError):
        return pack(zone)
    prefix = "dateutil/" if type(zone).__module__.startswith("dateutil") else ""
    return f"{prefix}{zone_of(zone)}"


def _read_column(parts: list[Any]) -> Any:
    values, dtype = parts
    if dtype is None:
        return _pandas().Series(values)
    return _pandas().Series(arrays.object_array(values), dtype=object).astype(dtype)


def _read_categories(parts: list[Any]) -> Any:
    return _pandas().Series(_pandas().Categorical.from_codes(*parts))


def _read_zoned(parts: list[Any]) -> Any:
    in_utc, zone = parts
    return _pandas().Series(in_utc).dt.tz_localize("UTC").dt.tz_convert(zone)


def _save_arrow(values: Any) -> str:
    arrow: Any = import_module("pyarrow")
    table = arrow.table([arrow.array(values)], names=["values"])
    sink = arrow.BufferOutputStream()
    with arrow.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return arrays.compress(sink.getvalue().to_pybytes())


def _read_arrow(text: str) -> Any:
    table = import_module("pyarrow").ipc.open_stream(arrays.decompress(text)).read_all()
    return _pandas().Series(_pandas().arrays.ArrowExtensionArray(table.column(0)))


def _pack_timestamp(moment: Any, pack: Packer) -> Packed:
    return tagged("Timestamp", [pack(moment.to_pydatetime(warn=False)), moment.nanosecond])


def _read_timestamp(parts: list[Any]) -> Any:
    moment, nanoseconds = parts
    timestamp = _pandas().Timestamp(moment)
    return timestamp + _pandas().Timedelta(nanoseconds, "ns") if nanoseconds else timestamp


PACKERS: dict[str, Callable[[Any, Packer], Packed]] = {
    "pandas.DataFrame": _pack_frame,
    "pandas.Index": _pack_index,
    "pandas.NAType": lambda _value, _pack: tagged("NA", None),
    "pandas.NaTType": lambda _value, _pack: tagged("NaT", None),
    "pandas.Series": _pack_series,
    "pandas.Timestamp": _pack_timestamp,
}

READERS: dict[str, Callable[[Any], Any]] = {
    "DataFrame": _read_frame,
    "Index": _read_index,
    "MultiIndex": lambda levels: _pandas().MultiIndex.from_arrays(levels),
    "NA": lambda _: _pandas().NA,
    "NaT": lambda _: _pandas().NaT,
    "RangeIndex": lambda parts: _pandas().RangeIndex(*parts[:3], name=parts[3]),
    "Series": _read_series,
    "Timestamp": _read_timestamp,
    "arrow column": _read_arrow,
    "categories": _read_categories,
    "column": _read_column,
    "zoned column": _read_zoned,
}
