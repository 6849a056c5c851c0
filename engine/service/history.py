"""Reading runs and task instances, for every front end: one by one, all of a run, or a page of a search."""

from collections.abc import Sequence
from typing import Any

from ..model import values
from ..model.dates import When, as_datetime
from ..model.deadlines import DeadlineInfo
from ..model.instants import maybe_micros, to_datetime
from ..model.query import UNLIMITED
from ..model.query_fields import RunQuery, TaskQuery
from ..model.records import RETURN_KEY, task_key
from ..model.results import Page, RunDetails, TaskDetails
from ..model.states import RunState
from ..model.views import RunInfo, TaskInfo
from ..runtime import instances
from ..store import search
from ..store.database import Database
from . import shown
from .commands import Service, command
from .details import Details
from .lookup import RunId, RunRef
from .selection import GivenRunState, date_range, member

_MOST_EARLIER_TRIES = 1000


class HistoryService(Service):
    @command
    async def require(self, dag_id: str, run_id: str | None = None, task_id: str | None = None) -> None:
        """Raise the error that says which of these does not exist."""
        await self._find.dag(dag_id, current=False)
        if run_id is not None:
            row = self._find.run((dag_id, run_id))
            if task_id is not None:
                self._find.require_task(row, task_id)

    @command
    async def runs(
        self,
        dag_id: str | None = None,
        state: GivenRunState | None = None,
        *,
        start: When | None = None,
        end: When | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """List the runs of a DAG, or of all, newest first. `start` and `end` bound the logical date."""
        if dag_id is not None:
            await self.require(dag_id)
        first, last = date_range(start, end, self._backend.settings.default_timezone)
        query = RunQuery(order=[("date", "desc")], limit=UNLIMITED if limit is None else limit)
        query = query.having({"dag_id": dag_id, "state": state and member(RunState, state)})
        query = query.between("date", first, last)
        history = self._runtime.driver.history
        return await self._runtime.infra.threads.run(lambda: [RunInfo.of(row) for row in history.runs(query)])

    @command
    async def find_run(
        self, dag_id: str, run_id: RunId | None = None, logical_date: When | None = None
    ) -> RunInfo | None:
        """Find the run with that id, or else the one with that logical date."""
        await self.require(dag_id)
        history = self._runtime.driver.history
        date = maybe_micros(as_datetime(logical_date, self._backend.settings.default_timezone))
        row = None if run_id is None else history.run(dag_id, str(run_id))
        if row is None and logical_date:
            row = history.run_at(dag_id, date)
        return None if row is None else RunInfo.of(row)

    @command
    async def run_record(self, run: tuple[str, str], masked: bool = True) -> RunDetails:
        """Read one run with its details. Only a task needs its conf not to be `masked`."""
        await self.require(run[0])
        query = RunQuery().having({"id": self._find.run(run).key})
        [match] = search.runs(self._backend.store, query, brief=False).items
        found = self._details().of_run(match)
        return (await shown.runs(self._runtime, [found]))[0] if masked else found

    @command
    async def search_runs(
        self, query: RunQuery, brief: bool = False, masked: bool = True
    ) -> Page[RunDetails]:
        """Find a page of runs. A `brief` one has only the start of its conf, as text."""
        details = self._details()

        def find(store: Database) -> Page[RunDetails]:
            page = search.runs(store, query, brief)
            return Page([details.of_run(match) for match in page.items], page.total)

        page = await self._backend.read(find)
        return Page(await shown.runs(self._runtime, page.items), page.total) if masked else page

    @command
    async def deadlines(self, run: RunRef) -> list[DeadlineInfo]:
        """List a run's deadlines that have a time, and how each stands."""
        rows = self._runtime.driver.history.deadlines(self._find.run(run).key)
        return [
            DeadlineInfo(row.name, to_datetime(row.due_at), row.state)
            for row in rows
            if row.due_at is not None
        ]

    @command
    async def task_instances(self, run: RunRef) -> list[TaskInfo]:
        """List all of a run's task instances, by task id and map index."""
        row = self._find.run(run)
        driver = self._runtime.driver
        self._runtime.catalog.find(row.dag_id)  # which brings a run under way into memory
        await driver.caught_up()
        tasks = instances.task_rows(driver, row.key)
        tasks.sort(key=lambda task: (task.task_id, task.map_index))
        return self._details().infos(row, tasks)

    @command
    async def task_instance(self, run: RunRef, task_id: str, *, map_index: int = -1) -> TaskInfo:
        match = await self._match(run, task_id, map_index)
        return self._details().infos(match.run, [match.row])[0]

    @command
    async def find_task(self, run: RunRef, task_id: str, map_index: int) -> TaskDetails:
        """Read one task instance with its details."""
        return self._details().of_tasks([await self._match(run, task_id, map_index)])[0]

    @command
    async def attempts(self, run: RunRef, task_id: str, *, map_index: int = -1) -> list[TaskInfo]:
        """List each try of a task, oldest first."""
        match = await self._match(run, task_id, map_index)
        tries = self._runtime.driver.history.tries(match.run.key, task_id, map_index)
        return self._details().infos(match.run, tries)

    @command
    async def find_tries(self, run: RunRef, task_id: str, map_index: int) -> list[TaskDetails]:
        """List each try of a task with its details, oldest first."""
        match = await self._match(run, task_id, map_index)
        tries = self._runtime.driver.history.tries(match.run.key, task_id, map_index)
        return self._details().of_tasks([match._replace(row=each) for each in tries])

    @command
    async def earlier_tries(self, run: int, task_ids: Sequence[str]) -> list[TaskInfo]:
        """List the tries before the latest of these tasks, in the run with this key, oldest first."""
        history = self._runtime.driver.history
        tries = await self._runtime.infra.threads.run(history.past_tries, run, task_ids, _MOST_EARLIER_TRIES)
        return [TaskInfo.of(each) for each in tries]

    @command
    async def search_tasks(self, query: TaskQuery) -> Page[TaskDetails]:
        """Find a page of task instances. Those of a run under way are found whether they have started or not."""
        core = self._runtime.driver.core
        details = self._details()
        await self._runtime.dispatcher.recorder.stored()

        def find(store: Database) -> Page[TaskDetails]:
            page = instances.search_tasks(store, core, query)
            return Page(details.of_tasks(page.items), page.total)

        return await self._backend.read(find)

    @command
    async def named_tasks(self, names: Sequence[tuple[str, str, str, int]]) -> list[TaskDetails]:
        """Read task instances by DAG id, run id, task id and map index."""
        matches = await self._backend.read(search.named_tasks, names)
        return self._details().of_tasks(matches)

    @command
    async def map_indexes(self, run: RunRef, task_id: str) -> list[int]:
        """List the map indexes of a task's instances. A task that is not expanded has just -1."""
        row = self._find.run(run)
        self._find.require_task(row, task_id)
        return await self._backend.read(search.map_indexes, row.key, task_id) or [-1]

    async def xcom(self, run: RunRef, task_id: str, key: str = RETURN_KEY, *, map_index: int = -1) -> Any:
        """Read what a task returned, or pushed under `key`; None if it did not.

        For a mapped task and no index, it is the list of its instances' values.
        """
        text = await self.encoded_xcom(run, task_id, key, map_index=map_index)
        return None if text is None else values.decode(text)

    @command
    async def encoded_xcom(self, run: RunRef, task_id: str, key: str, *, map_index: int = -1) -> str | None:
        """Read an XCom as it is stored, so that the process which asked is the one to decode it."""
        row = self._find.run(run)
        self._find.require_task(row, task_id)
        xcoms = self._runtime.driver.xcoms
        text = xcoms.get(row.key, task_key(task_id, map_index), key)
        if text is not None or map_index >= 0:
            return text
        texts = xcoms.gather(row.key, task_id, key)
        return values.join(texts) if texts else None

    @command
    async def shown_xcom(self, run: RunRef, task_id: str, key: str) -> str | None:
        """Read an encoded XCom with its secrets masked."""
        text = await self.encoded_xcom(run, task_id, key)
        return text and await shown.xcom(self._runtime, self._find.run(run).key, key, text)

    def _details(self) -> Details:
        return Details(self._runtime.driver)

    async def _match(self, run: RunRef, task_id: str, map_index: int) -> search.TaskMatch:
        await self._runtime.dispatcher.recorder.stored()
        row = self._find.run(run)
        task = self._find.task(row, task_id, map_index)
        note = self._runtime.driver.history.task_note(row.key, task_id, map_index)
        return search.TaskMatch(row, task, note)
