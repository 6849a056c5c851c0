"""The redactor: everything that decides what is a secret, and hides it.

A secret is recognised in two ways. `redact` goes by the name that a value stands under, such as `password`.
A `Masker` goes by the text of the secrets that it has been told of. Given a masker's `mask`, `redact` does both.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, cast
from weakref import WeakKeyDictionary

MASK = "***"
SHORTEST = 4
"""Masking anything shorter would garble every log and hide nothing."""
REMEMBERED = 500
"""How many forms of secrets a masker keeps beyond those that are still in use."""

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_sensitive_words = {
    *("access_key", "access_token", "api_key", "apikey", "auth_header", "authorization", "bearer"),
    *("connection_string", "dsn", "keyfile_dict", "passphrase", "passwd", "password", "private_key"),
    *("proxies", "proxy", "secret", "service_account", "service_key", "token", "webhook_url"),
}


def add_sensitive_words(words: str) -> None:
    """From now on, in this process, treat a name that has one of these comma-separated words as sensitive."""
    _sensitive_words.update(filter(None, map(_plain_name, words.split(","))))
    is_sensitive.cache_clear()


@lru_cache(1024)
def is_sensitive(name: str) -> bool:
    """Tell whether a value under this name is a secret."""
    plain = _plain_name(name)
    return any(word in plain for word in tuple(_sensitive_words))


def _plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


def secrets_in(value: object, name: str | None = None) -> Iterator[str]:
    """Yield the strings in `value` that stand under a sensitive name. With no name, a bare string is secret."""
    if isinstance(value, Mapping):
        for key, item in cast("Mapping[object, object]", value).items():
            yield from secrets_in(item, name if name and is_sensitive(name) else str(key))
    elif isinstance(value, list | tuple | set):
        for item in cast("Sequence[object]", value):
            yield from secrets_in(item, name)
    elif isinstance(value, str) and (name is None or is_sensitive(name)):
        yield value


def passwords_in(text: str) -> list[str]:
    """List the passwords of the URLs in a text. A login with no password is a token, and counts as one."""
    return [found.removesuffix("@").rpartition(":")[2] for found in _URL_CREDENTIALS.findall(text)]


def redact(
    value: object,
    name: str = "",
    *,
    mask_text: Callable[[str], str] | None = None,
    only_strings: bool = False,
    replacement: str = MASK,
) -> Any:
    """Copy `value`, with a mask in place of whatever stands under a sensitive name.

    `mask_text` is applied to the strings that remain. With `only_strings`, a container under a sensitive name
    keeps its shape and its numbers, as Airflow's own `redact` has it.
    """

    def visit(item: object, path: str) -> object:
        may_hide = isinstance(item, str) if only_strings else item is not None
        if may_hide and is_sensitive(path):
            return replacement
        if isinstance(item, str) and mask_text is not None:
            return mask_text(item).replace(MASK, replacement)
        if isinstance(item, Mapping):
            entries = cast("Mapping[object, object]", item)
            return {key: visit(entry, f"{path} {key}") for key, entry in entries.items()}
        if isinstance(item, list):
            return [visit(member, path) for member in cast("list[object]", item)]
        if isinstance(item, tuple):
            members = cast("tuple[object, ...]", item)
            rebuild = getattr(members, "_make", tuple[object, ...])  # A named tuple keeps its names.
            return rebuild(visit(member, path) for member in members)
        return item

    return visit(value, name)


def redact_entries(entries: Mapping[str, object]) -> dict[str, object]:
    """Copy a mapping, masking the whole of each entry that has a secret anywhere in it."""
    return {name: value if redact(value, name) == value else MASK for name, value in entries.items()}


def redact_urls(text: str) -> str:
    """Mask the login and the password of each URL in a text."""
    return _URL_CREDENTIALS.sub(f"{MASK}@", text)


def redact_variable(key: str, text: str | None) -> str | None:
    """Mask a Variable's value: all of it if its key is sensitive, or else the secrets in its JSON."""
    if not text:
        return text
    if is_sensitive(key):
        return MASK
    return _redact_json(text) or text


def redact_connection(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Mask a connection's password and the secrets in its extra. An extra that is not JSON is masked whole."""
    shown = dict(fields)
    if fields["password"]:
        shown["password"] = MASK
    if fields["extra"]:
        shown["extra"] = _redact_json(fields["extra"]) or MASK
    return shown


def _redact_json(text: str) -> str | None:
    """Mask the secrets in a JSON object or array. Return None for other text, which has no names to go by."""
    value = _parse_json(text)
    if not isinstance(value, dict | list):
        return None
    hidden = redact(cast("object", value))
    return text if hidden == value else json.dumps(hidden, ensure_ascii=False)


def restore_text(new: str | None, old: str | None) -> str | None:
    """Undo the masking of a text that was shown and sent back: each mask keeps the stored value in its place."""
    if new is None or old is None or MASK not in new:
        return new
    if new == MASK:
        return old
    value = _parse_json(new)
    restored = _restore(value, _parse_json(old))
    return new if restored == value else json.dumps(restored, ensure_ascii=False)


def restore_connection(new: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    """Apply changed fields to a stored connection. Each mask that was sent back keeps the stored value."""
    fields = {**old, **new}
    for name in ("password", "extra"):
        fields[name] = restore_text(fields[name], old[name])
    return fields


def _restore(new: object, old: object) -> object:
    if isinstance(new, dict) and isinstance(old, dict):
        entries = cast("dict[str, object]", new)
        old_entries = cast("dict[str, object]", old)
        return {key: _restore(item, old_entries.get(key, item)) for key, item in entries.items()}
    if isinstance(new, list) and isinstance(old, list):
        items = cast("list[object]", new)
        old_items = cast("list[object]", old)
        return [*map(_restore, items, old_items), *items[len(old_items) :]]
    return cast("object", old if new == MASK else new)


def _parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


class Masker:
    """Masks known secrets wherever they occur in a text.

    It knows the secrets of whatever is still running, and only the latest of the rest. Otherwise tasks that
    fetch a fresh token each time would slow down every line of every log for ever.
    """

    def __init__(self) -> None:
        self._recent: dict[str, None] = {}
        self._held: WeakKeyDictionary[object, tuple[frozenset[str], ...]] = WeakKeyDictionary()
        self._longest_first: list[str] = []
        self._capacity = REMEMBERED

    @property
    def longest(self) -> int:
        return len(self._longest_first[0]) if self._longest_first else 0

    def add(self, secrets: list[str], holder: object = None) -> None:
        """Mask these secrets from now on: for at least as long as `holder` lives, or for ever if there is none."""
        recent = self._recent
        known_before = len(recent)
        if holder is None:
            holder = self
        for forms in filter(None, map(_forms, secrets)):
            held = self._held.get(holder, ())
            if forms not in held:
                self._held[holder] = (*held, forms)
            for form in forms:
                recent[form] = recent.pop(form, None)  # This moves it to the end, as the latest.
        if len(recent) == known_before:
            return
        if len(recent) > 2 * self._capacity:
            self._forget_unused()
        self._longest_first = sorted(self._recent, key=len, reverse=True)

    def _forget_unused(self) -> None:
        latest = set(list(self._recent)[-REMEMBERED:])
        kept = latest.union(*chain.from_iterable(self._held.values()))
        self._recent = {form: None for form in self._recent if form in kept}
        self._capacity = len(kept)

    def mask(self, text: str) -> str:
        """Replace each known secret in a text with the mask."""
        for secret in self._longest_first:
            text = text.replace(secret, MASK)
        return text

    def settled(self, text: str) -> int:
        """Return how much of a stream's text can be masked now. An unfinished line may end in part of a secret."""
        line = text.rfind("\n") + 1
        cut = max(line, len(text) - self.longest)
        while cut > line:
            starts = (
                text.find(secret, max(line, cut - len(secret) + 1), cut + len(secret) - 1)
                for secret in self._longest_first
            )
            start = min((start for start in starts if start >= 0), default=cut)
            if start == cut:
                break
            # A secret that overlaps itself, printed without end, must not be held without end.
            if len(text) - start > 4 * self.longest:
                return cut
            cut = start
        return cut


@lru_cache(REMEMBERED)  # many sensors that wait with one password share its forms
def _forms(secret: str) -> frozenset[str]:
    """List the ways in which a secret can be written: in a repr, JSON, a URL or a shell command.

    Each of its lines counts too, because a log is masked line by line.
    """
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
