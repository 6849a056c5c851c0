"""`depends_on_past`: asking the store about the previous run, and asking again when that run changes."""

from typing import NamedTuple, TypeVar

from ..core.changes import Changes
from ..core.state import Run, TaskInstance
from ..model.records import RunRow
from ..model.states import RUN_ENDED, TaskState
from .driver import Driver

K = TypeVar("K")
_GOOD = (TaskState.SUCCESS, TaskState.SKIPPED)


class Blocker(NamedTuple):
    """The task of the previous run that a task is waiting for."""

    run: RunRow
    task_id: str
    state: TaskState | None


class PastKeeper:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._history = driver.history
        self._blocked: dict[Run, dict[TaskInstance, Blocker]] = {}
        self._by_blocker: dict[tuple[int, str], dict[TaskInstance, Blocker]] = {}
        driver.events.committed.subscribe(self._hear)

    def _blocker(self, task: TaskInstance) -> Blocker | None:
        return self._blocked.get(task.run, {}).get(task)

    def ask_again(self) -> None:
        """Check every blocked task again. The deletion of a run may have changed anyone's previous run."""
        for tasks in list(self._blocked.values()):
            for task in list(tasks):
                self._answer(task)

    def _hear(self, changes: Changes) -> None:
        """Answer the core's new questions, and the old ones whose answer this commit may have changed."""
        if not (changes.questions or self._blocked):
            return
        due = dict.fromkeys(changes.questions)  # in order, so that the same events give the same history
        for row in changes.tasks.values():
            due |= dict.fromkeys(self._by_blocker.get((row.run, row.task_id), ()))
        if changes.runs:
            for run, tasks in self._blocked.items():
                if _may_have_new_past(run, next(iter(tasks.values())).run, changes):
                    due |= dict.fromkeys(tasks)
        for task in due:
            self._answer(task)

    def _answer(self, task: TaskInstance) -> None:
        """Tell the core whether a task's past is met, and remember what blocks it if not."""
        old = self._blocker(task)
        if old is not None:
            _remove(self._blocked, task.run, task)
            _remove(self._by_blocker, (old.run.key, old.task_id), task)
        if task not in task.run.held:
            return
        blocker = self.find_blocker(task)
        if blocker is not None:
            self._blocked.setdefault(task.run, {})[task] = blocker
            self._by_blocker.setdefault((blocker.run.key, blocker.task_id), {})[task] = blocker
        self._driver.core.tasks.past_is(task, met=blocker is None)
        self._driver.wake()

    def find_blocker(self, task: TaskInstance) -> Blocker | None:
        """Return what in the previous run keeps a task from starting, if anything."""
        run = task.run
        node = task.node
        history = self._history
        spec = run.dag.spec
        date = run.row.logical_date
        if node is None or date is None or run.row.is_test:
            return None
        # With catchup, a manual run in between is not part of the chain.
        find_previous = history.previous_scheduled_run if spec.schedule.catchup else history.previous_run
        previous = find_previous(spec.dag_id, date)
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
        downstream = node.downstream if node.spec.wait_for_downstream else ()
        for name in (task_id, *downstream):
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


def _may_have_new_past(run: Run, previous: RunRow, changes: Changes) -> bool:
    """Say whether the previous run has changed, or another has come between the two."""
    since = previous.logical_date or 0
    return any(
        row.dag_id == run.row.dag_id and since <= (row.logical_date or 0) <= run.date
        for row in changes.runs.values()
    )


def _remove(index: dict[K, dict[TaskInstance, Blocker]], key: K, task: TaskInstance) -> None:
    del index[key][task]
    if not index[key]:
        del index[key]
