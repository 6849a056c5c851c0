"""The start of a worker.

A new process first does all that its forks are to find done. It then forks the launcher, and stays above it as
the worker. So the two share their memory, and either kills what is below it if the other dies.
"""

import gc
import os
import resource
import signal
import socket
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec

from ...execution import scratch
from ...model import own_files
from ...model.settings import Settings
from ..process import process_tree, worker
from ..process.frames import HEADER
from .protocol import Opening, Stopped

_LOOK_AT_FOLDER = 2.0


def main(link: int) -> NoReturn:
    own_files.pin()
    engine = socket.socket(fileno=link)
    try:
        (size,) = HEADER.unpack(engine.recv(HEADER.size, socket.MSG_WAITALL).ljust(HEADER.size, b"\0"))
        opening = msgspec.msgpack.decode(engine.recv(size, socket.MSG_WAITALL), type=Opening)
    except (OSError, msgspec.DecodeError):  # The engine has died already.
        os._exit(1)
    above, below = socket.socketpair()
    clock = "virtual" if opening.has_virtual_clock else "real"
    worker.main(
        below.fileno(), opening.settings, clock, partial(_fork_launcher, opening, engine, above, below)
    )


def _fork_launcher(
    opening: Opening, engine: socket.socket, above: socket.socket, below: socket.socket
) -> int:
    """Go on in a child, with a pipe that closes if the worker dies. This process becomes the worker."""
    lifeline, held = os.pipe()
    process_tree.adopt_orphans()
    gc.freeze()  # Or a collection in the worker would copy every page.
    launcher = os.fork()
    if launcher == 0:
        os.close(held)
        engine.close()
        above.close()
        if opening.listener is not None:
            os.close(opening.listener)
        _silence(0, 2)
        return lifeline
    is_whole = False
    try:
        below.close()
        import uvloop  # Only now, so that no fork has to copy it.

        is_whole = uvloop.run(_serve(opening, engine, above, launcher))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        _kill_all(launcher)
    finally:
        os._exit(0 if is_whole else 1)


async def _serve(opening: Opening, engine: socket.socket, link: socket.socket, launcher: int) -> bool:
    """Serve engines until the worker is done. Return whether it has accounted for all its attempts."""
    import asyncio
    import logging

    from ..process.channel import Channel
    from .folder import Folder
    from .forks import Parent
    from .server import Worker

    logging.root.handlers.clear()  # They are for tasks. The worker's own faults go to stderr.
    _use_all_descriptors()
    loop = asyncio.get_running_loop()
    settings = msgspec.json.decode(opening.settings, type=Settings)
    folder = None if opening.folder is None else Folder(Path(opening.folder), settings.key_file)
    parent = Parent(Channel(link, bytearray.clear, lambda: None))
    server = Worker(settings, parent, partial(_kill_all, launcher), folder, opening.is_leased)

    def end_if_deleted(folder: Folder) -> None:
        """Once the home has been deleted, no engine can come."""
        if not folder.path.exists() and not server.is_attended:
            server.end(Stopped.ORPHANED, 0)
        loop.call_later(_LOOK_AT_FOLDER, end_if_deleted, folder)

    def on_first_detach() -> None:
        server.on_detach = bool
        _silence(2)  # Whoever reads the first engine's output must not wait for the worker too.
        if folder is not None:
            loop.call_soon(end_if_deleted, folder)

    server.on_detach = on_first_detach
    server.attach(Channel(engine, bytearray.clear, lambda: None))
    if opening.listener is not None:
        listener = socket.socket(fileno=opening.listener)
        listener.setblocking(False)
        loop.add_reader(
            listener, lambda: server.attach(Channel(listener.accept()[0], bytearray.clear, lambda: None))
        )
    if opening.is_leased:  # Its stdin closes when the Dask worker that it serves dies.
        loop.add_reader(0, server.end, Stopped.ENDED, 0)
    grace = settings.killed_task_cleanup_time
    loop.add_signal_handler(signal.SIGTERM, server.end, Stopped.ENDED, grace)
    is_whole = await server.done
    if is_whole and folder is not None:
        folder.close()
    return is_whole


def _kill_all(launcher: int) -> None:
    if sys.platform == "linux":  # Its descendants then become ours, and mostly there are none to look for.
        try:
            if os.waitpid(launcher, os.WNOHANG)[0] == 0:
                os.kill(launcher, signal.SIGKILL)
                os.waitpid(launcher, 0)
        except ChildProcessError:
            pass
    if process_tree.has_children():
        process_tree.kill_descendants()
    scratch.sweep()


def _use_all_descriptors() -> None:
    """Each running task takes two of the worker's. Tasks keep the limit that they had."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _silence(*descriptors: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
