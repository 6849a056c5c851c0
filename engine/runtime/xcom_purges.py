"""Telling the XCom backend of the values that are gone, so that it deletes what it keeps for them.

The store notes each deleted XCom in the commit that deletes it. A task's next try purges those of its earlier ones
before it begins, since it may write to the same addresses. A helper process purges all that no try will.
"""

import asyncio

from ..core.changes import Changes
from ..model.records import RunRow, TaskRow
from ..model.requests.errands import PurgeXCom, StoredXCom
from ..store import writes
from ..store.backlogs import Backlogs
from .driver import Driver
from .helper import Backlog, Helper

_COMPLAINT = "The XCom backend cannot purge a deleted value. That is tried again until it works."


class XComPurges:
    def __init__(self, driver: Driver, backlogs: Backlogs, helper: Helper) -> None:
        self.backlog = Backlog("xcom_purge", _COMPLAINT, self._purge_next)
        self._driver = driver
        self._backlogs = backlogs
        self._helper = helper
        self._under_way: tuple[StoredXCom, asyncio.Event] | None = None
        driver.write(writes.KeepDiscardedXComs())
        driver.events.committed.subscribe(self._look_again)

    async def hand_over(self, run: RunRow, task: TaskRow) -> list[StoredXCom]:
        """Give a try the values that it is to purge."""
        while self._under_way is not None:
            xcom, done = self._under_way
            if (xcom.dag_id, xcom.run_id, xcom.task_id) != (run.dag_id, run.run_id, task.task_id):
                break
            await done.wait()
        found = self._backlogs.discarded_by(run.dag_id, run.run_id, task.task_id, task.map_index)
        if found:
            self._driver.write(writes.DeleteDiscardedXComs([key for key, _ in found]))
        return [xcom for _, xcom in found if xcom is not None]

    def _look_again(self, changes: Changes) -> None:
        """Only the end of a run or a command can give the helper work, and neither is just a task's progress."""
        if changes.runs or not changes.tasks or self._driver.deleting:
            self.backlog.wake()

    async def _purge_next(self, after: int) -> int | None:
        found = self._backlogs.next_discarded(after)
        if found is None:
            return None
        key, xcom = found
        self.backlog.failed_at = key
        done = asyncio.Event()
        try:
            if xcom is not None:
                self._under_way = xcom, done
                await self._helper.do(PurgeXCom(xcom))
            self._driver.write(writes.DeleteDiscardedXComs([key]))
            await self._driver.committed()
        finally:
            self._under_way = None
            done.set()
        return key
