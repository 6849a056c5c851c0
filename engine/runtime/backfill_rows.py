"""The stored rows of backfills, whose counts change in the same commit as the runs that they count."""

from itertools import count

from ..core.changes import Changes
from ..model.records import BackfillRow, RunRow
from ..model.states import RUN_ENDED, RunState
from ..store.batch import Batch
from .driver import Driver


class BackfillRows:
    """Counts every change of a backfill's run, also after the backfill has ended or been cancelled.

    A run that has ended stays counted if it is deleted, or if a later backfill takes it over.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._keys = count(max((row.key for row in driver.history.backfills()), default=0) + 1)
        self._batch = Batch()
        self._changed: dict[int, BackfillRow] = {}
        """The rows for the next commit."""
        self._touched: dict[int, BackfillRow] = {}
        """Every row that this engine has changed. The store may be behind on them."""
        self._counted: dict[int, tuple[int | None, RunState]] = {}
        """For runs in the core, the backfill and the state that they are counted under. The store tells the others."""
        driver.events.committing.subscribe(self._complete_batch)
        driver.events.run_ended.subscribe(self._forget)

    def take_key(self) -> int:
        return next(self._keys)

    def latest(self, stored: BackfillRow) -> BackfillRow:
        """Return the row with the changes that are not committed yet. Decide by this one: it may have ended."""
        return self._touched.get(stored.key, stored)

    def touch(self, row: BackfillRow) -> None:
        """Have the next commit store a row."""
        self._changed[row.key] = row
        self._touched[row.key] = row

    def add_run(self, row: BackfillRow, run: RunRow) -> None:
        """Count a run that has just been made, which spares looking for it in the store."""
        self._counted[run.key] = row.key, run.state
        row.under_way += 1
        self.touch(row)

    def join(self, batch: Batch) -> None:
        """Name the commit that is being prepared."""
        self._batch = batch

    def count(self, changes: Changes) -> None:
        """Bring the counts up to date with the runs that have changed. Doing so twice does no harm."""
        for key, run in changes.runs.items():
            if run.backfill is None:
                continue
            former, state = self._counted.get(key) or self._stored(key)
            self._counted[key] = run.backfill, run.state
            if former == run.backfill and state is run.state:
                continue
            if former == run.backfill or (former is not None and state not in RUN_ENDED):
                self._add(former, state, -1)
            self._add(run.backfill, run.state, 1)

    def _stored(self, key: int) -> tuple[int | None, RunState]:
        run = self._driver.history.run_by_key(key)
        return (None, RunState.QUEUED) if run is None else (run.backfill, run.state)

    def _add(self, key: int | None, state: RunState, change: int) -> None:
        known = None if key is None else self._touched.get(key)
        # A backfill that has ended may have been cleaned away or deleted.
        is_certain = known is not None and known.ended_at is None
        for row in (
            [known] if known and is_certain else map(self.latest, self._driver.history.backfills(key=key))
        ):
            if state is RunState.SUCCESS:
                row.succeeded += change
            elif state is RunState.FAILED:
                row.failed += change
            else:
                row.under_way += change
            self.touch(row)

    def _complete_batch(self, changes: Changes) -> None:
        self.count(changes)
        if self._changed:
            self._batch.backfills = list(self._changed.values())
            self._changed = {}

    def _forget(self, run: RunRow) -> None:
        if run.backfill is not None:
            self._counted.pop(run.key, None)
