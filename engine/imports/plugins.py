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
    """Timetables and weight strategies need no registering. Pages, menus and links are not shown."""

    name: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        for field, mend in _REFUSED.items():
            if getattr(cls, field, None):
                raise DefinitionError(
                    f"The plugin {cls.__name__} sets {field}, which Tideloop does not support. {mend}"
                )

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        pass


def offered(kind: str, name: str) -> Any:
    """A module of what the plugin of that name offers; or, as in Airflow 1.10, one thing of any plugin's."""
    files = (str(path) for folder in plugin_folders for path in sorted(Path(folder).rglob("*.py")))
    plugins, errors = _load(tuple((path, signature(path)) for path in files))
    for plugin in plugins:
        things: dict[str, Any] = {thing.__name__: thing for thing in getattr(plugin, kind, None) or ()}
        if things and name in (plugin.name, str(plugin.name).lower()):
            vars(module := ModuleType(f"airflow.{kind}.{name}")).update(things)
            return module
        if name in things:
            return things[name]
    raise AttributeError(
        " ".join([f"Neither Tideloop nor a plugin has airflow.{kind}.{name}.", *errors]), name=name
    )


@lru_cache(1)
def _load(files: Sequence[tuple[str, Signature]]) -> tuple[list[type[AirflowPlugin]], list[str]]:
    plugins: dict[type[AirflowPlugin], None] = {}
    errors: list[str] = []
    for path, _ in files:
        try:
            if b"AirflowPlugin" in (source := Path(path).read_bytes()):
                spec = spec_from_file_location(
                    f"plugin_{Path(path).stem}", path, submodule_search_locations=None
                )
                assert spec is not None
                exec(compile(source, path, "exec", dont_inherit=True), names := vars(module_from_spec(spec)))
                for value in list(names.values()):
                    if isinstance(value, type) and issubclass(value, AirflowPlugin) and value.name:
                        value.on_load()
                        plugins[value] = None
        except Exception as error:
            errors.append(f"The plugin file {path} does not load: {describe(error)}")
    return list(plugins), errors
