"""Hashing passwords, and limiting how fast they can be guessed."""

import hashlib
import hmac
import os
import unicodedata
from collections import Counter, deque

from ..model.instants import SECOND, Micros

CHOSEN, RANDOM = 3, 1
"""How many rounds of scrypt a password gets. One that was drawn at random cannot be guessed anyway."""
WINDOW = 60 * SECOND
_FAILURES_OF_PAIR, _FAILURES_OF_EITHER = 5, 30


def hash_password(password: str, rounds: int, salt: str = "") -> str:
    salt = salt or os.urandom(16).hex()
    typed = unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
    digest = hashlib.scrypt(typed, salt=salt.encode(), n=2**15, r=8, p=rounds, maxmem=64 << 20, dklen=32)
    return f"scrypt:{rounds}:{salt}:{digest.hex()}"


def is_password(password: str, stored: str | None) -> bool:
    """With nothing stored it takes as long, so that the time does not tell which users exist."""
    _, rounds, salt, _ = (stored or f"scrypt:{CHOSEN}:none:").split(":")
    return hmac.compare_digest(hash_password(password, int(rounds), salt), stored or "")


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
    """The failed logins of the last minute. The low limit is on an address and a name together,
    so that someone who guesses does not at once lock out the name's owner."""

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
