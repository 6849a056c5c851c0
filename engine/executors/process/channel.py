"""A socket to another process that never blocks the loop."""

import asyncio
import os
import socket
from array import array
from collections import deque
from collections.abc import Callable


class Channel:
    """Sends and receives bytes on a socket without blocking. It can also carry descriptors."""

    def __init__(
        self, link: socket.socket, on_data: Callable[[bytearray], None], on_close: Callable[[], None]
    ) -> None:
        link.setblocking(False)
        self.on_data = on_data
        self.on_close = on_close
        """`on_data` removes what it has used from the buffer."""
        self.on_drained: Callable[[], object] = bool
        """Called when all that had to wait has been sent."""
        self.is_open = True
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._buffer = bytearray()
        self._unsent: deque[tuple[memoryview, tuple[int, ...]]] = deque()
        self.is_blocked = False
        """The other side has not made room for all that was sent."""
        self._loop.add_reader(link.fileno(), self.read)

    def send(self, data: bytes, descriptors: tuple[int, ...] = ()) -> None:
        """The descriptors are closed here once they are sent."""
        self._unsent.append((memoryview(data), descriptors))
        if not self.is_blocked:
            self._write()

    def _write(self) -> None:
        while self._unsent:
            data, descriptors = self._unsent[0]
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))] if descriptors else []
            try:
                sent = self._link.sendmsg([data], rights)
            except BlockingIOError:
                self.is_blocked = True
                self._loop.add_writer(self._link.fileno(), self._write)
                return
            except OSError:  # the other side has died, which reading will find out
                sent = len(data)
            for descriptor in descriptors:
                os.close(descriptor)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], ()))
        if self.is_blocked and self.is_open:
            self._loop.remove_writer(self._link.fileno())
            self._loop.call_soon(self.on_drained)
        self.is_blocked = False

    def read(self) -> bool:
        """Return whether there may be more."""
        try:
            data = self._link.recv(1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            return False
        self._buffer += data
        self.on_data(self._buffer)
        return True

    def drain(self) -> None:
        """Read all that has come, and close."""
        while self.is_open and self.read():
            pass
        self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._link.fileno())
            if self.is_blocked:
                self._loop.remove_writer(self._link.fileno())
            self._link.close()
            self._write()  # this drops what is unsent, and closes its descriptors
            self.on_close()
