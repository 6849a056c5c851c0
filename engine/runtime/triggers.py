"""Running the triggers of deferred tasks.

Tideloop's own run on the engine's loop, as do those of DAG objects. All others share one child process.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from ..dagfiles.file import DagFile, Load
from ..dagfiles.loader import Loader
from ..execution.deferral import failed_trigger, run_trigger, trigger_class
from ..executors.loop import LoopAttempt
from ..executors.process.loads import RunTriggers
from ..executors.process.triggers import TriggerProcess
from ..loading.archives import is_archive
from ..loading.importer import is_dag_module
from ..model.errors import describe
from ..model.records import Deferral
from .attempt import Attempt
from .catalog import Entry
from .executors import BaseExecutor, Delay, LaunchFailed, LaunchWithdrawn, TryAgain
from .poking import Patience

_MOST_SHARED_LOSSES = 2
"""A trigger that has lost the shared process this often gets one to itself. If that ends too, it is to blame."""


class TriggerExecutor(BaseExecutor):
    def __init__(self, loader: Loader, patience: Patience, launch: Callable[[Attempt], None]) -> None:
        self.loader = loader
        self._patience = patience
        self._launch = launch
        self._processes: dict[DagFile | None, tuple[TriggerProcess, object]] = {}
        """The shared one, and one for each DAG file that defines triggers itself. Each has what its file read."""

    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay:
        deferral = attempt.order.deferral
        assert deferral is not None
        if entry.given is not None or entry.file is None or deferral.trigger.startswith("tideloop."):
            return self._run_here(attempt, deferral)
        return self._run_in_process(attempt, deferral, entry.file)

    async def _run_here(self, attempt: Attempt, deferral: Deferral) -> None:
        try:
            kind = await self.loader.call(partial(trigger_class, deferral.trigger, import_module))
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            _fail(attempt, deferral, f"It cannot be imported: {describe(error)}")
            return
        if attempt.is_stopped:
            raise LaunchWithdrawn
        if not kind.run.__module__.startswith("tideloop."):
            self._patience.begin(attempt)
        attempt.job = LoopAttempt(self.loader.infra, attempt, run_trigger, kind, attempt.order)
        attempt.mark_started()

    async def _run_in_process(self, attempt: Attempt, deferral: Deferral, file: DagFile) -> TryAgain | None:
        if not file.check_inputs():
            await file.refresh()
            return TryAgain()
        is_alone = attempt.lost_processes >= _MOST_SHARED_LOSSES
        try:
            process = self.process_for(file, deferral.trigger, is_alone)
        except OSError as error:
            raise LaunchFailed(f"The trigger's process could not be started. {describe(error)}") from error
        await process.is_ready.wait()
        if attempt.is_stopped:
            raise LaunchWithdrawn
        on_lost = partial(self._take_loss, attempt, deferral, process)
        if process.how_ended is not None:
            on_lost()
            return None
        on_begun = partial(self._patience.begin, attempt)
        attempt.job = process.run(attempt.number, attempt, attempt.order, on_lost, on_begun)
        if is_alone:
            process.retire()
        attempt.mark_started()
        return None

    def process_for(self, file: DagFile, trigger: str, is_alone: bool) -> TriggerProcess:
        """Find or start the process for a trigger of this file.

        A DAG file may do anything as it loads, so one that has to be loaded gets a process of its own.
        """
        is_in_file = is_dag_module(trigger) or is_archive(file.source.path)
        key = file if is_in_file else None
        version = file.load.inputs if is_in_file and file.load else file.source.folders
        if not is_alone and key in self._processes:
            process, its_version = self._processes[key]
            if process.is_usable and its_version == version:
                return process
            process.retire()
        launcher = self.loader.infra.launcher.parent()
        process = TriggerProcess(
            launcher, self.loader.new_handler(set()), RunTriggers(file.source, is_in_file)
        )
        if not is_alone:
            self._processes[key] = process, version
        return process

    def _take_loss(self, attempt: Attempt, deferral: Deferral, process: TriggerProcess) -> None:
        """Start a trigger again whose process has ended, since another trigger may have caused that."""
        attempt.lost_processes += 1
        if attempt.is_stopped:
            attempt.exited("")
        elif attempt.lost_processes > _MOST_SHARED_LOSSES:
            _fail(attempt, deferral, f"Its process {process.how_ended}.")
        else:
            attempt.forget_start()
            self._launch(attempt)


def _fail(attempt: Attempt, deferral: Deferral, cause: str) -> None:
    attempt.record_outcome(failed_trigger(deferral, cause))
    attempt.exited("")
