"""Assets: recording their updates, and knowing which DAGs have heard enough of them for a run.

An event is stored with the success that caused it. Each DAG keeps a cursor into the events, so one that is
not loaded when an event comes, or an engine that dies before the run is made, misses nothing.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..model.assets import EventRow, Listener, Term, Update
from ..model.instants import Micros
from ..model.records import RunRow, TaskRow
from ..model.specs import DagSpec
from ..store.assets import AssetEvents, save_cause, save_listener

if TYPE_CHECKING:
    from .driver import Driver


class Assets:
    def __init__(self, driver: Driver, events: AssetEvents) -> None:
        self._driver, self.events = driver, events
        self.newest = self._last_key = events.newest()
        """The key of the last event that is committed."""
        self._unsent: list[EventRow] = []
        self._listeners = events.listeners()
        self._audience: dict[Term, set[str]] = {}

    def add(self, update: Update, run: RunRow | None = None, task: TaskRow | None = None) -> EventRow:
        self._last_key += 1
        row = EventRow(
            self._last_key, self._driver.clock.wall(), update.uri, update.name, update.extra, update.terms()
        )
        if run is not None and task is not None:
            row.dag_id, row.run_id, row.task_id, row.map_index = (
                run.dag_id,
                run.run_id,
                task.task_id,
                task.map_index,
            )
            row.interval_start, row.interval_end = run.interval_start, run.interval_end
        self._unsent.append(row)
        self._driver.wake()
        return row

    def pending(self) -> list[EventRow]:
        rows, self._unsent = self._unsent, []
        return rows

    def committed(self, rows: list[EventRow]) -> None:
        core, self.newest = self._driver.core, rows[-1].key
        for term in {term for row in rows for term in row.terms}:
            core.roomy |= {
                core.dags[name]: None for name in self._audience.get(term, ()) if name in core.dags
            }

    def tune(self, spec: DagSpec, is_paused: bool, since: int | None = None) -> None:
        """Have a DAG listen for what its schedule now names. As in Airflow, a paused DAG hears nothing."""
        listener, condition = self._listeners.get(spec.dag_id), spec.schedule.assets
        terms = [] if is_paused or condition is None else sorted(set(condition.terms()))
        for term in terms:
            self._audience.setdefault(term, set()).add(spec.dag_id)
        if terms == (listener.terms if listener else []):
            return
        since = self.newest if since is None or listener else since
        kept = self.heard(spec.dag_id).intersection(condition.terms() if condition else ())
        self._save(
            spec.dag_id, Listener(listener.consumed if listener else since, since, terms, sorted(kept))
        )

    def heard(self, dag_id: str) -> set[Term]:
        listener = self._listeners.get(dag_id)
        return {*listener.kept, *self.events.heard(listener.terms, listener.since)} if listener else set()

    def consume(self, dag_id: str, run: int) -> tuple[Micros | None, Micros | None, Micros | None]:
        """Give a new run all that its DAG has heard, and return those events' `extent`."""
        listener = self._listeners[dag_id]
        self._driver.write(save_cause(run, listener.terms, listener.consumed, self.newest))
        self._save(dag_id, Listener(self.newest, self.newest, listener.terms))
        return self.events.extent(listener.terms, listener.consumed)

    def forget(self, dag_id: str) -> None:
        self._listeners.pop(dag_id, None)

    def _save(self, dag_id: str, listener: Listener) -> None:
        self._listeners[dag_id] = listener
        self._driver.write(save_listener(dag_id, listener))
