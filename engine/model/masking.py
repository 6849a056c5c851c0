"""Keeping secrets out of logs and stored errors."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, cast
from weakref import WeakKeyDictionary

MASK = "***"
SHORTEST = 4
"""Masking anything shorter would garble every log and hide nothing."""
REMEMBERED = 500

_sensitive_words = {
    *("access_key", "access_token", "api_key", "apikey", "auth_header", "authorization", "bearer"),
    *("connection_string", "dsn", "keyfile_dict", "passphrase", "passwd", "password", "private_key"),
    *("proxies", "proxy", "secret", "service_account", "service_key", "token", "webhook_url"),
}


def add_sensitive_words(words: str) -> None:
    """From now on, in this process, a name that has one of these comma-separated words is that of a secret."""
    _sensitive_words.update(filter(None, map(_plain_name, words.split(","))))
    _is_sensitive.cache_clear()


@lru_cache(1024)
def _is_sensitive(name: str) -> bool:
    plain = _plain_name(name)
    return any(word in plain for word in tuple(_sensitive_words))


def _plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


def secrets_in(value: Any, name: str | None = None) -> Iterator[str]:
    """The strings in `value` that stand under a sensitive name. With no name, a bare string is secret."""
    if isinstance(value, Mapping):
        for key, item in cast("Mapping[Any, Any]", value).items():
            yield from secrets_in(item, name if name and _is_sensitive(name) else str(key))
    elif isinstance(value, list | tuple | set):
        for item in cast("list[Any]", value):
            yield from secrets_in(item, name)
    elif isinstance(value, str) and (name is None or _is_sensitive(name)):
        yield value


def redact(value: Any, name: str = "") -> Any:
    """A copy of `value` with a mask in place of whatever stands under a sensitive name."""
    if _is_sensitive(name) and value is not None:
        return MASK
    if isinstance(value, Mapping):
        return {key: redact(item, str(key)) for key, item in cast("Mapping[Any, Any]", value).items()}
    return [redact(item) for item in cast("list[Any]", value)] if isinstance(value, list) else value


class Masker:
    """Knows the secrets of whoever is still running, and the latest of the rest.

    Tasks that fetch a fresh token each time would otherwise make every line of every log dearer for ever.
    """

    def __init__(self) -> None:
        self._recent: dict[str, None] = {}
        self._held: WeakKeyDictionary[object, tuple[frozenset[str], ...]] = WeakKeyDictionary()
        self._longest_first: list[str] = []
        self._room = REMEMBERED

    @property
    def longest(self) -> int:
        return len(self._longest_first[0]) if self._longest_first else 0

    def add(self, secrets: list[str], holder: object = None) -> None:
        """They are not forgotten while `holder` lives; nor ever, if there is none."""
        recent, known = self._recent, len(self._recent)
        holder = self if holder is None else holder
        for forms in filter(None, map(_forms, secrets)):
            if forms not in (held := self._held.get(holder, ())):
                self._held[holder] = (*held, forms)
            for form in forms:
                recent[form] = recent.pop(form, None)
        if len(recent) == known:
            return
        if len(recent) > 2 * self._room:
            kept = set(list(recent)[-REMEMBERED:]).union(*chain.from_iterable(self._held.values()))
            self._recent, self._room = {form: None for form in recent if form in kept}, len(kept)
        self._longest_first = sorted(self._recent, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, MASK)
        return text

    def settled(self, text: str) -> int:
        """How much of a stream's text can be masked now. An unfinished line may end in a part of a secret."""
        line = text.rfind("\n") + 1
        cut = max(line, len(text) - self.longest)
        while cut > line:
            starts = (
                text.find(secret, max(line, cut - len(secret) + 1), cut + len(secret) - 1)
                for secret in self._longest_first
            )
            if (start := min((start for start in starts if start >= 0), default=cut)) == cut:
                break
            # A secret that overlaps itself, printed without end, must not be held without end.
            if len(text) - start > 4 * self.longest:
                return cut
            cut = start
        return cut


@lru_cache(REMEMBERED)  # many sensors that wait with one password share its forms
def _forms(secret: str) -> frozenset[str]:
    """A secret also shows inside a repr, JSON, a URL or a shell command, and a log is masked line by line."""
    from urllib.parse import quote, quote_plus

    forms = {
        secret,
        repr(secret)[1:-1],
        json.dumps(secret)[1:-1],
        quote(secret, safe="", errors="replace"),
        quote_plus(secret, errors="replace"),
        secret.replace("'", """'"'"'"""),
        *secret.splitlines(),
    }
    return frozenset(form for form in forms if len(form.strip()) >= SHORTEST)
