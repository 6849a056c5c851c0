"""Lets a function in another Python read Variables and connections, by relaying its requests through its task."""

import fcntl
import os
import threading
from collections.abc import Generator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..authoring.host import Host, process_wide
from ..model.errors import AirflowException, describe
from ..model.requests.base import Answer, Request
from ..model.settings import Settings

_PIPES = ("requests", "answers")
"""Named pipes, since the path of a socket can be no longer than about 100 bytes."""


def _open(folder: Path, name: str) -> "Connection[Any, Any]":
    return Connection(os.open(folder / name, os.O_RDWR))


@contextmanager
def relaying(host: Host, folder: Path) -> Generator[None]:
    """Answer whoever calls `connect` with this folder, for as long as the block runs."""
    for name in _PIPES:
        os.mkfifo(folder / name, 0o600)
    threading.Thread(
        target=_serve, args=(host, *(_open(folder, name) for name in _PIPES)), daemon=True
    ).start()
    try:
        yield
    finally:
        with _open(folder, "requests") as requests:
            requests.send(None)


def _serve(host: Host, requests: "Connection[Any, Any]", answers: "Connection[Any, Any]") -> None:
    with requests, answers:
        for request in iter(requests.recv, None):
            try:
                answers.send((host.ask(request), None))
            except Exception as error:
                answers.send((None, describe(error)))


def connect(folder: Path, settings: Settings) -> None:
    """In the other Python: send every request to the task that is relaying through `folder`."""
    process_wide.append(_RelayedHost(folder, settings))


class _RelayedHost(Host):
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self.settings = settings

    def ask(self, request: Request[Answer]) -> Answer:
        with open(self._folder / "turn", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # the function may have threads and processes of its own
            with _open(self._folder, "requests") as requests, _open(self._folder, "answers") as answers:
                requests.send(request)
                answer, error = answers.recv()
        if error is not None:
            raise AirflowException(error)
        return answer
