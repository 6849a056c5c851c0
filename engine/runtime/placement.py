"""Starting attempts on a Dask cluster: a seat, a commit, a fresh load on that worker, and then the fork."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import anyio

from ..dagfiles.file import DagFile, Load, Loader
from ..executors.dask.cluster import Cluster, Seat
from ..executors.dask.code_sync import Listing, list_code
from ..executors.dask.leases import Lease
from ..executors.dask.worker_client import Outpost, WorkerLost
from ..executors.process.children import Forks
from ..executors.process.frames import Source
from ..executors.process.jobs import AttemptProcess, LoadProcess
from ..model.engine_log import note
from ..model.specs import TaskSpec
from ..model.states import TaskState
from .load_handlers import LoadDesk

if TYPE_CHECKING:
    from .attempt import Attempt

_WAITING = frozenset({"waiting", "pause", "free_slots"})
"""The requests by which an attempt gives up its slots."""
_Copy = tuple[Source, Forks | None]


class _Pending:
    """An attempt's job until it has a process."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()

    def interrupt(self, error: BaseException) -> bool:
        return self.kill()

    def kill(self) -> bool:
        self.scope.cancel()
        return True


class _SeatedProcess(AttemptProcess):
    seat: Seat

    def on_message(self, name: str, content: Any) -> None:
        if name in _WAITING:  # or sensors could take every seat from the task that they wait for
            self.seat.release()
        super().on_message(name, content)

    def on_exit(self, how: str) -> None:
        self.seat.release()
        super().on_exit(how)


class _Spread:
    """What the workers have of one load. It is theirs to use for as long as that load is fresh."""

    def __init__(self, load: Load) -> None:
        self.load = load
        self.listing: asyncio.Task[Listing] | None = None
        self.copies: dict[Outpost, asyncio.Task[_Copy]] = {}


class Placement:
    def __init__(self, loader: Loader) -> None:
        self.old_leases = Lease.left_in(loader.shop.settings.home)
        """While there are any, attempts of the last engine may still be running on workers."""
        self._loader, self._driver = loader, loader.driver
        self._spreads: WeakKeyDictionary[DagFile, _Spread] = WeakKeyDictionary()
        self._outlasting: asyncio.Task[Any] | None = None

    @cached_property
    def _cluster(self) -> Cluster:
        shop = self._loader.shop
        cluster = shop.services[Cluster] = Cluster(
            shop, lambda trouble: note(logging.WARNING, "dask_trouble", detail=trouble)
        )
        return cluster

    def awaited_by(self, attempt: Attempt) -> str:
        if self.old_leases:
            return f"the Dask worker {self.old_leases[0].address} to end what the last engine left on it"
        resource = attempt.task and attempt.task.node and _resource(attempt.task.node.spec)
        wanted = f"a free Dask worker with the resource {resource}" if resource else "a free Dask worker"
        return f"{wanted}. {self._cluster.trouble}" if self._cluster.trouble else wanted

    async def outlast_last_engine(self, attempt: Attempt, then: Callable[[], None]) -> None:
        async def outlast() -> None:
            await asyncio.gather(*(lease.outlast() for lease in self.old_leases))
            self.old_leases = []

        self._outlasting = self._outlasting or self._cluster.start(outlast())
        attempt.job = pending = _Pending()
        with pending.scope:
            if not attempt.is_stopped:
                await asyncio.shield(self._outlasting)
        attempt.job = None
        then()

    async def mark_running(self, attempt: Attempt) -> None:
        """From this commit on, a crash costs the task a try."""
        driver, task = self._driver, attempt.task
        if task is not None and task.attempt == attempt.number and task.row.state is TaskState.QUEUED:
            driver.core.tasks.attempt_placed(task, driver.clock.wall())
            attempt.order.task = task.row.__copy__()
        await driver.committed()

    async def start(self, attempt: Attempt, spec: TaskSpec, file: DagFile) -> bool:
        """False if it was stopped first, or its file no longer loads."""
        attempt.job = pending = _Pending()
        with pending.scope:
            while not attempt.is_stopped:
                label = f"{attempt.run.row.dag_id}.{spec.task_id}"
                seat = await self._cluster.seat(label, _resource(spec), spec.priority)
                try:
                    return await self._start_at(seat, attempt, file)
                except WorkerLost:  # none of its code has run, so it costs no try
                    pass
                finally:
                    if attempt.job is pending:
                        seat.release()
        return False

    async def _start_at(self, seat: Seat, attempt: Attempt, file: DagFile) -> bool:
        await self.mark_running(attempt)
        load = file.fresh(False) or await file.refresh()
        if load is None or attempt.run.row.dag_id not in file.specs:
            return False
        spread, outpost = self._spreads.get(file), seat.outpost
        if spread is None or spread.load is not load:
            spread = self._spreads[file] = _Spread(load)
        if outpost not in spread.copies:
            spread.copies[outpost] = self._cluster.start(self._load_on(outpost, file.source, spread))
        source, parent = await asyncio.shield(spread.copies[outpost])
        if attempt.is_stopped or attempt.task is None or attempt.task.attempt != attempt.number:
            return False
        if parent is not None and parent.is_usable:
            process = _SeatedProcess(parent, attempt, attempt.order)
            attempt.on_started()
        else:  # it loads the file for itself, and tells of any error in that
            process = _SeatedProcess(outpost.launcher, attempt, attempt.order, source)
        attempt.job, process.seat = process, seat
        return True

    async def _load_on(self, outpost: Outpost, source: Source, spread: _Spread) -> _Copy:
        shop, load = self._loader.shop, spread.load
        if shop.settings.dask_send_code:
            folders = source.folders
            spread.listing = spread.listing or self._cluster.start(
                shop.threads.run(lambda: list_code(folders))
            )
            listing = await asyncio.shield(spread.listing)
            source = await outpost.copy_of(source, listing)
        if load.parent is None:
            return source, None
        desk = LoadDesk(self._loader.secrets, load.secrets)
        process = LoadProcess(outpost.launcher, desk, source, shop.settings)
        await process.loaded
        if process.parent is not None:
            shop.loop.call_later(max(0.05, load.expires - time.monotonic()), process.parent.retire)
        return source, process.parent


def _resource(spec: TaskSpec) -> str | None:
    return None if spec.queue == "default" else spec.queue
