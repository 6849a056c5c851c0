"""Reading the values that Airflow stores. Nothing in them is ever imported or run."""

import io
import json
import pickle
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from typing import Any, NoReturn
from uuid import UUID

import pendulum
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from packaging.version import Version

from ...model import values
from ...model.errors import AirflowBadRequest, XComError
from ...model.files import without_bom
from ...model.instants import Micros, to_micros, to_tzinfo

_HOW_TO_GIVE_IT = (
    "Give fernet_key from airflow.cfg as AIRFLOW__CORE__FERNET_KEY or with --fernet-key; "
    "or leave Variables and connections out with --no-secrets. Nothing was imported."
)


def instant(value: datetime | str | None) -> Micros | None:
    """Convert a stored time, which SQLite gives as text."""
    if value is None:
        return None
    return to_micros(datetime.fromisoformat(value) if isinstance(value, str) else value)


class _PlainData(pickle.Unpickler):
    """Reads a pickle of built-in values, and refuses one that names any class or function."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def read_conf(stored: bytes | str | None) -> str | None:
    """A run's conf as JSON, or None if it is more than plain data. Airflow 2 pickles it."""
    if not stored:
        return "{}"
    try:
        conf = json.loads(stored) if isinstance(stored, str) else _PlainData(io.BytesIO(stored)).load()
        return json.dumps(conf or {}, allow_nan=False) if isinstance(conf, dict | None) else None
    except Exception:  # a damaged pickle can raise nearly anything
        return None


def read_xcom(stored: bytes | str | None, limit: int) -> tuple[Any, str] | None:
    """The value and our encoding of it, or None if it is a pickle, is too large or has no plain form."""
    try:
        value = _decode(stored.decode() if isinstance(stored, bytes) else stored or "null")
        return value, values.encode(value, limit)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, XComError):
        return None


def _moment(fields: dict[str, Any]) -> datetime:
    zone = fields["tz"]
    if not zone:
        return datetime.fromtimestamp(fields["timestamp"], UTC).replace(tzinfo=None)
    return datetime.fromtimestamp(fields["timestamp"], to_tzinfo(zone if isinstance(zone, str) else zone[0]))


def _frame(parquet: str) -> object:
    """Read a DataFrame, which Airflow stores as Parquet in hex. That takes pandas and pyarrow, as it did there."""
    try:
        arrow = import_module("pyarrow")
        if Version(arrow.__version__) < Version("14.0.1"):
            raise ValueError("this pyarrow would unpickle what the file holds")
        file = import_module("pyarrow.parquet").ParquetFile(io.BytesIO(bytes.fromhex(parquet)))
        return file.read(use_threads=False).to_pandas(use_threads=False)
    except (ImportError, OSError, NotImplementedError) as error:
        raise ValueError(str(error)) from error


_CLASSES: dict[str, Callable[[Any], object]] = {
    "builtins.tuple": tuple,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "datetime.datetime": _moment,
    "pendulum.datetime.DateTime": lambda fields: pendulum.instance(_moment(fields), tz=None),
    "datetime.date": date.fromisoformat,
    "pendulum.date.Date": pendulum.Date.fromisoformat,
    "datetime.timedelta": lambda seconds: timedelta(seconds=seconds),
    "decimal.Decimal": lambda number: Decimal(str(number)),
    "uuid.UUID": UUID,
    "pandas.DataFrame": _frame,
    "pandas.core.frame.DataFrame": _frame,
}


def _revive(item: dict[str, Any]) -> object:
    """Rebuild a value that Airflow has serialized with its class's name."""
    if "__classname__" not in item or "__version__" not in item:
        return item
    name = item["__classname__"]
    data = item["__data__"]
    if name in _CLASSES:
        return _CLASSES[name](data)
    if type(data) is dict or (name.startswith("numpy.") and type(data) in (int, float, bool)):
        return data  # pyright: ignore[reportUnknownVariableType]
    raise ValueError(f"only {name} itself could read this")


_decode = json.JSONDecoder(object_hook=_revive).decode


class Keys:
    """Airflow's Fernet keys. While one is being rotated there are several, with commas between."""

    def __init__(self, text: str | None) -> None:
        parts = [without_bom(part).strip(" \t\r\n'\"") for part in (text or "").split(",") if part.strip()]
        try:
            self._fernet = MultiFernet(map(Fernet, parts)) if parts else None
        except ValueError:
            raise AirflowBadRequest(
                f"That is no Fernet key, which has 44 characters. {_HOW_TO_GIVE_IT}"
            ) from None

    def open(self, stored: str | None, is_encrypted: object, owner: str) -> str | None:
        """Decrypt a stored value, if it is encrypted. An error names its `owner`."""
        if not (stored and is_encrypted):
            return stored
        if self._fernet is None:
            raise AirflowBadRequest(
                f"The {owner} is encrypted, and no Fernet key was given. {_HOW_TO_GIVE_IT}"
            )
        try:
            return self._fernet.decrypt(stored.encode()).decode()
        except InvalidToken:
            raise AirflowBadRequest(f"The Fernet key does not open the {owner}. {_HOW_TO_GIVE_IT}") from None
