"""Who may log in, and the tokens of those who have."""

from .database import Database


def roles(database: Database) -> dict[str, str]:
    return dict(database.read("SELECT name, role FROM account ORDER BY name"))


def account(database: Database, name: str) -> tuple[str, str] | None:
    """The role and the hash of the password."""
    return next(iter(database.read("SELECT role, password_hash FROM account WHERE name = ?", name)), None)


def bearer(database: Database, digest: str, is_link: bool) -> tuple[str, str] | None:
    """The name and role of a token's owner."""
    sql = "SELECT name, role FROM token JOIN account ON name = account WHERE digest = ? AND is_link = ?"
    return next(iter(database.read(sql, digest, is_link)), None)
