"""Starting attempts on a Dask cluster: a seat, a commit, a fresh load on that worker, and then the fork."""

from __future__ import annotations

import asyncio
import logging
from typing import NamedTuple
from weakref import WeakKeyDictionary

import anyio

from ..dagfiles.file import DagFile, Load
from ..dagfiles.loader import Loader
from ..executors.dask.cluster import Cluster, Seat
from ..executors.dask.leases import Lease
from ..executors.dask.remote import RemoteWorker
from ..executors.dask.shipping import Shipment
from ..executors.process.children import Forks
from ..executors.process.load_process import LoadProcess
from ..executors.process.loads import LoadFile, RunAttempt, Source
from ..executors.worker.client import WorkerLost
from ..model.engine_log import log_event
from ..model.errors import AirflowException
from ..model.specs import TaskSpec
from ..model.states import Executor, TaskState
from .attempt import Attempt
from .attempt_process import AttemptProcess
from .catalog import Entry
from .driver import Driver
from .executors import BaseExecutor, Delay, LaunchFailed, LaunchWithdrawn, TryAgain, require_top_level

_COPY_LIFETIME = 3.0
"""The least seconds for which a worker keeps a load. The engine cannot see the files that only it has."""


class _Pending:
    """An attempt's job until it has a process. Stopping it cancels the wait."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()

    def interrupt(self, error: BaseException) -> bool:
        return self.kill()

    def kill(self) -> bool:
        self.scope.cancel()
        return True


class _Copy(NamedTuple):
    """A DAG file as one worker has it."""

    source: Source
    parent: Forks | None


class _Copies:
    """The workers' copies of one load. They serve attempts for as long as that load is fresh."""

    def __init__(self, load: Load) -> None:
        self.load = load
        self.by_worker: dict[RemoteWorker, asyncio.Task[_Copy]] = {}

    def drop(self, worker: RemoteWorker, parent: Forks) -> None:
        """Let a worker's copy end. Its next attempt makes another."""
        self.by_worker.pop(worker, None)
        parent.retire()


class DaskExecutor(BaseExecutor):
    """Runs each attempt in a process on a Dask worker. Its task is queued until it has a seat there."""

    def __init__(self, loader: Loader, driver: Driver) -> None:
        self._loader = loader
        self._infra = loader.infra
        self._driver = driver
        self._copies: WeakKeyDictionary[DagFile, _Copies] = WeakKeyDictionary()
        self._shipments: dict[str, Shipment] = {}
        """By DAG folder."""

    @property
    def _cluster(self) -> Cluster:
        return self._infra.shared(Cluster, self._infra, _log_trouble)

    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay:
        return self._start_when_seated(attempt, entry)

    def left_workers(self) -> list[RemoteWorker]:
        return [RemoteWorker(self._cluster, lease) for lease in Lease.left_in(self._infra.settings.home)]

    def awaited_by(self, attempt: Attempt) -> str:
        spec = _spec(attempt)
        resource = spec and _resource(spec)
        wanted = f"a free Dask worker with the resource {resource}" if resource else "a free Dask worker"
        trouble = self._cluster.trouble
        return f"{wanted}. {trouble}" if trouble else wanted

    async def _start_when_seated(self, attempt: Attempt, entry: Entry) -> TryAgain | None:
        if entry.file is not None and entry.file.fresh() is None:
            await entry.file.refresh()  # The task's queue may have been edited.
        spec = _spec(attempt)
        file = entry.file
        if spec is None or file is None or spec.executor is not Executor.DASK:
            return await self._hand_back(attempt)
        attempt.executor = Executor.DASK
        try:
            if await self._try_seats(attempt, spec, file):
                return None
        except AirflowException as error:
            raise LaunchFailed(str(error)) from error
        if not attempt.is_stopped:
            require_top_level(Executor.DASK, entry, file)
        raise LaunchWithdrawn

    async def _hand_back(self, attempt: Attempt) -> TryAgain:
        """Take a task out of the queue, because an edit to its file has moved it to another executor."""
        await self._mark_running(attempt)
        row = attempt.order.task
        if row is None or row.state is TaskState.QUEUED:  # It was cleared or marked meanwhile.
            raise LaunchWithdrawn
        return TryAgain()

    async def _mark_running(self, attempt: Attempt) -> None:
        """Commit that the task is running. From then on, a crash costs it a try."""
        task = attempt.task
        if task is not None and task.attempt == attempt.number and task.row.state is TaskState.QUEUED:
            self._driver.core.tasks.attempt_placed(task, self._driver.clock.wall())
            attempt.order.task = task.row.__copy__()
        await self._driver.committed()

    async def _try_seats(self, attempt: Attempt, spec: TaskSpec, file: DagFile) -> bool:
        """Take seats until the attempt starts at one. Return False if it is stopped or its file breaks first."""
        label = f"{attempt.run.row.dag_id}.{spec.task_id}"
        pending = _Pending()
        attempt.job = pending
        with pending.scope:
            while not attempt.is_stopped:
                seat = await self._cluster.seat(label, _resource(spec), spec.priority)
                try:
                    return await self._start_at(seat, attempt, file)
                except WorkerLost:  # None of its code has run, so this costs no try.
                    pass
                finally:
                    if attempt.job is pending:
                        seat.release()
        return False

    async def _start_at(self, seat: Seat, attempt: Attempt, file: DagFile) -> bool:
        await self._mark_running(attempt)
        load = file.fresh() or await file.refresh()
        if load is None or attempt.run.row.dag_id not in file.specs:
            return False
        source = await asyncio.shield(self._cluster.start(self._send_code(seat.worker, file.source, load)))
        copy = await asyncio.shield(self._copy_on(seat.worker, file, source, load))
        if attempt.is_stopped or attempt.task is None or attempt.task.attempt != attempt.number:
            return False
        process = AttemptProcess(self._driver, attempt)
        if copy.parent is not None and copy.parent.is_usable:
            line = process.fork(copy.parent)
        else:  # It loads the file for itself, and reports any error in that.
            line = process.fork(seat.worker.launcher, RunAttempt(copy.source, attempt.order))
        seat.give_to(line.job)
        return True

    async def _send_code(self, worker: RemoteWorker, source: Source, load: Load) -> Source:
        """Bring a worker's files up to date, and return where it has this one. A task may read any of them."""
        settings = self._infra.settings
        if not settings.dask_send_code:
            return source
        folder = source.folders[0]
        if folder not in self._shipments:
            self._shipments[folder] = Shipment(source, settings.home, self._infra.threads)
        shipment = self._shipments[folder]
        return await worker.copy_of(source, await shipment.listing(load.inputs), shipment.python_path)

    def _copy_on(
        self, worker: RemoteWorker, file: DagFile, source: Source, load: Load
    ) -> asyncio.Task[_Copy]:
        """Return the task that gives a worker its copy of a load. All attempts there share it."""
        copies = self._copies.get(file)
        if copies is None or copies.load is not load:
            copies = _Copies(load)
            self._copies[file] = copies
        if worker not in copies.by_worker:
            copies.by_worker[worker] = self._cluster.start(self._load_on(worker, source, copies))
        return copies.by_worker[worker]

    async def _load_on(self, worker: RemoteWorker, source: Source, copies: _Copies) -> _Copy:
        settings = self._infra.settings
        load = copies.load
        if not load.is_reusable:
            return _Copy(source, None)
        process = LoadProcess(
            worker.launcher, self._loader.new_handler(load.secrets), LoadFile(source), settings
        )
        await process.loaded
        if process.parent is not None:
            lifetime = max(_COPY_LIFETIME, 10 * load.duration)
            self._infra.loop.call_later(lifetime, copies.drop, worker, process.parent)
        return _Copy(source, process.parent)


def _spec(attempt: Attempt) -> TaskSpec | None:
    """Return the spec of an attempt's task, as its file now has it."""
    if attempt.task is None or attempt.task.node is None:
        return None
    return attempt.task.node.spec


def _resource(spec: TaskSpec) -> str | None:
    """Return the Dask resource that stands for the task's queue."""
    return None if spec.queue == "default" else spec.queue


def _log_trouble(trouble: str) -> None:
    log_event(logging.WARNING, "dask_trouble", detail=trouble)
