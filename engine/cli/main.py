"""The `tideloop` command."""

import sys
from importlib import import_module

import click

from ..model.errors import TideloopError
from .options import Group
from .output import as_text

_GROUPS = (
    "serve",
    "stop",
    "check",
    "compare",
    "report",
    "dags",
    "tasks",
    "backfill",
    "schedules",
    "assets",
    "variables",
    "connections",
    "pools",
    "db",
    "install",
    "providers",
    "users",
    "roles",
    "tokens",
    "python",
    "import-airflow",
    "completion",
)
"""Each is a command or group, in the module of the same name."""
_OF_INSTALLATION = ("config", "jobs", "plugins", "info", "version")
"""These share the module `installation`."""


class _Lazy(Group):
    """Imports only the module of the command that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_GROUPS, *_OF_INSTALLATION]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.replace("-", "_")
        module = "installation" if name in _OF_INSTALLATION else name
        is_known = cmd_name in self.list_commands(ctx)
        return getattr(import_module(f"{__package__}.{module}"), name) if is_known else None


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tideloop")
def tideloop() -> None:
    """Run Apache Airflow DAG files in one process.

    State is kept in TIDELOOP_HOME (default: ~/.tideloop). Every command works with the daemon up or down.
    """


def main(name: str = "tideloop") -> None:
    try:
        sys.exit(tideloop(prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:  # one line, without the usage text
        click.echo(f"Error: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except TideloopError as error:
        click.echo(as_text(f"Error: {error}"), err=True)
        sys.exit(1)
