"""Deleting runs, which the core, a commit under way or a running attempt may still hold."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import asynccontextmanager

from ..store import writes
from .edits import Turn, is_in_core
from .runtime import Runtime


class RunRemoval(Turn):
    """The sibling of `RunEdit` for deleting: a `with` block that must await nothing.

    It takes only the runs that the store alone has. A row that is still on its way there would bring its run back.
    """

    def __init__(
        self, runtime: Runtime, keys: Iterable[int], on_change: Callable[[], None] | None = None
    ) -> None:
        driver = runtime.driver
        super().__init__(driver, on_change)
        self._planner = runtime.planner
        self.keys = [key for key in keys if not (is_in_core(driver, key) or driver.is_dirty(key))]

    def delete(self, *, keeps_dates: bool = False) -> None:
        """Have the next commit delete the runs. Until then nothing can take them up, and their keys stay used.

        With `keeps_dates`, a schedule that has yet to reach their dates passes over them.
        """
        self._begin_change()
        driver = self._driver
        keys = self.keys
        if keeps_dates:
            driver.write(writes.SaveCleanedDates(keys))
        driver.write(writes.SaveLastRunKey(self._planner.take_key()), writes.DeleteRuns(keys))
        driver.deleting.update(keys)
        driver.committed().add_done_callback(lambda _: driver.deleting.difference_update(keys))


@asynccontextmanager
async def remove_runs(
    runtime: Runtime, keys: list[int], on_change: Callable[[], None]
) -> AsyncGenerator[RunRemoval]:
    """Stop these runs, and wait until all can be deleted. What `on_change` writes joins the first commit."""
    driver = runtime.driver
    while True:
        with RunRemoval(runtime, keys, on_change) as removal:
            if len(removal.keys) == len(keys):
                yield removal
                return
        for key in keys:
            if is_in_core(driver, key):
                on_change()
                driver.core.drop(driver.core.runs[key], driver.clock.wall())
        await driver.committed()


async def wait_for_attempts(runtime: Runtime, keys: list[int]) -> None:
    """Wait until no attempt of these runs is left, so that none writes to its log any more."""
    runs = set(keys)

    def none_is_left() -> bool:
        return not any(attempt.run.row.key in runs for attempt in runtime.dispatcher.live.values())

    await runtime.driver.until(none_is_left)
