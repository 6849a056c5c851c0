"""Reading the logs of tasks, and of runs' callbacks."""

import anyio

from ..model.errors import AirflowNotFoundException
from ..model.logs import LogChunk, LogKey
from ..model.records import TaskRow
from ..runtime import edits
from ..store.logs import Logs
from .backend import Backend
from .commands import Service, command
from .lookup import RunRef


class LogService(Service):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._logs = Logs(backend.settings.home)

    @command
    async def find_log(
        self, run: RunRef, task_id: str | None, try_number: int | None = None, *, map_index: int = -1
    ) -> LogKey:
        """Name the log of a try, by default the latest. With no task id, name that of the run's own callbacks."""
        row = self._find.run(run)
        if task_id is None:
            return LogKey(row.key, "", try_number or 0)
        task = self._find.task(row, task_id, map_index)
        tries = self._runtime.driver.history.tries(row.key, task_id, map_index)
        latest = max((each.try_number for each in tries), default=0)
        if try_number is not None and not 1 <= try_number <= latest:
            raise AirflowNotFoundException(
                f"The task {task_id!r} has no try {try_number}: it has had {latest}."
            )
        self._log_wait(task)
        return LogKey(row.key, task.name, try_number or latest)

    @command
    async def read_log(self, log: LogKey, offset: int = 0, most: int | None = None) -> LogChunk:
        """Read up to `most` bytes of a log from `offset`, or else all the rest."""
        threads = self._runtime.infra.threads
        chunk = await threads.run(self._logs.read, log, offset, most)
        if not chunk.size and (fetched := await self._fetch(log)):
            return await threads.run(fetched.read, log, offset, most)
        return chunk

    @command
    async def log(
        self, run: RunRef, task_id: str | None, try_number: int | None = None, *, map_index: int = -1
    ) -> str:
        """Read the log of a try, by default the latest. With no task id, read that of the run's own callbacks."""
        log = await self.find_log(run, task_id, try_number, map_index=map_index)
        return await self._runtime.infra.threads.run(_as_text, await self.read_log(log))

    @command
    async def log_file(
        self, run: RunRef, task_id: str | None, try_number: int | None = None, *, map_index: int = -1
    ) -> str:
        """Return the path of that log, for other programs. The file exists only if the try wrote something."""
        log = await self.find_log(run, task_id, try_number, map_index=map_index)
        if not await anyio.Path(self._logs.path(log)).exists() and (fetched := await self._fetch(log)):
            return fetched.path(log)
        return self._logs.path(log)

    async def _fetch(self, log: LogKey) -> Logs | None:
        """Get a copy of the remote log, if logs are kept remotely, and return where such copies are."""
        copies = self._runtime.object_stores.fetched_logs
        if copies is None:
            return None
        await copies.fetch(log)
        return copies.logs

    def _log_wait(self, task: TaskRow) -> None:
        """Have a task that is waiting say in its log what for, now that someone is about to read that."""
        run = edits.active_run(self._runtime.driver, task.run)
        instance = run and run.tasks.get(task.key)
        if instance and (attempt := self._runtime.dispatcher.live.get(instance.attempt or 0)):
            attempt.log_wait()


def _as_text(chunk: LogChunk) -> str:
    """Decode a log as a text file is read, with every kind of line ending as a newline."""
    return chunk.data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
