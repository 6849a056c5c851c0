"""`depends_on_past`: asking the store about the previous run, and asking again when that run changes."""

from typing import Any, NamedTuple

from ..core.changes import Changes
from ..core.state import Run, TaskInstance
from ..model.records import RunRow
from ..model.states import RUN_ENDED, TaskState
from .driver import Driver

_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


class Blocker(NamedTuple):
    run: RunRow
    task_id: str
    state: TaskState | None


class PastKeeper:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._history = driver, driver.history
        self._blocked: dict[Run, dict[TaskInstance, Blocker]] = {}
        self._by_blocker: dict[tuple[int, str], dict[TaskInstance, Blocker]] = {}
        driver.on_committed.append(self._hear)

    def _blocker(self, task: TaskInstance) -> Blocker | None:
        return self._blocked.get(task.run, {}).get(task)

    def ask_again(self) -> None:
        """A run was deleted, which may have changed anyone's previous run."""
        for tasks in list(self._blocked.values()):
            for task in list(tasks):
                self._answer(task)

    def _hear(self, changes: Changes) -> None:
        if not (changes.questions or self._blocked):
            return
        due = dict.fromkeys(changes.questions)  # in order, so that the same events give the same history
        for row in changes.tasks.values():
            due |= dict.fromkeys(self._by_blocker.get((row.run, row.task_id), ()))
        for run, tasks in self._blocked.items() if changes.runs else ():
            since = next(iter(tasks.values())).run.logical_date or 0
            # A run that has come between the two is the previous one now; and an ended run's tasks are dropped.
            if any(
                row.dag_id == run.row.dag_id and since <= (row.logical_date or 0) <= run.date
                for row in changes.runs.values()
            ):
                due |= dict.fromkeys(tasks)
        for task in due:
            self._answer(task)

    def _answer(self, task: TaskInstance) -> None:
        if (old := self._blocker(task)) is not None:
            _remove(self._blocked, task.run, task)
            _remove(self._by_blocker, (old.run.key, old.task_id), task)
        if task not in task.run.held:
            return
        if (blocker := self.find_blocker(task)) is not None:
            self._blocked.setdefault(task.run, {})[task] = blocker
            self._by_blocker.setdefault((blocker.run.key, blocker.task_id), {})[task] = blocker
        self._driver.core.tasks.past_is(task, met=blocker is None)
        self._driver.wake()

    def find_blocker(self, task: TaskInstance) -> Blocker | None:
        run, node, history = task.run, task.node, self._history
        spec, date = run.dag.spec, run.row.logical_date
        if node is None or date is None or run.row.is_test:
            return None
        # With catchup, a manual run in between is not part of the chain.
        previous = (history.previous_scheduled_run if spec.schedule.catchup else history.previous_run)(
            spec.dag_id, date
        )
        if previous is None or previous.logical_date is None:
            return None
        if run.backfill is not None and previous.logical_date < run.backfill.start:
            return None  # as in Airflow, a backfill's first date does not look back
        task_id = node.spec.task_id
        start = spec.windows.get(task_id, (spec.schedule.earliest, None))[0]
        if (
            spec.schedule.catchup
            and run.backfill is None
            and start is not None
            and previous.logical_date < start
        ):
            return None
        for name in (task_id, *(node.downstream if node.spec.wait_for_downstream else ())):
            states = history.states(previous.key, name)
            if not states and (previous.state in RUN_ENDED or name in (previous.excluded or ())):
                if name != task_id:
                    continue
                if node.spec.ignore_first_past and not history.has_earlier_task(spec.dag_id, task_id, date):
                    return None
            for state in states or [None]:
                if state not in _GOOD:
                    return Blocker(previous, name, state)
        return None


def _remove(index: dict[Any, dict[TaskInstance, Blocker]], key: object, task: TaskInstance) -> None:
    del index[key][task]
    if not index[key]:
        del index[key]
