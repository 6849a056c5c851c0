"""What runs in the other Python before the task's function. It is sent as text, since that may lack Tideloop.

It must work on old Pythons too, and import only the standard library at its top.
"""

from __future__ import annotations

import io
import pickle
import sys
from datetime import datetime
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class Facts:
    """The plain attributes of an object that cannot leave its task's process."""

    def __init__(self, kind: str, facts: dict[str, Any]) -> None:
        vars(self).update(facts)
        self._kind = kind

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"Tideloop does not send {vars(self).get('_kind')}.{name} to another Python. "
            "Pass what the function needs as a templated argument."
        )

    def __repr__(self) -> str:
        return f"<{self._kind}>"


class Imported:
    """An object of Airflow's that is imported when it is first used."""

    def __init__(self, module: str, name: str) -> None:
        self._module = module
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(import_module(self._module), self._name), name)


def date(moment: datetime, zone: str | None) -> datetime:
    """A date of this Python's own pendulum, if it was one of pendulum's and there is one."""
    if zone is None or find_spec("pendulum") is None:
        return moment
    instance = import_module("pendulum").instance(moment)
    return instance.in_timezone(zone) if zone[0].isalpha() else instance


_MAKERS: dict[str, Any] = {"facts": Facts, "imported": Imported, "date": date, "dict": dict}


class _AirflowFinder:
    """Installs Tideloop's names at the first `import airflow`, unless this Python has the real thing."""

    def __init__(self, folder: str, settings: bytes) -> None:
        self._folder = folder
        self._settings = settings

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "airflow":
            return None
        sys.meta_path.remove(self)
        real = PathFinder.find_spec(name)
        if (real and real.loader and real.origin) or find_spec("tideloop") is None:
            return None
        relay = import_module("tideloop.engine.execution.relay")
        relay.connect(Path(self._folder), pickle.loads(self._settings))
        import_module("tideloop.engine.compat").install()
        return find_spec(name)


def unpack(payload: dict[str, Any], pickling: Any) -> dict[str, Any]:
    """The function's `args` and `kwargs`."""
    sys.meta_path.insert(0, _AirflowFinder(payload["folder"], payload["settings"]))
    base: Any = getattr(pickling, "Unpickler", pickle.Unpickler)

    class Unpickler(base):
        def persistent_load(self, recipe: tuple[Any, ...]) -> Any:
            return _MAKERS[recipe[0]](*recipe[1:])

    return Unpickler(io.BytesIO(payload["call"])).load()
