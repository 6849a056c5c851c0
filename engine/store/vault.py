"""Variables and connections, encrypted with a key that lies in a file of its own.

The file has a key on each line. The first encrypts; there are more only while it is being rotated.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..model.errors import AirflowBadRequest, HomeError
from .database import Database
from .files import write_durably
from .rows import Read
from .writes import RUN_SECRETS, SaveSecret

Entry = dict[str, Any]
LARGEST_ENTRY = 32 << 20


class StoredDeferral(NamedTuple):
    """The encrypted trigger of a deferred task."""

    dag_id: str
    run: int
    task_id: str
    map_index: int
    token: str


def deferrals(read: Read) -> list[StoredDeferral]:
    """Those of the runs that have not ended."""
    sql = """
        SELECT dag_id, run, task_id, map_index, deferral FROM run CROSS JOIN task ON run = key
        WHERE run.state IN ('queued', 'running') AND deferral NOT NULL
    """
    return [StoredDeferral(*row) for row in read(sql)]


def unreadable(read: Read, cipher: "Cipher", key_file: Path) -> list[str]:
    """Say which secrets and deferred tasks the cipher cannot decrypt, in one sentence. Empty if it reads them all."""
    names = [
        f"the {kind} {key!r}"
        for kind, key, token in read("SELECT kind, key, value FROM secret")
        if not cipher.can_read(token)
    ]
    names += [
        f"the deferred task {deferral.task_id!r} of the DAG {deferral.dag_id!r}"
        for deferral in deferrals(read)
        if not cipher.can_read(deferral.token)
    ]
    if not names:
        return []
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return [f"{key_file} is missing or does not decrypt {', '.join(names[:3])}{more}."]


def read_keys(file: Path) -> list[bytes]:
    try:
        return file.read_bytes().removeprefix(b"\xef\xbb\xbf").split()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise HomeError(f"Cannot read the key {file}: {error.strerror}.") from None


def write_keys(file: Path, keys: list[bytes]) -> None:
    try:
        write_durably(file.resolve(), b"".join(key + b"\n" for key in dict.fromkeys(keys)))
    except OSError as error:
        raise HomeError(f"Cannot write the key {file}: {error.strerror}.") from None


def read_or_make_keys(file: Path) -> list[bytes]:
    """Read the keys, after making the first if there is none. This never replaces one that an engine has made."""
    if not file.exists():
        draft = file.with_name(f"{file.name}.{os.getpid()}")
        write_keys(draft, [new_key()])
        try:
            with suppress(FileExistsError):
                os.link(draft, file)
        finally:
            draft.unlink()
    return read_keys(file)


def new_key() -> bytes:
    from cryptography.fernet import Fernet

    return Fernet.generate_key()


def encode_entry(kind: str, key: str, entry: Entry) -> bytes:
    if len(text := json.dumps(entry)) > LARGEST_ENTRY:
        raise AirflowBadRequest(
            f"The {kind} {key!r} takes {len(text):,} bytes, and the limit is {LARGEST_ENTRY:,}. "
            "Keep it in a file, and store the path."
        )
    return text.encode()


class Cipher:
    """Encrypts with the first of its keys, and decrypts with any. A line that is no key is ignored."""

    def __init__(self, file: Path, keys: list[bytes]) -> None:
        from cryptography.fernet import Fernet, MultiFernet

        self._file = file
        self.keys: list[bytes] = []
        usable: list[Fernet] = []
        for key in keys:
            try:
                usable.append(Fernet(key))
            except ValueError:
                continue
            self.keys.append(key)
        self._fernet: MultiFernet | None = MultiFernet(usable) if usable else None

    def seal(self, data: bytes) -> bytes:
        if self._fernet is None:
            raise self._wrong_key()
        return self._fernet.encrypt(data)

    def unseal(self, token: bytes | str) -> bytes:
        from cryptography.fernet import InvalidToken

        if self._fernet is None:
            raise self._wrong_key()
        try:
            return self._fernet.decrypt(token)
        except InvalidToken:
            raise self._wrong_key() from None

    def can_read(self, token: bytes | str) -> bool:
        try:
            self.unseal(token)
        except HomeError:
            return False
        return True

    def _wrong_key(self) -> HomeError:
        return HomeError(
            f"{self._file} is missing or is not the key that encrypted this store's Variables and connections. "
            "Put back the file that belongs to the store. If it is lost, `tideloop db rotate-key "
            "--discard-unreadable` deletes them and makes a new one."
        )


class Vault:
    """The stored secrets. A write can be read at once, though it is durable only after its commit."""

    def __init__(self, database: Database, key_file: Path) -> None:
        self._read = database.read
        self._value = database.value
        self._key_file = key_file
        self._cipher: Cipher | None = None
        self._uncommitted: dict[tuple[str, str], bytes | None] = {}

    def token(self, kind: str, key: str) -> bytes | None:
        try:
            return self._uncommitted[kind, key]
        except KeyError:
            return self._value("SELECT value FROM secret WHERE kind = ? AND key = ?", kind, key)

    def get(self, kind: str, key: str) -> Entry | None:
        token = self.token(kind, key)
        return None if token is None else json.loads(self.unseal(token))

    def entries(self, kind: str, longest: int = 2 * LARGEST_ENTRY) -> dict[str, Entry]:
        """Read the entries of one kind that take up to `longest` bytes when encrypted."""
        sql = "SELECT key, value FROM secret WHERE kind = ? AND length(value) <= ? ORDER BY key"
        return {key: json.loads(self.unseal(token)) for key, token in self._read(sql, kind, longest)}

    def put_run_secrets(self, run: int, secrets: list[str]) -> SaveSecret:
        """Add to the secrets that a run keeps until it is deleted. The caller must commit the result."""
        return self.put(RUN_SECRETS, f"{run} {os.urandom(8).hex()}", {"secrets": secrets})

    def run_secrets(self, run: int) -> list[str]:
        return self._run_secrets("AND key > ? AND key < ?", f"{run} ", f"{run}!")

    def latest_run_secrets(self, most: int) -> list[str]:
        return self._run_secrets("ORDER BY rowid DESC LIMIT ?", most)

    def _run_secrets(self, clause: str, *arguments: object) -> list[str]:
        rows = self._read(f"SELECT value FROM secret WHERE kind = ? {clause}", RUN_SECRETS, *arguments)
        return [secret for (token,) in rows for secret in json.loads(self.unseal(token))["secrets"]]

    def put(self, kind: str, key: str, entry: Entry | None) -> SaveSecret:
        """Encrypt an entry, or with None delete it. The caller must pass the result to the next commit."""
        token = None if entry is None else self.cipher.seal(encode_entry(kind, key, entry))
        self._uncommitted[kind, key] = token
        return SaveSecret(kind, key, token)

    def names(self) -> list[tuple[str, str]]:
        """The kind and key of every committed secret."""
        return self._read("SELECT kind, key FROM secret")

    def deferrals(self) -> list[StoredDeferral]:
        return deferrals(self._read)

    def unreadable(self, cipher: Cipher) -> list[str]:
        return unreadable(self._read, cipher, self._key_file)

    def all_committed(self) -> None:
        self._uncommitted.clear()

    def seal(self, data: bytes) -> str:
        return self.cipher.seal(data).decode()

    def unseal(self, token: bytes | str) -> bytes:
        return self.cipher.unseal(token)

    @property
    def cipher(self) -> Cipher:
        """The cipher of the key file, which is made for the first secret.

        A key that is not the store's counts as none, and the file is read again until it has been put back.
        """
        if self._cipher is None or not self._cipher.keys:
            tokens = [token for (token,) in self._read("SELECT value FROM secret LIMIT 3")]
            if not (tokens or self._key_file.exists()):
                write_keys(self._key_file, [new_key()])
            cipher = Cipher(self._key_file, read_keys(self._key_file))
            fits = not tokens or any(map(cipher.can_read, tokens))
            self._cipher = cipher if fits else Cipher(self._key_file, [])
        return self._cipher

    @property
    def known_keys(self) -> list[bytes]:
        return [] if self._cipher is None else self._cipher.keys

    def use_keys(self, keys: list[bytes]) -> None:
        self._cipher = Cipher(self._key_file, keys)
