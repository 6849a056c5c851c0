"""The daemon's listening socket, which a standby with the same command line gets once it leads."""

import asyncio
import errno
import logging
import os
import socket
import time

from ..model.engine_log import log_event
from ..model.errors import TideloopError
from ..service.home import is_led

_PATIENCE = 2.0
"""Seconds for which another daemon may have the port but not the home, as it starts or stops."""
_PAUSE = 0.05


def listen(host: str, port: int, home: str) -> socket.socket | None:
    """Open the port. Return None if it is taken while another process leads the home."""
    give_up = time.monotonic() + _PATIENCE
    while True:
        try:
            return _bind(host, port)
        except OSError as error:
            is_taken = error.errno == errno.EADDRINUSE
            if is_taken and is_led(home):
                return None
            if not is_taken or time.monotonic() > give_up:
                raise TideloopError(f"{_refusal(host, port, error)} Choose another with --port.") from None
        time.sleep(_PAUSE)


async def listen_when_free(host: str, port: int) -> socket.socket:
    """Open the port as soon as whoever has it lets go. Scheduling goes on meanwhile."""
    warn_at: float | None = time.monotonic() + _PATIENCE
    while True:
        try:
            return _bind(host, port)
        except OSError as error:
            if warn_at is not None and time.monotonic() > warn_at:
                warn_at = None
                detail = f"{_refusal(host, port, error)} The console and the API wait until it is free."
                log_event(logging.ERROR, "port_taken", detail=detail)
        await asyncio.sleep(1 if warn_at is None else _PAUSE)


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    os.register_at_fork(
        after_in_child=listener.close
    )  # A task's fork must not keep the port from the next daemon.
    return listener


def _refusal(host: str, port: int, error: OSError) -> str:
    return f"Cannot listen on {host} port {port}: {error.strerror}."
