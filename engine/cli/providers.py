"""`tideloop providers`."""

import click


@click.group("providers")
def providers() -> None:
    """Airflow's provider packages."""
