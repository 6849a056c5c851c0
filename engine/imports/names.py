"""Which object stands behind each of Airflow's names, for 1.10, 2 and 3. The tables are the `.tsv` files here."""

import os
from typing import Any, TypeVar

from ..model import own_files
from ..model.lookup import by_name

T = TypeVar("T")


def read_table(table: str) -> list[list[str]]:
    """The rows of one of the `.tsv` files here, without its heading."""
    return own_files.read_table(f"{os.path.dirname(__file__)}/{table}.tsv")


def _pairs(names: str) -> list[tuple[str, str]]:
    """Read `a b=c` as pairs of Airflow's name and ours: (a, a) and (b, c)."""
    return [(theirs, ours or theirs) for theirs, _, ours in (name.partition("=") for name in names.split())]


def _module(modules: dict[str, dict[str, T]], place: str) -> dict[str, T]:
    """Get or add a module's entry, adding the packages above it too."""
    package = path = f"airflow.{place}".rstrip(".")
    while package:
        modules.setdefault(package, {})
        package = package.rpartition(".")[0]
    return modules[path]


def _own() -> dict[str, dict[str, str]]:
    modules: dict[str, dict[str, str]] = {}
    for home, names, places in read_table("names"):
        for place in places.split():
            _module(modules, place).update((theirs, f"{home}:{ours}") for theirs, ours in _pairs(names))
    return modules


def _moved() -> dict[str, dict[str, tuple[str, str]]]:
    modules: dict[str, dict[str, tuple[str, str]]] = {}
    for place, home, names in read_table("moved"):
        home = f"airflow.providers{home}" if home[0] == "." else home
        _module(modules, place).update((was, (home, now)) for was, now in _pairs(names))
    return modules


def _renamed() -> dict[str, dict[str, str]]:
    modules: dict[str, dict[str, str]] = {}
    for arguments, places in read_table("renamed"):
        for place in places.split():
            renamed = modules.setdefault(f"airflow.providers.{place}", {})
            for argument in arguments.split():
                old, _, new = argument.partition("=")
                renamed[old] = new
    return modules


MODULES = _own()
"""Module, then name, then where ours is. It may stand in for a provider's module that imports Airflow's server."""
MOVED = _moved()
"""For old paths that lead into a provider or another library: module, then name, then today's module and name."""
RENAMED = _renamed()
"""For a provider's module: each argument that its operators once took, and what it is called now."""
AMENDED = {
    f"airflow.providers.{module}": f"engine.compat.provider_patches:{function}"
    for module, function in {
        "cncf.kubernetes.operators.pod": "kubernetes_operators",
        "common.sql.hooks.sql": "sql_hooks",
        "docker.operators.docker": "docker_operators",
        "postgres.hooks.postgres": "postgres_hooks",
        "slack.hooks.slack": "slack_hooks",
        "slack.hooks.slack_webhook": "slack_webhook_hooks",
        "slack.operators.slack": "slack_operators",
        "slack.operators.slack_webhook": "slack_webhook_operators",
    }.items()
} | {
    "airflow.providers.openlineage.plugins.listener": "engine.compat.openlineage:listener",
    "airflow.providers.openlineage.utils.utils": "engine.compat.openlineage:utils",
}
"""The modules of providers that we add to."""


def own_object(module: str, name: str) -> Any:
    """Import the object of ours that stands behind a name in one of Airflow's modules."""
    return by_name(MODULES[module][name])
