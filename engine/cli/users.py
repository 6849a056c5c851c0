"""`tideloop users`."""

from collections.abc import Callable

import click

from ..model.accounts import role_name
from ..service.client import remote
from . import options
from .leader import leader
from .output import show, tell

_name = click.option("-u", "--username", required=True)
_role = click.option(
    "-r",
    "--role",
    "roles",
    multiple=True,
    required=True,
    help="admin, operator, viewer or a custom role. Repeat it to give several.",
)
_password = click.option("-p", "--password", help="Asked for, if it is not given.")
_random = options.flag("--use-random-password", help="Generate a password, and print it.")


@click.group("users", cls=options.Group)
def users() -> None:
    """Who may log in to the console and the API."""


@users.command("list")
@options.output
def list_users(output: str) -> None:
    """List the users."""
    with leader() as client:
        found = client.call(remote.accounts.users())
    show([{"username": user.name, "roles": user.roles} for user in found], output)


@users.command()
@_name
@_role
@_password
@_random
# Airflow requires these, so scripts pass them. They describe the person, and nothing here shows them.
@click.option("-e", "--email", expose_value=False, hidden=True)
@click.option("-f", "--firstname", expose_value=False, hidden=True)
@click.option("-l", "--lastname", expose_value=False, hidden=True)
@options.output
def create(
    username: str, roles: tuple[str, ...], password: str | None, use_random_password: bool, output: str
) -> None:
    """Add a user."""
    password = _choose_password(password, use_random_password)
    with leader() as client:
        generated = client.call(remote.accounts.create_user(username, roles, password))
    names = ", ".join(map(role_name, roles))
    _tell_with_password(
        f"The user {username} was created, as {names}.",
        username,
        generated,
        output,
    )


@users.command("reset-password")
@_name
@_password
@_random
@options.output
def reset_password(username: str, password: str | None, use_random_password: bool, output: str) -> None:
    """Change a password, and log its user out everywhere. Their API tokens go on."""
    password = _choose_password(password, use_random_password)
    with leader() as client:
        generated = client.call(remote.accounts.set_password(username, password))
    _tell_with_password(f"The password of {username} was changed.", username, generated, output)


@users.command("set-role")
@_name
@_role
@options.output
def set_role(username: str, roles: tuple[str, ...], output: str) -> None:
    """Give a user these roles, in place of those that they have."""
    _change_roles(username, lambda _: list(roles), output)


@users.command("add-role")
@_name
@_role
@options.output
def add_role(username: str, roles: tuple[str, ...], output: str) -> None:
    """Give a user more roles."""
    _change_roles(username, lambda old: [*old, *roles], output)


@users.command("remove-role")
@_name
@_role
@options.output
def remove_role(username: str, roles: tuple[str, ...], output: str) -> None:
    """Take roles from a user."""

    def without(old: list[str]) -> list[str]:
        names = set(map(role_name, roles))
        for name in names - set(old):
            raise click.UsageError(f"{username} does not have the role {name}, but {', '.join(old)}.")
        return [name for name in old if name not in names]

    _change_roles(username, without, output)


@users.command()
@_name
@options.output
def delete(username: str, output: str) -> None:
    """Delete a user, and end their sessions and tokens."""
    with leader() as client:
        client.call(remote.accounts.delete_user(username))
    tell(f"The user {username} was deleted.", {"username": username}, output)


@users.command()
@click.option("-u", "--username", default="admin", show_default=True)
@options.output
def link(username: str, output: str) -> None:
    """Print an address that logs a user in, once, within 15 minutes."""
    with leader() as client:
        address = client.call(remote.accounts.login_link(username))
    tell(address, {"username": username, "link": address}, output)


def _change_roles(username: str, change: Callable[[list[str]], list[str]], output: str) -> None:
    with leader() as client:
        old = client.call(remote.accounts.user(username)).roles
        roles = list(dict.fromkeys(map(role_name, change(old))))
        client.call(remote.accounts.set_role(username, roles))
    tell(f"The role of {username} is now {', '.join(roles)}.", {"username": username, "roles": roles}, output)


def _choose_password(password: str | None, is_random: bool) -> str | None:
    """Return the password that was given or is typed now, or None to have one generated."""
    if is_random and password is not None:
        raise click.UsageError("Give either --password or --use-random-password.")
    if is_random or password is not None:
        return password
    return click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)


def _tell_with_password(sentence: str, username: str, generated: str | None, output: str) -> None:
    row = {"username": username}
    if generated:
        sentence += f" Password: {generated}"
        row["password"] = generated
    tell(sentence, row, output)
