"""`tideloop report`."""

import click

from ..model.errors import counted
from ..service.client import remote
from . import options
from .leader import leader
from .output import FOR_PROGRAMS, as_row, as_text, show


@click.command(cls=options.Command)
@click.option(
    "--since", default="12h", show_default=True, help="A length of time, such as 90m or 2d, or a date."
)
@options.subdir
@options.output
def report(since: str, subdir: str | None, output: str) -> None:
    """Show what failed, was late, slow or tried again, grouped by cause, with the commands that repair it."""
    with leader(subdir) as client:
        found = client.call(remote.report.report(since))
    if output in FOR_PROGRAMS:
        show([as_row(trouble) for trouble in found.troubles], output)
        return
    click.echo(
        f"Since {found.since.isoformat(timespec='seconds')}, {counted(found.succeeded_runs, 'run')} succeeded "
        f"and {found.failed_runs:,} failed."
    )
    if not found.troubles:
        click.echo("Nothing needs attention.")
    for trouble in found.troubles:
        click.echo(as_text("\n  ".join([f"\n{trouble.headline}", *trouble.lines()])))
