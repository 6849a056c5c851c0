"""Airflow's import names. No `airflow` package is installed: an import hook serves them from tables.

Provider packages are the real ones. The hook finds them in `airflow/providers`, wherever that is on the path.
"""

import os
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from ..model.dialects import RELEASES
from ..model.errors import TideloopError
from ..model.lookup import by_name
from .names import AMENDED, MODULES, MOVED
from .packages import FAMILIES, PROVIDERS, how_to_install, provider_of

__all__ = ["install", "installed"]

_STANDARD = f"{PROVIDERS}.standard"
_NAMESPACES = {PROVIDERS, *(f"{PROVIDERS}.{family}" for family in FAMILIES)}
_PLUGGABLE = {f"airflow.{kind}": kind for kind in ("macros", "operators", "sensors", "hooks")}
_VERSIONS = {("airflow", "__version__"), ("airflow.version", "version")}


class _AirflowModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path = self.__name__
        names, moved = MODULES.get(path, {}), MOVED.get(path, {})
        if name == "__all__":
            return list(names or moved)
        if (path, name) in _VERSIONS:
            asker = sys._getframe(1).f_globals.get("__name__", "")  # pyright: ignore[reportPrivateUsage]
            # Under an older version, providers would reach for Airflow's database.
            return RELEASES[3] if asker.startswith(PROVIDERS) else by_name(names[name])
        if name in names:
            value = by_name(names[name])
        elif name in moved:
            value = _follow(*moved[name])
        elif f"{path}.{name}" in MODULES or f"{path}.{name}" in MOVED:
            value = import_module(f"{path}.{name}")
        elif path in _PLUGGABLE and not name.startswith("_"):
            return by_name("engine.compat.plugins:offered")(_PLUGGABLE[path], name)
        else:
            raise AttributeError(f"Tideloop does not have Airflow's {path}.{name}.", name=name)
        setattr(self, name, value)
        return value


def _follow(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


class _AmendingLoader(SourceFileLoader):
    """Loads a provider's own module, and gives it back the names and arguments that it once had."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.name in AMENDED:
            by_name(AMENDED[self.name])(module)
        moved, own = MOVED.get(self.name, {}), vars(module).get("__getattr__")

        def look_up(name: str) -> Any:
            if name in moved:
                return _follow(*moved[name])
            if own is None:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}", name=name)
            return own(name)

        vars(module)["__getattr__"] = look_up


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "airflow" and not fullname.startswith("airflow."):
            return None
        spec = ModuleSpec(fullname, self, origin="Tideloop", is_package=True)
        if fullname in _NAMESPACES:
            spec.submodule_search_locations = _folders(fullname)
        elif fullname.startswith(f"{PROVIDERS}.") and not f"{fullname}.".startswith(f"{_STANDARD}."):
            return spec if MODULES.get(fullname) else _provider_spec(fullname, path) or spec
        elif fullname not in MODULES and fullname not in MOVED:
            parent, _, name = fullname.rpartition(".")
            spec.loader_state = getattr(sys.modules[parent], name, None) if parent in _PLUGGABLE else None
            if not isinstance(spec.loader_state, ModuleType):
                raise ModuleNotFoundError(
                    f"Tideloop does not have Airflow's module {fullname}.", name=fullname
                )
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return spec.loader_state or _AirflowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _folders(package: str) -> list[str]:
    places = (os.path.join(os.path.abspath(entry), *package.split(".")) for entry in sys.path)
    return [place for place in places if os.path.isdir(place)]


def _provider_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """None if the provider has no such module, but the tables do."""
    provider = provider_of(name)
    if name == f"{PROVIDERS}.{provider}":  # it may have been installed since this process first looked
        path = _folders(name.rpartition(".")[0])
    spec = PathFinder.find_spec(name, path or [])
    if spec is not None and spec.origin is not None:
        imported.append(name)
        if name in AMENDED or MOVED.get(name):
            spec.loader = _AmendingLoader(name, spec.origin)
        return spec
    if name in MODULES:
        return None
    if not any(os.path.exists(f"{folder}/__init__.py") for folder in _folders(f"{PROVIDERS}.{provider}")):
        raise ModuleNotFoundError(
            f"The provider {provider} is not installed. {how_to_install(provider)}", name=name
        )
    if spec is None and name not in MOVED:
        raise ModuleNotFoundError(f"This version of the provider {provider} has no module {name}.", name=name)
    return spec


imported: list[str] = []
"""The provider modules that have been found, in order."""
_finder = _Finder()
_users: list[object] = []
_put_away: dict[str, ModuleType] = {}
"""The modules of an earlier block. Providers are slow to import, and our adapters subclass their classes."""


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "airflow"}


def install() -> None:
    """Make `import airflow` give Tideloop's objects, for the rest of this process."""
    if _finder not in sys.meta_path:
        if hasattr(sys.modules.get("airflow"), "__version__"):
            raise TideloopError(
                "Apache Airflow is already imported here. Install Tideloop's names before that import."
            )
        _take_modules()  # the folder that holds the providers can be imported, as an empty `airflow`
        sys.modules.update(_put_away)
        sys.meta_path.insert(0, _finder)
    _users.append(None)


@contextmanager
def installed() -> Generator[None]:
    install()
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            sys.meta_path.remove(_finder)
            _put_away.update(_take_modules())
