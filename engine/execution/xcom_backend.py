"""Passing XComs through the class that `[core] xcom_backend` names.

The store keeps what the class's `serialize_value` returns, which is mostly the address of the real value.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter, signature
from typing import Any

from ..authoring.host import Host
from ..authoring.secret_search import import_configured
from ..model import values
from ..model.errors import AirflowConfigException, describe, format_error
from ..model.records import RETURN_KEY
from ..model.requests.errands import StoredXCom, TakeDiscardedXComs
from ..model.settings import Settings

NO_LIMIT = 1 << 62
"""`max_xcom_bytes` bounds what the store keeps, and not what a backend does."""
_WRAPPED = '{"__xcom_backend__":'
"""How the stored text begins if the class returned neither what its base class does nor JSON data."""
_NEVER_CALLED = ("set", "aset", "get_one", "aget_one", "get_value", "get_all", "get_many", "clear", "delete")


@dataclass
class XComResult:
    """What a backend's `deserialize_value` and `purge` are given. A name that is not known is None."""

    value: Any
    key: str | None = RETURN_KEY
    task_id: str | None = None
    dag_id: str | None = None
    run_id: str | None = None
    map_index: int | None = None


class XComBackend:
    """Calls a user's class as the version of Airflow would whose `BaseXCom` it derives from."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._takes_bytes: bool = kind.tl_stores_bytes

    def encode(self, value: Any, limit: int, **names: Any) -> str:
        """Hand a value to the backend, and return the text to store."""
        serialize = self.kind.serialize_value
        text = self._as_text(serialize(value, **_accepted(serialize, names)))
        return values.within(limit, text)

    def decode(self, text: str, **names: Any) -> Any:
        """Get back the value that a stored text stands for."""
        result = XComResult(self._from_text(text), **names)
        return None if result.value is None else self.kind.deserialize_value(result)

    def purge(self, xcom: StoredXCom) -> None:
        names = xcom.key, xcom.task_id, xcom.dag_id, xcom.run_id, xcom.map_index
        result = XComResult(self._from_text(xcom.text), *names)
        purge = self.kind.purge
        parameters = signature(purge).parameters.values()
        takes_session = (
            sum(each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in parameters) > 1
        )
        with suppress(FileNotFoundError):  # A purge may be repeated after a crash.
            purge(*((result, None) if takes_session else (result,)))

    def _as_text(self, stored: Any) -> str:
        with suppress(TypeError, ValueError):
            if not self._takes_bytes:
                return json.dumps(stored, separators=(",", ":"))
            if isinstance(stored, bytes) and stored == stored.strip():
                json.loads(text := stored.decode())
                return text
        return f"{_WRAPPED}{values.encode(stored, NO_LIMIT)}}}"

    def _from_text(self, text: str) -> Any:
        if text.startswith(_WRAPPED):
            return values.decode(text[len(_WRAPPED) : -1])
        return text.encode() if self._takes_bytes else json.loads(text)


def backend_of(settings: Settings) -> XComBackend | None:
    """Return the configured backend, if there is one. The first call imports it."""
    name = settings.airflow.xcom_backend
    if not name:
        return None
    if name.rpartition(".")[0] not in sys.modules:
        from ..imports import hook  # it reads the tables, which an embedded engine may never need

        hook.install()  # for good: a provider's backend imports more as it is used
    return _checked(import_configured("[core] xcom_backend", name, settings), name)


def read_xcom(settings: Settings, text: str, **names: Any) -> Any:
    """Decode a stored XCom, through the backend if there is one."""
    backend = backend_of(settings)
    return values.decode(text) if backend is None else backend.decode(text, **names)


async def purge_earlier_tries(host: Host) -> None:
    """Purge what a task's earlier tries pushed, before this one may write to the same addresses."""
    backend = await host.call(backend_of, host.settings)
    for xcom in await host.ask_async(TakeDiscardedXComs()):
        try:
            await host.call(backend.purge, xcom)
        except Exception as error:
            host.write(f"The XCom {xcom.key!r} of an earlier try was not purged. {describe(error)}\n")
            host.write(format_error(error))


@lru_cache(4)
def _checked(kind: Any, name: str) -> XComBackend:
    if not (isinstance(kind, type) and hasattr(kind, "tl_stores_bytes")):
        raise AirflowConfigException(
            f"[core] xcom_backend is {name!r}, which must be a subclass of BaseXCom."
        )
    own = [base for base in kind.__mro__ if not base.__module__.startswith("tideloop.")]
    for method in _NEVER_CALLED:
        if any(method in vars(base) for base in own):
            raise AirflowConfigException(
                f"The XCom backend {name} overrides {method}(), which Tideloop does not call. "
                "Move that work into serialize_value, deserialize_value or purge."
            )
    return XComBackend(kind)


def _accepted(function: Callable[..., Any], names: dict[str, Any]) -> dict[str, Any]:
    """Keep the names that a function takes. Before Airflow 2.3, `serialize_value` was given none."""
    parameters = signature(function).parameters
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values()):
        return names
    return {name: value for name, value in names.items() if name in parameters}
