"""Outlining each file of a folder in a process of its own, so that no file sees what another did."""

from __future__ import annotations

import json
import os
import signal
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .outline import Side, outline_file


def outline_files(side: Side, request: dict[str, Any]) -> None:
    """Write a JSON file for each DAG file into the folder that the request names."""
    running: dict[int, tuple[str, Path]] = {}
    for number, path in enumerate(request["files"] or side.files()):
        if len(running) >= (os.cpu_count() or 1):
            _collect(running)
        answer = Path(request["answers"], f"{number}.json")
        pid = os.fork()
        if pid == 0:
            _answer(side, path, answer, request["seconds"])
        running[pid] = path, answer
    while running:
        _collect(running)


def _answer(side: Side, path: str, answer: Path, seconds: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        try:
            _die_after(seconds)
            loaded = side.load(path)
            _die_after(seconds)  # The load's own time limit has used the same timer.
            outline = outline_file(side, *loaded)
        except BaseException as error:
            outline = {"error": "".join(traceback.format_exception_only(type(error), error)).strip()}
        answer.write_text(json.dumps({"path": path, **outline}))
    finally:
        os._exit(0)


def _die_after(seconds: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)


def _collect(running: dict[int, tuple[str, Path]]) -> None:
    """Wait for one process, and end whatever its file has started."""
    pid, status = os.wait()
    if pid not in running:
        return
    path, answer = running.pop(pid)
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    if status or not answer.exists():
        is_late = os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGALRM
        error = "The file took too long to load." if is_late else "The file ended the process that loaded it."
        answer.write_text(json.dumps({"path": path, "error": error}))
