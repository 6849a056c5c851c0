"""`tideloop version`, `info`, `plugins`, `config` and `jobs`: the commands about the installation itself."""

import os
import platform
import signal
import socket
import sys
from contextlib import closing, redirect_stdout
from importlib import metadata
from itertools import groupby
from typing import NoReturn

import click

from ..model.airflow_options import Key
from ..model.dialects import RELEASES
from ..model.errors import AirflowException
from ..model.inquiries import JOB_TYPES
from ..model.settings import load_settings
from ..service.client import Client, remote
from . import options
from .output import FOR_PROGRAMS, as_row, as_text, show, warn

_PATIENCE = 10
"""Seconds for which a check waits for the daemon."""


@click.command(cls=options.Command)
@click.pass_context
def version(context: click.Context) -> None:
    """Print Tideloop's version. A task's `airflow version` prints that of the Airflow which it follows."""
    is_airflow = context.find_root().info_name == "airflow"
    click.echo(RELEASES[load_settings().airflow_version or 3] if is_airflow else metadata.version("tideloop"))


@click.command(cls=options.Command)
@options.flag("--anonymize", help="Leave out the paths.")
@options.output
def info(anonymize: bool, output: str) -> None:
    """Print the versions, the paths and the providers, as for a bug report."""
    from .inquiries import list_providers

    settings = load_settings()
    facts = {
        "tideloop": metadata.version("tideloop"),
        "follows_airflow": ", ".join(RELEASES.values()),
        "python": platform.python_version(),
        "system": platform.platform(),
    }
    if not anonymize:
        facts |= {"executable": sys.executable, "home": settings.home, "config": settings.airflow_config_file}
    facts |= {each.package_name: each.version for each in list_providers()}
    rows = [{"name": name, "value": value} for name, value in facts.items()]
    show([facts] if output in FOR_PROGRAMS else rows, output)


@click.command(cls=options.Command)
@options.output
def plugins(output: str) -> None:
    """List the plugins, with what each offers."""
    from .inquiries import as_in_a_task, list_plugins
    from .leader import leader

    with leader() as client:
        folder = client.call(remote.installation.job()).dags_folder
    with as_in_a_task(load_settings(), folder), redirect_stdout(sys.stderr):
        found = list_plugins()
    show([as_row(plugin) for plugin in found.plugins], output)
    for source, error in found.errors.items():
        warn(f"The plugin {source} does not load: {error}")


@click.group(cls=options.Group)
def config() -> None:
    """Read Airflow's options, as a task reads them."""


@config.command("get-value")
@click.argument("section")
@click.argument("option")
def get_value(section: str, option: str) -> None:
    """Print one option, even if it is a secret."""
    from .inquiries import airflows_conf, as_in_a_task

    with as_in_a_task(load_settings()):
        click.echo(airflows_conf().get(section, option))


@config.command("list")
@click.option("--section", help="Only this section.")
@options.flag("--show-values", help="Show the secrets too.")
@options.flag("--hide-sensitive", help="Hide the secrets, even with --show-values.")
@options.flag("-a", "--defaults", help="Show the defaults, commented out, in place of the values.")
@options.flag("-c", "--comment-out-everything", "is_commented", help="Comment out each option.")
@options.flag("-s", "--include-sources", help="Say where each value comes from.")
@options.flag("-V", "--include-env-vars", help="Name each option's environment variable.")
@click.option(
    "-p", "--exclude-providers", is_flag=True, expose_value=False, help="Their defaults are never listed."
)
def list_config(
    section: str | None,
    show_values: bool,
    hide_sensitive: bool,
    defaults: bool,
    is_commented: bool,
    include_sources: bool,
    include_env_vars: bool,
) -> None:
    """List the options in the form of airflow.cfg, with their secrets hidden."""
    from .inquiries import airflows_conf, as_in_a_task, list_options

    lines: list[str] = []
    with as_in_a_task(load_settings()):
        found = list_options(hides_secrets=hide_sensitive or not show_values)
        for title, members in groupby(found, lambda each: each.section):
            if section not in (None, title):
                continue
            lines.append(f"[{title}]")
            for each in members:
                if include_sources:
                    lines.append(f"# Source: {each.source}")
                if include_env_vars:
                    lines.append(f"# Variable: {Key(title, each.name).variable}")
                value = airflows_conf().get_default_value(title, each.name, "") if defaults else each.value
                comment = "# " if defaults or is_commented else ""
                lines.append(f"{comment}{each.name} = {value}".replace("\n", f"\n{comment}    "))
            lines.append("")
    if not lines:
        raise click.BadParameter(f"There is no section {section!r}.", param_hint="--section")
    click.echo(as_text("\n".join(lines)))


@click.group(cls=options.Group)
def jobs() -> None:
    """Check the daemon, which does the work of all Airflow's jobs."""


@jobs.command()
@click.option(
    "--job-type", type=click.Choice(JOB_TYPES), expose_value=False, help="The daemon is each of them."
)
@click.option("--hostname", help="It must run on this host.")
@click.option("--local", is_flag=True, expose_value=False, help="A home's daemon is always on this host.")
@click.option("--limit", type=click.IntRange(0), expose_value=False, help="There is at most one.")
@click.option("--allow-multiple", is_flag=True, expose_value=False, help="There is at most one.")
def check(hostname: str | None) -> None:
    """Exit with 0 if a daemon leads the home and its scheduler responds, as for a liveness probe."""
    home = load_settings().home
    if hostname not in (None, os.uname().nodename) and hostname != socket.getfqdn():
        raise AirflowException(f"No alive jobs found. This host is {os.uname().nodename}, not {hostname}.")
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_PATIENCE)
    client = Client.connect(home)
    if client is None or not client.has_daemon:
        raise AirflowException(f"No alive jobs found. No daemon leads {home}.")
    with closing(client):
        client.call(remote.overview.pulse())
    signal.alarm(0)
    click.echo("Found one alive job.")


def _give_up(*_: object) -> NoReturn:
    raise AirflowException(f"No alive jobs found. The daemon has not responded for {_PATIENCE} s.")
