"""`tideloop providers`."""

import re

import click

from ..imports.packages import package_of, provider_named
from . import options
from .install import dry_run, upgrade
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


@providers.command("get")
@click.argument("name")
@options.flag("-f", "--full", help="Print all that it declares.")
@options.output
def get_provider(name: str, full: bool, output: str) -> None:
    """Print one provider's version."""
    from ..imports import providers as registry

    package = package_of(provider_named(name))
    info = registry.providers().get(package)
    if info is None:
        raise click.BadParameter(f"The provider {package} is not installed.")
    show(
        [info.data | {"version": info.version} if full else {"Provider": package, "Version": info.version}],
        output,
    )


@providers.command()
@options.output
def hooks(output: str) -> None:
    """List the hook of each type of connection."""
    from ..imports.providers import ProvidersManager

    rows = [
        {"connection_type": kind, "class": hook.hook_class_name, "package_name": hook.package_name}
        for kind, hook in sorted(ProvidersManager().hooks.items())
    ]
    show(rows, output)


def _add_class_list(name: str, kind: str, column: str) -> None:
    @providers.command(name, help=f"List the providers' {kind.replace('-', ' ')}.")
    @options.output
    def _(output: str) -> None:
        from ..imports import providers as registry

        names = sorted(each for info in registry.providers().values() for each in info.data.get(kind, ()))
        show([{column: each} for each in names], output)


_add_class_list("links", "extra-links", "extra_link_class_name")
_add_class_list("notifications", "notifications", "notification_class_name")
_add_class_list("queues", "queues", "queue_class_names")
_add_class_list("secrets", "secrets-backends", "secrets_backend_class_name")


@providers.command()
@click.argument("names", nargs=-1, required=True)
@upgrade
@dry_run
def install(names: tuple[str, ...], upgrade: bool, dry_run: bool) -> None:
    """Install providers beside Tideloop, without Airflow, from where pip would.

    NAMES are such as postgres, cncf.kubernetes, amazon==9.39.0 or 'common.sql[pandas]'. One that fails
    does not stop the others.
    """
    from ..tools.install.environment import InstallFailed
    from ..tools.install.piecemeal import install_each
    from ..tools.install.pip_settings import PipSettings
    from ..tools.install.requirement_files import Wanted

    wanted = Wanted(PipSettings.configured(), [_requirement(name) for name in names])
    wanted.read_constraints()
    if failed := install_each(wanted, upgrade=upgrade, dry_run=dry_run):
        raise InstallFailed(", ".join(failed))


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
