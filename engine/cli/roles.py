"""`tideloop roles`."""

import click

from ..service.client import remote
from . import options
from .leader import leader
from .output import as_row, show, tell

_names = click.argument("names", nargs=-1, required=True)


@click.group("roles", cls=options.Group)
def roles() -> None:
    """The roles that users can have, and that a DAG's access_control can name."""


@roles.command("list")
@options.output
def list_roles(output: str) -> None:
    """List the roles, with their users and the DAGs that name them."""
    with leader() as client:
        found = client.call(remote.roles.roles())
    show([as_row(role) for role in found], output)


@roles.command()
@_names
@options.output
def create(names: tuple[str, ...], output: str) -> None:
    """Add custom roles. They have only the rights that DAGs grant them."""
    with leader() as client:
        for name in names:
            client.call(remote.roles.create_role(name))
    tell(f"Added: {', '.join(names)}.", {"names": names}, output)


@roles.command()
@_names
@options.output
def delete(names: tuple[str, ...], output: str) -> None:
    """Delete custom roles that no user has and no DAG names."""
    with leader() as client:
        for name in names:
            client.call(remote.roles.delete_role(name))
    tell(f"Deleted: {', '.join(names)}.", {"names": names}, output)
