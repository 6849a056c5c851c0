"""The pytest plugin. It does nothing until a suite imports `airflow`, and nothing where Airflow is installed."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class _FirstImport:
    """An import hook that waits for `import airflow`.

    A conftest sets AIRFLOW_HOME just before that line, so the project cannot be read any earlier.
    """

    def __init__(self, root: str) -> None:
        self._root = root

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "airflow":
            return None
        self.withdraw()
        found = find_spec(fullname)
        # Providers make `airflow` a namespace package, which has no origin.
        if found is not None and found.origin is not None:
            return found
        self.enter_project()
        return find_spec(fullname)

    def withdraw(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def enter_project(self) -> None:
        from . import project  # a suite that never imports `airflow` must not pay for it

        project.enter(self._root)


def await_airflow(root: str) -> _FirstImport:
    """Have the first `import airflow` give Tideloop's objects, set up for the project at `root`."""
    hook = _FirstImport(root)
    sys.meta_path.insert(0, hook)
    return hook


def pytest_load_initial_conftests(early_config: Any) -> None:
    hook = await_airflow(str(early_config.rootpath))
    early_config.add_cleanup(hook.withdraw)


def pytest_collectstart() -> None:
    """A conftest that calls `compat.install()` itself gets ahead of the hook, and needs its project as much."""
    if "tideloop.engine.imports.hook" not in sys.modules:
        return
    for hook in [finder for finder in sys.meta_path if isinstance(finder, _FirstImport)]:
        hook.withdraw()
        hook.enter_project()
