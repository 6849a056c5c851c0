"""The engine's answers to the requests that both tasks and loading files may make."""

import asyncio
from collections.abc import Callable

from ..dagfiles.loader import SecretId
from ..model.errors import AirflowBadRequest, storable
from ..model.instants import Micros
from ..model.masking import Masker
from ..model.requests.attempts import GetTime
from ..model.requests.base import handles
from ..model.requests.secrets import Entry, GetSecret, ListSecrets, MaskingHandler, PutSecret
from .driver import Driver


def check_name(kind: str, key: str) -> str:
    if not 0 < len(key) <= 250 or storable(key) != key:
        raise AirflowBadRequest(f"The name of a {kind} must be text of 1 to 250 characters, not {key!r:.80}.")
    return key


class Secrets:
    """Stores Variables and connections, and tells `on_change` of each change so that files can be loaded again."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.on_change: Callable[[SecretId], None] = lambda _: None

    def put(self, kind: str, key: str, entry: Entry | None, announce: bool = True) -> asyncio.Future[None]:
        check_name(kind, key)
        vault = self.driver.vault
        if vault.get(kind, key) != entry:
            self.driver.write(vault.put(kind, key, entry))
            self.driver.known_secrets.learn(kind, key, entry)
            if announce:
                self.on_change((kind, key))
        return self.driver.committed()


class SecretsHandler(MaskingHandler):
    """Answers what any code may ask: reads of Variables and connections, masking, and the time."""

    secrets: Secrets

    @property
    def masker(self) -> Masker:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.secrets.driver.masker

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> Entry | None:
        return self.secrets.driver.vault.get(request.kind, request.key)

    @handles(ListSecrets)
    def _list_secrets(self, request: ListSecrets) -> list[str]:
        return sorted(self.secrets.driver.vault.entries(request.kind))

    @handles(GetTime)
    def _get_time(self, request: GetTime) -> Micros:
        return self.secrets.driver.clock.wall()


class LoadHandler(SecretsHandler):
    """Answers a file that is loading, and adds to `read` the Variables and connections that it asks for."""

    def __init__(self, secrets: Secrets, read: set[SecretId]) -> None:
        self.secrets = secrets
        self._read = read

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> Entry | None:
        self._read.add((request.kind, request.key))
        return self.secrets.driver.vault.get(request.kind, request.key)

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> asyncio.Future[None]:
        # A file that reads and then sets a Variable would otherwise have itself loaded for ever.
        was_read = (request.kind, request.key) in self._read
        return self.secrets.put(request.kind, request.key, request.entry, announce=not was_read)

    def write(self, data: bytes | str) -> None:
        """Drop what the file prints, since it may be loaded every second."""
