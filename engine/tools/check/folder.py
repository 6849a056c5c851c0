"""Checking a DAG folder with no home. Each file is loaded in a child process, as the daemon loads it."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from ...authoring.configuration import verify_settings
from ...dagfiles.load_queue import LoadQueue
from ...executors.process.advice import preload_advice
from ...executors.process.launcher import Launcher
from ...executors.process.loads import CheckFile, Source
from ...loading.check import load_faults, need
from ...loading.dagbag import duplicate_dag
from ...loading.discovery import Finder, misnamed
from ...loading.late_imports import NOTABLE
from ...model.clock import Clock
from ...model.errors import AirflowException, storable
from ...model.findings import FileReport, Finding, Level
from ...model.masking import Masker
from ...model.requests.base import Request, handles
from ...model.requests.inspecting import ReportFindings
from ...model.requests.secrets import Entry, GetSecret, ListSecrets, MaskingHandler, PutSecret
from ...model.settings import Settings

_MOST_TIMED = 10


class _CheckHandler(MaskingHandler):
    """Stands in for a home that has nothing, and notes what the file asks it for."""

    def __init__(self) -> None:
        self.report: FileReport | None = None
        self.masker = Masker()
        self.asked: list[tuple[str, str]] = []
        self._stored: dict[tuple[str, str], Entry | None] = {}

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> Entry | None:
        name = (request.kind, request.key)
        if name not in self._stored:
            self.asked.append(name)
        return self._stored.get(name)

    @handles(PutSecret)
    def _put_secret(self, request: PutSecret) -> None:
        """Keep the secret. The file sets it itself, so the home need not have it."""
        name = (request.kind, request.key)
        self._stored[name] = request.entry
        self.asked = [each for each in self.asked if each != name]

    @handles(ListSecrets)
    def _list_secrets(self, request: ListSecrets) -> list[str]:
        return [key for (kind, key), entry in self._stored.items() if entry and kind == request.kind]

    @handles(ReportFindings)
    def _report_findings(self, request: ReportFindings) -> None:
        self.report = request.report

    def answer_other(self, request: Request[Any]) -> NoReturn:
        raise AirflowException("A check has no home, so it cannot answer this while a file loads.")

    def write(self, data: bytes | str) -> None:
        """What a file prints is no part of the report."""


async def check_folder(
    path: str, settings: Settings, advise: Callable[[str], None] | None = None
) -> dict[str, FileReport]:
    """Report on each file. `advise` is told which modules are worth listing in `preload_modules`, if any are."""
    importers: dict[str, list[Source]] = {}
    verify_settings(settings)
    folders = settings.import_folders(os.path.dirname(path) if os.path.isfile(path) else path)

    async def check(file: str) -> FileReport:
        if storable(file) != file:
            return FileReport([], load_faults(storable(file), misnamed(storable(file))))
        handler = _CheckHandler()
        source = Source(file, folders)
        loaded, _ = await queue.load(file, CheckFile(source), handler)
        for module in loaded.late_imports:
            importers.setdefault(module, []).append(source)
        report = handler.report or FileReport([], load_faults(file, loaded.error or ""))
        asked = [found for kind, key in handler.asked for found in need(kind, key, None)]
        report.findings = _tidy([*report.findings, *asked], handler.masker)
        return report

    launcher = Launcher(settings, Clock(), has_home=False)
    queue = LoadQueue(launcher, settings, _CheckHandler())
    try:
        launcher.parent()  # it starts while the folder is searched
        files = Finder(path, settings).find_all()
        reports = dict(zip(map(storable, files), await asyncio.gather(*map(check, files)), strict=True))
        if advise and (seconds := await _time_imports(queue, importers)):
            advise(
                preload_advice(
                    seconds, settings, "Each task that imports one of these spends this long on it"
                )
            )
    finally:
        await launcher.close()
    owners: dict[str, str] = {}
    for file, report in reports.items():
        for dag in report.dags:
            if (owner := owners.setdefault(dag.dag_id, file)) != file:
                report.findings[:0] = load_faults(file, duplicate_dag(dag.dag_id, file, owner))
    return reports


async def _time_imports(queue: LoadQueue, importers: dict[str, list[Source]]) -> dict[str, float]:
    """Time the libraries that the most files leave for their tasks to import, and return the slow ones."""
    modules = sorted(importers, key=lambda module: -len(importers[module]))[:_MOST_TIMED]
    seconds = {module: await queue.parents.time_import(importers[module][0], module) for module in modules}
    return {module: seconds[module] for module in modules if seconds[module] >= NOTABLE}


def _tidy(findings: list[Finding], masker: Masker) -> list[Finding]:
    """Each thing once, the gravest first."""
    kept: dict[tuple[str, str], Finding] = {}
    for found in sorted(findings, key=lambda found: list(Level).index(found.level)):
        masked = msgspec.structs.replace(
            found, name=masker.mask(found.name), message=masker.mask(found.message)
        )
        kept.setdefault((found.kind, found.message if found.kind == "load" else found.name), masked)
    return list(kept.values())
