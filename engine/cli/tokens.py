"""`tideloop tokens`."""

import click

from ..service.client import remote
from . import options
from .leader import leader
from .output import FOR_PROGRAMS, as_row, show, tell, warn

_name = click.argument("name")
_owner = click.option("-u", "--username", required=True, help="The user whose rights the token has.")


@click.group("tokens", cls=options.Group)
def tokens() -> None:
    """API tokens, with which programs call the REST API."""


@tokens.command("list")
@click.option("-u", "--username", help="Only this user's.")
@options.output
def list_tokens(username: str | None, output: str) -> None:
    """List the tokens, with their expiry and their last use."""
    with leader() as client:
        found = client.call(remote.tokens.api_tokens(username))
    show([as_row(token) for token in found], output)


@tokens.command()
@_name
@_owner
@click.option("--expires", help="A date, or a length of time such as 90d. By default it lasts until revoked.")
@options.output
def create(name: str, username: str, expires: str | None, output: str) -> None:
    """Make a token, and print it. It cannot be shown again."""
    with leader() as client:
        made = client.call(remote.tokens.create_token(username, name, expires))
    tell(made.token, as_row(made), output)
    if output not in FOR_PROGRAMS:
        warn("Keep this token now. It cannot be shown again.")


@tokens.command()
@_name
@_owner
@options.output
def revoke(name: str, username: str, output: str) -> None:
    """End a token at once."""
    with leader() as client:
        client.call(remote.tokens.revoke_token(username, name))
    tell(f"The token {name} of {username} was revoked.", {"user": username, "name": name}, output)
