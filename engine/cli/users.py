"""`tideloop users`."""

import click


@click.group("users")
def users() -> None:
    """Who may log in."""
