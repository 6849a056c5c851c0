"""The DAGs that this engine knows: their specs, pause flags and code."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from ..authoring.dag import DAG
from ..core.graphs import switch_version
from ..core.state import Dag, Graph
from ..dagfiles.file import DagFile
from ..dagfiles.shrinking import Loss, loss_between, time_to_believe
from ..model.assets import WatcherSpec
from ..model.engine_log import log_event
from ..model.files import signature
from ..model.instants import Micros
from ..model.records import Slot
from ..model.specs import DagSpec
from ..model.timers import Timer
from ..store import writes
from ..timetables.base import BuiltinTimetable
from .driver import Driver
from .record import VersionRecorder


@dataclass(eq=False)
class Plan:
    """Where a DAG's schedule stands."""

    cursor: tuple[Micros, Micros] | None
    """The data interval of the last scheduled run."""
    highest_date: Micros | None
    highest_id: str | None
    timetable: BuiltinTimetable | None = None
    slot: Slot | None = None
    run_id: str | None = None
    is_known: bool = False
    """`slot` is the timetable's answer for this cursor."""
    last_trigger: Micros = 0
    answered_at: Micros = 0
    question: object = None
    """Stands for the call of a user's timetable that is under way."""
    timer: Timer | None = None
    error: str | None = None

    def forget(self) -> None:
        """Have the timetable asked again, and ignore any answer that is on its way."""
        self.is_known = False
        self.question = None


@dataclass(eq=False)
class Doubt:
    """A DAG loads, but its runs wait in case a deploy is only half done."""

    loss: Loss | None
    """What the load has taken out of it. None if it has only just come back."""
    timer: asyncio.TimerHandle
    """Takes the load in, when the wait is over."""

    @property
    def seconds_left(self) -> float:
        return self.timer.when() - asyncio.get_running_loop().time()


class Code(NamedTuple):
    """One version of a DAG, and where its code is."""

    spec: DagSpec
    file: DagFile | None
    given: DAG | None


@dataclass(eq=False)
class Entry:
    """All that the engine knows of one DAG."""

    dag: Dag
    plan: Plan
    pause_choice: bool | None
    """None until the store has been told whether a new DAG starts paused."""
    file: DagFile | None = None
    """The file to load its code from."""
    given: DAG | None = None
    """The object that was handed to the engine, if one was."""
    awaiting_code: list[Callable[[], None]] = field(default_factory=list[Callable[[], None]])
    """Each starts callbacks that could not run while the file did not load."""
    watchers: tuple[WatcherSpec, ...] = ()
    """Those of its spec, with their arguments."""
    doubt: Doubt | None = None
    accepted_inputs: object = None
    """The files that were read by the load which gave its spec."""
    older: dict[int, Entry] = field(default_factory=dict[int, "Entry"])
    """For each lower `version=` that the engine was given, a copy of this entry that has that version's code."""

    @property
    def is_present(self) -> bool:
        """Its code is at hand, or will be in a moment."""
        return self.dag.loaded or self.doubt is not None

    @property
    def is_paused(self) -> bool:
        return self.pause_choice is not False


class Catalog:
    def __init__(self, driver: Driver, scheduling: bool, unpause: bool) -> None:
        """Without `scheduling`, as in a CLI call with no daemon, nothing starts or is recovered unasked."""
        self.entries: dict[str, Entry] = {}
        self._driver = driver
        self._core = driver.core
        self.scheduling = scheduling
        self._unpause = unpause
        self._versions = VersionRecorder(driver)
        self._doubted: set[Entry] = set()

    def find(self, dag_id: str) -> Entry | None:
        """Return a DAG's entry. The first call takes up its stored runs, under the spec that they last ran with."""
        if dag_id in self.entries:
            return self.entries[dag_id]
        driver = self._driver
        stored = driver.history.dag(dag_id)
        if stored is None:
            return None
        entry = self._add(stored.spec, stored.cursor, stored.is_paused)
        graph_at = cache(partial(self._stored_graph, entry.dag))
        for row in driver.history.active_runs(dag_id):
            run = self._core.restore_run(row, driver.history.tasks(row.key), graph_at(row.version))
            if self.scheduling:
                self._core.recover(run, driver.clock.wall())
        driver.wake()
        return entry

    def _stored_graph(self, dag: Dag, number: int | None) -> Graph:
        """Find the graph for the stored runs that were last on the version with this number."""
        spec = self._driver.versions.numbered(dag.spec.dag_id, number)
        if spec is None or spec.version == dag.spec.version:
            return dag
        return self._core.other_version(dag, spec)

    def stored_paths(self) -> dict[str, str]:
        return self._driver.history.dag_files()

    def file_of(self, dag_id: str) -> DagFile | None:
        entry = self.entries.get(dag_id)
        return entry and entry.file

    def has_doubts(self) -> bool:
        return bool(self._doubted)

    def drop_doubts(self) -> None:
        """Leave what is in doubt to the next engine, since this one is stopping."""
        for entry in list(self._doubted):
            self._end_doubt(entry)

    def newest_asset_event(self) -> int:
        return self._driver.assets.newest

    def offer(self, spec: DagSpec, file: DagFile, since: int | None) -> None:
        """Publish a DAG of the folder, unless it has lost tasks or dependencies too lately to be believed."""
        entry = self.find(spec.dag_id)
        if entry is not None and entry.dag.spec is not spec:
            loss = loss_between(entry.dag.spec, spec)
            seconds = self._time_to_doubt(entry, spec, file, loss) if loss else 0
            if seconds > 0:
                self._doubt(entry, loss, seconds, partial(self._accept, spec, file, since))
                return
        self._accept(spec, file, since)

    def put_off(self, dag_id: str, seconds: float, offer_again: Callable[[], None]) -> bool:
        """Keep a DAG's runs waiting a little longer, while files are being copied. False if it has none."""
        entry = self.entries.get(dag_id)
        if entry is None or not (entry.dag.running or entry.dag.queued):
            return False
        self._doubt(entry, None, seconds, offer_again)
        return True

    def publish(
        self,
        spec: DagSpec,
        file: DagFile | None,
        given: DAG | None = None,
        since: int | None = None,
        older: Sequence[Code] = (),
    ) -> None:
        """Take in a DAG that has loaded, for the first time or again.

        A new one hears of the asset events after `since`. `older` are the lower versions that are kept with it.
        """
        watchers = spec.watchers
        if watchers:
            spec = replace(spec, watchers=tuple(replace(each, arguments="") for each in watchers))
        spec = self._driver.known_secrets.without_secrets(spec)
        entry = self.find(spec.dag_id)
        old = entry and entry.dag.spec
        if entry is None:
            entry = self._add(spec, None, None)
        self._end_doubt(entry)
        is_first = entry.file is None and entry.given is None
        entry.file = file
        entry.given = given
        entry.watchers = watchers
        if entry.dag.spec.version != spec.version:
            switch_version(entry.dag, spec.version)
        entry.older = {code.spec.version: self._older_entry(entry, code) for code in older}
        load = file.load if file is not None and given is None else None
        loaded = signature(spec.fileloc) if load is None else load.inputs.get(spec.fileloc)
        self._versions.note(entry.dag, spec, loaded)
        if old is not spec and old != spec:
            self._core.set_spec(spec)
            if is_first or not _only_start_has_moved(old, spec):
                self._driver.write(writes.SaveSpec(spec))
        self._core.keep_versions(entry.dag, entry.older)
        if self._needs_new_plan(entry.plan, old, spec):
            entry.plan.timetable = None
            entry.plan.forget()
            self._driver.replan(entry.dag)
        if entry.pause_choice is None and self._starts_unpaused(spec):
            entry.pause_choice = False
            self._driver.write(writes.SavePaused(spec.dag_id, False))
        most_failures = spec.max_consecutive_failures
        if is_first or (old and old.max_consecutive_failures != most_failures):
            entry.dag.failures_in_a_row = self._driver.history.failures_in_a_row(spec.dag_id, most_failures)
        if self.scheduling and (is_first or (old and old.warnings != spec.warnings)):
            for warning in spec.warnings:
                log_event(logging.WARNING, "dag_warning", file=spec.fileloc, detail=warning)
        if self.scheduling and is_first and entry.is_paused:
            advice = f"start it with `tideloop dags unpause {spec.dag_id}`"
            log_event(logging.INFO, "dag_paused", dag=spec.dag_id, detail=advice)
        self._driver.assets.tune(spec, entry.is_paused, since)
        self._set_gates(entry, loaded=True)
        if is_first or old is not spec:
            self._driver.events.dag_loaded.publish(entry.dag)

    def _older_entry(self, entry: Entry, code: Code) -> Entry:
        spec = self._driver.known_secrets.without_secrets(code.spec)
        self._versions.note(self._core.other_version(entry.dag, spec), spec, signature(spec.fileloc))
        return Entry(entry.dag, entry.plan, entry.pause_choice, code.file, code.given)

    def withhold(self, dag_id: str) -> None:
        """Make a DAG's runs wait, because its file is missing, does not load or no longer has it.

        They wait for as long as that takes. Only a person gives them up.
        """
        is_new = dag_id not in self.entries
        if is_new and not (self.scheduling and self._driver.history.active_runs(dag_id)):
            return
        entry = self.find(dag_id)
        assert entry is not None
        runs = len(entry.dag.running) + len(entry.dag.queued)
        if self.scheduling and runs and (is_new or entry.is_present):
            detail = f"{runs} of its runs wait until {entry.dag.spec.fileloc} gives it again"
            log_event(logging.WARNING, "dag_missing", dag=dag_id, detail=detail)
        self._end_doubt(entry)
        entry.older = {}
        self._core.keep_versions(entry.dag, ())
        self._set_gates(entry, loaded=False)

    def reset(self, entry: Entry, stays_paused: bool) -> None:
        """Forget a paused DAG whose runs have been deleted. One whose code is still here stays, as if new.

        Unless it `stays_paused`, it starts as a new DAG would when it is next published.
        """
        spec = entry.dag.spec
        self._driver.wall.timers.cancel(entry.plan.timer)
        self._driver.write(writes.DeleteDag(spec.dag_id))
        self._driver.assets.forget(spec.dag_id)
        entry.plan = Plan(None, None, None)
        entry.dag.failures_in_a_row = 0
        has_code = entry.given is not None or os.path.exists(spec.fileloc)
        self._versions.start_afresh(entry.dag, has_code)
        if has_code and stays_paused:
            self._driver.write(writes.SaveSpec(spec), writes.SavePaused(spec.dag_id, True))
        elif has_code:
            entry.pause_choice = None
            self._driver.write(writes.SaveSpec(spec))
        else:
            self._end_doubt(entry)
            del self.entries[spec.dag_id]
            del self._core.dags[spec.dag_id]

    def set_paused(self, entry: Entry, is_paused: bool) -> None:
        """Pause or unpause a DAG, and its sub-DAGs with it."""
        entry.pause_choice = is_paused
        entry.plan.forget()
        self._driver.write(writes.SavePaused(entry.dag.spec.dag_id, is_paused))
        self._driver.assets.tune(entry.dag.spec, is_paused)
        self._set_gates(entry, entry.dag.loaded)
        for child in filter(None, map(self.find, entry.dag.spec.subdags.values())):
            self.set_paused(child, is_paused)

    def _accept(self, spec: DagSpec, file: DagFile, since: int | None) -> None:
        self.publish(spec, file, since=since)
        self.entries[spec.dag_id].accepted_inputs = file.load and file.load.inputs

    def _time_to_doubt(self, entry: Entry, spec: DagSpec, file: DagFile, loss: Loss) -> float:
        """Return how many seconds must still pass before a loss is believed."""
        load = file.load
        has_runs = bool(entry.dag.running or entry.dag.queued)
        if load is None or not (self.scheduling or has_runs):
            return 0
        if entry.doubt is not None and entry.doubt.loss == loss:
            return entry.doubt.seconds_left
        if load.inputs == entry.accepted_inputs and not load.asked_network:
            return 0  # No deploy did this, but a Variable or the date.
        schedule = entry.dag.spec.schedule
        is_scheduled = not entry.is_paused and (schedule.is_periodic or schedule.assets is not None)
        grace = self._driver.settings.deploy_grace
        return time_to_believe(entry.dag.spec, spec, load, grace, has_runs or is_scheduled)

    def _doubt(self, entry: Entry, loss: Loss | None, seconds: float, accept: Callable[[], None]) -> None:
        if self.scheduling and loss and (entry.doubt is None or entry.doubt.loss != loss):
            detail = f"its file has lost {loss}; its runs wait {seconds:.0f} s in case that comes back"
            log_event(logging.INFO, "dag_held", dag=entry.dag.spec.dag_id, detail=detail)
        self._end_doubt(entry)
        entry.doubt = Doubt(loss, asyncio.get_running_loop().call_later(seconds, accept))
        self._doubted.add(entry)
        self._set_gates(entry, loaded=False)

    def _end_doubt(self, entry: Entry) -> None:
        if entry.doubt is not None:
            entry.doubt.timer.cancel()
            entry.doubt = None
            self._doubted.discard(entry)

    def _add(self, spec: DagSpec, cursor: tuple[Micros, Micros] | None, is_paused: bool | None) -> Entry:
        plan = Plan(cursor, *self._driver.history.highest(spec.dag_id))
        entry = Entry(self._core.set_spec(spec), plan, is_paused)
        self.entries[spec.dag_id] = entry
        return entry

    def _needs_new_plan(self, plan: Plan, old: DagSpec | None, spec: DagSpec) -> bool:
        if old is None or old.schedule != spec.schedule or old.dialect != spec.dialect:
            return True
        # A user's timetable may have been edited too. A run that is already due stands, whatever it says now.
        is_due = plan.slot is not None and plan.slot.run_after <= self._driver.clock.wall()
        return spec.schedule.timetable is None and plan.is_known and not is_due

    def _starts_unpaused(self, spec: DagSpec) -> bool:
        if spec.parent is not None or spec.paused_at_creation is False:
            return True
        return self._unpause and not spec.paused_at_creation

    def _set_gates(self, entry: Entry, loaded: bool) -> None:
        """Tell the core whether the DAG's code is at hand, and whether it may start runs."""
        self._core.set_gates(entry.dag, loaded=loaded, enabled=self.scheduling and not entry.is_paused)
        self._driver.events.gates_set.publish(entry.dag)
        if loaded:
            self._resume_callbacks(entry)
        self._driver.wake()

    def _resume_callbacks(self, entry: Entry) -> None:
        waiting = entry.awaiting_code
        entry.awaiting_code = []
        for go_on in waiting:
            go_on()
        self._driver.wake()


def _only_start_has_moved(old: DagSpec | None, spec: DagSpec) -> bool:
    """Recognise a start date of "now". It differs at every load, which is not worth a commit each second."""
    if old is None or not spec.moving_start:
        return False
    return replace(old, schedule=spec.schedule) == spec
