"""The DAGs that this engine knows: their specs, pause flags and code."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from ..authoring.dag import DAG
from ..core.state import Dag
from ..dagfiles.file import DagFile
from ..model.engine_log import note
from ..model.instants import Micros
from ..model.records import Slot
from ..model.specs import DagSpec
from ..model.timers import Timer
from ..store.writes import delete_dag, save_paused, save_spec
from ..timetables import BuiltinTimetable
from .driver import Driver


@dataclass(eq=False)
class Plan:
    """Where a DAG's schedule stands."""

    cursor: tuple[Micros, Micros] | None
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
        self.is_known, self.question = False, None


@dataclass(eq=False)
class Entry:
    dag: Dag
    plan: Plan
    pause_choice: bool | None
    """None until the store has been told whether a new DAG starts paused."""
    file: DagFile | None = None
    """The file to load its code from."""
    given: DAG | None = None
    """The object that was handed to the engine, if one was."""
    awaiting_code: list[Callable[[], None]] = field(default_factory=list[Callable[[], None]])

    @property
    def is_paused(self) -> bool:
        return self.pause_choice is not False


class Catalog:
    def __init__(self, driver: Driver, scheduling: bool, unpause: bool) -> None:
        """Without `scheduling`, as in a CLI call with no daemon, nothing starts or is recovered unasked."""
        self.entries: dict[str, Entry] = {}
        self._driver, self._core = driver, driver.core
        self.scheduling, self._unpause = scheduling, unpause
        self.on_published: Callable[[Dag], None] = lambda _: None

    def find(self, dag_id: str) -> Entry | None:
        """A DAG's entry. The first call takes up its stored runs, under the spec that they last ran with."""
        driver = self._driver
        if (entry := self.entries.get(dag_id)) is not None or (stored := driver.history.dag(dag_id)) is None:
            return entry
        entry = self._add(stored.spec, stored.cursor, stored.is_paused)
        for row in driver.history.active_runs(dag_id):
            run = self._core.restore_run(row, driver.history.tasks(row.key))
            if self.scheduling:
                self._core.recover(run, driver.clock.wall())
        driver.wake()
        return entry

    def publish(
        self, spec: DagSpec, file: DagFile | None, given: DAG | None = None, since: int | None = None
    ) -> None:
        """The DAG has loaded, for the first time or again. A new one hears of the asset events after `since`."""
        driver = self._driver
        entry = self.find(spec.dag_id)
        old = entry and entry.dag.spec
        entry = entry or self._add(spec, None, None)
        is_first = entry.file is None and entry.given is None
        entry.file, entry.given = file, given
        if old is not spec and old != spec:
            self._core.set_spec(spec)
            # A start date of "now" differs at every load, which is not worth a commit each second.
            if is_first or not (
                old and spec.moving_start and msgspec.structs.replace(old, schedule=spec.schedule) == spec
            ):
                driver.write(save_spec(spec))
        # A user's timetable may have been edited too. A run that is already due stands, whatever it says now.
        due = entry.plan.slot and entry.plan.slot.run_after <= driver.clock.wall()
        ask_again = spec.schedule.timetable is None and entry.plan.is_known and not due
        if old is None or (old.schedule, old.dialect) != (spec.schedule, spec.dialect) or ask_again:
            entry.plan.timetable = None
            entry.plan.forget()
            self._core.roomy[entry.dag] = None
        if entry.pause_choice is None and (paused := self._initially_paused(spec)) is not None:
            entry.pause_choice = paused
            driver.write(save_paused(spec.dag_id, paused))
        if is_first or (old and old.max_consecutive_failures != spec.max_consecutive_failures):
            entry.dag.failures_in_a_row = driver.history.failures_in_a_row(
                spec.dag_id, spec.max_consecutive_failures
            )
        if self.scheduling and (is_first or (old and old.warnings != spec.warnings)):
            for warning in spec.warnings:
                note(logging.WARNING, "dag_warning", file=spec.fileloc, detail=warning)
            if is_first and entry.is_paused:
                note(
                    logging.INFO,
                    "dag_paused",
                    dag=spec.dag_id,
                    detail=f"start it with `tideloop dags unpause {spec.dag_id}`",
                )
        driver.assets.tune(spec, entry.is_paused, since)
        self._set_gates(entry, loaded=True)
        if is_first or old is not spec:
            self.on_published(entry.dag)

    def withhold(self, entry: Entry) -> None:
        """Its file does not load, or no longer has it. Its runs wait."""
        self._set_gates(entry, loaded=False)

    def retire(self, entry: Entry) -> None:
        """It is gone for good. What its runs had left to do is removed; its history stays."""
        self._core.set_spec(msgspec.structs.replace(entry.dag.spec, tasks=(), callbacks=()))
        entry.file = entry.given = None
        self._release(entry)

    def reset(self, entry: Entry) -> None:
        """Forget a paused DAG whose runs have been deleted. One whose code is still here stays, as if new."""
        spec = entry.dag.spec
        self._driver.wall.timers.cancel(entry.plan.timer)
        self._driver.write(*delete_dag(spec.dag_id))
        self._driver.assets.forget(spec.dag_id)
        entry.plan, entry.dag.failures_in_a_row = Plan(None, None, None), 0
        if entry.given is not None or os.path.exists(spec.fileloc):
            self._driver.write(save_spec(spec), save_paused(spec.dag_id, True))
        else:
            del self.entries[spec.dag_id], self._core.dags[spec.dag_id]

    def set_paused(self, entry: Entry, is_paused: bool) -> None:
        entry.pause_choice = is_paused
        entry.plan.forget()
        self._driver.write(save_paused(entry.dag.spec.dag_id, is_paused))
        self._driver.assets.tune(entry.dag.spec, is_paused)
        self._set_gates(entry, entry.dag.loaded)
        for child in filter(None, map(self.find, entry.dag.spec.subdags.values())):
            self.set_paused(child, is_paused)

    def _add(self, spec: DagSpec, cursor: tuple[Micros, Micros] | None, is_paused: bool | None) -> Entry:
        plan = Plan(cursor, *self._driver.history.highest(spec.dag_id))
        entry = self.entries[spec.dag_id] = Entry(self._core.set_spec(spec), plan, is_paused)
        return entry

    def _initially_paused(self, spec: DagSpec) -> bool | None:
        if (
            spec.parent is not None
            or spec.paused_at_creation is False
            or (self._unpause and not spec.paused_at_creation)
        ):
            return False
        return None

    def _set_gates(self, entry: Entry, loaded: bool) -> None:
        self._core.set_gates(entry.dag, loaded=loaded, enabled=self.scheduling and not entry.is_paused)
        if loaded:
            self._release(entry)
        self._driver.wake()

    def _release(self, entry: Entry) -> None:
        waiting, entry.awaiting_code = entry.awaiting_code, []
        for go_on in waiting:
            go_on()
        self._driver.wake()
