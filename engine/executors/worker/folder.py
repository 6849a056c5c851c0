"""A worker's folder: its socket, the lock that all its processes hold, and the outcomes that it has kept.

The folder exists from before the worker starts until all that it did is committed. So the folders tell the next
engine what may have run: one whose worker has died without closing it stands for attempts that were cut off.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ...model.errors import HomeError
from ...model.sockets import socket_path
from ..process.frames import encode
from .protocol import VERSION, Held

if TYPE_CHECKING:
    from ...store.vault import Cipher

_SOCKET = "socket"
_IS_CLOSED = "closed"


class Folder:
    def __init__(self, path: Path, key_file: Path) -> None:
        """Outcomes are encrypted with the home's key, since XComs and errors can hold secrets."""
        self.path = path
        self._key_file = key_file

    @classmethod
    def new(cls, root: Path, key_file: Path) -> Folder:
        """Make a folder that is still there after a power cut."""
        from ...store.files import sync

        path = root / f"{VERSION}-{os.urandom(6).hex()}"
        root.mkdir(0o700, exist_ok=True)
        path.mkdir(0o700)
        sync(root)
        return cls(path, key_file)

    @classmethod
    def all_in(cls, root: Path, key_file: Path) -> list[Folder]:
        return [cls(path, key_file) for path in sorted(root.glob("*-*"))]

    @property
    def speaks_our_protocol(self) -> bool:
        return self.path.name.startswith(f"{VERSION}-")

    def listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        try:
            with socket_path(str(self.path), _SOCKET) as path:
                listener.bind(path)
                os.chmod(path, 0o600)
            listener.listen()
        except OSError:
            listener.close()
            raise
        return listener

    def connect(self) -> socket.socket | None:
        """Connect to the worker, unless it is dead."""
        link = socket.socket(socket.AF_UNIX)
        link.setblocking(False)
        try:
            with socket_path(str(self.path), _SOCKET) as path:
                link.connect(path)
        except OSError:
            link.close()
            return None
        return link

    def lock(self) -> int:
        """Open and take the lock, for the worker and all its descendants to inherit."""
        descriptor = os.open(self.path / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def is_deserted(self) -> bool:
        """Say whether none of the worker's processes is running."""
        try:
            os.close(self.lock())
        except FileNotFoundError:  # The worker has removed its folder, as its last act.
            pass
        except OSError:
            return False
        return True

    def kill_holders(self) -> None:
        """Kill every process that holds the lock, with its descendants. This blocks."""
        import psutil

        path = os.path.realpath(self.path / "lock")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                # Someone who merely reads the file, such as a backup, has it open in another mode.
                if process.pid != os.getpid() and any(
                    file.path == path and getattr(file, "mode", "a") != "r" for file in process.open_files()
                ):
                    for doomed in (*process.children(recursive=True), process):
                        doomed.kill()
        time.sleep(0.01)

    def keep(self, held: Held) -> bool:
        try:
            from ...store.vault import Cipher, read_or_make_keys

            cipher = Cipher(self._key_file, read_or_make_keys(self._key_file))
            _write(self._file_of(held.job), cipher.seal(encode(held)))
        except (OSError, HomeError, ImportError):  # An upgrade may be replacing a library just now.
            return not self.path.exists()  # If the home has been deleted, nobody will ask.
        return True

    def discard(self, job: int) -> None:
        with suppress(OSError):
            self._file_of(job).unlink()

    def close(self) -> None:
        """Say that the worker ran no attempt but those that are committed or kept here."""
        with suppress(OSError):
            if any(self.path.glob("*.kept")):
                _write(self.path / _IS_CLOSED, b"")
            else:
                self.remove()

    def read(self) -> tuple[list[Held], bool]:
        """Return the attempts that a dead worker has kept, and whether it left no others."""
        from ...store.vault import Cipher, read_keys

        is_whole = (self.path / _IS_CLOSED).exists() or not self.path.exists()
        kept: list[Held] = []
        for file in self.path.glob("*.kept"):
            try:
                cipher = Cipher(self._key_file, read_keys(self._key_file))
                kept.append(msgspec.msgpack.decode(cipher.unseal(file.read_bytes()), type=Held))
            except (OSError, HomeError, msgspec.DecodeError):
                is_whole = False
        return kept, is_whole

    def encrypt_again(self, cipher: Cipher) -> None:
        """Put the kept outcomes under the first key of a cipher that also has the old ones."""
        for file in self.path.glob("*.kept"):
            with suppress(FileNotFoundError, HomeError):
                _write(file, cipher.seal(cipher.unseal(file.read_bytes())))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _file_of(self, job: int) -> Path:
        return self.path / f"{job}.kept"


def _write(path: Path, data: bytes) -> None:
    """Write a file durably. The store is imported late, since most workers never need it."""
    from ...store.files import write_durably

    write_durably(path, data)
