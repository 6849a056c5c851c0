"""SLAs: a scheduled run's tasks are looked at once each, that long after its data interval has ended."""

import logging
from functools import partial

from ..core.changes import Changes
from ..core.state import Dag, Run
from ..model.engine_log import note
from ..model.instants import Micros
from ..model.records import Order, RunRow
from ..model.states import RunState, RunType, TaskState
from ..model.timers import Timer
from ..store.writes import save_sla_check
from .dispatch import Attempts

_IN_TIME = {TaskState.SUCCESS, TaskState.SKIPPED}


class Slas:
    def __init__(self, attempts: Attempts) -> None:
        self._attempts, self._driver = attempts, attempts.driver
        self._lengths: dict[str, set[Micros]] = {}
        self._timers: dict[int, dict[Micros, Timer]] = {}
        self._driver.on_committed.append(self._hear)

    def follow(self, dag: Dag) -> None:
        """The DAG has loaded. Its active runs are watched, and those that failed and may yet be repaired in time."""
        dag_id, lengths = dag.spec.dag_id, {task.sla for task in dag.spec.tasks if task.sla is not None}
        if lengths == self._lengths.get(dag_id, set()):
            return
        self._lengths[dag_id] = lengths
        history, since = self._driver.history, self._driver.clock.wall() - max(lengths, default=0)
        for row in (*history.active_runs(dag_id), *history.failed_since(dag_id, since)):
            self._watch(row)

    def _hear(self, changes: Changes) -> None:
        for row in changes.runs.values() if self._lengths else ():
            if row.state is not RunState.SUCCESS:
                self._watch(row)
            elif not self._is_overdue(row):
                for timer in self._timers.pop(row.key, {}).values():
                    self._driver.wall.timers.cancel(timer)

    def _is_overdue(self, row: RunRow) -> bool:
        return any(timer[0] <= (row.ended_at or 0) for timer in self._timers.get(row.key, {}).values())

    def _watch(self, row: RunRow) -> None:
        if row.run_type is not RunType.SCHEDULED or row.interval_end is None:
            return
        for sla in self._lengths.get(row.dag_id, ()):
            if sla not in self._timers.get(row.key, ()) and not self._driver.history.is_sla_checked(
                row.key, sla
            ):
                timer = self._driver.wall.timers.add(
                    row.interval_end + sla, partial(self._check, row.key, sla)
                )
                self._timers.setdefault(row.key, {})[sla] = timer

    def _check(self, key: int, sla: Micros) -> None:
        driver = self._driver
        row = driver.history.run_by_key(key)
        dag = row and driver.core.dags.get(row.dag_id)
        late = (
            []
            if row is None or dag is None
            else [
                task.task_id
                for task in dag.spec.tasks
                if task.sla == sla
                and task.task_id not in (row.excluded or ())
                and self._is_late(row, task.task_id, sla)
            ]
        )
        if row is None or dag is None or not late:
            self._done(key, sla)
            return
        note(logging.WARNING, "sla_missed", dag=row.dag_id, run=row.run_id, tasks=",".join(late))
        order = Order(row, None, callbacks_only=True, late=late)
        self._attempts.notify(Run(row, dag), order, partial(self._done, key, sla))

    def _is_late(self, run: RunRow, task_id: str, sla: Micros) -> bool:
        rows = [row for row in self._driver.history.instances(run.key, task_id) if not row.is_surplus]
        due = (run.interval_end or 0) + sla
        return not rows or any(row.state not in _IN_TIME or (row.ended_at or 0) > due for row in rows)

    def _done(self, key: int, sla: Micros) -> None:
        """Recorded only after its callbacks, so that a crash repeats a notice and does not lose it."""
        self._driver.write(save_sla_check(key, sla))
        self._driver.committed().add_done_callback(lambda _: self._forget(key, sla))

    def _forget(self, key: int, sla: Micros) -> None:
        self._timers.get(key, {}).pop(sla, None)
        if not self._timers.get(key):
            self._timers.pop(key, None)
