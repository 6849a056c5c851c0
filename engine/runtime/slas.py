"""SLAs: a scheduled run's tasks are looked at once each, that long after its data interval has ended."""

import logging
from functools import partial

from ..core.changes import Changes
from ..core.state import Dag
from ..model.engine_log import log_event
from ..model.instants import Micros
from ..model.records import Order, RunRow
from ..model.states import RunState, RunType, TaskState
from ..store import writes
from .checks import Checks
from .dispatch import Dispatcher

_IN_TIME = {TaskState.SUCCESS, TaskState.SKIPPED}


class Slas:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._driver = dispatcher.driver
        self._lengths: dict[str, set[Micros]] = {}
        self._checks = Checks(dispatcher)
        self._driver.events.committed.subscribe(self._hear)
        self._driver.events.dag_loaded.subscribe(self._follow)

    def _follow(self, dag: Dag) -> None:
        """Watch a loaded DAG's active runs, and those that failed and may yet be repaired in time."""
        dag_id = dag.spec.dag_id
        lengths = {task.sla for task in dag.spec.tasks if task.sla is not None}
        if lengths == self._lengths.get(dag_id, set()):
            return
        self._lengths[dag_id] = lengths
        history = self._driver.history
        since = self._driver.clock.wall() - max(lengths, default=0)
        for row in (*history.active_runs(dag_id), *history.failed_since(dag_id, since)):
            self._watch(row)

    def _hear(self, changes: Changes) -> None:
        """Watch each changed run, until it has succeeded in time."""
        if not self._lengths:
            return
        for row in changes.runs.values():
            if row.state is not RunState.SUCCESS:
                self._watch(row)
            else:
                self._checks.call_off(row.key, row.ended_at or 0)

    def _watch(self, row: RunRow) -> None:
        """Set a timer for each of the run's SLAs that has not been checked."""
        if row.run_type is not RunType.SCHEDULED or row.interval_end is None:
            return
        for sla in self._lengths.get(row.dag_id, ()):
            if not (self._checks.has(row.key, sla) or self._driver.history.is_sla_checked(row.key, sla)):
                self._checks.set(row.key, sla, row.interval_end + sla, partial(self._check, row.key, sla))

    def _check(self, key: int, sla: Micros) -> None:
        """Report the tasks of a run that have missed an SLA of this length."""
        row = self._driver.history.run_by_key(key)
        dag = row and self._driver.core.dags.get(row.dag_id)
        if row is None or dag is None:
            self._done(key, sla)
            return
        excluded = row.excluded or ()
        watched = [
            task.task_id for task in dag.spec.tasks if task.sla == sla and task.task_id not in excluded
        ]
        late = [task_id for task_id in watched if self._is_late(row, task_id, sla)]
        if not late:
            self._done(key, sla)
            return
        log_event(logging.WARNING, "sla_missed", dag=row.dag_id, run=row.run_id, tasks=",".join(late))
        order = Order(row, None, callbacks_only=True, late=late)
        self._checks.notify(order, partial(self._done, key, sla))

    def _is_late(self, run: RunRow, task_id: str, sla: Micros) -> bool:
        rows = [row for row in self._driver.history.instances(run.key, task_id) if not row.is_surplus]
        due = (run.interval_end or 0) + sla
        return not rows or any(row.state not in _IN_TIME or (row.ended_at or 0) > due for row in rows)

    def _done(self, key: int, sla: Micros) -> None:
        self._checks.done(key, sla, writes.SaveSlaCheck(key, sla))
