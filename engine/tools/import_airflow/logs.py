"""Copying the logs of Airflow's tries from its log folder."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from ...model.imported_history import Verdict
from ...model.instants import to_datetime
from ...model.logs import LogKey
from ...model.masking import Masker
from ...model.records import RunRow, TaskRow
from ...model.settings import Settings
from ...store.log_writer import LogWriter
from ...store.logs import Logs

_TEMPLATE_OF_2_2 = "{{ ti.dag_id }}/{{ ti.task_id }}/{{ ts }}/{{ try_number }}.log"
_PIECE = 1 << 20


class LogCopier:
    def __init__(self, folder: str, settings: Settings, dry_run: bool) -> None:
        self._folder = Path(folder).resolve()
        self._logs = Logs(settings.home)
        self._limit = settings.max_log_bytes
        self._dry_run = dry_run
        self._masker = Masker()  # Airflow has masked them.

    def copy(self, template: str | None, run: RunRow, task: TaskRow) -> Iterator[Verdict]:
        """Copy the log of each of a task's tries that has one. `run` has its key in this home."""
        for number in range(1, task.try_number + 1):
            source = self._find(template or _TEMPLATE_OF_2_2, run, task, number)
            if source is None:
                continue
            target = self._logs.path(LogKey(run.key, task.name, number))
            if os.path.exists(target):
                yield Verdict.UNCHANGED
                continue
            if not self._dry_run:
                self._write(source, target)
            yield Verdict.ADDED

    def _find(self, template: str, run: RunRow, task: TaskRow, try_number: int) -> Path | None:
        ti = {
            "dag_id": run.dag_id,
            "run_id": run.run_id,
            "task_id": task.task_id,
            "map_index": task.map_index,
        }
        ti["try_number"] = try_number
        date = to_datetime(run.date)
        try:
            name = _compiled(template).render(
                ti=ti, ts=date.isoformat(), ds=date.date(), try_number=try_number
            )
        except TemplateError:
            return None
        if not os.path.isfile(given := os.path.join(self._folder, name)):
            return None
        path = Path(given).resolve()
        return path if path.is_relative_to(self._folder) else None

    def _write(self, source: Path, target: str) -> None:
        """Write a try's log and then its triggers', under a name that counts only once all is there."""
        draft = f"{target}.partial"
        Path(draft).unlink(missing_ok=True)
        writer = LogWriter(draft, self._limit, self._masker, None)
        for path in (source, *sorted(source.parent.glob(f"{glob.escape(source.name)}.trigger.*.log"))):
            with path.open("rb") as file:
                while lines := file.readlines(_PIECE):
                    writer.write(b"".join(map(_as_text, lines)))
        writer.close()
        with suppress(FileNotFoundError):  # An empty log needs no file.
            os.replace(draft, target)


@cache
def _compiled(template: str) -> Template:
    return SandboxedEnvironment().from_string(template)


class _Frame(msgspec.Struct):
    filename: str
    lineno: int
    name: str


class _Error(msgspec.Struct):
    exc_type: str
    exc_value: str
    frames: list[_Frame] = []


class _Record(msgspec.Struct):
    """A line of Airflow 3's logs, which are JSON."""

    timestamp: str
    event: Any
    level: str = "info"
    error_detail: list[_Error] = []


def _as_text(line: bytes) -> bytes:
    if not line.startswith(b"{"):
        return line
    try:
        record = msgspec.json.decode(line, type=_Record)
    except msgspec.MsgspecError:
        return line
    lines = [f"[{record.timestamp}] {record.level.upper()} - {record.event}"]
    for error in reversed(record.error_detail):
        lines.append("Traceback (most recent call last):")
        lines += [
            f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}' for frame in error.frames
        ]
        lines.append(f"{error.exc_type}: {error.exc_value}")
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")
