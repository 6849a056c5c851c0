"""`tideloop check`."""

import click


@click.group("check")
def check() -> None:
    """Say whether a DAG folder runs."""
