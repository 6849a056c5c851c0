"""Checking a DAG folder with no home. Each file is loaded in a child process, as the daemon loads it."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from ...authoring.configuration import verify_settings
from ...dagfiles.load_queue import LoadQueue
from ...executors.process.frames import Source
from ...executors.process.launcher import Launcher
from ...loading.check import load_faults, need
from ...loading.dagbag import duplicate_dag
from ...loading.discovery import Finder
from ...model.clock import Clock
from ...model.errors import AirflowException
from ...model.findings import FileReport, Finding, Level
from ...model.masking import Masker
from ...model.settings import Settings


class _Desk:
    """Stands in for a home that has nothing, and notes what the file asks it for."""

    def __init__(self) -> None:
        self.report: FileReport | None = None
        self.masker = Masker()
        self.asked: list[tuple[str, str]] = []
        self._stored: dict[tuple[str, str], Any] = {}

    def answer(self, request: str, arguments: Sequence[Any]) -> Any:
        match request, *arguments:
            case "secret", kind, key:
                if (kind, key) not in self._stored:
                    self.asked.append((kind, key))
                return self._stored.get((kind, key))
            case "put_secret", kind, key, entry:
                self._stored[kind, key] = entry
                self.asked = [
                    each for each in self.asked if each != (kind, key)
                ]  # the file sees to it itself
            case "secret_keys", kind:
                return [key for (its_kind, key), entry in self._stored.items() if entry and its_kind == kind]
            case "mask", secrets:
                self.masker.add(secrets)
            case "surveyed", report:
                self.report = msgspec.convert(report, FileReport)
            case _:
                raise AirflowException("A check has no home, so it cannot answer this while a file loads.")
        return None

    def write(self, data: bytes | str) -> None:
        """What a file prints is no part of the report."""


async def check_folder(path: str, settings: Settings) -> dict[str, FileReport]:
    verify_settings(settings)
    folders = settings.import_folders(os.path.dirname(path) if os.path.isfile(path) else path)

    async def check(file: str) -> FileReport:
        desk = _Desk()
        error = (await queue.load(file, Source(file, folders), desk, "survey"))[0].error
        report = desk.report or FileReport([], load_faults(file, error or ""))
        asked = [found for kind, key in desk.asked for found in need(kind, key, None)]
        report.findings = _tidy([*report.findings, *asked], desk.masker)
        return report

    with open(os.devnull) as no_lock:
        launcher = Launcher(settings, no_lock.fileno(), Clock())
        queue = LoadQueue(launcher, settings, _Desk())
        try:
            launcher.parent()  # it starts while the folder is searched
            files = Finder(path, settings).find_all()
            reports = dict(zip(files, await asyncio.gather(*map(check, files)), strict=True))
        finally:
            await launcher.close()
    owners: dict[str, str] = {}
    for file, report in reports.items():
        for dag in report.dags:
            if (owner := owners.setdefault(dag.dag_id, file)) != file:
                report.findings[:0] = load_faults(file, duplicate_dag(dag.dag_id, file, owner))
    return reports


def _tidy(findings: list[Finding], masker: Masker) -> list[Finding]:
    """Each thing once, the gravest first."""
    kept: dict[tuple[str, str], Finding] = {}
    for found in sorted(findings, key=lambda found: list(Level).index(found.level)):
        masked = msgspec.structs.replace(
            found, name=masker.mask(found.name), message=masker.mask(found.message)
        )
        kept.setdefault((found.kind, found.message if found.kind == "load" else found.name), masked)
    return list(kept.values())
