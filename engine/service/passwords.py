"""Hashing passwords, and limiting how fast they can be guessed."""

import hashlib
import hmac
import os
import unicodedata
from collections import Counter, deque
from typing import NamedTuple

from ..model.instants import SECOND, Micros


class Cost(NamedTuple):
    """The parameters of scrypt. Each hash records its own, so they can be raised without locking anyone out."""

    n: int
    r: int
    p: int


CHOSEN = Cost(n=2**15, r=8, p=3)
"""For a password that a person chose."""
RANDOM = Cost(n=2**15, r=8, p=1)
"""For a password that was drawn at random, which cannot be guessed anyway."""
WINDOW = 60 * SECOND
_FAILURES_OF_PAIR = 5
_FAILURES_OF_EITHER = 30
_FIRST_RELEASE_N_AND_R = (2**15, 8)
"""The hashes of the first release record only `p`."""


def hash_password(password: str, cost: Cost) -> str:
    """Hash a password with a fresh salt, as `scrypt:n:r:p:salt:digest`."""
    salt = os.urandom(16).hex()
    return f"scrypt:{cost.n}:{cost.r}:{cost.p}:{salt}:{_scrypt(password, salt, cost)}"


def is_password(password: str, stored: str | None) -> bool:
    """Check a password against its stored hash."""
    if not stored:
        hash_password(password, CHOSEN)  # It takes as long, so the time does not tell which users exist.
        return False
    _, *parameters, salt, digest = stored.split(":")
    numbers = [int(text) for text in parameters]
    if len(numbers) == 1:
        numbers = [*_FIRST_RELEASE_N_AND_R, *numbers]
    return hmac.compare_digest(_scrypt(password, salt, Cost(*numbers)), digest)


def _scrypt(password: str, salt: str, cost: Cost) -> str:
    typed = unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
    memory = 256 * cost.r * (cost.n + cost.p)  # Twice what scrypt needs.
    digest = hashlib.scrypt(typed, salt=salt.encode(), n=cost.n, r=cost.r, p=cost.p, maxmem=memory, dklen=32)
    return digest.hex()


class Proofs:
    """The passwords that have passed, as fast digests, so that a caller who sends one each time pays once."""

    def __init__(self) -> None:
        self._key = os.urandom(32)
        self._passed: set[bytes] = set()

    def add(self, password: str, stored: str) -> None:
        self._passed.add(self._digest(password, stored))

    def has(self, password: str, stored: str) -> bool:
        return self._digest(password, stored) in self._passed

    def _digest(self, password: str, stored: str) -> bytes:
        return hmac.digest(self._key, f"{stored} {password}".encode(errors="surrogatepass"), "sha256")


class Failures:
    """The failed logins of the last minute.

    The low limit is on an address and a name together, so that a guesser does not at once lock out the user.
    """

    def __init__(self) -> None:
        self._recent: deque[tuple[Micros, str, str]] = deque()

    def add(self, now: Micros, address: str, name: str) -> None:
        self._recent.append((now, address, name))

    def are_too_many(self, now: Micros, address: str, name: str) -> bool:
        while self._recent and self._recent[0][0] <= now - WINDOW:
            self._recent.popleft()
        seen = Counter((origin == address, tried == name) for _, origin, tried in self._recent)
        both = seen[True, True]
        return (
            both >= _FAILURES_OF_PAIR
            or both + max(seen[True, False], seen[False, True]) >= _FAILURES_OF_EITHER
        )
