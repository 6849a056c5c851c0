"""The ways in which a secret gets written, and an index that finds any of them in a text."""

import json
import re
from binascii import b2a_base64
from collections.abc import Collection, Iterable, Iterator, Sequence

SHORTEST = 4
"""Masking anything shorter would garble every log and hide nothing."""
_COMMON_WORDS = frozenset({"airflow", "true", "false", "none", "null"})
_LONGEST_ENCODED = 1 << 16
_NEEDS_NO_QUOTING = re.compile(r"[A-Za-z0-9_.-]*")
_FOR_SCRIPTS = str.maketrans({mark: f"\\u{ord(mark):04x}" for mark in "<>&'"})
_URL_SAFE = str.maketrans("+/", "-_")
_WORD = 4
_SHORTEST_INDEXED = 2 * _WORD - 1
"""In bytes. Wherever a form this long stands, it covers a whole aligned word."""
_BLOCK = 1 << 16
_FEW = 30
"""Up to this many forms, trying each is the faster way."""


def forms_of(secret: str) -> set[str]:
    """List the ways in which a secret can be written: quoted up to three times over, or in Base64.

    Each of its lines counts too, because a log is masked line by line.
    """
    if not _is_worth_masking(secret):
        return set()
    lines = set(filter(_is_worth_masking, map(_bare, secret.splitlines())))
    forms = {secret, *lines}
    if len(secret) <= _LONGEST_ENCODED:
        for whole in {secret, secret.strip()}:
            forms.update(_base64(whole))
            if not _NEEDS_NO_QUOTING.fullmatch(whole):
                twice = set[str]().union(*map(_nested, _quoted(whole)))
                forms.update(*map(_escaped, twice))
        forms.update(*map(_quoted, lines))
    return {form for form in forms if len(form) >= SHORTEST}


def _bare(line: str) -> str:
    return line.strip().removeprefix("Bearer ").removeprefix("Basic ")


def _is_worth_masking(text: str) -> bool:
    text = text.strip()
    return len(text.strip("*")) >= SHORTEST and text.lower() not in _COMMON_WORDS


def _escaped(text: str) -> set[str]:
    """Escape a text as it is within a repr or JSON."""
    return {
        text,
        repr(text)[1:-1],
        repr(f'{text}"')[1:-2],  # beside a double quote, repr escapes the single ones
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
    }


def _nested(text: str) -> set[str]:
    """Quote a text for what may in turn hold a quoted one: a repr, JSON or a URL's query."""
    from urllib.parse import quote_plus

    return _escaped(text) | {quote_plus(text, errors="replace")}


def _quoted(text: str) -> set[str]:
    """Quote a text in each way that Python, Jinja, a shell or SQL does."""
    if _NEEDS_NO_QUOTING.fullmatch(text):
        return {text}
    from urllib.parse import quote

    markup = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _nested(text) | {
        ascii(text)[1:-1],
        repr(_as_bytes(text))[2:-1],
        json.dumps(text)[1:-1].translate(_FOR_SCRIPTS),
        quote(text, errors="replace"),
        quote(text, safe="", errors="replace"),
        markup.replace('"', "&#34;").replace("'", "&#39;"),
        markup.replace('"', "&quot;").replace("'", "&#x27;"),
        *(text.replace("'", mark) for mark in ("""'"'"'""", r"'\''", "''")),
    }


def _base64(secret: str) -> Iterator[str]:
    """Yield its Base64, and the part of it that stays the same within that of a longer text, as in Basic auth."""
    data = _as_bytes(secret)
    whole = b2a_base64(data, newline=False).decode()
    forms = [whole, *re.findall(".{76}|.{8,}", whole)]  # the command `base64` wraps its lines
    for offset in range(3):
        encoded = b2a_base64(bytes(offset) + data).decode()
        forms.append(encoded[-(-offset * 4 // 3) : (offset + len(data)) * 4 // 3])
    for form in forms:
        if len(form) >= _SHORTEST_INDEXED:
            yield from (form, form.translate(_URL_SAFE))


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class FormIndex:
    """Finds which of many forms occur in a text.

    Trying each form would slow every log down with each stored secret. So a form is filed under the last four
    words, of four bytes, that lie in it, and is tried only if the text has one of them at an aligned place.
    """

    def __init__(self) -> None:
        self.longest = 0
        self.secret_of: dict[str, str] = {}
        self._forms: dict[str, Collection[str]] = {}
        self._short: tuple[str, ...] = ()
        self._by_word: dict[int, list[tuple[str, bytes]]] = {}
        self._reach = 0
        """The length of the longest form, in bytes."""

    def add(self, secret: str, forms: Collection[str]) -> None:
        self._forms[secret] = tuple(forms)
        for form in forms:
            if form in self.secret_of:
                continue
            self.secret_of[form] = secret
            self.longest = max(self.longest, len(form))
            data = _as_bytes(form)
            if len(data) < _SHORTEST_INDEXED:
                self._short += (form,)
                continue
            self._reach = max(self._reach, len(data))
            filed = (form, data)
            for start in range(len(data) - _SHORTEST_INDEXED, len(data) - _WORD + 1):
                self._by_word.setdefault(_words(data[start : start + _WORD])[0], []).append(filed)

    def narrowed(self, secrets: Iterable[str]) -> "FormIndex":
        """Make an index of only these secrets."""
        index = FormIndex()
        for secret in secrets:
            index.add(secret, self._forms[secret])
        return index

    def find(self, text: str) -> Sequence[str]:
        """List the forms that occur in a text, the longest first."""
        if not self.longest or len(text) < SHORTEST:
            return ()
        if len(self.secret_of) <= _FEW:
            found = {form for form in tuple(self.secret_of) if form in text}
        else:
            found = self._look_up(text)
        return sorted(found, key=lambda form: (-len(form), form)) if found else ()

    def _look_up(self, text: str) -> set[str]:
        found = {form for form in self._short if form in text}
        data = _as_bytes(text)
        for start in range(0, len(data), _BLOCK):
            end = start + _BLOCK
            if words := self._by_word.keys() & _words(data[start:end]):
                around = data[max(0, start - self._reach) : end + _SHORTEST_INDEXED]
                likely = {filed for word in words for filed in self._by_word[word]}
                found.update(form for form, encoded in likely if encoded in around)
        return found


def _words(data: bytes) -> "memoryview[int]":
    return memoryview(data)[: len(data) - len(data) % _WORD].cast("I")
