"""Changing a run, whether it is active or only in the store.

A run that has ended leaves the core before its rows reach the store. So a change must wait until one of the two has
the run as it is, read its rows there, and apply the change with no `await` between. `edit_run` holds that rule,
and `deletions.remove_runs` holds it for deleting.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from copy import copy
from functools import cached_property
from typing import Self

from ..core.state import Dag, Graph, Run
from ..core.tries import follow_version
from ..model.instants import Micros, span
from ..model.records import RunRow, TaskKey, TaskRow
from ..model.states import FINISHED, RUN_ENDED, RunState, TaskState
from ..store import state_store, writes
from .driver import Driver


def is_in_core(driver: Driver, key: int) -> bool:
    """Tell whether the core holds a run: it has not ended, or its callbacks are still to come."""
    return key in driver.core.runs


def active_run(driver: Driver, key: int) -> Run | None:
    """Return the core's run with this key, unless it has ended."""
    run = driver.core.runs.get(key)
    return None if run is None or run.row.state in RUN_ENDED else run


def is_in_reach(driver: Driver, key: int) -> bool:
    """Tell whether the core or the store has the run as it is. Neither has between its end and that commit."""
    return active_run(driver, key) is not None or not driver.is_dirty(key)


def graph_of(driver: Driver, dag: Dag, row: RunRow) -> Graph:
    """Return the graph that a run goes on with. One that has ended takes the highest version if its own is gone."""
    if not dag.others:
        return dag
    if (run := active_run(driver, row.key)) is not None:
        return run.graph
    spec = driver.versions.numbered(row.dag_id, row.version)
    graph = spec and dag.others.get(spec.version)
    return graph if graph is not None and graph.loaded else dag


def end_run(driver: Driver, run: Run, state: RunState) -> None:
    """End an active run because code has set its state."""
    driver.core.end_run(run, state, f"set to {state}", driver.clock.wall())
    driver.wake()


class Turn:
    """The time in which runs may be changed: from when they were found in reach, until the next wait."""

    def __init__(self, driver: Driver, on_change: Callable[[], None] | None) -> None:
        self._driver = driver
        self._on_change = on_change
        self._is_current = True
        # This runs as soon as the loop has control, and so before the editing coroutine resumes from any wait.
        self._expiry = asyncio.get_running_loop().call_soon(self._expire)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._expiry.cancel()
        self._expire()

    def _begin_change(self) -> None:
        if not self._is_current:
            raise RuntimeError("A run was changed after a wait, so its rows may be out of date.")
        self._driver.wake()
        if self._on_change is not None:
            self._on_change()

    def _expire(self) -> None:
        self._is_current = False


class RunEdit(Turn):
    """A run as it stands now, and the changes that can be made to it. `edit_run` gives one."""

    def __init__(self, driver: Driver, key: int, on_change: Callable[[], None] | None) -> None:
        super().__init__(driver, on_change)
        self._key = key
        self._had_ended = self.active is None

    @property
    def active(self) -> Run | None:
        """The run in the core, unless it has ended."""
        return active_run(self._driver, self._key)

    @cached_property
    def row(self) -> RunRow | None:
        """The run's row as it is stored. None if the run has been deleted."""
        return self._driver.history.run_by_key(self._key)

    @cached_property
    def tasks(self) -> list[TaskRow]:
        """The rows of its task instances."""
        run = self.active
        return (
            self._driver.history.tasks(self._key)
            if run is None
            else [task.row for task in run.tasks.values()]
        )

    def take_up(self, is_test: bool = False) -> Run | None:
        """Queue the run again if it has ended, and return it. None if it has been deleted."""
        self._begin_change()
        if self.active is not None or self.row is None:
            return self.active
        core = self._driver.core
        graph = graph_of(self._driver, core.dags[self.row.dag_id], self.row)
        return core.reopen(copy(self.row), self.tasks, is_test, graph)

    def clear(self, tasks: Iterable[TaskRow], is_test: bool = False) -> None:
        """Have these task instances run again."""
        self.set_states({task.key: None for task in tasks}, is_test=is_test)

    def set_states(
        self, states: Mapping[TaskKey, TaskState | None], reason: str | None = None, is_test: bool = False
    ) -> None:
        """Mark task instances, or with None clear them. A run that has ended is taken up for it."""
        run = self.take_up(is_test)
        if run is None:
            return
        if self._had_ended and None in states.values():
            self._driver.write(writes.IncrementCount(self._key, state_store.CLEARS))
            last = self._driver.versions.numbered(run.row.dag_id, run.row.version)
            if last is not None and last.version != run.graph.spec.version:
                # Or after a restart it would wait for the version that is gone.
                follow_version(run, self._driver.core.tasks.changes)
        self._driver.core.set_states(run, states, reason, self._now())

    def set_course(self, excluded: list[str] | None, ends_as: RunState | None) -> None:
        """Take the run up, with the tasks that it leaves out and the end that it is bound for. Set states next."""
        run = self.take_up()
        if run is not None:
            self._driver.core.set_course(run, excluded, ends_as)

    def set_task_state(self, task: TaskRow, state: TaskState | None, reason: str | None) -> None:
        """Give one task instance a state. A run that has ended stays as it ended."""
        self._begin_change()
        run = self.active
        if run is None:
            task.set_state(state, reason)
            _date_finished(task, self._now())
            self._driver.write(writes.SaveRows(tasks=[task]))
            return
        self._driver.core.set_states(run, {task.key: state}, reason, self._now())
        if task.key in run.tasks:
            _date_finished(run.tasks[task.key].row, self._now())

    def set_conf(self, conf: str) -> None:
        """Replace the run's conf, which is given as JSON text."""
        self._begin_change()
        run = self._driver.core.runs.get(self._key)
        if run is not None:
            self._driver.core.set_conf(run, conf)
        elif self.row is not None:
            self.row.conf = conf
            self._driver.write(writes.SaveRows(runs=[self.row]))

    def mark(self, state: RunState) -> None:
        """End the run, and mark its tasks to match."""
        run = self.take_up()
        if run is not None:
            self._driver.core.mark_run(run, state, f"marked {state}", self._now())

    def cancel(self) -> None:
        """Fail what the run has under way, and bind it to end as failed. One that has ended stays as it is."""
        run = self.active
        if run is not None:
            self._begin_change()
            patience = span(self._driver.settings.killed_task_cleanup_time)
            self._driver.core.cancel(run, self._now(), patience)

    def end(self, state: RunState) -> None:
        """End the run without marking its tasks."""
        run = self.take_up()
        if run is not None:
            end_run(self._driver, run, state)

    def _now(self) -> Micros:
        return self._driver.clock.wall()


@asynccontextmanager
async def edit_run(
    driver: Driver, key: int, on_change: Callable[[], None] | None = None
) -> AsyncGenerator[RunEdit]:
    """Wait until a run can be changed, and give it to a block that must await nothing.

    Whatever `on_change` writes joins the commit of the change. The caller waits for that commit.
    """
    while not is_in_reach(driver, key):
        await driver.committed()
    with RunEdit(driver, key, on_change) as edit:
        yield edit


def edit_run_now(driver: Driver, key: int) -> RunEdit | None:
    """Do as `edit_run` for code that cannot wait: return the edit for a `with`, or None if it is too soon."""
    return RunEdit(driver, key, None) if is_in_reach(driver, key) else None


def _date_finished(row: TaskRow, now: Micros) -> None:
    if row.state in FINISHED:
        row.started_at = row.started_at or now
        row.ended_at = row.ended_at or now
