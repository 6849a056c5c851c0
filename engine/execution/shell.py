"""Running a Bash script, with its output going to the log as it comes."""

import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from ..authoring.host import current_host
from ..model.records import Command
from . import scratch

_BASH = shutil.which("bash") or "bash"
_LONGEST_ARGUMENT = 30_000  # characters; Linux refuses an argument over 128 KB
_QUIET = 0.05
_CHUNK = 1 << 16
_TELL_AFTER = 2.0
_STILL_WAITING = (
    b"The script has ended, and the task waits for background jobs that hold its output. "
    b"To leave one running, redirect it, as in `job >/dev/null 2>&1 &`.\n"
)
_TIME_TO_REPORT = 0.5
"""The last of `killed_task_cleanup_time` is not for traps, so that the task's process can end in order."""


def run_command(command: Command, write: Callable[[bytes], object]) -> tuple[int, str | None]:
    """Return the exit code and the last line, which is None if it is too long to keep."""
    with ExitStack() as stack:
        arguments = [_BASH, "-c", command.script]
        if len(command.script) > _LONGEST_ARGUMENT:
            script = Path(stack.enter_context(scratch.folder()), "command.sh")
            script.write_text(f"{command.script}\n", "utf-8")
            arguments = [_BASH, str(script)]
        cwd = command.cwd or stack.enter_context(scratch.folder())
        output, into = os.pipe()
        stack.callback(os.close, output)
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=into,
                stderr=into,
                cwd=cwd,
                env=command.env,
                start_new_session=True,
                close_fds=False,  # the script inherits the lock that shows a restarted engine that it still lives
            )
        finally:
            os.close(into)
        try:
            last = _copy_output(process, output, write, command.longest_line)
            code = process.wait()
        except BaseException:
            _stop(process, output, write)
            raise
    return code, None if last is None else last.decode(command.encoding, "backslashreplace").rstrip()


def _copy_output(
    process: subprocess.Popen[bytes], output: int, write: Callable[[bytes], object], longest: int
) -> bytearray | None:
    """Read to the end, as Airflow does: background jobs and `>(...)` may still be at work when the script exits."""
    poller = select.poll()
    poller.register(output, select.POLLIN)
    line = bytearray()
    is_complete = False
    has_told = False
    while True:
        if not poller.poll(_TELL_AFTER * 1000):
            if not has_told and process.poll() is not None:
                has_told = True
                write(_STILL_WAITING)
            continue
        if not (chunk := os.read(output, _CHUNK)):
            return line if len(line) <= longest else None
        write(chunk)
        start = chunk.rfind(b"\n", 0, -1) + 1
        if start or is_complete:
            line.clear()
        if len(line) <= longest:
            line += chunk[start:]
        is_complete = chunk.endswith(b"\n")


def _stop(process: subprocess.Popen[bytes], output: int, write: Callable[[bytes], object]) -> None:
    """Give the script's traps their time, and log what they print.

    What escapes its process group is ended by the attempt's parent.
    """
    allowed = current_host().settings.killed_task_cleanup_time
    kill_at = time.monotonic() + max(allowed - _TIME_TO_REPORT, allowed / 2)
    poller = select.poll()
    poller.register(output, select.POLLIN)
    try:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)
            while time.monotonic() < kill_at:
                if poller.poll(_QUIET * 1000) and (chunk := os.read(output, _CHUNK)):
                    write(chunk)
                elif _has_group_ended(process):
                    break
                else:
                    time.sleep(_QUIET / 10)
    finally:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(1)


def _has_group_ended(process: subprocess.Popen[bytes]) -> bool:
    if process.poll() is None:
        return False
    with suppress(ChildProcessError):  # Its orphans may have become children of this process.
        while os.waitpid(-process.pid, os.WNOHANG)[0]:
            pass
    try:
        os.killpg(process.pid, 0)
    except OSError:
        return True
    return False
