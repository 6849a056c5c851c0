"""Assets' watchers: triggers that run for as long as an unpaused DAG waits for one of their assets."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import count

from ..core.state import Dag
from ..execution.deferral import trigger_class
from ..execution.watching import run_watcher
from ..executors.base import Job
from ..executors.loop import LoopAttempt
from ..model.assets import Update, WatcherSpec
from ..model.engine_log import log_event
from ..model.errors import AirflowTaskTerminated, AirflowTaskTimeout, describe
from ..model.instants import SECOND
from ..model.records import Deferral, Order, Outcome, RunRow
from ..model.requests.attempts import ReportNoCode
from ..model.requests.base import handles
from ..model.requests.watchers import GetWatchedAssets, ReportWatcherEvent, ReportWatcherFailure
from ..model.requests.xcoms import GetState, SetState
from ..model.states import RunType
from ..model.timers import Timer
from ..store import writes
from ..store.state_store import ASSETS
from .catalog import Entry
from .dispatch import Dispatcher
from .load_handlers import LoadHandler

_Trigger = tuple[str, str]
"""A trigger's path and arguments. However many assets and files name it, it runs once."""
_NO_RUN = RunRow(ASSETS, "", "", RunType.MANUAL, None, None, None, 0, 0)
_SHORTEST_PAUSE = SECOND
_LONGEST_PAUSE = 300 * SECOND
_STOP_GRACE = 5.0
_MOST_SHARED_LOSSES = 2


class Watchers:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._declaring: set[str] = set()
        """The DAGs that name an asset which has watchers."""
        self._watchers: dict[_Trigger, _Watcher] = {}
        self._numbers = count(-1, -1)
        self._is_due = False
        self._is_closed = False

    def start(self) -> None:
        """From now on, run the watchers that the DAGs call for."""
        driver = self._dispatcher.driver
        driver.events.gates_set.subscribe(self._look_again)
        for dag in driver.core.dags.values():
            self._look_again(dag)

    def failures(self, dag: Dag) -> list[str]:
        """Say what is wrong with each failing watcher of the assets that a DAG waits for."""
        terms = _terms_awaited_by(dag)
        return [
            f"the watcher {watcher.name} has failed ({watcher.failure.rstrip('.')})"
            for watcher in self._watchers.values()
            if watcher.failure
            and not watcher.has_recovered
            and any(terms.intersection(asset.terms()) for asset in watcher.assets)
        ]

    async def stop(self) -> None:
        """Stop them all, and let them clean up and hand in an event that is on its way."""
        self._is_closed = True
        for watcher in self._watchers.values():
            watcher.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_GRACE):
                for watcher in list(self._watchers.values()):
                    await watcher.is_at_rest.wait()

    def _look_again(self, dag: Dag) -> None:
        if dag.spec.watchers:
            self._declaring.add(dag.spec.dag_id)
        if self._declaring and not self._is_due:
            self._is_due = True
            self._dispatcher.infra.work(self._bring_in_line())

    async def _bring_in_line(self) -> None:
        """Start the watchers that are wanted, and stop the others."""
        self._is_due = False
        if self._is_closed:
            return
        wanted = self._wanted()
        for trigger, watcher in list(self._watchers.items()):
            if trigger not in wanted:
                watcher.stop()
                if watcher.is_at_rest.is_set():
                    del self._watchers[trigger]
        for trigger, (entry, specs) in wanted.items():
            if trigger not in self._watchers:
                self._watchers[trigger] = _Watcher(self._dispatcher, next(self._numbers), trigger)
            self._watchers[trigger].keep_going(entry, specs)

    def _wanted(self) -> dict[_Trigger, tuple[Entry, list[WatcherSpec]]]:
        """Find the triggers that someone waits for, each with the DAG whose code runs it and its watchers."""
        entries = self._dispatcher.catalog.entries
        self._declaring = {
            name for name in self._declaring if name in entries and entries[name].dag.spec.watchers
        }
        declared: dict[_Trigger, tuple[Entry, list[WatcherSpec]]] = {}
        for entry in (entries[name] for name in sorted(self._declaring)):
            for spec in entry.watchers if entry.dag.loaded else ():
                declared.setdefault((spec.trigger, spec.arguments), (entry, []))[1].append(spec)
        consumers = (entry.dag for entry in entries.values() if entry.dag.loaded and entry.dag.enabled)
        awaited = {term for dag in consumers for term in _terms_awaited_by(dag)}
        return {
            trigger: (entry, specs)
            for trigger, (entry, specs) in declared.items()
            if any(awaited.intersection(spec.asset.terms()) for spec in specs)
        }


def _terms_awaited_by(dag: Dag) -> set[str]:
    condition = dag.spec.schedule.assets
    return set(condition.terms() if condition else ())


class _Watcher(LoadHandler):
    """Keeps one trigger going, and answers its requests. To an executor it looks like an attempt."""

    def __init__(self, dispatcher: Dispatcher, number: int, trigger: _Trigger) -> None:
        super().__init__(dispatcher.secrets, set())
        self.name = ""
        self.assets: list[Update] = []
        self.failure: str | None = None
        """Why it last ended, until it has worked again."""
        self.error: BaseException | None = None
        self.is_at_rest = asyncio.Event()
        self.is_at_rest.set()
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self._number = number
        self._path = trigger[0]
        self._order = Order(_NO_RUN, None, deferral=Deferral(*trigger, "", "{}", None))
        self._entry: Entry | None = None
        """The DAG whose code it runs with, for as long as it is wanted."""
        self._inputs: object = None
        self._job: Job | None = None
        self._timer: Timer | None = None
        self._started_at = 0
        self._pause = _SHORTEST_PAUSE
        self._has_fired = False
        self._lost_processes = 0

    @property
    def has_recovered(self) -> bool:
        """It has been running for so long that its last failure no longer counts."""
        return self._job is not None and self._driver.clock.steady() - self._started_at > _LONGEST_PAUSE

    def keep_going(self, entry: Entry, specs: list[WatcherSpec]) -> None:
        """Start it unless it is started, and again if its file or the modules which that imports have changed."""
        inputs = entry.file and entry.file.load and entry.file.load.inputs
        if self._entry is not None and inputs != self._inputs:
            self.stop()
        is_new = self._entry is None
        self._entry = entry
        self._inputs = inputs
        self.name = specs[0].name
        self.assets = list(
            {spec.asset.uri: Update(spec.asset.uri, spec.asset.name) for spec in specs}.values()
        )
        if is_new and self.is_at_rest.is_set():
            self._start()

    def stop(self) -> None:
        was_wanted = self._entry is not None
        self._entry = None
        self._pause = _SHORTEST_PAUSE
        self._driver.steady.timers.cancel(self._timer)
        if self._job is not None and was_wanted:
            self._job.interrupt(AirflowTaskTerminated("The watcher is no longer wanted."))
            self._dispatcher.infra.loop.call_later(_STOP_GRACE, self._kill_if_running, self._job)

    def _kill_if_running(self, job: Job) -> None:
        if self._job is job:
            with suppress(OSError):
                job.kill()

    def _start(self) -> None:
        self.is_at_rest.clear()
        self._has_fired = False
        self._started_at = self._driver.clock.steady()
        self._dispatcher.infra.work(self._launch())

    async def _launch(self) -> None:
        entry = self._entry
        try:
            if entry is not None:
                self._job = await self._new_job(entry)
        except (Exception, SystemExit) as error:
            self._fail(f"It cannot be started: {describe(error)}")
        if self._job is None:
            self.exited("")

    async def _new_job(self, entry: Entry) -> Job | None:
        """Start the trigger where those of the DAG's tasks run, unless it is stopped meanwhile."""
        triggers = self._dispatcher.triggers
        if entry.given is not None or entry.file is None:
            kind = await triggers.loader.call(partial(trigger_class, self._path, import_module))
            if self._entry is None:
                return None
            return LoopAttempt(self._dispatcher.infra, self, run_watcher, kind, self._order)
        is_alone = self._lost_processes >= _MOST_SHARED_LOSSES
        process = triggers.process_for(entry.file, self._path, is_alone)
        await process.is_ready.wait()
        if process.how_ended is not None:
            raise OSError(f"Its process {process.how_ended}.")
        job = None
        if self._entry is not None:
            job = process.run(
                self._number, self, self._order, lambda: self._lose(process.how_ended), lambda: None
            )
        if is_alone:
            process.retire()
        return job

    def _lose(self, how: str | None) -> None:
        if self._entry is not None:
            self._lost_processes += 1
            self._fail(f"Its process {how}.")
        self.exited("")

    def _fail(self, cause: str) -> None:
        """Log a failure, unless it is the same as the last."""
        cause = self.masker.mask(cause)
        self._has_fired = False
        if cause != self.failure:
            detail = f"{cause.rstrip('.')}. It is started again, after a pause that grows."
            log_event(logging.ERROR, "watcher_failed", watcher=self.name, detail=detail)
        self.failure = cause

    def exited(self, reason: str) -> None:
        """Start it again: a second after its last start if it had fired, and after a growing pause if not."""
        if self.has_recovered:
            self._pause = _SHORTEST_PAUSE
        self._job = None
        self.is_at_rest.set()
        if self._entry is None:
            return
        lasted = self._driver.clock.steady() - self._started_at
        if self._has_fired:
            pause = max(0, _SHORTEST_PAUSE - lasted)
        else:
            pause = self._pause
            self._pause = min(2 * pause, _LONGEST_PAUSE)
        self._timer = self._driver.steady.after(pause, self._start)

    @handles(ReportWatcherEvent)
    def _take_event(self, request: ReportWatcherEvent) -> asyncio.Future[None]:
        for asset in self.assets:
            self._driver.assets.add(Update(asset.uri, asset.name, request.extra))
        self.failure = None
        self._has_fired = True
        self._pause = _SHORTEST_PAUSE
        return self._driver.committed()

    @handles(ReportWatcherFailure)
    def _take_failure(self, request: ReportWatcherFailure) -> None:
        self._fail(request.cause)

    @handles(ReportNoCode)
    def _take_no_code(self, request: ReportNoCode) -> None:
        self._fail(request.reason)

    @handles(GetWatchedAssets)
    def _get_assets(self, request: GetWatchedAssets) -> list[tuple[str, str]]:
        return [(asset.name, asset.uri) for asset in self.assets]

    @handles(GetState)
    def _get_state(self, request: GetState) -> str | None:
        return self._driver.state_store.get(
            ASSETS, request.asset or "", request.key, self._driver.clock.wall()
        )

    @handles(SetState)
    def _set_state(self, request: SetState) -> asyncio.Future[None]:
        owner = request.asset or ""
        self._driver.write(writes.SaveState(ASSETS, owner, request.key, request.value, request.expires_at))
        return self._driver.committed()

    def write(self, data: bytes | str) -> None:
        text = data if isinstance(data, str) else data.decode(errors="backslashreplace")
        if text.strip():
            log_event(
                logging.DEBUG, "watcher_said", watcher=self.name, detail=self.masker.mask(text.rstrip())
            )

    def warn_of_blocked_loop(self, where: str, seconds: float) -> None:
        detail = (
            f"It has held up the other triggers for {seconds:.1f} s, at {where}. Await instead of blocking."
        )
        log_event(logging.WARNING, "watcher_blocks", watcher=self.name, detail=detail)

    def poke_began(self, seconds: float | None, cut: Callable[[BaseException], None]) -> None:
        """Do nothing: only a sensor pokes."""

    def poke_ended(self) -> None:
        """Do nothing: only a sensor pokes."""

    def is_overdue(self) -> bool:
        return False

    def timeout_error(self) -> BaseException:
        return AirflowTaskTimeout()

    def record_outcome(self, outcome: Outcome) -> None:
        """Do nothing: a watcher has events, and no outcome."""

    def fence_off(self, reason: str) -> None:
        """Do nothing: it is not started again until it has exited."""
