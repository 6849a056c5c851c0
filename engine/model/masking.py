"""The redactor: everything that decides what is a secret, and hides it.

A secret is recognised in two ways. `secrets_in` and `redact` go by where a value stands: under a name such as
`password`, or in a URL. A `Masker` goes by the text of the secrets that it has been told of, and its `redact`
does both. Only the standard library is needed, so any process can mask.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, cast
from weakref import WeakKeyDictionary

from .secret_forms import FormIndex, forms_of

MASK = "***"
REMEMBERED = 500
"""How many secrets a masker keeps beyond those that are still in use."""
JSON_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'

_sensitive_words = {
    *("access_key", "access_token", "api_key", "apikey", "auth_header", "authorization", "bearer"),
    *("connection_string", "dsn", "keyfile_dict", "passphrase", "passwd", "password", "private_key"),
    *("proxies", "proxy", "secret", "service_account", "service_key", "token", "webhook_url"),
}
_QUANTITY = re.compile(
    r"(?i)(tokens|ttl|port|timeout|seconds|minutes|hours|days|lifetime|length|limit|count|size|version"
    r"|expires|expires_in|expires_at|expiry)$"
)
_NUMBER = re.compile(r"-?[0-9.]+")
_STARTS_AS_JSON = re.compile(r"[\s\ufeff]*[\[{]")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_IN_URL = re.compile(
    r"""://(?:[^/\s:"']*:(?P<password>[^/\s"]+)|(?P<token>[\w-]{20,}|\*\*\*))@"""
    r"""|[?&](?P<name>[\w-]+)=(?P<value>[^\s&#"'{$][^\s&#"']*)"""
)
_SETTING = r"""
    (?<![\w-]) (?P<setting>[\w-]+)
    (?: [ \t]*=[ \t]*
      | ["']:[ \t]* (?=["'\d])  # as in the repr of a dict
      | :[ \t]+ (?:Bearer[ ]|Basic[ ])? (?=["']|\S{1,4096}[ \t\r]*(?:\n|$))  # one word, as in YAML
    )
    (?=(?P<given> "(?:[^"\\\n]|\\.)+" | '(?:[^'\\\n]|\\.)+' | \d+(?=[,}]) | [^\s;&"'{]{1,4096} ))
"""
_IN_SETTINGS = re.compile(f"{_IN_URL.pattern}|(?x:{_SETTING})")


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


def is_secret(value: object, name: str) -> bool:
    """Tell whether a value is hidden whole for its name. A switch is not, nor a number such as `max_tokens`."""
    return is_sensitive(name) and _may_be_secret(value, name)


def _may_be_secret(value: object, name: str) -> bool:
    if isinstance(value, Mapping):
        entries = cast("Mapping[object, object]", value)
        return any(_may_be_secret(item, str(key)) for key, item in entries.items())
    if isinstance(value, list | tuple | set):
        return any(_may_be_secret(item, name) for item in cast("Iterable[object]", value))
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, str | int | float):
        return value != "" and not (_QUANTITY.search(name) and _NUMBER.fullmatch(str(value)))
    return True


def secrets_in(value: object, name: str | None = None) -> Iterator[str]:
    """Yield the secrets in a value, also those in its JSON texts and URLs. With no name, a bare value is one."""
    with suppress(RecursionError):  # What is nested that deeply is hidden whole when it is shown.
        yield from _secrets_in(value, name)


def _secrets_in(value: object, name: str | None) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in cast("Mapping[object, object]", value).items():
            yield from _secrets_in(item, f"{name or ''} {key}")
    elif isinstance(value, list | tuple | set):
        for item in cast("Iterable[object]", value):
            yield from _secrets_in(item, name)
    elif isinstance(value, str | int | float):
        is_whole = _may_be_secret(value, "") if name is None else is_secret(value, name)
        if is_whole:
            yield str(value)
        if isinstance(value, str):
            yield from _secrets_in_text(value, name)


def _secrets_in_text(text: str, name: str | None) -> Iterator[str]:
    if (parsed := parse_container(text, numbers=str)) is not None:
        found = dict.fromkeys(secrets_in(parsed, name or ""))
        yield from found
        if found and "\\" in text:  # JSON has several spellings of one string, and this one gets printed.
            yield from (each[1:-1] for each in re.findall(JSON_STRING, text) if json.loads(each) in found)
    elif spans := secret_spans(text, has_settings=True):
        from urllib.parse import unquote

        for _, start, end in spans:
            yield from (text[start:end], unquote(text[start:end]))


def parse_container(text: str, numbers: Callable[[str], object] | None = None) -> Any:
    """Parse a JSON object or array. Return None for other text."""
    if not _STARTS_AS_JSON.match(text):
        return None
    try:
        return json.loads(text.lstrip("\ufeff"), parse_int=numbers, parse_float=numbers)
    except (ValueError, RecursionError):
        return None


def secret_spans(text: str, has_settings: bool = False) -> list[tuple[str, int, int]]:
    """Find the secrets in the URLs of a text: the words that lead up to each, its start and its end.

    With `has_settings`, also those in `password=x` and `password: x`, which code and prose only resemble.
    """
    if "://" not in text and not (has_settings and ("=" in text or ":" in text)):
        return []
    spans: list[tuple[str, int, int]] = []
    for found in (_IN_SETTINGS if has_settings else _IN_URL).finditer(text):
        part = cast("str", found.lastgroup)
        start, end = found.span(part)
        name = found["name"] or (has_settings and found["setting"])
        if (name and not is_secret(found[part], name)) or (spans and start < spans[-1][2]):
            continue
        quote = int(part == "given" and text[start] in "\"'")
        spans.append((text[found.start() : start], start + quote, end - quote))
    return spans


def replace_spans(text: str, replacements: Iterable[tuple[int, int, str]]) -> str:
    """Put new text in place of each of these spans, which are in order."""
    pieces: list[str] = []
    position = 0
    for start, end, new in replacements:
        pieces += text[position:start], new
        position = end
    return "".join(pieces) + text[position:]


def passwords_in(text: str) -> list[str]:
    """List the passwords of the URLs in a text. A login with no password is a token, and counts as one."""
    return [found.removesuffix("@").rpartition(":")[2] for found in _URL_CREDENTIALS.findall(text)]


def redact_urls(text: str) -> str:
    """Mask the login and the password of each URL in a text."""
    return _URL_CREDENTIALS.sub(f"{MASK}@", text)


def redact(
    value: object,
    name: str = "",
    *,
    mask_text: Callable[[str], str] = str,
    only_strings: bool = False,
    replacement: str = MASK,
) -> Any:
    """Copy `value`, with a mask in place of whatever stands under a sensitive name or is a password in a URL.

    `mask_text` is applied to what remains. With `only_strings`, the answer is that of Airflow's own `redact`:
    a container under a sensitive name keeps its shape and its numbers, and texts are not looked into.
    """

    def visit(item: object, path: str) -> object:
        if (isinstance(item, str) and is_sensitive(path)) if only_strings else is_secret(item, path):
            return replacement
        if isinstance(item, str):
            return mask_text(item).replace(MASK, replacement) if only_strings else visit_text(item, path)
        if isinstance(item, Mapping):
            entries = cast("Mapping[object, object]", item)
            return {visit_key(key): visit(entry, f"{path} {key}") for key, entry in entries.items()}
        if isinstance(item, list):
            return [visit(member, path) for member in cast("list[object]", item)]
        if isinstance(item, tuple):
            members = cast("tuple[object, ...]", item)
            rebuild = getattr(members, "_make", tuple[object, ...])  # A named tuple keeps its names.
            return rebuild(visit(member, path) for member in members)
        if isinstance(item, int | float) and not only_strings and mask_text(str(item)) == MASK:
            return replacement
        return item

    def visit_key(key: object) -> object:
        return mask_text(key) if isinstance(key, str) and not only_strings else key

    def visit_text(text: str, path: str) -> str:
        text = mask_text(text)
        if (parsed := parse_container(text)) is None:
            return replace_spans(text, ((start, end, MASK) for _, start, end in secret_spans(text)))
        hidden = visit(parsed, path)
        return text if hidden == parsed else json.dumps(hidden, ensure_ascii=False)

    return visit(value, name)


def _first_sensitive_key(text: str) -> re.Match[str] | None:
    keys = re.finditer(r'"([\w .-]{1,250})\\*":', text)
    return next((key for key in keys if is_sensitive(key[1]) and not _QUANTITY.search(key[1])), None)


class Masker:
    """Masks known secrets wherever they occur in a text, at a cost that does not grow with their number.

    It knows the secrets of whatever still holds them, and only the latest of the rest. Otherwise tasks that
    fetch a fresh token each time would fill the memory. One thread adds, and any may mask.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._recent: dict[str, None] = {}
        self._held: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()
        self._index = FormIndex()
        self._capacity = REMEMBERED
        self.on_new: Callable[[list[str]], None] | None = None
        """Hears what `add` has just learned, so that a copy elsewhere can keep up."""
        self.add(secrets)

    @property
    def longest(self) -> int:
        return self._index.longest

    def secrets(self) -> list[str]:
        """List all that it knows. A masker that is given these masks alike."""
        return list(self._recent)

    def add(self, secrets: Iterable[str], holder: object = None) -> None:
        """Mask these secrets from now on: for at least as long as `holder` lives, or for ever if there is none."""
        recent = self._recent
        new: list[str] = []
        for secret in secrets:
            if secret not in recent:
                if not (forms := forms_of(secret)):
                    continue
                self._index.add(secret, forms)
                new.append(secret)
            recent[secret] = recent.pop(secret, None)  # This moves it to the end, as the latest.
            self._held.setdefault(self if holder is None else holder, set()).add(secret)
        if new and self.on_new is not None:
            self.on_new(new)
        if len(recent) > 2 * self._capacity:
            self._forget_unused()

    def _forget_unused(self) -> None:
        kept = set(chain(list(self._recent)[-REMEMBERED:], *self._held.values()))
        self._capacity = len(kept)
        if len(kept) == len(self._recent):
            return
        self._recent = {secret: None for secret in self._recent if secret in kept}
        self._index = self._index.narrowed(kept)

    def mask(self, text: str) -> str:
        """Replace each known secret in a text with the mask."""
        for form in self._index.find(text):
            text = text.replace(form, MASK)
        return text

    def found_in(self, text: str) -> set[str]:
        """Return the known secrets that occur in a text, in any form."""
        index = self._index
        return {index.secret_of[form] for form in index.find(text)}

    def redact(self, value: object, name: str = "") -> Any:
        """Copy a value with every secret masked, whether it is known or stands under a sensitive name."""
        try:
            return redact(value, name, mask_text=self.mask)
        except RecursionError:
            return MASK

    def redact_json(self, text: str, name: str = "", parse: Callable[[str], object] = json.loads) -> str:
        """Do as `redact` does, on JSON text. It comes back as it is if it has no secret."""
        try:
            value = parse(text)
            hidden = redact(value, name, mask_text=self.mask if self._index.find(text) else str)
            return text if hidden == value else json.dumps(hidden, ensure_ascii=False)
        except RecursionError:  # It is nested too deeply to be walked.
            has_secret = self.redact(text, name) != text or _first_sensitive_key(text)
            return json.dumps({MASK: MASK}) if has_secret else text

    def redact_start(self, text: str, name: str = "") -> str:
        """Mask JSON text that has been cut short. It ends at the first sensitive name, whose value may not."""
        if is_sensitive(name):
            return f'"{MASK}"'
        if key := _first_sensitive_key(text):
            return f'{self.redact(text[: key.end()])} "{MASK}"…'
        start = text.rfind('"') + 1
        unfinished = text[start:]
        unfinished = re.sub(r"(?<=://)[^/\s@]*$", "", unfinished[: self.settled(unfinished)])
        return self.redact(text[:start] + unfinished)

    def settled(self, text: str) -> int:
        """Return how much of a stream's text can be masked now. An unfinished line may end in part of a secret."""
        longest = self.longest
        line = text.rfind("\n") + 1
        cut = max(line, len(text) - longest)
        forms = self._index.find(text[max(line, cut - 4 * longest) :]) if cut > line else ()
        while cut > line:
            starts = (text.find(form, max(line, cut - len(form) + 1), cut + len(form) - 1) for form in forms)
            start = min((start for start in starts if start >= 0), default=cut)
            if start == cut:
                break
            # A secret that overlaps itself, printed without end, must not be held without end.
            if len(text) - start > 4 * longest:
                return cut
            cut = start
        return cut
