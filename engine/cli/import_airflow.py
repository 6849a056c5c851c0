"""`tideloop import-airflow`."""

import click


@click.group("import-airflow")
def import_airflow() -> None:
    """Bring over an Airflow database."""
