"""Plugins. Their files are read only when a template or an import asks for what one of them offers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from ..model.errors import DefinitionError, describe
from ..model.files import Signature, signature

_REFUSED = {
    "listeners": "Use callbacks in default_args, or Engine.events().",
    "executors": "Use the executors loop, thread, process and dask.",
    "ti_deps": "Use a sensor.",
}
plugin_folders: list[str] = []
"""Where plugins are looked for. Whatever loads DAG files adds its folders."""


class AirflowPlugin:
    """The base class of a plugin.

    Timetables and weight strategies need no registering. Pages, menus and links are not shown.
    """

    name: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        for field, advice in _REFUSED.items():
            if getattr(cls, field, None):
                raise DefinitionError(
                    f"The plugin {cls.__name__} sets {field}, which Tideloop does not support. {advice}"
                )

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        pass


def offered(kind: str, name: str) -> Any:
    """Find what the plugins offer under a name, such as a macro.

    That is a module with all that the plugin of that name offers; or, as in Airflow 1.10, one object from any
    plugin.
    """
    files = (str(path) for folder in plugin_folders for path in sorted(Path(folder).rglob("*.py")))
    plugins, errors = _load(tuple((path, signature(path)) for path in files))
    for plugin in plugins:
        things: dict[str, Any] = {thing.__name__: thing for thing in getattr(plugin, kind, None) or ()}
        if things and name in (plugin.name, str(plugin.name).lower()):
            module = ModuleType(f"airflow.{kind}.{name}")
            vars(module).update(things)
            return module
        if name in things:
            return things[name]
    raise AttributeError(
        " ".join([f"Neither Tideloop nor a plugin has airflow.{kind}.{name}.", *errors]), name=name
    )


@lru_cache(1)
def _load(files: Sequence[tuple[str, Signature]]) -> tuple[list[type[AirflowPlugin]], list[str]]:
    """Run the plugin files, and return their plugins and the errors. The signatures key the cache."""
    plugins: dict[type[AirflowPlugin], None] = {}
    errors: list[str] = []
    for path, _ in files:
        try:
            for plugin in _plugins_in(path):
                plugin.on_load()
                plugins[plugin] = None
        except Exception as error:
            errors.append(f"The plugin file {path} does not load: {describe(error)}")
    return list(plugins), errors


def _plugins_in(path: str) -> list[type[AirflowPlugin]]:
    """Run a file, unless it cannot hold a plugin, and return those of its plugins that have a name."""
    source = Path(path).read_bytes()
    if b"AirflowPlugin" not in source:
        return []
    spec = spec_from_file_location(f"plugin_{Path(path).stem}", path, submodule_search_locations=None)
    assert spec is not None
    names = vars(module_from_spec(spec))
    exec(compile(source, path, "exec", dont_inherit=True), names)
    classes = [value for value in names.values() if isinstance(value, type)]
    return [kind for kind in classes if issubclass(kind, AirflowPlugin) and kind.name]
