"""`tideloop install`."""

import click

from ..model.masking import redact_urls
from . import options

dry_run = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
upgrade = click.option("-U", "--upgrade", is_flag=True, help="Take the newest versions of what is named.")


@click.command(context_settings=options.TAKES_DASHES)
@click.argument("arguments", nargs=-1, metavar="[SPECS]...", type=click.UNPROCESSED)
@click.option("-r", "--requirement", "files", multiple=True, metavar="FILE", help="A requirements file.")
@click.option("-e", "--editable", multiple=True, metavar="FOLDER", help="A project to install as editable.")
@upgrade
@dry_run
def install(
    arguments: tuple[str, ...],
    files: tuple[str, ...],
    editable: tuple[str, ...],
    upgrade: bool,
    dry_run: bool,
) -> None:
    """Install packages beside Tideloop, leaving Airflow itself out.

    SPECS are as for pip: names, paths or addresses. pip's settings say where packages come from, and its options
    for that work here too: --constraint, --index-url, --extra-index-url, --find-links, --no-index, --cert,
    --client-cert, --trusted-host, --proxy, --pre, --only-binary, --no-binary and --prefer-binary.
    """
    from ..tools.install import environment
    from ..tools.install.pip_settings import PipSettings
    from ..tools.install.requirement_files import Wanted

    settings = PipSettings.configured()
    specs = settings.take(arguments)
    for spec in specs:
        if spec.startswith("-"):
            raise click.NoSuchOption(spec.partition("=")[0])
    named = [*specs, *editable, *files]
    if not named:
        raise click.UsageError("Name a package, or a requirements file with -r.")
    wanted = Wanted(settings, [*specs, *(f"--editable {folder}" for folder in editable)])
    wanted.read_constraints()
    for file in files:
        wanted.read_requirements(file)
    environment.install(wanted, redact_urls(", ".join(named)), upgrade=upgrade, dry_run=dry_run)
