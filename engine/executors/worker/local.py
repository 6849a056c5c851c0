"""Starting a worker process, and the engine's link to one on its own machine."""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import msgspec

from ...model.settings import Settings
from ..process.channel import Channel
from ..process.frames import frame
from .client import Committed, WorkerClient
from .folder import Folder
from .protocol import End, Opening

BOOT = (
    "import sys; link, *sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    "from tideloop.engine.executors.process.huge_pages import reserve_heap; reserve_heap();"
    "from tideloop.engine.executors.worker.boot import main; main(int(link))"
)
_SELF_CLEANING = 0.5
"""Seconds in which the processes of a worker that has died are expected to see to each other."""
_LONGEST_SILENCE = 30.0
"""A worker that takes longer to say hello, or to end when it is told to, is killed."""


def start_worker(
    settings: Settings,
    has_virtual_clock: bool,
    folder: Folder | None,
    environment: dict[bytes, bytes] | None = None,
    is_leased: bool = False,
) -> tuple[subprocess.Popen[bytes], socket.socket, bytes]:
    """Start a worker. Return its process, the socket to it, and the bytes that it must be sent first."""
    with ExitStack() as stack, ExitStack() as on_error:
        ours, theirs = socket.socketpair()
        on_error.enter_context(ours)
        inherited = [stack.enter_context(theirs).fileno()]
        listener = None
        if folder is not None:
            lock = folder.lock()
            stack.callback(os.close, lock)
            listener = stack.enter_context(folder.listen()).fileno()
            inherited += [lock, listener]
        process = subprocess.Popen(
            [sys.executable, "-c", BOOT, str(theirs.fileno()), *map(str, sys.path)],
            env=environment,
            stdin=subprocess.PIPE if is_leased else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=inherited,
            start_new_session=True,  # Ctrl-C is for the engine, which then stops its tasks in order.
        )
        on_error.pop_all()
    spool = None if folder is None or is_leased else str(folder.path)
    text = msgspec.json.encode(settings).decode()
    return process, ours, frame(Opening(text, has_virtual_clock, spool, listener, is_leased))


async def outlast(folder: Folder) -> None:
    """Return once none of a dead worker's processes is running, and kill those that do not end by themselves."""
    patience = time.monotonic() + _SELF_CLEANING
    while not folder.is_deserted():
        if time.monotonic() > patience:
            await asyncio.to_thread(folder.kill_holders)
        await asyncio.sleep(0.002)


class LocalWorker(WorkerClient):
    def __init__(self, folder: Folder | None, committed: Committed) -> None:
        super().__init__("" if folder is None else folder.path.name, committed)
        self._folder = folder
        self._channel: Channel | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._mourning: asyncio.Task[None] | None = None
        self._impatience: asyncio.TimerHandle | None = None

    @property
    def is_in_contact(self) -> bool:
        return self._channel is not None or self._mourning is not None

    def start(self, settings: Settings, has_virtual_clock: bool) -> None:
        self._process, link, opening = start_worker(settings, has_virtual_clock, self._folder)
        self.is_settled = True
        self._connect(link).send(opening)

    def reach(self) -> None:
        folder = self._folder
        assert folder is not None
        link = folder.connect() if folder.speaks_our_protocol else None
        if link is None:
            self._on_close()
            return
        self._connect(link)
        self._impatience = asyncio.get_running_loop().call_later(_LONGEST_SILENCE, self._give_up_if_silent)

    def remove_record(self) -> None:
        if self._folder is not None:
            self._folder.remove()

    async def end(self, grace: float = 0) -> None:
        """Have the worker end all its processes, and return once they are dead."""
        if not self.is_in_contact:
            self.reach()
        self.send(End(grace))
        try:
            await asyncio.wait_for(self.is_dead.wait(), grace + _LONGEST_SILENCE)
        except TimeoutError:
            self._hang_up()
            await self.is_dead.wait()

    def leave(self) -> None:
        """Hang up, and let the worker go on."""
        if self.link is not None:
            self.link.flush()
        self.link = None
        self.why_lost = "its engine has stopped"
        if self._channel is not None:
            self._channel.on_close = lambda: None
        self._hang_up()
        if self._mourning is not None:
            self._mourning.cancel()
        if self._process is not None:
            threading.Thread(target=self._process.wait, daemon=True).start()

    def _connect(self, link: socket.socket) -> Channel:
        channel = Channel(link, bytearray.clear, self._on_close)
        messages = self.open_link(channel.send, lambda: channel.is_blocked)
        channel.on_data = messages.on_data
        channel.on_drained = messages.resume
        self._channel = channel
        return channel

    def _hang_up(self) -> None:
        if self._impatience is not None:
            self._impatience.cancel()
        if self._channel is not None:
            self._channel.close()

    def _give_up_if_silent(self) -> None:
        if not self.is_heard.is_set():
            self._hang_up()

    def _on_close(self) -> None:
        if self.link is not None:
            self.link.resume()
        self.link = None
        self.why_lost = self.why_lost or "it was killed"
        self._mourning = asyncio.create_task(self._mourn())

    async def _mourn(self) -> None:
        folder = self._folder
        if folder is not None:
            await outlast(folder)
        while self._process is not None and self._process.poll() is None:
            await asyncio.sleep(0.002)
        if folder is not None and not self.is_heard.is_set() and folder.speaks_our_protocol:
            self.hear_of(*folder.read())
        self._hang_up()
        self.lose(f"was lost with its worker process: {self.why_lost}")
