"""The engine as a client of Dask's scheduler, which decides where an attempt gets its seat."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from ...model.airflow_config import text_for_workers
from ...model.errors import AirflowException, describe
from ..infrastructure import Infrastructure
from ..process.frames import encode
from ..worker.protocol import End
from .leases import Lease
from .link import (
    CONNECT_SECONDS,
    OPEN,
    TOPIC,
    Opening,
    Release,
    Sit,
    ToSession,
    Vacate,
    connect,
    distributed,
    version,
)
from .remote import RemoteWorker

_ALWAYS_SENT = ("AIRFLOW_VAR_*", "AIRFLOW_CONN_*", "AIRFLOW__*")


def _dask_task() -> Callable[..., Coroutine[Any, Any, None]]:
    """Return the Dask task. Being local, it is pickled whole, so Dask's scheduler needs no Tideloop to read it."""

    async def tideloop(holds_seat: bool, *arguments: str) -> None:
        from importlib import import_module

        agent = import_module("tideloop.engine.executors.dask.agent")
        await (agent.keep_seat if holds_seat else agent.keep_worker)(*arguments)

    return tideloop


class Seat:
    """One of a worker's threads, kept by a Dask task."""

    def __init__(self, worker: RemoteWorker, token: str, future: Any) -> None:
        self.worker = worker
        self._token = token
        self._future: Any = future

    def give_to(self, job: int) -> None:
        """Have the seat last until this attempt leaves it, even if the engine goes first."""
        if self._future.client.status == "running":  # A scheduler that has gone keeps nothing anyway.
            distributed().fire_and_forget(self._future)
        self._let_go(Sit(self._token, job))

    def release(self) -> None:
        self._let_go(Release(self._token))

    def _let_go(self, message: ToSession) -> None:
        if self._future is not None:
            self.worker.tell(message)
            self._future.release()  # Dask would compute a result that is held and lost again.
            self._future = None


class Cluster:
    """Books seats with Dask's scheduler, and keeps a link to each worker that has offered one."""

    def __init__(self, infra: Infrastructure, warn: Callable[[str], None]) -> None:
        self.trouble: str | None = None
        """What stands between the engine and the cluster, while something does."""
        self.infra = infra
        self._warn = warn
        self._is_closing = False
        self._address = infra.settings.dask_address
        self._name = os.urandom(16).hex()
        self._dask_task = _dask_task()
        self._client: asyncio.Future[Any] | None = None
        self._unclaimed: dict[str, tuple[Any, asyncio.Future[Seat | None]]] = {}
        self._opened: dict[str, RemoteWorker] = {}
        """The latest session that this engine has opened at each address."""
        self._workers: set[RemoteWorker] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def seat(self, label: str, resource: str | None, priority: int) -> Seat:
        """Wait for a seat, however often Dask loses the request or the scheduler goes away."""
        while True:
            client = await self._connected()
            if isinstance(client, str):
                raise AirflowException(client)
            if client.status == "running":
                seat = await self._ask(client, label, resource, priority)
                if seat is not None:
                    return seat
            await asyncio.sleep(0.2)

    async def keep_worker(self, worker: RemoteWorker, job: int) -> None:
        """Free the seat of an attempt that waits, and submit the Dask task that keeps its worker from retiring."""
        if self._client is None:  # The attempt is an earlier engine's, and the scheduler may be away.
            worker.tell(Vacate(job, has_ended=False))
        client = await self._connected()
        if not isinstance(client, str) and client.status == "running":
            keeper = client.submit(
                self._dask_task,
                False,
                worker.name,
                str(job),
                key=f"waiting-{worker.name}-{job}",
                workers=[worker.address],
                allow_other_workers=True,  # If the worker dies, the task ends at once on any other.
                priority=sys.maxsize,
            )
            distributed().fire_and_forget(keeper)
        worker.tell(Vacate(job, has_ended=False))

    def follow(self, worker: RemoteWorker, serving: Coroutine[Any, Any, None]) -> None:
        """Count a worker among the cluster's for as long as it is being served."""
        self._workers.add(worker)
        self.start(serving).add_done_callback(lambda _: self._workers.discard(worker))

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task that ends with the cluster at the latest."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        """End the sessions, unless their attempts are left to the next engine.

        One that confirms its end in time spares that engine the wait for its lease.
        """
        leaves = self.infra.launcher.leaves_tasks
        ending = [each for each in self._workers if each.is_settled and each.connection and not leaves]
        for worker in ending:
            worker.send(End(0))
        self._is_closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                for worker in list(self._workers):
                    await (worker.is_dead.wait() if worker in ending else worker.flush())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _connected(self) -> Any:
        """Return Dask's client, or the reason why there can be none."""
        if self._client is None:
            self._client = self.infra.loop.create_future()
            self.start(self._stay_connected())
        return await asyncio.shield(self._client)

    async def _ask(self, client: Any, label: str, resource: str | None, priority: int) -> Seat | None:
        """Submit one Dask task and wait for its seat. Return None if Dask loses it."""
        token = os.urandom(16).hex()
        future = client.submit(
            self._dask_task,
            True,
            version(),
            self._name,
            token,
            key=(label, token),
            resources=resource and {resource: 1},
            priority=priority,
            retries=0,
            pure=False,
        )
        claimed: asyncio.Future[Seat | None] = self.infra.loop.create_future()
        self._unclaimed[token] = future, claimed
        ended: asyncio.Task[BaseException | None] = self.start(future.exception())
        try:
            await asyncio.wait([claimed, ended], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            seat = claimed.result() if claimed.done() else None
            if seat is not None:
                seat.release()
            raise
        finally:
            ended.cancel()
            if self._unclaimed.pop(token, None):
                future.release()
        if claimed.done():
            return claimed.result()
        error = None if ended.cancelled() else ended.exception() or ended.result()
        if error is None or isinstance(error, distributed().KilledWorker):  # by some other task, if by any
            return None
        raise AirflowException(
            f"Dask could not start the task. {describe(error).rstrip('.')}. "
            f"Every worker needs the same Python, Dask and Tideloop ({version()}) as the engine."
        )

    def on_claim(self, worker: RemoteWorker, token: str) -> None:
        """Take the seat that a worker offers. A token is good for one, so any other copy of its task is sent away."""
        if token in self._unclaimed:
            future, claimed = self._unclaimed.pop(token)
            claimed.set_result(Seat(worker, token, future))
            self.trouble = None
        else:
            worker.tell(Release(token))

    def set_trouble(self, trouble: str) -> None:
        if trouble != self.trouble and not self._is_closing:
            self._warn(trouble)
        self.trouble = trouble

    async def _stay_connected(self) -> None:
        """Connect, and keep the client until its connection breaks.

        A client that reconnects by itself has lost its tasks and its subscription, so a new one is made.
        """
        promised = self._client
        assert promised is not None
        try:
            client = await self._connect()
        except Exception as error:
            self._client = None
            promised.set_result(self._explain(error))
            return
        try:
            stream = client.scheduler_comm
            client._reconnect = partial(asyncio.sleep, 0)  # or closing it in mid-attempt logs a traceback
            client.subscribe_topic(TOPIC, self._on_call)
            promised.set_result(client)
            self.trouble = None
            while client.status == "running" and client.scheduler_comm is stream and not stream.closed():
                await asyncio.sleep(0.5)
            self.set_trouble(f"The connection to the Dask scheduler at {self._address} broke.")
        finally:
            self._client = None
            while self._unclaimed:
                _, (_, claimed) = self._unclaimed.popitem()
                claimed.set_result(None)
            with suppress(Exception):
                await client.close(timeout=3)

    async def _connect(self) -> Any:
        if not self._address:
            raise AirflowException("The setting dask_address is not set")
        dask = await self.infra.threads.run(distributed)
        await self.infra.threads.run(version)
        while True:
            client = dask.Client(
                self._address, asynchronous=True, set_as_default=False, name=TOPIC, timeout=CONNECT_SECONDS
            )
            try:
                return await client
            except OSError as error:
                cause = describe(error.__cause__ or error).rpartition(">: ")[2]
                self.set_trouble(f"The Dask scheduler at {self._address} cannot be reached. {cause}")
            except BaseException:
                await client.close(timeout=1)
                raise
            await asyncio.sleep(0.5)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ModuleNotFoundError):
            return "The task is to run on Dask, which is not installed. Install `tideloop[dask]`."
        return (
            f"The task is to run on Dask, which cannot be used. {str(error).rstrip('.')}. "
            "Set dask_address to the scheduler's address, such as tcp://127.0.0.1:8786."
        )

    def _on_call(self, event: tuple[float, dict[str, str]]) -> None:
        """Connect to a worker that has a seat for this engine, unless there is a link already."""
        _, call = event
        address = call["address"]
        known = self._opened.get(address)
        if call["engine"] == self._name and (known is None or known.why_lost is not None):
            settings = self.infra.settings
            lease = Lease.new(settings.home, address, settings.dask_lease)
            worker = RemoteWorker(self, lease)
            self._opened[address] = worker
            self.follow(worker, self._serve_worker(worker, lease))

    async def _serve_worker(self, worker: RemoteWorker, lease: Lease) -> None:
        try:
            try:
                comm = await self._open(lease)
            except Exception as error:
                lease.forget()
                self.set_trouble(f"No link could be made to {worker}. {describe(error)}")
                return
            await worker.serve(comm)
        finally:
            if self._opened.get(lease.address) is worker:
                del self._opened[lease.address]

    async def _open(self, lease: Lease) -> Any:
        """Record the lease, connect to its worker, and send what the tasks there need."""
        infra = self.infra
        patterns = (*_ALWAYS_SENT, *infra.settings.dask_environment.replace(",", " ").split())
        names = {name for name in os.environ for pattern in patterns if fnmatchcase(name, pattern)}
        environment = {os.fsencode(name): os.fsencode(os.environ[name]) for name in names}
        config = text_for_workers(infra.settings.airflow_config_file)
        opening = Opening(
            self._name, lease.session, infra.settings, environment, infra.clock.is_virtual, config
        )
        await infra.threads.run(lease.record)
        comm = await connect(lease.address)
        await comm.write({"op": OPEN, "reply": False, "opening": encode(opening)})
        return comm
