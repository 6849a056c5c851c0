"""The engine as a client of Dask's scheduler, which decides where an attempt gets its seat."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from ...model.airflow_config import text_for_workers
from ...model.errors import AirflowException, describe
from ..infrastructure import Infrastructure
from ..process.frames import encode
from .leases import Lease
from .link import OPEN, TOPIC, Link, Opening, distributed, version
from .worker_client import WorkerClient

_ALWAYS_SENT = ("AIRFLOW_VAR_*", "AIRFLOW_CONN_*", "AIRFLOW__*")
_CONNECT_SECONDS = 5


def _seat_task() -> Callable[..., Coroutine[Any, Any, None]]:
    """Return the Dask task. Being local, it is pickled whole, so Dask's scheduler needs no Tideloop to read it."""

    async def tideloop(*arguments: str) -> None:
        from importlib import import_module

        await import_module("tideloop.engine.executors.dask.agent").keep_seat(*arguments)

    return tideloop


class Seat:
    """One of a worker's threads, kept by a Dask task."""

    def __init__(self, worker: WorkerClient, token: str, future: Any) -> None:
        self.worker = worker
        self._token = token
        self._future = future

    def release(self) -> None:
        if self._future is not None:
            self.worker.link.send("release", self._token)
            self._future.release()  # Dask would compute a result that is held and lost again
            self._future = None


class Cluster:
    """Books seats with Dask's scheduler, and keeps a link to each worker that has offered one."""

    def __init__(self, infra: Infrastructure, warn: Callable[[str], None]) -> None:
        self.trouble: str | None = None
        """What stands between the engine and the cluster, while something does."""
        self._infra = infra
        self._warn = warn
        self._address = infra.settings.dask_address
        self._name = os.urandom(16).hex()
        self._seat_task = _seat_task()
        self._client: asyncio.Future[Any] | None = None
        self._unclaimed: dict[str, tuple[Any, asyncio.Future[Seat | None]]] = {}
        self._workers: dict[str, WorkerClient | None] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def seat(self, label: str, resource: str | None, priority: int) -> Seat:
        """Wait for a seat, however often Dask loses the request or the scheduler goes away."""
        while True:
            if self._client is None:
                self._client = self._infra.loop.create_future()
                self.start(self._stay_connected())
            client = await asyncio.shield(self._client)
            if isinstance(client, str):
                raise AirflowException(client)
            if client.status == "running":
                seat = await self._ask(client, label, resource, priority)
                if seat is not None:
                    return seat
            await asyncio.sleep(0.2)

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task that ends with the cluster at the latest."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        """End the workers' sessions. One that confirms in time spares the next engine the wait for its lease."""
        for worker in self._workers.values():
            if worker is not None:
                worker.link.send("end")
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while any(self._workers.values()):
                    await asyncio.sleep(0.005)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _ask(self, client: Any, label: str, resource: str | None, priority: int) -> Seat | None:
        """Submit one Dask task and wait for its seat. Return None if Dask loses it."""
        token = os.urandom(16).hex()
        future = client.submit(
            self._seat_task,
            version(),
            self._name,
            token,
            key=(label, token),
            resources=resource and {resource: 1},
            priority=priority,
            retries=0,
            pure=False,
        )
        claimed: asyncio.Future[Seat | None] = self._infra.loop.create_future()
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

    def _on_claim(self, worker: WorkerClient, token: str) -> None:
        """Take the seat that a worker offers. A token is good for one, so any other copy of its task is sent away."""
        if token in self._unclaimed:
            future, claimed = self._unclaimed.pop(token)
            claimed.set_result(Seat(worker, token, future))
            self.trouble = None
        else:
            worker.link.send("release", token)

    def _set_trouble(self, trouble: str) -> None:
        if trouble != self.trouble:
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
            self._set_trouble(f"The connection to the Dask scheduler at {self._address} broke.")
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
        dask = await self._infra.threads.run(distributed)
        await self._infra.threads.run(version)
        while True:
            client = dask.Client(
                self._address, asynchronous=True, set_as_default=False, name=TOPIC, timeout=_CONNECT_SECONDS
            )
            try:
                return await client
            except OSError as error:
                cause = describe(error.__cause__ or error).rpartition(">: ")[2]
                self._set_trouble(f"The Dask scheduler at {self._address} cannot be reached. {cause}")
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
        if call["engine"] == self._name and call["address"] not in self._workers:
            self._workers[call["address"]] = None
            self.start(self._serve_worker(call["address"]))

    async def _serve_worker(self, address: str) -> None:
        """Keep the link to one worker until it ends, and then wait until its processes must have ended too."""
        infra = self._infra
        settings = self._infra.settings
        lease = Lease.new(settings.home, address, settings.dask_lease)
        try:
            try:
                link = await self._open(lease)
            except Exception as error:
                lease.forget()
                self._set_trouble(f"No link could be made to the Dask worker {address}. {describe(error)}")
                return
            worker = WorkerClient(link, lease, infra.threads, self._on_claim)
            self._workers[address] = worker
            why = await worker.serve()
        finally:
            del self._workers[address]
        if why != "its engine stopped":
            self._set_trouble(f"The Dask worker {address} was lost: {why}.")
        await worker.outlast()

    async def _open(self, lease: Lease) -> Link:
        """Record the lease, connect to its worker, and send what the tasks there need."""
        infra = self._infra
        dask = distributed()
        patterns = (*_ALWAYS_SENT, *infra.settings.dask_environment.replace(",", " ").split())
        names = {name for name in os.environ for pattern in patterns if fnmatchcase(name, pattern)}
        environment = {os.fsencode(name): os.fsencode(os.environ[name]) for name in names}
        config = text_for_workers(infra.settings.airflow_config_file)
        opening = Opening(
            self._name, lease.session, infra.settings, environment, infra.clock.is_virtual, config
        )
        await infra.threads.run(lease.record)
        security = dask.Security().get_connection_args("client")
        async with asyncio.timeout(2 * _CONNECT_SECONDS):  # Dask's own limit leaves out the handshake
            comm = await dask.comm.connect(lease.address, _CONNECT_SECONDS, **security)
        await comm.write({"op": OPEN, "reply": False, "opening": encode(opening)})
        return Link(comm)
