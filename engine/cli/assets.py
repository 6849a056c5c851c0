"""`tideloop assets`."""

import click


@click.group("assets")
def assets() -> None:
    """Assets and their events."""
