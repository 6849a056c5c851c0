"""Deleting runs, which the core, a commit under way or a running attempt may still hold."""

from ..store import writes
from .driver import Driver
from .edits import is_in_core
from .runtime import Runtime


def is_only_stored(driver: Driver, key: int) -> bool:
    """Whether a run can be deleted now. A row that is still on its way to the store would bring it back."""
    return not (is_in_core(driver, key) or driver.is_dirty(key))


async def stop_runs(driver: Driver, keys: list[int]) -> None:
    """End these runs, and wait until only the store has them. Delete them before awaiting anything else."""
    while not all(is_only_stored(driver, key) for key in keys):
        for key in keys:
            if is_in_core(driver, key):
                driver.core.drop(driver.core.runs[key], driver.clock.wall())
        await driver.committed()


def delete_runs(runtime: Runtime, keys: list[int]) -> None:
    """Have the next commit delete runs that only the store has. Their keys are never given out again."""
    runtime.driver.write(writes.SaveLastRunKey(runtime.planner.take_key()))
    delete_rows(runtime.driver, keys)


def delete_rows(driver: Driver, keys: list[int]) -> None:
    """Have the next commit delete these runs' rows. Until then, nothing can take the runs up."""
    driver.write(writes.DeleteRuns(keys))
    driver.deleting.update(keys)
    driver.committed().add_done_callback(lambda _: driver.deleting.difference_update(keys))


async def wait_for_attempts(runtime: Runtime, keys: list[int]) -> None:
    """Wait until no attempt of these runs is left, so that none writes to its log any more."""
    runs = set(keys)

    def none_is_left() -> bool:
        return not any(attempt.run.row.key in runs for attempt in runtime.dispatcher.live.values())

    await runtime.driver.until(none_is_left)
