"""Commands that read what has happened."""

from pathlib import Path
from typing import Any

from ..execution.logs import log_path
from ..model import values
from ..model.dates import When, as_datetime
from ..model.errors import AirflowNotFoundException
from ..model.instants import maybe_micros
from ..model.records import RETURN_KEY, task_key, task_name
from ..model.states import RunState
from ..runtime import reads
from .commands import Commands, RunRef, command
from .selection import date_range, member
from .views import RunInfo, TaskInfo


class HistoryCommands(Commands):
    @command
    async def runs(
        self,
        dag_id: str,
        state: RunState | None = None,
        *,
        start: When | None = None,
        end: When | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """A DAG's runs, newest first. `start` and `end` bound the logical date."""
        await self._dag(dag_id, current=False)
        runtime = self._runtime
        first, last = date_range(start, end, self.settings.default_timezone)

        def read() -> list[RunInfo]:
            rows = runtime.driver.history.runs(dag_id, state and member(RunState, state), first, last, limit)
            return [RunInfo.of(row) for row in rows]

        return await runtime.shop.threads.run(read)

    @command
    async def find_run(
        self, dag_id: str, run_id: str | None = None, logical_date: When | None = None
    ) -> RunInfo | None:
        """The run with that id, or else the one with that logical date."""
        await self._dag(dag_id, current=False)
        history = self._runtime.driver.history
        date = maybe_micros(as_datetime(logical_date, self.settings.default_timezone))
        row = (run_id and history.run(dag_id, run_id)) or (logical_date and history.run_at(dag_id, date))
        return RunInfo.of(row) if row else None

    @command
    async def task_instances(self, run: RunRef) -> list[TaskInfo]:
        row, driver = self._run(run), self._runtime.driver
        self._runtime.catalog.find(row.dag_id)
        await driver.committed()
        return [
            TaskInfo.of(task)
            for task in sorted(
                reads.task_rows(driver, row.key), key=lambda task: (task.task_id, task.map_index)
            )
        ]

    @command
    async def task_instance(self, run: RunRef, task_id: str, *, map_index: int = -1) -> TaskInfo:
        return TaskInfo.of(self._task(self._run(run), task_id, map_index))

    @command
    async def attempts(self, run: RunRef, task_id: str, *, map_index: int = -1) -> list[TaskInfo]:
        """Each try of a task, oldest first."""
        task = self._task(self._run(run), task_id, map_index)
        return [
            TaskInfo.of(each) for each in self._runtime.driver.history.tries(task.run, task_id, map_index)
        ]

    @command
    async def log(
        self, run: RunRef, task_id: str | None, try_number: int | None = None, *, map_index: int = -1
    ) -> str:
        """The log of a try, by default the latest. With no task id, that of the run's own callbacks."""
        path = Path(await self.log_file(run, task_id, try_number, map_index=map_index))
        return await self._runtime.shop.threads.run(
            lambda: path.read_text("utf-8", "replace") if path.exists() else ""
        )

    @command
    async def log_file(
        self, run: RunRef, task_id: str | None, try_number: int | None = None, *, map_index: int = -1
    ) -> str:
        """Where that log is. The file exists only if the attempt wrote something."""
        latest = 0
        if task_id is not None:
            tries = await self.attempts(run, task_id, map_index=map_index)
            latest = max((each.try_number for each in tries), default=0)
            if try_number is not None and not 1 <= try_number <= latest:
                raise AirflowNotFoundException(
                    f"The task {task_id!r} has no try {try_number}: it has had {latest}."
                )
        name = "" if task_id is None else task_name(task_id, map_index)
        return log_path(self._runtime.driver.settings.home, self._run(run).key, name, try_number or latest)

    async def xcom(self, run: RunRef, task_id: str, key: str = RETURN_KEY, *, map_index: int = -1) -> Any:
        """What a task returned, or pushed under `key`; None if it did not.

        For a mapped task and no index, it is the list of its instances' values.
        """
        text = await self.encoded_xcom(run, task_id, key, map_index=map_index)
        return None if text is None else values.decode(text)

    @command
    async def encoded_xcom(self, run: RunRef, task_id: str, key: str, *, map_index: int = -1) -> str | None:
        row, xcoms = self._run(run), self._runtime.driver.xcoms
        self._require_task(row, task_id)
        text = xcoms.get(row.key, task_key(task_id, map_index), key)
        if text is None and map_index < 0 and (texts := xcoms.gather(row.key, task_id, key)):
            return values.join(texts)
        return text
