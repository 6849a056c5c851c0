"""Running the triggers of deferred tasks, on the engine's loop."""

import sys
from importlib import import_module

from ..authoring.triggers import BaseTrigger
from ..dagfiles.file import Load
from ..dagfiles.loader import Loader
from ..execution.deferral import failed_trigger, run_trigger
from ..executors.loop import LoopAttempt
from ..loading.importer import is_dag_module
from ..model.errors import TaskDeferralError, describe
from .attempt import Attempt
from .catalog import Entry
from .driver import Driver
from .executors import BaseExecutor, Delay, LaunchWithdrawn


class TriggerExecutor(BaseExecutor):
    """Imports a deferred task's trigger on a thread, and then runs it on the loop."""

    def __init__(self, loader: Loader, driver: Driver, idle: set[Attempt]) -> None:
        self._loader = loader
        self._driver = driver
        self._idle = idle

    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay:
        return self._import_and_run(attempt, entry)

    async def _import_and_run(self, attempt: Attempt, entry: Entry) -> None:
        deferral = attempt.order.deferral
        assert deferral is not None
        try:
            kind = _as_trigger(await self._import(entry, deferral.trigger), deferral.trigger)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            attempt.record_outcome(failed_trigger(deferral, f"It cannot be imported: {describe(error)}"))
            attempt.exited("")
            return
        if attempt.is_stopped:
            raise LaunchWithdrawn
        if not kind.run.__module__.startswith("tideloop."):
            attempt.is_opaque = True
            self._idle.add(attempt)
            self._driver.wake()  # The engine may be settled now.
        attempt.job = LoopAttempt(self._loader.infra, attempt, run_trigger, kind, attempt.order)
        attempt.mark_started()

    async def _import(self, entry: Entry, path: str) -> object:
        """Return what a dotted path names. It is imported once for each load of the DAG's file."""
        module, _, name = path.rpartition(".")
        file = entry.file if entry.given is None else None
        known: dict[str, object] = {}
        if file is not None and file.load is not None and file.check_inputs():
            known = file.load.triggers
        if path in known:
            return known[path]
        if file is not None and is_dag_module(module):
            await file.refresh(local=True)
            known[path] = getattr(sys.modules[module], name)
            return known[path]
        load = import_module if file is None else self._loader.importer(file.source.folders).import_afresh
        async with self._loader.import_turn():
            if path not in known:  # Many tasks defer at once, and the first has done the work.
                known[path] = getattr(await self._loader.call(lambda: load(module)), name)
        return known[path]


def _as_trigger(kind: object, path: str) -> type[BaseTrigger]:
    if not (isinstance(kind, type) and issubclass(kind, BaseTrigger)):
        raise TaskDeferralError(f"{path} is not a subclass of BaseTrigger. Check what serialize() returns.")
    return kind
