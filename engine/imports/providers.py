"""The provider packages that are installed, and what each says of itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from ..model.airflow_options import Key
from ..model.errors import AirflowException
from ..model.lookup import by_name
from ..model.refusals import refuses
from .dotted_paths import import_string
from .hook import installed
from .packages import how_to_install, provider_named


class ProviderInfo(NamedTuple):
    version: str
    data: dict[str, Any]


class HookInfo(NamedTuple):
    hook_class_name: str
    connection_type: str
    package_name: str

    @property
    def connection_id_attribute_name(self) -> str:
        return import_string(self.hook_class_name).conn_name_attr


class DialectInfo(NamedTuple):
    name: str
    dialect_class_name: str
    provider_name: str


@cache
def providers() -> dict[str, ProviderInfo]:
    """The installed providers, by package name.

    `standard` is left out even where it is installed, since it is built in.
    """
    with installed():
        found = {
            point.dist.name.replace("_", "-"): ProviderInfo(point.dist.version, point.load()())
            for point in entry_points(group="apache_airflow_provider")
            if point.dist is not None and not point.module.startswith("airflow.providers.standard.")
        }
    return dict(sorted(found.items()))


def _declared(kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    return ((package, entry) for package, info in providers().items() for entry in info.data.get(kind, ()))


class _ByScheme(Mapping[str, Any]):
    """One kind of function that providers declare for assets' URIs. Each is imported when it is asked for."""

    def __init__(self, kind: str) -> None:
        entries = [entry for _, entry in _declared("asset-uris") if entry.get(kind)]
        self._paths = {scheme: entry[kind] for entry in entries for scheme in entry["schemes"]}

    def __getitem__(self, scheme: str) -> Any:
        return import_string(self._paths[scheme])

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


@refuses("ProvidersManager")
class ProvidersManager:
    def initialize_providers_list(self) -> None:
        """Do nothing: each list is read when it is asked for."""

    initialize_providers_hooks = initialize_providers_queues = initialize_providers_list
    initialize_providers_configuration = initialize_providers_list

    @property
    def queue_class_names(self) -> list[str]:
        return sorted(name for provider in providers().values() for name in provider.data.get("queues", ()))

    @property
    def providers(self) -> Mapping[str, ProviderInfo]:
        return providers()

    @property
    def hooks(self) -> Mapping[str, HookInfo]:
        return {
            entry["connection-type"]: HookInfo(entry["hook-class-name"], entry["connection-type"], package)
            for package, entry in _declared("connection-types")
        }

    @property
    def asset_factories(self) -> Mapping[str, Any]:
        return _ByScheme("factory")

    @property
    def asset_to_openlineage_converters(self) -> Mapping[str, Any]:
        return _ByScheme("to_openlineage_converter")

    @property
    def dialects(self) -> Mapping[str, DialectInfo]:
        return {
            entry["dialect-type"]: DialectInfo(entry["dialect-type"], entry["dialect-class-name"], package)
            for package, entry in _declared("dialects")
        }


def hook_class(conn_id: str | None, conn_type: str | None) -> Any:
    """Find the hook for a type of connection."""
    if conn_type in ("http", "https"):
        return by_name("operators.http_hook:HttpHook")
    if conn_type not in ProvidersManager().hooks:
        providers.cache_clear()  # it may have been installed since
    if (hook := ProvidersManager().hooks.get(conn_type or "")) is None:
        provider = provider_named(conn_type or "")
        advice = (
            how_to_install(provider) if provider not in ("", "generic") else "Give it its database's type."
        )
        raise AirflowException(
            f'Unknown hook type "{conn_type}": no installed provider serves the connection {conn_id!r}. {advice}'
        )
    return import_string(hook.hook_class_name)


def task_decorator(kind: str) -> Any:
    """Find the provider's decorator behind `@task.<kind>`."""
    for _, entry in _declared("task-decorators"):
        if entry["name"] == kind:
            return import_string(entry["class-name"])
    provider = provider_named(kind)
    advice = how_to_install(provider) if provider != kind or kind == "docker" else "Check its spelling."
    raise AttributeError(f"Neither Tideloop nor an installed provider has @task.{kind}. {advice}")


def config_defaults(section: str) -> dict[str, str]:
    """The defaults that providers declare for the options of a section."""
    return {
        key: option["default"]
        for provider in providers().values()
        for key, option in provider.data.get("config", {}).get(section, {}).get("options", {}).items()
        if option.get("default") is not None
    }


def sensitive_options() -> set[Key]:
    """The options that providers declare to be secrets."""
    return {
        Key(section, name)
        for provider in providers().values()
        for section, described in provider.data.get("config", {}).items()
        for name, option in described.get("options", {}).items()
        if option.get("sensitive")
    }
