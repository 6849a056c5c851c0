"""Arguments of providers' operators that have only changed their names. The table is `renamed.tsv`."""

from collections.abc import Callable, Mapping
from functools import wraps
from types import ModuleType
from typing import Any

from ..model.errors import ArgumentError
from ..model.signatures import signature_of


def accept_old_arguments(module: ModuleType, renamed: Mapping[str, str]) -> None:
    """Make each operator of the module take those old names whose new ones it has."""
    for kind in list(vars(module).values()):
        is_own = isinstance(kind, type) and kind.__module__ == module.__name__
        if is_own and hasattr(kind, "execute") and "__init__" in vars(kind):
            takes = signature_of(kind.__init__).parameters
            gone = {
                old: new for old, new in renamed.items() if old not in takes and (new in takes or not new)
            }
            if gone:
                kind.__init__ = _renaming(kind.__init__, gone)


def _renaming(init: Callable[..., None], renamed: Mapping[str, str]) -> Callable[..., None]:
    @wraps(init)
    def with_old_names(self: Any, *args: Any, **kwargs: Any) -> None:
        for old, new in renamed.items():
            value = kwargs.pop(old, None)
            if value is None:
                continue
            owner = f"The task {kwargs.get('task_id')!r}"
            if not new:
                raise ArgumentError(f"{owner} sets {old}, which the provider has dropped. Remove it.")
            if kwargs.setdefault(new, value) != value:
                raise ArgumentError(
                    f"{owner} has {old}={value!r} and also {kwargs[new]!r}, but the provider now has only {new}. "
                    "Pass that alone."
                )
        init(self, *args, **kwargs)

    return with_old_names
