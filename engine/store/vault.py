"""Variables and connections, encrypted with a key that lies beside the store."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model.errors import HomeError
from .batch import Statement
from .database import Database

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

Entry = dict[str, Any]


class Vault:
    """A write can be read at once, though it is durable only when its statement is committed."""

    def __init__(self, database: Database, key_file: Path) -> None:
        self._read = database.read
        self._key_file = key_file
        self._uncommitted: dict[tuple[str, str], bytes | None] = {}

    def get(self, kind: str, key: str) -> Entry | None:
        try:
            token = self._uncommitted[kind, key]
        except KeyError:
            rows = self._read("SELECT value FROM secret WHERE kind = ? AND key = ?", kind, key)
            token = rows[0][0] if rows else None
        return None if token is None else json.loads(self.unseal(token))

    def entries(self, kind: str) -> dict[str, Entry]:
        rows = self._read("SELECT key, value FROM secret WHERE kind = ? ORDER BY key", kind)
        return {key: json.loads(self.unseal(token)) for key, token in rows}

    def put(self, kind: str, key: str, entry: Entry | None) -> Statement:
        """None deletes."""
        token = None if entry is None else self._fernet.encrypt(json.dumps(entry).encode())
        self._uncommitted[kind, key] = token
        if token is None:
            return "DELETE FROM secret WHERE kind = ? AND key = ?", (kind, key)
        return "INSERT OR REPLACE INTO secret VALUES (?, ?, ?)", (kind, key, token)

    def all_committed(self) -> None:
        self._uncommitted.clear()

    def seal(self, data: bytes) -> str:
        return self._fernet.encrypt(data).decode()

    def unseal(self, token: bytes | str) -> bytes:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token)
        except InvalidToken:
            raise self._wrong_key() from None

    def _wrong_key(self) -> HomeError:
        return HomeError(
            f"{self._key_file} is missing or is not the key that encrypted this store's Variables and "
            "connections. Put back the file that belongs to the store."
        )

    @cached_property
    def _fernet(self) -> "Fernet":
        from cryptography.fernet import Fernet

        if not self._key_file.exists():
            if self._read("SELECT 1 FROM secret LIMIT 1"):
                raise self._wrong_key()
            write_durably(self._key_file, Fernet.generate_key())
        try:
            return Fernet(self._key_file.read_bytes())
        except ValueError:
            raise self._wrong_key() from None


def write_durably(path: Path, data: bytes) -> None:
    """The key must survive a power cut that the values survive."""
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_bytes(data)
    for synced in (draft, path.parent):
        descriptor = os.open(synced, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
        if synced is draft:
            draft.replace(path)
