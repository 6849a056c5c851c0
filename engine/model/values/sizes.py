"""A quick look through a value before it is encoded: how large it is, and which classes it holds."""

from itertools import chain, compress
from operator import methodcaller
from typing import Any

from .tags import TAG

_NESTS = (list, tuple, dict, set, frozenset)
_SLIGHT = {int, bool, type(None)}
_DEEPEST = 100
_SHORT = 4096
_values_of = methodcaller("values")


class IntegerKeys:
    """Counts among a value's classes when some keys are integers, whose text no other key has."""


class Irregular:
    """Counts among a value's classes when it has any other key that JSON lacks, or is too deep to tell."""


def is_slight(value: Any) -> bool:
    """Whether this is a few short and plain items. Most results are, and need no measuring."""
    kind: Any = value.__class__
    if kind is not dict and kind is not list:
        return kind in _SLIGHT or (kind is str and len(value) <= _SHORT)
    if len(value) > 16:
        return False
    for key in value if kind is dict else ():
        if key.__class__ is not str or key == TAG:
            return False
    for item in value.values() if kind is dict else value:
        if item.__class__ not in _SLIGHT and (item.__class__ is not str or len(item) > _SHORT):
            return False
    return True


def measure(value: object, limit: int) -> tuple[int, frozenset[type]]:
    """A lower bound on the length of a value's JSON, and the classes in it. Counting stops past `limit`.

    So a value that is far too large is refused in a moment, though its text would fill the memory.
    """
    size = 0
    level: list[Any] = [value]
    seen = frozenset[type]()
    for _ in range(_DEEPEST):
        kinds = set(map(type, level))
        seen |= kinds
        nests = _among(level, kinds, _NESTS)
        size += sum(map(len, _among(level, kinds, (str, bytes))))
        size += 2 * sum(map(len, nests))
        if size > limit or not nests:
            return size, seen
        dicts = _among(level, kinds, (dict,))
        sequences = _among(level, kinds, (list, tuple, set, frozenset)) if dicts else nests
        level = [*chain.from_iterable(sequences), *chain.from_iterable(map(_values_of, dicts))]
        if dicts:
            keys = list(chain.from_iterable(dicts))
            key_kinds = set(map(type, keys))
            texts = _among(keys, key_kinds, (str,))
            size += sum(map(len, texts))
            seen |= _oddities(keys, key_kinds, texts)
    return size, seen | {Irregular}


def _oddities(keys: list[Any], kinds: set[Any], texts: list[str]) -> set[type]:
    if not kinds <= {str, int} or TAG in texts:
        return {Irregular}
    if int not in kinds:
        return set()
    may_collide = texts and not set(texts).isdisjoint(map(str, _among(keys, kinds, (int,))))
    return {Irregular if may_collide else IntegerKeys}


def _among(items: list[Any], kinds: set[Any], bases: tuple[type, ...]) -> list[Any]:
    """Those of the items that are of these classes, picked without a loop in Python. `kinds` are all their types."""
    if len(kinds) == 1:
        return items if issubclass(type(items[0]), bases) else []
    wanted = {kind for kind in kinds if issubclass(kind, bases)}
    if len(wanted) in (0, len(kinds)):
        return items if wanted else []
    return list(compress(items, map(wanted.__contains__, map(type, items))))
