"""Who may log in, their roles, and their tokens."""

from typing import NamedTuple

from ..model.accounts import ApiToken, Login, User
from ..model.instants import Micros, maybe_datetime, to_datetime
from . import writes
from .database import Database


class Account(NamedTuple):
    user: User
    password_hash: str | None
    subject: str | None = None
    """Who the user is to an OpenID provider. Such a user has no password."""

    @property
    def login(self) -> Login:
        if self.subject:
            return Login.SINGLE_SIGN_ON
        return Login.PASSWORD if self.password_hash else Login.NONE_YET

    def to_write(self) -> writes.SaveAccount:
        roles = ",".join(self.user.roles)
        return writes.SaveAccount(self.user.name, roles, self.password_hash or "", self.subject)


def accounts(database: Database) -> list[Account]:
    return _accounts(database, "ORDER BY name")


def account(database: Database, name: str) -> Account | None:
    return next(iter(_accounts(database, "WHERE name = ?", name)), None)


def custom_roles(database: Database) -> list[str]:
    return [name for (name,) in database.read("SELECT name FROM role")]


def bearer(database: Database, digest: str, is_link: bool) -> User | None:
    """Find the owner of a session or a link."""
    clauses = "JOIN token ON name = account WHERE digest = ? AND is_link = ?"
    return next((each.user for each in _accounts(database, clauses, digest, is_link)), None)


def api_token(database: Database, digest: str) -> tuple[User, Micros | None, Micros | None] | None:
    """Find an API token's owner, its expiry and its last use."""
    sql = "SELECT account, expires_at, used_at FROM api_token WHERE digest = ?"
    for name, expires_at, used_at in database.read(sql, digest):
        if owner := account(database, name):
            return owner.user, expires_at, used_at
    return None


def api_tokens(database: Database, user: str | None) -> list[ApiToken]:
    sql = """
        SELECT account, name, created_at, expires_at, used_at FROM api_token
        WHERE ?1 IS NULL OR account = ?1 ORDER BY account, name
    """
    return [
        ApiToken(owner, name, to_datetime(created_at), maybe_datetime(expires_at), maybe_datetime(used_at))
        for owner, name, created_at, expires_at, used_at in database.read(sql, user)
    ]


def _accounts(database: Database, clauses: str, *parameters: object) -> list[Account]:
    rows = database.read(f"SELECT name, role, password_hash, subject FROM account {clauses}", *parameters)
    return [
        Account(User.having(name, roles.split(",")), password_hash or None, subject)
        for name, roles, password_hash, subject in rows
    ]
