"""The import hook. No `airflow` package is installed: this serves its modules from tables.

A name that Tideloop has is in `names`, and any other that Airflow has is left to `fallback`.
Provider packages are the real ones.
"""

import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..model.dialects import RELEASES
from ..model.errors import TideloopError
from . import fallback
from .names import MODULES, MOVED, own_object
from .packages import FAMILIES, PROVIDERS
from .patches import follow_patch, follow_removal
from .plugins import offered
from .provider_modules import (
    folders_of,
    follow,
    from_original,
    is_provider_module,
    provider_spec,
)

_NAMESPACES = {PROVIDERS, *(f"{PROVIDERS}.{family}" for family in FAMILIES)}
_PLUGGABLE = {f"airflow.{kind}": kind for kind in ("macros", "operators", "sensors", "hooks")}
_NOR_AIRFLOW = "Nor does Airflow 2.11 or 3.3."
_VERSIONS = {("airflow", "__version__"), ("airflow.version", "version")}


class _AirflowModule(ModuleType):
    """One of Airflow's modules. Each of its names is looked up when it is first used."""

    def __getattr__(self, name: str) -> Any:
        path = self.__name__
        if name == "__all__":
            return sorted({*(MODULES.get(path) or MOVED.get(path, ())), *fallback.starred(path)})
        if (path, name) in _VERSIONS:
            asker = sys._getframe(1).f_globals.get("__name__", "")  # pyright: ignore[reportPrivateUsage]
            # Under an older version, providers would reach for Airflow's database.
            return RELEASES[3] if asker.startswith(PROVIDERS) else own_object(path, name)
        if name in MODULES.get(path, ()):
            value = own_object(path, name)
        elif name in MOVED.get(path, ()):
            value = follow(*MOVED[path][name])
        elif name.startswith("__"):
            raise _no_such_name(path, name)
        elif _is_module(f"{path}.{name}"):
            value = import_module(f"{path}.{name}")
        elif is_provider_module(path):
            value = from_original(self, name)
        elif fallback.has_name(path, name):
            value = fallback.look_up(path, name)
        elif path in _PLUGGABLE and not name.startswith("_"):
            return offered(_PLUGGABLE[path], name)
        else:
            raise _no_such_name(path, name)
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `decorators.task_group` must not replace the function of that name.
        if isinstance(value, _AirflowModule) and name in MODULES.get(self.__name__, ()):
            return
        super().__setattr__(name, value)
        follow_patch(self.__name__, name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        follow_removal(self.__name__, name)


def _no_such_name(module: str, name: str) -> AttributeError:
    return AttributeError(f"Tideloop does not have Airflow's {module}.{name}. {_NOR_AIRFLOW}", name=name)


def _is_module(path: str) -> bool:
    return path in MODULES or path in MOVED or fallback.has_module(path)


class _Finder(MetaPathFinder, Loader):
    """Finds and makes `airflow` and the modules below it."""

    def __init__(self) -> None:
        self.installs = 0
        """How many calls of `install` have not been undone."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "airflow" and not fullname.startswith("airflow."):
            return None
        spec = ModuleSpec(fullname, self, origin="Tideloop", is_package=True)
        if fullname in _NAMESPACES:
            spec.submodule_search_locations = folders_of(fullname)
        elif is_provider_module(fullname):
            if not MODULES.get(fullname):  # otherwise a module of ours replaces the provider's
                return provider_spec(fullname, path) or spec
        elif not _is_module(fullname):
            parent, _, name = fullname.rpartition(".")
            spec.loader_state = getattr(sys.modules[parent], name, None) if parent in _PLUGGABLE else None
            if not isinstance(spec.loader_state, ModuleType):
                raise ModuleNotFoundError(
                    f"Tideloop does not have Airflow's module {fullname}. {_NOR_AIRFLOW}", name=fullname
                )
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return spec.loader_state or _AirflowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def find_distributions(self, context: Any) -> list[Any]:
        """Tell `importlib.metadata` of Airflow's packages when it asks by name. They are in no listing."""
        if "airflow" not in (context.name or "").lower():
            return []
        from .distributions import built_in

        return built_in(context.name)


_finder = _Finder()
_put_away: dict[str, ModuleType] = {}
"""The modules of an earlier block. Providers are slow to import, and our adapters subclass their classes."""


def _take_modules() -> dict[str, ModuleType]:
    """Remove Airflow's modules from `sys.modules`, and return them."""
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
    _finder.installs += 1


@contextmanager
def installed() -> Generator[None]:
    """Make `import airflow` give Tideloop's objects within a block."""
    install()
    try:
        yield
    finally:
        _finder.installs -= 1
        if not _finder.installs:
            sys.meta_path.remove(_finder)
            _put_away.update(_take_modules())
