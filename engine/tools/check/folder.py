"""Checking a DAG folder without changing the home. Each file is loaded in a child process, as the daemon loads it."""

import asyncio
import os
from collections.abc import Callable, Iterator

import msgspec

from ...authoring.configuration import verify_settings
from ...authoring.secret_search import SecretsBackendError
from ...dagfiles.load_queue import LoadQueue
from ...executors.process.advice import preload_advice
from ...executors.process.launcher import Launcher
from ...executors.process.loads import CheckFile, Source
from ...imports.packages import package_of, provider_of
from ...imports.provider_modules import is_installed, is_provider_module, not_installed
from ...loading.check import POOL, load_faults, need
from ...loading.dagbag import duplicate_dag
from ...loading.discovery import Finder, misnamed
from ...loading.late_imports import NOTABLE
from ...model.clock import Clock
from ...model.errors import TideloopError, storable
from ...model.findings import FileReport, Finding, Level
from ...model.masking import Masker
from ...model.requests.base import handles
from ...model.requests.inspecting import ReportFindings
from ...model.settings import Settings
from ...store.snapshot import take_snapshot
from ..home_copy import HomeCopy
from .project import Project

SETTING = "setting"
_MOST_TIMED = 10


class _CheckHandler(HomeCopy):
    report: FileReport | None = None

    @handles(ReportFindings)
    def _report_findings(self, request: ReportFindings) -> None:
        self.report = request.report


async def check_folder(
    path: str, settings: Settings, advise: Callable[[str], None] | None = None
) -> dict[str, FileReport]:
    """Report on each file. `advise` is told which modules are worth listing in `preload_modules`, if any are."""
    importers: dict[str, list[Source]] = {}
    folders = settings.import_folders(os.path.dirname(path) if os.path.isfile(path) else path)
    project = Project(folders[0])
    home = take_snapshot(settings.store_file, settings.key_file)
    at_home = {*home.secrets, *((POOL, name) for name in home.pools)}

    async def check(file: str) -> FileReport:
        if storable(file) != file:
            return FileReport([], load_faults(storable(file), misnamed(storable(file))))
        handler = _CheckHandler(home)
        source = Source(file, folders)
        loaded, _ = await queue.load(file, CheckFile(source), handler)
        for module in loaded.late_imports:
            importers.setdefault(module, []).append(source)
        report = handler.report or FileReport([], load_faults(file, loaded.error or ""))
        asked = [found for kind, key in handler.lacking for found in need(kind, key, None)]
        findings = [
            project.explain(found)
            for found in (*report.findings, *asked)
            if found.level is not Level.NEED or (found.kind, found.name) not in at_home
        ]
        report.findings = _tidy(findings, handler.masker)
        return report

    launcher = Launcher(settings, Clock(), has_home=False)
    queue = LoadQueue(launcher, settings, _CheckHandler(home))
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
    if reports and (faults := list(_faults_of_settings(settings))):
        reports[settings.airflow_config_file] = FileReport([], faults)
    return reports


def _faults_of_settings(settings: Settings) -> Iterator[Finding]:
    """Find the secrets backends whose providers are missing, and the options that `serve` would refuse."""
    backends = filter(
        is_provider_module, (settings.airflow.backend or "", settings.airflow.secrets_backend or "")
    )
    missing = {name: provider_of(name) for name in backends if not is_installed(provider_of(name))}
    for name, provider in missing.items():
        yield Finding(Level.FAULT, "provider", name, not_installed(provider), package=package_of(provider))
    try:
        verify_settings(settings)
    except TideloopError as error:
        if not (missing and isinstance(error, SecretsBackendError)):
            yield Finding(Level.FAULT, SETTING, os.path.basename(settings.airflow_config_file), str(error))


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
