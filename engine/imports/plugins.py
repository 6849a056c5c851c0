"""Plugins. Their files are read only when a template or an import asks for what one of them offers."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from ..model.airflow_config import find_given
from ..model.airflow_options import Key
from ..model.errors import DefinitionError, describe
from ..model.files import Signature, signature
from ..model.settings import Settings
from .entry_points import PLUGINS, entry_points

_REFUSED = {
    "executors": "Use the executors loop, thread, process and dask.",
    "ti_deps": "Use a sensor.",
}
_OPENLINEAGE = "airflow.providers.openlineage."
_OPENLINEAGE_OPTIONS = ("transport", "config_path", "config_conn_id")
_LINKS = b"operator_extra_links"
plugin_folders: list[str] = []
"""Where plugins are looked for. Whatever loads DAG files adds its folders."""


class AirflowPlugin:
    """The base class of a plugin.

    Timetables and weight strategies need no registering. Pages and menus are not shown.
    """

    name: ClassVar[str | None] = None
    listeners: ClassVar[Sequence[object]] = ()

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
    plugins, errors = _load(_files())
    for plugin in chain(plugins, _installed() if kind == "macros" else ()):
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


def _installed() -> Iterator[type[AirflowPlugin]]:
    for name in entry_points(PLUGINS):
        with suppress(Exception):  # It offers nothing then. The engine's log has its error.
            yield pkgutil.resolve_name(name)


def plugins_from(source: str) -> list[type[AirflowPlugin]]:
    """Load the plugins of a file, named from the plugins folder, or the one that an entry point names."""
    is_file = source.endswith(".py")
    plugins = _plugins_in(f"{plugin_folders[-1]}/{source}") if is_file else [pkgutil.resolve_name(source)]
    for plugin in plugins:
        plugin.on_load()
    return plugins


def all_plugins() -> tuple[list[tuple[str, type[AirflowPlugin]]], dict[str, str]]:
    """Load every plugin. Return each with its source, and the error of each source that does not load."""
    files = sorted(
        str(path.relative_to(plugin_folders[-1])) for path in Path(plugin_folders[-1]).rglob("*.py")
    )
    found: list[tuple[str, type[AirflowPlugin]]] = []
    errors: dict[str, str] = {}
    for source in (*files, *entry_points(PLUGINS)):
        try:
            found += [(source, plugin) for plugin in plugins_from(source)]
        except Exception as error:
            errors[source] = describe(error)
    return found, errors


class PluginSearch:
    """Finds the plugins that may have listeners, without running any of them."""

    def __init__(self, settings: Settings, dags_folder: str) -> None:
        self._settings = settings
        self._dags_folder = dags_folder
        self._seen: object = None

    def changed(self) -> list[str] | None:
        """List them for `plugins_from`. None if no module of the plugins folder has changed since the last call."""
        folders = self._settings.import_folders(self._dags_folder)
        paths = sorted(Path(folders[1]).rglob("*.py"))
        seen = [(path, signature(str(path))) for path in paths]
        if seen == self._seen:
            return None
        self._seen = seen
        files = [str(path.relative_to(folders[1])) for path in paths if _may_offer(path, b"listeners")]
        return [*files, *filter(self._is_on, entry_points(PLUGINS, folders))]

    def _is_on(self, name: str) -> bool:
        """Other providers bring OpenLineage's with them. It is slow to import, and idle until it has an address."""
        if not name.startswith(_OPENLINEAGE):
            return True
        file = self._settings.airflow_config_file
        given = (find_given(Key("openlineage", option), file) for option in _OPENLINEAGE_OPTIONS)
        return any(given) or any(variable.startswith("OPENLINEAGE_") for variable in os.environ)


def _may_offer(path: Path, field: bytes) -> bool:
    """Tell by its text whether a file may have a plugin with this field."""
    with suppress(OSError):
        source = path.read_bytes() if path.is_file() else b""
        return b"AirflowPlugin" in source and field in source
    return False


class PluginLinks(NamedTuple):
    for_all: tuple[Any, ...] = ()
    for_some: tuple[Any, ...] = ()
    """Each names its `operators`."""


NO_LINKS = PluginLinks()


def plugin_links() -> PluginLinks:
    """Find the extra links that plugins add. No plugin is run unless one of their files speaks of such links."""
    return _links(_files())


def _files() -> tuple[tuple[str, Signature], ...]:
    paths = (str(path) for folder in plugin_folders for path in sorted(Path(folder).rglob("*.py")))
    return tuple((path, signature(path)) for path in paths)


@lru_cache(1)
def _links(files: Sequence[tuple[str, Signature]]) -> PluginLinks:
    has_links = any(_may_offer(Path(path), _LINKS) for path, _ in files)
    plugins = [*(_load(files)[0] if has_links else ()), *_installed_with_links()]

    def listed(kind: str) -> tuple[Any, ...]:
        links: list[Any] = [link for plugin in plugins for link in getattr(plugin, kind, None) or ()]
        return tuple(link for link in links if isinstance(getattr(link, "name", None), str))

    return PluginLinks(listed("global_operator_extra_links"), listed("operator_extra_links"))


def _installed_with_links() -> list[type[AirflowPlugin]]:
    """Those of providers are left out: they are slow to import, and their operators list their links themselves."""
    found: list[type[AirflowPlugin]] = []
    for name in entry_points(PLUGINS):
        with suppress(Exception):  # It offers nothing then. The engine's log has its error.
            spec = None if name.startswith("airflow.") else find_spec(name.partition(":")[0])
            if spec is not None and _may_offer(Path(spec.origin or ""), _LINKS):
                found.append(pkgutil.resolve_name(name))
    return found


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
    module = sys.modules[spec.name] = module_from_spec(spec)  # A file may name itself as its listener.
    names = vars(module)
    exec(compile(source, path, "exec", dont_inherit=True), names)
    classes = [value for value in names.values() if isinstance(value, type)]
    return [kind for kind in classes if issubclass(kind, AirflowPlugin) and kind.name]
