"""Knowing when the attempts on a worker that is out of reach have ended.

A worker kills them when its lease runs out. Each lease is on file in the home, so that the engine which
follows can take its attempts up, or else wait for their end.
"""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

from ...store.files import write_durably
from ..worker.protocol import VERSION
from .link import END, connect


class Lease:
    def __init__(self, path: Path, address: str, seconds: float) -> None:
        self.address = address
        self._path = path
        self._seconds = seconds
        self._renewed = time.monotonic()

    @classmethod
    def new(cls, home: str, address: str, seconds: float) -> "Lease":
        return cls(Path(home, "leases", f"{VERSION}-{os.urandom(16).hex()}"), address, seconds)

    @classmethod
    def left_in(cls, home: str) -> "list[Lease]":
        """Return the leases of earlier engines. Any of them may have been renewed just before now."""
        found: list[Lease] = []
        for path in Path(home, "leases").glob("[0-9a-f]*"):
            if path.suffix:  # a draft, so it was never granted
                path.unlink()
            else:
                seconds, address = path.read_text().split()
                found.append(cls(path, address, float(seconds)))
        return found

    @property
    def session(self) -> str:
        return self._path.name

    @property
    def speaks_our_protocol(self) -> bool:
        return self.session.startswith(f"{VERSION}-")

    def record(self) -> None:
        """Put the lease on file, before it is first granted. This blocks."""
        self._path.parent.mkdir(0o700, exist_ok=True)
        write_durably(self._path, f"{self._seconds} {self.address}".encode())

    def renew(self) -> None:
        self._renewed = time.monotonic()

    def expire(self) -> None:
        """Put on file that its worker has confirmed the end, so that no later engine waits for that."""
        self._seconds = 0
        with suppress(OSError):
            self.record()

    @property
    def has_expired(self) -> bool:
        return not self._seconds

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def time_left(self) -> float:
        """Return the seconds left, with a margin for a clock that runs at another speed and for the killing itself."""
        return self._renewed + self._seconds * 1.1 + 1 - time.monotonic()

    async def outlast(self) -> None:
        """Return once the worker says that the session has ended, or else once it must have."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.time_left()):
                while not await self._ask_to_end():
                    await asyncio.sleep(1)

    async def _ask_to_end(self) -> bool:
        try:
            comm = await connect(self.address)
        except Exception:  # Whatever stands in the way, waiting is safe.
            return False
        try:
            await comm.write({"op": END, "session": self.session})
            return await comm.read() is True
        except OSError:
            return False
        finally:
            comm.abort()
