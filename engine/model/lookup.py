"""Importing one of Tideloop's own objects by its name, which hides the import from pyright and the linter.

It is for the tables of Airflow's names, and for the few imports that must both be late and point up.
The modules that may use it are listed in `pyproject.toml`, each with its reason.
"""

from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any


@cache
def by_name(path: str) -> Any:
    """Import `module:attribute`, or a module alone, from below the `tideloop` namespace."""
    module_name, _, attribute = path.partition(":")
    module = import_module(f"tideloop.{module_name}")
    return attrgetter(attribute)(module) if attribute else module
