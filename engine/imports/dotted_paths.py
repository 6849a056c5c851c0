"""Importing what a user or a provider has named in text."""

from importlib import import_module
from typing import Any


def import_string(dotted_path: str) -> Any:
    """Import the object at a path such as `package.module.Name`."""
    module, _, name = dotted_path.rpartition(".")
    if not module:
        raise ImportError(f"{dotted_path!r} is not a dotted path such as package.module.Name.")
    try:
        return getattr(import_module(module), name)
    except AttributeError as error:
        raise ImportError(f"The module {module} has no {name}.") from error
