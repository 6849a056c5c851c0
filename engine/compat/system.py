"""What `airflow.utils` offers for files, processes, logs and the machine."""

import bz2
import getpass
import gzip
import io
import logging
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..authoring.configuration import conf

IS_WINDOWS = False
_DECOMPRESSORS = {".gz": gzip.open, ".bz2": bz2.open}
_log = logging.getLogger("airflow.utils.process_utils")


def getuser() -> str:
    return getpass.getuser()


def is_tty() -> bool:
    return sys.stdout.isatty()


def getfqdn(name: str = "") -> str:
    """The canonical name of a host, or of this machine. `socket.getfqdn` may answer `localhost`."""
    name = name.strip() or socket.gethostname()
    with suppress(OSError):
        first, *_ = socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM, flags=socket.AI_CANONNAME)
        return first[3] or name
    return name


def get_host_ip_address() -> str:
    return socket.gethostbyname(getfqdn())


def get_hostname() -> str:
    return conf.getimport("core", "hostname_callable", fallback="airflow.utils.net.getfqdn")()


def mkdirs(path: str, mode: int) -> None:
    Path(path).mkdir(mode, parents=True, exist_ok=True)


def uncompress_file(input_file_name: str, file_extension: str, dest_dir: str) -> str:
    """Unpack a file into a new one in `dest_dir`, and return that one's path."""
    decompress = _DECOMPRESSORS.get(file_extension.lower())
    if decompress is None:
        raise NotImplementedError(f"uncompress_file takes .gz and .bz2 files, not {file_extension}.")
    with (
        decompress(input_file_name) as packed,
        tempfile.NamedTemporaryFile(dir=dest_dir, delete=False) as plain,
    ):
        shutil.copyfileobj(packed, plain)
    return plain.name


@contextmanager
def working_directory(cwd: str | None = None) -> Generator[str]:
    """The given folder, or else a temporary one."""
    if cwd is not None:
        yield cwd
        return
    with tempfile.TemporaryDirectory(prefix="airflowtmp") as folder:
        yield folder


def execute_in_subprocess(
    cmd: Sequence[str], cwd: str | None = None, env: Mapping[str, str] | None = None
) -> None:
    execute_in_subprocess_with_kwargs(cmd, cwd=cwd, env=env)


def execute_in_subprocess_with_kwargs(cmd: Sequence[str], **kwargs: Any) -> None:
    """Run a command, log its output as it comes, and raise if it fails."""
    _log.info("Running %s", shlex.join(map(os.fspath, cmd)))
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    with subprocess.Popen(cmd, **options | kwargs) as process:
        for line in process.stdout or ():
            _log.info("%s", line.rstrip())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, cmd)


def remove_escape_codes(text: str) -> str:
    """Take a terminal's colours and movements out of a text."""
    return re.sub(r"\x1b[@-_][0-?]*[ -/]*[@-~]", "", text)


class StreamLogWriter(io.TextIOBase):
    """A file that hands each finished line to a logger, as a target for `redirect_stdout`."""

    def __init__(self, logger: logging.Logger, level: int) -> None:
        self.logger = logger
        self.level = level
        self._pending = ""

    def write(self, message: str, /) -> int:
        self._pending += message
        if message.endswith("\n"):
            self.flush()
        return len(message)

    def flush(self) -> None:
        text = self._pending.rstrip()
        self._pending = ""
        if text:
            self.logger.log(self.level, remove_escape_codes(text))
