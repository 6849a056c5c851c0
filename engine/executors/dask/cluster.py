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
from ..inline import Workshop
from ..process.frames import encode
from .leases import Lease
from .link import OPEN, TOPIC, Link, Opening, distributed, version
from .worker_client import Outpost

_ALWAYS_SENT = ("AIRFLOW_VAR_*", "AIRFLOW_CONN_*", "AIRFLOW__*")
_CONNECT_SECONDS = 5


def _errand() -> Callable[..., Coroutine[Any, Any, None]]:
    """The Dask task. Being local, it is pickled whole, so Dask's scheduler needs no Tideloop to read it."""

    async def tideloop(*arguments: str) -> None:
        from importlib import import_module

        await import_module("tideloop.engine.executors.dask.agent").keep_seat(*arguments)

    return tideloop


class Seat:
    """One of a worker's threads, kept by a Dask task."""

    def __init__(self, outpost: Outpost, token: str, future: Any) -> None:
        self.outpost, self._token, self._future = outpost, token, future

    def release(self) -> None:
        if self._future is not None:
            self.outpost.link.send("release", self._token)
            self._future.release()  # Dask would compute a result that is held and lost again
            self._future = None


class Cluster:
    def __init__(self, shop: Workshop, warn: Callable[[str], None]) -> None:
        self.trouble: str | None = None
        """What stands between the engine and the cluster, while something does."""
        self._shop, self._warn, self._address = shop, warn, shop.settings.dask_address
        self._name, self._errand = os.urandom(16).hex(), _errand()
        self._client: asyncio.Future[Any] | None = None
        self._unclaimed: dict[str, tuple[Any, asyncio.Future[Seat | None]]] = {}
        self._outposts: dict[str, Outpost | None] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def seat(self, label: str, resource: str | None, priority: int) -> Seat:
        """Wait for a seat, however often Dask loses the request or the scheduler goes away."""
        while True:
            if self._client is None:
                self._client = self._shop.loop.create_future()
                self.start(self._stay_connected())
            client = await asyncio.shield(self._client)
            if isinstance(client, str):
                raise AirflowException(client)
            if client.status == "running" and (seat := await self._ask(client, label, resource, priority)):
                return seat
            await asyncio.sleep(0.2)

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Do something that ends with the cluster at the latest."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        """A worker that confirms its end in time spares the next engine the wait for its lease."""
        for outpost in self._outposts.values():
            if outpost is not None:
                outpost.link.send("end")
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while any(self._outposts.values()):
                    await asyncio.sleep(0.005)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _ask(self, client: Any, label: str, resource: str | None, priority: int) -> Seat | None:
        token = os.urandom(16).hex()
        future = client.submit(
            self._errand,
            version(),
            self._name,
            token,
            key=(label, token),
            resources=resource and {resource: 1},
            priority=priority,
            retries=0,
            pure=False,
        )
        claimed: asyncio.Future[Seat | None] = self._shop.loop.create_future()
        self._unclaimed[token] = future, claimed
        ended: asyncio.Task[BaseException | None] = self.start(future.exception())
        try:
            await asyncio.wait([claimed, ended], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            if claimed.done() and (seat := claimed.result()):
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

    def _on_claim(self, outpost: Outpost, token: str) -> None:
        """A token is good for one seat. Any other copy of its Dask task is sent away."""
        if token in self._unclaimed:
            future, claimed = self._unclaimed.pop(token)
            claimed.set_result(Seat(outpost, token, future))
            self.trouble = None
        else:
            outpost.link.send("release", token)

    def _set_trouble(self, trouble: str) -> None:
        if trouble != self.trouble:
            self._warn(trouble)
        self.trouble = trouble

    async def _stay_connected(self) -> None:
        """A client that reconnects by itself has lost its tasks and its subscription, so a new one is made."""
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
                self._unclaimed.popitem()[1][1].set_result(None)
            with suppress(Exception):
                await client.close(timeout=3)

    async def _connect(self) -> Any:
        if not self._address:
            raise AirflowException("The setting dask_address is not set")
        dask = await self._shop.threads.run(distributed)
        await self._shop.threads.run(version)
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
        _, call = event
        if call["engine"] == self._name and call["address"] not in self._outposts:
            self._outposts[call["address"]] = None
            self.start(self._attend(call["address"]))

    async def _attend(self, address: str) -> None:
        shop, settings = self._shop, self._shop.settings
        lease = Lease.new(settings.home, address, settings.dask_lease)
        try:
            try:
                link = await self._open(lease)
            except Exception as error:
                lease.forget()
                self._set_trouble(f"No link could be made to the Dask worker {address}. {describe(error)}")
                return
            outpost = self._outposts[address] = Outpost(link, lease, shop.threads, self._on_claim)
            why = await outpost.serve()
        finally:
            del self._outposts[address]
        if why != "its engine stopped":
            self._set_trouble(f"The Dask worker {address} was lost: {why}.")
        await outpost.outlast()

    async def _open(self, lease: Lease) -> Link:
        shop, dask = self._shop, distributed()
        patterns = (*_ALWAYS_SENT, *shop.settings.dask_environment.replace(",", " ").split())
        names = {name for name in os.environ for pattern in patterns if fnmatchcase(name, pattern)}
        environment = {os.fsencode(name): os.fsencode(os.environ[name]) for name in names}
        config = text_for_workers(shop.settings.airflow_config_file)
        opening = Opening(
            self._name, lease.session, shop.settings, environment, shop.clock.is_virtual, config
        )
        await shop.threads.run(lease.record)
        security = dask.Security().get_connection_args("client")
        async with asyncio.timeout(2 * _CONNECT_SECONDS):  # Dask's own limit leaves out the handshake
            comm = await dask.comm.connect(lease.address, _CONNECT_SECONDS, **security)
        await comm.write({"op": OPEN, "reply": False, "opening": encode(opening)})
        return Link(comm)
