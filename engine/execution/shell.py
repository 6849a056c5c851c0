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

from ..model.records import Command
from . import scratch

_BASH = shutil.which("bash") or "bash"
_LONGEST_ARGUMENT = 30_000  # characters; Linux refuses an argument over 128 KB
_QUIET = 0.05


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
            _stop(process)
            raise
    return code, None if last is None else last.decode(command.encoding, "backslashreplace").rstrip()


def _copy_output(
    process: subprocess.Popen[bytes], output: int, write: Callable[[bytes], object], longest: int
) -> bytearray | None:
    poller = select.poll()
    poller.register(output, select.POLLIN)
    line = bytearray()
    is_complete = False
    leave_at = None
    while True:
        if poller.poll(_QUIET * 1000):
            if not (chunk := os.read(output, 1 << 16)):
                break
            write(chunk)
            start = chunk.rfind(b"\n", 0, -1) + 1
            if start or is_complete:
                line.clear()
            if len(line) <= longest:
                line += chunk[start:]
            is_complete = chunk.endswith(b"\n")
        elif leave_at is not None:
            break
        # A background job can hold the pipe open long after the script has ended.
        if leave_at is None and process.poll() is not None:
            leave_at = time.monotonic() + 1
        elif leave_at is not None and time.monotonic() > leave_at:
            break
    return line if len(line) <= longest else None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Give the script's traps a moment. What escapes its process group is ended by the attempt's parent."""
    for signum in (signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signum)
            process.wait(0.25)
