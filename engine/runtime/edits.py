"""Getting hold of a run in order to change it, whether it is active or only in the store."""

from collections.abc import Mapping

from ..core.state import Run
from ..model.records import TaskKey, TaskRow
from ..model.states import RUN_ENDED, RunState, TaskState
from ..store import state_store as kept
from .driver import Driver


def active_run(driver: Driver, key: int) -> Run | None:
    run = driver.core.runs.get(key)
    return None if run is None or run.row.state in RUN_ENDED else run


def is_in_reach(driver: Driver, key: int) -> bool:
    """False for the moment between a run's end and the commit of that."""
    return active_run(driver, key) is not None or not driver.is_dirty(key)


async def reach(driver: Driver, key: int) -> None:
    while not is_in_reach(driver, key):
        await driver.committed()


def current_rows(driver: Driver, key: int) -> list[TaskRow]:
    run = active_run(driver, key)
    return driver.history.tasks(key) if run is None else [task.row for task in run.tasks.values()]


def take_up(driver: Driver, key: int, rows: list[TaskRow], is_test: bool = False) -> Run | None:
    """The run, queued again if it had ended. `rows` are its `current_rows`. None if it was deleted."""
    driver.wake()
    if (run := active_run(driver, key)) is not None:
        return run
    row = driver.history.run_by_key(key)
    return row and driver.core.reopen(row, rows, is_test)


def overrule(
    driver: Driver,
    key: int,
    rows: list[TaskRow],
    states: Mapping[TaskKey, TaskState | None],
    reason: str | None = None,
    is_test: bool = False,
) -> None:
    """Mark tasks of a run, or with None clear them. `rows` are the run's `current_rows`."""
    had_ended = active_run(driver, key) is None
    if (run := take_up(driver, key, rows, is_test)) is None:
        return
    if had_ended and None in states.values():
        driver.write(kept.count_one(key, kept.CLEARS))
    driver.core.overrule(run, states, reason, driver.clock.wall())


def end_run(driver: Driver, run: Run, state: RunState) -> None:
    """End an active run because code has set its state."""
    driver.core.end_run(run, state, f"set to {state}", driver.clock.wall())
    driver.wake()
