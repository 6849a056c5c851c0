"""Keeping secrets out of logs and stored errors."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

MASK = "***"
SHORTEST = 4
"""Masking anything shorter would garble every log and hide nothing."""

_SENSITIVE = re.compile(
    "access_token|api_?key|authorization|passphrase|passwd|password|private_key|secret|token"
    "|keyfile_dict|service_account",
    re.IGNORECASE,
)


def secrets_in(value: Any, name: str | None = None) -> Iterator[str]:
    """The strings in `value` that stand under a sensitive name. With no name, a bare string is secret."""
    if isinstance(value, Mapping):
        for key, item in cast("Mapping[Any, Any]", value).items():
            yield from secrets_in(item, name if name and _SENSITIVE.search(name) else str(key))
    elif isinstance(value, list | tuple | set):
        for item in cast("list[Any]", value):
            yield from secrets_in(item, name)
    elif isinstance(value, str) and (name is None or _SENSITIVE.search(name)):
        yield value


def redact(value: Any, name: str = "") -> Any:
    """A copy of `value` with a mask in place of whatever stands under a sensitive name."""
    if _SENSITIVE.search(name) and value is not None:
        return MASK
    if isinstance(value, Mapping):
        return {key: redact(item, str(key)) for key, item in cast("Mapping[Any, Any]", value).items()}
    return [redact(item) for item in cast("list[Any]", value)] if isinstance(value, list) else value


class Masker:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._longest_first: list[str] = []

    @property
    def longest(self) -> int:
        return len(self._longest_first[0]) if self._longest_first else 0

    def add(self, secrets: list[str]) -> None:
        from urllib.parse import quote

        known = len(self._secrets)
        for secret in secrets:
            # A secret also shows inside a repr or a URL, and a log is masked line by line.
            forms = (
                secret,
                repr(secret)[1:-1],
                quote(secret, safe="", errors="replace"),
                *secret.splitlines(),
            )
            self._secrets.update(form for form in forms if len(form.strip()) >= SHORTEST)
        if len(self._secrets) != known:
            self._longest_first = sorted(self._secrets, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, MASK)
        return text
