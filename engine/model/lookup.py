"""Reaching a higher layer by name, for the few conveniences that a lower one offers (`task.bash`, `dag.test`)."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def by_name(path: str) -> Any:
    """`path` is `module:attribute`, or a module alone, below the `tideloop` namespace."""
    module, _, attribute = path.partition(":")
    found: Any = import_module(f"tideloop.{module}")
    return getattr(found, attribute) if attribute else found
