"""Airflow's import names. No `airflow` package is installed: an import hook serves them from a table."""

import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..model.errors import TideloopError
from ..model.lookup import by_name
from .names import MODULES

__all__ = ["install", "installed"]


class _AirflowModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        names = MODULES[self.__name__]
        if name == "__all__":
            return list(names)
        if name in names:
            value = by_name(names[name])
        elif f"{self.__name__}.{name}" in MODULES:
            value = import_module(f"{self.__name__}.{name}")
        else:
            raise AttributeError(f"Tideloop does not have Airflow's {self.__name__}.{name}.", name=name)
        setattr(self, name, value)
        return value


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in MODULES:
            return ModuleSpec(fullname, self, origin="Tideloop", is_package=True)
        if fullname.startswith("airflow."):
            raise ModuleNotFoundError(f"Tideloop does not have Airflow's module {fullname}.", name=fullname)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AirflowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_finder = _Finder()
_users: list[object] = []


def install() -> None:
    """Make `import airflow` give Tideloop's objects, for the rest of this process."""
    if not isinstance(sys.modules.get("airflow"), _AirflowModule | None):
        raise TideloopError(
            "Apache Airflow is already imported here. Install Tideloop's names before that import."
        )
    _users.append(None)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


@contextmanager
def installed() -> Generator[None]:
    install()
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            sys.meta_path.remove(_finder)
            for name in MODULES:
                sys.modules.pop(name, None)
