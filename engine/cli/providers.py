"""`tideloop providers`."""

import re

import click

from ..imports.packages import package_of, provider_named
from . import options
from .install import dry_run, install_packages, upgrade
from .output import show


@click.group(cls=options.Group)
def providers() -> None:
    """Install and list Airflow's provider packages."""


@providers.command("list")
@options.output
def list_providers(output: str) -> None:
    """List the providers that are installed."""
    from ..imports import providers as registry

    rows = [
        {"package_name": package, "description": info.data["name"], "version": info.version}
        for package, info in registry.providers().items()
    ]
    show(rows, output)


@providers.command()
@click.argument("names", nargs=-1, required=True)
@upgrade
@dry_run
def install(names: tuple[str, ...], upgrade: bool, dry_run: bool) -> None:
    """Install providers beside Tideloop, without Airflow, from where pip would.

    NAMES are such as postgres, cncf.kubernetes, amazon==9.39.0 or 'common.sql[pandas]'.
    """
    install_packages([_requirement(name) for name in names], upgrade=upgrade, dry_run=dry_run)


def _requirement(text: str) -> str:
    parts = re.fullmatch(
        r"([a-zA-Z][\w.-]*)(?:\[([\w.,\s-]*)\])?\s*([<>=!~][<>=!~\w.*,\s]+)?", text.strip(" ,")
    )
    if parts is None or (provider := provider_named(parts[1])) in ("airflow", "apache.airflow"):
        raise click.BadParameter(
            f"{text!r} is not a provider. Write a name such as postgres or amazon==9.39.0."
        )
    if provider == "standard":
        raise click.BadParameter("Tideloop has the operators of `standard` built in. Leave it out.")
    extras = f"[{parts[2]}]" if parts[2] else ""
    return f"{package_of(provider)}{extras}{parts[3] or ''}"
