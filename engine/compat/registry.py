"""The provider packages that are installed, and what each says of itself."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from . import installed


class ProviderInfo(NamedTuple):
    version: str
    data: dict[str, Any]


@cache
def providers() -> dict[str, ProviderInfo]:
    """By package name. `standard` is left out even where Airflow has brought it, since ours stands there."""
    with installed():
        found = {
            point.dist.name.replace("_", "-"): ProviderInfo(point.dist.version, point.load()())
            for point in entry_points(group="apache_airflow_provider")
            if point.dist is not None and not point.module.startswith("airflow.providers.standard.")
        }
    return dict(sorted(found.items()))


def config_defaults(section: str) -> dict[str, str]:
    return {
        key: option["default"]
        for provider in providers().values()
        for key, option in provider.data.get("config", {}).get(section, {}).get("options", {}).items()
        if option.get("default") is not None
    }
