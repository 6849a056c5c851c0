"""Who may log in, and the tokens of those who have."""

from ..model.instants import Micros
from .batch import Statement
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


def save_account(name: str, role: str, password_hash: str) -> Statement:
    return "INSERT OR REPLACE INTO account VALUES (?, ?, ?)", (name, role, password_hash)


def delete_account(name: str) -> Statement:
    return "DELETE FROM account WHERE name = ?", (name,)


def save_token(digest: str, name: str, is_link: bool, expires_at: Micros) -> Statement:
    return "INSERT INTO token VALUES (?, ?, ?, ?)", (digest, name, is_link, expires_at)


def delete_token(digest: str) -> Statement:
    return "DELETE FROM token WHERE digest = ?", (digest,)


def delete_tokens_of(name: str) -> Statement:
    return "DELETE FROM token WHERE account = ?", (name,)


def delete_expired_tokens(now: Micros) -> Statement:
    return "DELETE FROM token WHERE expires_at <= ?", (now,)
