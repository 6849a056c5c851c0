"""Starting attempts on a Dask cluster: a seat, a commit, a fresh load on that worker, and then the fork."""

from __future__ import annotations

import asyncio
import logging
import time
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import anyio

from ..dagfiles.file import DagFile, Load
from ..dagfiles.loader import Loader
from ..executors.dask.cluster import Cluster, Seat
from ..executors.dask.leases import Lease
from ..executors.dask.shipping import Shipment
from ..executors.dask.worker_client import WorkerClient, WorkerLost
from ..executors.process.children import Forks
from ..executors.process.jobs import AttemptProcess
from ..executors.process.loads import LoadFile, LoadProcess, Source
from ..model.engine_log import log_event
from ..model.errors import AirflowException
from ..model.requests.attempts import BeginWaiting, FreeSlots, WaitForPoke
from ..model.requests.base import Request
from ..model.specs import TaskSpec
from ..model.states import Executor, TaskState
from .attempt import Attempt
from .catalog import Entry
from .driver import Driver
from .executors import BaseExecutor, Delay, LaunchFailed, LaunchWithdrawn, TryAgain, require_top_level

_WAITING = (BeginWaiting, WaitForPoke, FreeSlots)
"""The requests by which an attempt gives up its slots."""


class _Pending:
    """An attempt's job until it has a process. Stopping it cancels the wait."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()

    def interrupt(self, error: BaseException) -> bool:
        return self.kill()

    def kill(self) -> bool:
        self.scope.cancel()
        return True


class _SeatedProcess(AttemptProcess):
    """An attempt's process on a worker. It keeps its seat until it ends or begins to wait."""

    seat: Seat

    def on_request(self, request: Request[Any]) -> None:
        # Otherwise sensors could take every seat from the task that they wait for.
        if isinstance(request, _WAITING):
            self.seat.release()
        super().on_request(request)

    def on_exit(self, how: str) -> None:
        self.seat.release()
        super().on_exit(how)


class _Copy(NamedTuple):
    """A DAG file as one worker has it."""

    source: Source
    parent: Forks | None


class _Copies:
    """The workers' copies of one load. They serve attempts for as long as that load is fresh."""

    def __init__(self, load: Load) -> None:
        self.load = load
        self.by_worker: dict[WorkerClient, asyncio.Task[_Copy]] = {}


class DaskExecutor(BaseExecutor):
    """Runs each attempt in a process on a Dask worker. Its task is queued until it has a seat there."""

    def __init__(self, loader: Loader, driver: Driver) -> None:
        self._loader = loader
        self._infra = loader.infra
        self._driver = driver
        self._old_leases = Lease.left_in(self._infra.settings.home)
        """While there are any, attempts of an earlier engine may still be running on workers."""
        self._old_leases_ended: asyncio.Task[None] | None = None
        self._copies: WeakKeyDictionary[DagFile, _Copies] = WeakKeyDictionary()
        self._shipments: dict[str, Shipment] = {}
        """By DAG folder."""

    @property
    def _cluster(self) -> Cluster:
        return self._infra.shared(Cluster, self._infra, _log_trouble)

    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay:
        return self._start_when_seated(attempt, entry)

    def has_survivors(self) -> bool:
        return bool(self._old_leases)

    def wait_for_survivors(self, attempt: Attempt) -> Delay | None:
        if self._old_leases and _may_have_run_on_dask(attempt):
            return self._wait_for_old_leases(attempt)
        return None

    def awaited_by(self, attempt: Attempt) -> str:
        if self._old_leases:
            return f"the Dask worker {self._old_leases[0].address} to end what the last engine left on it"
        spec = _spec(attempt)
        resource = spec and _resource(spec)
        wanted = f"a free Dask worker with the resource {resource}" if resource else "a free Dask worker"
        trouble = self._cluster.trouble
        return f"{wanted}. {trouble}" if trouble else wanted

    async def _wait_for_old_leases(self, attempt: Attempt) -> TryAgain:
        if self._old_leases_ended is None:
            self._old_leases_ended = self._cluster.start(self._end_old_leases())
        pending = _Pending()
        attempt.job = pending
        with pending.scope:
            if not attempt.is_stopped:
                await asyncio.shield(self._old_leases_ended)
        attempt.job = None
        return TryAgain()

    async def _end_old_leases(self) -> None:
        await asyncio.gather(*(lease.outlast() for lease in self._old_leases))
        self._old_leases = []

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
        if copy.parent is not None and copy.parent.is_usable:
            process = _SeatedProcess(copy.parent, attempt, attempt.order)
            attempt.mark_started()
        else:  # It loads the file for itself, and reports any error in that.
            process = _SeatedProcess(seat.worker.launcher, attempt, attempt.order, copy.source)
        process.seat = seat
        attempt.job = process
        return True

    async def _send_code(self, worker: WorkerClient, source: Source, load: Load) -> Source:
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
        self, worker: WorkerClient, file: DagFile, source: Source, load: Load
    ) -> asyncio.Task[_Copy]:
        """Return the task that gives a worker its copy of a load. All attempts there share it."""
        copies = self._copies.get(file)
        if copies is None or copies.load is not load:
            copies = _Copies(load)
            self._copies[file] = copies
        if worker not in copies.by_worker:
            copies.by_worker[worker] = self._cluster.start(self._load_on(worker, source, load))
        return copies.by_worker[worker]

    async def _load_on(self, worker: WorkerClient, source: Source, load: Load) -> _Copy:
        settings = self._infra.settings
        if load.parent is None:
            return _Copy(source, None)
        process = LoadProcess(
            worker.launcher, self._loader.new_handler(load.secrets), LoadFile(source), settings
        )
        await process.loaded
        if process.parent is not None:
            self._infra.loop.call_later(max(0.05, load.expires - time.monotonic()), process.parent.retire)
        return _Copy(source, process.parent)


def _spec(attempt: Attempt) -> TaskSpec | None:
    """Return the spec of an attempt's task, as its file now has it."""
    if attempt.task is None or attempt.task.node is None:
        return None
    return attempt.task.node.spec


def _may_have_run_on_dask(attempt: Attempt) -> bool:
    """Say whether an earlier engine may have had this task on Dask, whatever its executor is now."""
    spec = _spec(attempt)
    row = attempt.order.task
    if spec is None or row is None or attempt.order.callbacks_only:
        return False
    return row.try_number > 1 or spec.resumable or spec.executor is Executor.DASK


def _resource(spec: TaskSpec) -> str | None:
    """Return the Dask resource that stands for the task's queue."""
    return None if spec.queue == "default" else spec.queue


def _log_trouble(trouble: str) -> None:
    log_event(logging.WARNING, "dask_trouble", detail=trouble)
