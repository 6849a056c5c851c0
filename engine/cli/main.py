"""The `tideloop` command."""

import sys
from importlib import import_module

import click

from ..model.errors import TideloopError

_GROUPS = {
    "serve": "serve",
    "dags": "dags",
    "tasks": "tasks",
    "variables": "config",
    "connections": "config",
    "pools": "config",
}


class _Lazy(click.Group):
    """Imports only the module of the command that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_GROUPS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            getattr(import_module(f"{__package__}.{_GROUPS[cmd_name]}"), cmd_name)
            if cmd_name in _GROUPS
            else None
        )


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tideloop")
def tideloop() -> None:
    """Run Apache Airflow DAG files in one process.

    State is kept in TIDELOOP_HOME (default: ~/.tideloop). Every command works with the daemon up or down.
    """


def main() -> None:
    try:
        tideloop(prog_name="tideloop")
    except TideloopError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
