"""Finding and loading the real modules of providers, in `airflow/providers`, wherever that is on the path."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from ..model.lookup import by_name
from .names import AMENDED, MODULES, MOVED, RENAMED
from .packages import PROVIDERS, how_to_install, provider_of
from .renamed import accept_old_arguments

STANDARD = f"{PROVIDERS}.standard"
_originals: dict[str, ModuleType] = {}


def is_provider_module(module: str) -> bool:
    """Whether a module is a provider's, other than one of `standard`, which is built in."""
    return module.startswith(f"{PROVIDERS}.") and not f"{module}.".startswith(f"{STANDARD}.")


def follow(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def folders_of(package: str) -> list[str]:
    places = (os.path.join(os.path.abspath(entry), *package.split(".")) for entry in sys.path)
    return [place for place in places if os.path.isdir(place)]


def provider_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Find a provider's module on the path. None if the provider has no such module, but the tables do."""
    provider = provider_of(name)
    if name == f"{PROVIDERS}.{provider}":  # it may have been installed since this process first looked
        path = folders_of(name.rpartition(".")[0])
    spec = PathFinder.find_spec(name, path or [])
    if spec is not None and spec.origin is not None:
        if name in AMENDED or name in RENAMED or MOVED.get(name):
            spec.loader = _AmendingLoader(name, spec.origin)
        return spec
    if name in MODULES:
        return None
    if not is_installed(provider):
        raise ModuleNotFoundError(not_installed(provider), name=name)
    if spec is None and name not in MOVED:
        raise ModuleNotFoundError(f"This version of the provider {provider} has no module {name}.", name=name)
    return spec


def from_original(ours: ModuleType, name: str) -> Any:
    """Get a name from the provider's own file, for a module that Tideloop has replaced."""
    path = ours.__name__
    if path not in _originals:
        provider = provider_of(path)
        if not is_installed(provider):
            raise AttributeError(f"{path}.{name} is not built in. {not_installed(provider)}", name=name)
        _load_original(ours)
    return getattr(_originals[path], name)


def _load_original(ours: ModuleType) -> None:
    """Run the provider's own file, and put our names in it too, since its other classes use them."""
    path = ours.__name__
    spec = PathFinder.find_spec(path, folders_of(path.rpartition(".")[0]))
    if spec is None or spec.loader is None:
        _originals[path] = ModuleType(path)  # this version of the provider has no such file
        return
    original = _originals[path] = module_from_spec(spec)
    try:
        spec.loader.exec_module(original)
    except BaseException:
        del _originals[path]
        raise
    vars(original).update({name: getattr(ours, name) for name in MODULES[path]})
    # Libraries look up a class's annotations in the module of that name.
    vars(ours).update(vars(original) | vars(ours))


def is_installed(provider: str) -> bool:
    return any(os.path.exists(f"{folder}/__init__.py") for folder in folders_of(f"{PROVIDERS}.{provider}"))


def not_installed(provider: str) -> str:
    return f"The provider {provider} is not installed. {how_to_install(provider)}"


class _AmendingLoader(SourceFileLoader):
    """Loads a provider's own module, and gives it back the names and arguments that it once had."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.name in AMENDED:
            by_name(AMENDED[self.name])(module)
        if self.name in RENAMED:
            accept_old_arguments(module, RENAMED[self.name])
        moved = MOVED.get(self.name, {})
        own = vars(module).get("__getattr__")

        def look_up(name: str) -> Any:
            if name in moved:
                return follow(*moved[name])
            if own is None:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}", name=name)
            return own(name)

        vars(module)["__getattr__"] = look_up
