"""Assets: recording their updates, and knowing which DAGs have heard enough of them for a run.

An event is stored with the success that caused it. Each DAG keeps a cursor into the events, so one that is
not loaded when an event comes, or an engine that dies before the run is made, misses nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..model.assets import EventRow, Listener, Term, Update
from ..model.instants import Micros
from ..model.records import RunRow, TaskRow
from ..model.specs import DagSpec
from ..store import writes
from ..store.assets import AssetEvents

if TYPE_CHECKING:
    from .driver import Driver


class Assets:
    def __init__(self, driver: Driver, events: AssetEvents) -> None:
        self._driver = driver
        self.events = events
        self.newest = events.newest()
        """The key of the last event that is committed."""
        self._last_key = self.newest
        self._unsent: list[EventRow] = []
        self._listeners = events.listeners()
        self._audience: dict[Term, set[str]] = {}

    def add(self, update: Update, run: RunRow | None = None, task: TaskRow | None = None) -> EventRow:
        """Record an update of an asset, with the task that made it, in the next commit."""
        self._last_key += 1
        row = EventRow(
            self._last_key, self._driver.clock.wall(), update.uri, update.name, update.extra, update.terms()
        )
        if run is not None and task is not None:
            self._driver.known_secrets.keep_with_run(run.key, [update.extra])
            row.dag_id = run.dag_id
            row.run_id = run.run_id
            row.task_id = task.task_id
            row.map_index = task.map_index
            row.interval_start = run.interval_start
            row.interval_end = run.interval_end
        self._unsent.append(row)
        self._driver.wake()
        return row

    def add_past(self, rows: list[EventRow]) -> None:
        """Record what another scheduler has dealt with, so that no DAG hears of it. All else must be committed."""
        for row in rows:
            self._last_key += 1
            row.key = self._last_key
        self._unsent += rows
        for dag_id, listener in list(self._listeners.items()):
            heard = sorted(self.heard(dag_id))
            consumed = listener.consumed if heard else self._last_key
            self._save(dag_id, Listener(consumed, self._last_key, listener.terms, heard))
        self._driver.wake()

    def set_heard(self, dag_id: str, terms: list[Term], since: Micros) -> None:
        """Have a DAG stand as if it had heard of these assets, and no others, since its run at that time."""
        listener = self._listeners.get(dag_id)
        consumed = self.events.last_until(since) if terms else self.newest
        self._save(dag_id, Listener(consumed, self.newest, listener.terms if listener else [], terms))

    @property
    def is_committed(self) -> bool:
        return self.newest == self._last_key

    def pending(self) -> list[EventRow]:
        """Hand over the events for the next commit."""
        rows = self._unsent
        self._unsent = []
        return rows

    def committed(self, rows: Sequence[EventRow]) -> None:
        """Have the planner look at the DAGs that listen for these events, now that they are durable."""
        self.newest = rows[-1].key
        core = self._driver.core
        for term in {term for row in rows for term in row.terms}:
            for dag_id in self._audience.get(term, ()):
                if dag_id in core.dags:
                    core.check_room(core.dags[dag_id])

    def tune(self, spec: DagSpec, is_paused: bool, since: int | None = None) -> None:
        """Have a DAG listen for what its schedule now names. As in Airflow, a paused DAG hears nothing."""
        listener = self._listeners.get(spec.dag_id)
        condition = spec.schedule.assets
        terms = [] if is_paused or condition is None else sorted(set(condition.terms()))
        for term in terms:
            self._audience.setdefault(term, set()).add(spec.dag_id)
        if terms == (listener.terms if listener else []):
            return
        if since is None or listener:
            since = self.newest
        kept = self.heard(spec.dag_id).intersection(condition.terms() if condition else ())
        consumed = listener.consumed if listener else since
        self._save(spec.dag_id, Listener(consumed, since, terms, sorted(kept)))

    def heard(self, dag_id: str) -> set[Term]:
        """Return the assets that have been updated since the DAG's last asset-triggered run."""
        listener = self._listeners.get(dag_id)
        if not listener:
            return set()
        return {*listener.kept, *self.events.heard(listener.terms, listener.since)}

    def first_heard(self, dag_id: str) -> Iterator[tuple[Term, EventRow]]:
        """Give each of `heard` with the first of its events that counts."""
        for term in sorted(self.heard(dag_id)):
            listener = self._listeners[dag_id]
            if row := self.events.first(term, listener.consumed if term in listener.kept else listener.since):
                yield term, row

    def unhear(self, dag_id: str, term: Term) -> None:
        """Have a DAG wait again for an asset that it has heard of."""
        listener = self._listeners[dag_id]
        kept = sorted(self.heard(dag_id) - {term})
        self._save(dag_id, Listener(listener.consumed, self.newest, listener.terms, kept))

    def consume(self, dag_id: str, run: int) -> tuple[Micros | None, Micros | None, Micros | None]:
        """Give a new run all that its DAG has heard, and return those events' `extent`."""
        listener = self._listeners[dag_id]
        self._driver.write(writes.SaveCause(run, listener.terms, listener.consumed, self.newest))
        self._save(dag_id, Listener(self.newest, self.newest, listener.terms))
        return self.events.extent(listener.terms, listener.consumed)

    def forget(self, dag_id: str) -> None:
        self._listeners.pop(dag_id, None)

    def _save(self, dag_id: str, listener: Listener) -> None:
        self._listeners[dag_id] = listener
        self._driver.write(writes.SaveListener(dag_id, listener))
