"""What stands behind a name that Airflow has, at a place where Tideloop's own tables do not offer it."""

import builtins
import logging
import pkgutil
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from ..model.refusals import refusals
from ..model.unsupported import Unsupported
from . import recorded
from .names import MODULES, MOVED
from .provider_modules import STANDARD, follow, is_provider_module
from .recorded import Origin

EVERYTHING_ELSE = "*"
"""On the list of what is refused, this name covers whatever else Airflow has in a module or below it."""


def has_module(module: str) -> bool:
    return module in recorded.modules() or module in refusals()


def has_name(module: str, name: str) -> bool:
    """Whether Airflow has this name, or had it in an older release that the list of refusals covers."""
    return name in recorded.names_in(module) or name in refusals().get(module, ())


def starred(module: str) -> list[str]:
    """The public names that Airflow defines in a module or below it."""
    return [
        name
        for name, origin in recorded.names_in(module).items()
        if f"{origin.module}.".startswith(f"{module}.")
        and not (name.startswith("_") or hasattr(builtins, name) or is_provider_module(origin.module))
    ]


def look_up(module: str, name: str) -> Any:
    """Find the same object at another place in Tideloop or in a library, or else make a stand-in for it."""
    origin = recorded.names_in(module).get(name, Origin(module, name))
    if has_module(origin.path):
        return import_module(origin.path)
    if is_provider_module(origin.module):
        return follow(*origin)
    if not origin.is_airflows:
        with suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(origin.path)
    places = _places(origin, name)
    if places:
        # Airflow 2's DAG and Airflow 3's are one thing in the table, and two here.
        same_release = [found for found in places if _is_airflow_3(found[0]) == _is_airflow_3(module)]
        place, known_as = (same_release or places)[0]
        return getattr(import_module(place), known_as)
    if origin.name in ("log", "logger"):
        return logging.getLogger(origin.module)
    if recorded.exception_bases(origin):
        return _exception(origin)
    return Unsupported(f"{module}.{name}", advice(origin))


def advice(origin: Origin) -> str:
    """What the list says to use instead: of this name, or else of the nearest package that it covers whole."""
    if not origin.is_airflows:
        return f"It is {origin.path}. Install a package that has that, and import it from there."
    found = refusals().get(origin.module, {}).get(origin.name)
    package = origin.module
    while package and found is None:
        found = refusals().get(package, {}).get(EVERYTHING_ELSE)
        package = package.rpartition(".")[0]
    return found or ""


def _places(origin: Origin, name: str) -> list[tuple[str, str]]:
    """The modules in which the tables offer this thing, and its name in each."""
    return [
        (module, known_as)
        for known_as in (name, origin.name)
        for module in _offers().get(known_as, ())
        if recorded.names_in(module).get(known_as, (module, known_as)) == origin
    ]


@cache
def _offers() -> dict[str, list[str]]:
    """For each name in the tables, the modules that offer something under it."""
    found: dict[str, list[str]] = {}
    for module, names in (*MODULES.items(), *MOVED.items()):
        for name in names:
            found.setdefault(name, []).append(module)
    return found


def _is_airflow_3(module: str) -> bool:
    return module.startswith(("airflow.sdk", STANDARD))


@cache
def _exception(origin: Origin) -> type:
    """Make an exception class with Airflow's name and bases.

    Only those that would steer Airflow's scheduler are refused.
    """
    bases = tuple(
        pkgutil.resolve_name(":".join(base.rsplit(".", 1))) for base in recorded.exception_bases(origin)
    )
    if origin.name in refusals().get(origin.module, ()):
        return Unsupported(origin.path, advice(origin)).as_class(*bases)
    return type(origin.name, bases, {"__module__": origin.module})
