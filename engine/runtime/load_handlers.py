"""The requests that both tasks and loading files may make of the engine."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from ..model.errors import AirflowBadRequest, AirflowException, storable
from ..model.instants import Micros
from ..store.vault import Entry
from .driver import Driver

SecretId = tuple[str, str]


def check_name(kind: str, key: str) -> str:
    if not 0 < len(key) <= 250 or storable(key) != key:
        raise AirflowBadRequest(f"The name of a {kind} must be text of 1 to 250 characters, not {key!r:.80}.")
    return key


class Secrets:
    """Variables and connections. Whoever has loaded a file hears when one changes."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.on_change: Callable[[SecretId], None] = lambda _: None

    def put(self, kind: str, key: str, entry: Entry | None, announce: bool = True) -> asyncio.Future[None]:
        check_name(kind, key)
        vault = self.driver.vault
        if vault.get(kind, key) != entry:
            self.driver.write(vault.put(kind, key, entry))
            if announce:
                self.on_change((kind, key))
        return self.driver.committed()


class SecretsDesk:
    """Each method named `on_<request>` serves that request."""

    secrets: Secrets

    def answer(self, request: str, arguments: Sequence[Any]) -> Any:
        if (method := getattr(self, f"on_{request}", None)) is None:
            raise AirflowException(
                "This works only inside a running task, not while its file is being loaded."
            )
        return method(*arguments)

    def on_secret(self, kind: str, key: str) -> Entry | None:
        return self.secrets.driver.vault.get(kind, key)

    def on_secret_keys(self, kind: str) -> list[str]:
        return sorted(self.secrets.driver.vault.entries(kind))

    def on_now(self) -> Micros:
        return self.secrets.driver.clock.wall()

    def on_mask(self, secrets: list[str]) -> None:
        self.secrets.driver.masker.add(secrets, self)

    def on_redact(self, text: str) -> str:
        return self.secrets.driver.masker.mask(text)


class LoadDesk(SecretsDesk):
    def __init__(self, secrets: Secrets, read: set[SecretId]) -> None:
        self.secrets, self._read = secrets, read

    def on_secret(self, kind: str, key: str) -> Entry | None:
        self._read.add((kind, key))
        return super().on_secret(kind, key)

    def on_put_secret(self, kind: str, key: str, entry: Entry | None) -> asyncio.Future[None]:
        # A file that reads and then sets a Variable would otherwise have itself loaded for ever.
        return self.secrets.put(kind, key, entry, announce=(kind, key) not in self._read)

    def write(self, data: bytes | str) -> None:
        """What a file prints while it loads is dropped: it may be loaded every second."""
