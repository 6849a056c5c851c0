"""The inside of the process that runs users' and providers' triggers, all on one event loop."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from inspect import iscoroutinefunction
from itertools import count
from typing import Any, NoReturn

import msgspec

from ...authoring.host import HOST, process_wide
from ...execution.capture import captured
from ...execution.deferral import run_trigger, trigger_class
from ...execution.run import AttemptHost
from ...execution.side_loop import ContextExecutor
from ...execution.watching import run_watcher
from ...loading.importer import Importer
from ...model.errors import describe, storable, unpack_error
from ...model.instants import Micros
from ...model.masking import Masker
from ...model.records import Order, Outcome
from ...model.requests.attempts import GetTime, ReportNoCode, Sleep
from ...model.requests.base import Answer, Request, pack_request, unpack_answer
from ...model.settings import Settings
from ..watchdog import Watchdog
from .frames import HEADER, send
from .host import ProcessHost
from .trigger_messages import (
    NO_TRIGGER,
    Asked,
    Begun,
    Blocked,
    Ended,
    FromTriggers,
    Interrupt,
    Output,
    Ready,
    Reply,
    Start,
    ToTriggers,
)

_decode = msgspec.msgpack.Decoder(ToTriggers).decode


def serve_triggers(parent: ProcessHost, importer: Importer) -> NoReturn:
    """Run the triggers that the engine sends, until it ends this process."""

    async def serve() -> None:
        with captured(Masker(), parent.settings.airflow.logging_level):
            TriggerServer(parent, importer).listen()
            await asyncio.Future()

    loop = asyncio.new_event_loop()
    loop.set_default_executor(ContextExecutor(256))
    serving = loop.create_task(serve())
    while True:
        try:
            loop.run_until_complete(serving)
        except (SystemExit, KeyboardInterrupt):  # The task that raised it fails, and no other.
            continue


class TriggerServer:
    """Shares one link to the engine among all triggers. A thread reads it, so that any code may block on an answer."""

    def __init__(self, parent: ProcessHost, importer: Importer) -> None:
        self.settings = parent.settings
        self.has_virtual_clock = parent.has_virtual_clock
        self.importer = importer
        self.watchdog = Watchdog(self.settings.loop_block_warning)
        self.services: dict[object, Any] = {}
        self.hosts: dict[int, TriggerHost] = {}
        self._link = parent.link
        self._loop = asyncio.get_running_loop()
        self._sending = threading.Lock()
        self._tickets = count()
        self._replies: dict[int, Future[Reply]] = {}

    def listen(self) -> None:
        process_wide.append(TriggerHost(self, NO_TRIGGER))
        threading.Thread(target=self._read, name="tideloop-link", daemon=True).start()
        self.tell(Ready())

    def tell(self, message: FromTriggers) -> None:
        with self._sending:
            send(self._link, ("trigger", message))

    def ask(self, number: int, request: Request[Any]) -> Future[Reply]:
        ticket = next(self._tickets)
        reply = self._replies[ticket] = Future[Reply]()
        reply.set_running_or_notify_cancel()  # A caller that is cancelled leaves it to be answered all the same.
        self.tell(Asked(number, ticket, *pack_request(request)))
        return reply

    def _read(self) -> NoReturn:
        with open(self._link, "rb", closefd=False) as link:
            while header := link.read(HEADER.size):
                message = _decode(link.read(HEADER.unpack(header)[0]))
                if isinstance(message, Reply):
                    self._replies.pop(message.ticket).set_result(message)
                else:
                    self._loop.call_soon_threadsafe(self._obey, message)
        os._exit(1)  # The engine is gone.

    def _obey(self, message: Start | Interrupt) -> None:
        if isinstance(message, Start):
            self.hosts[message.number] = TriggerHost(self, message.number)
            self.hosts[message.number].start(message.order)
        elif message.number in self.hosts:
            self.hosts[message.number].interrupt(unpack_error(*message.error))


class TriggerHost(AttemptHost):
    """The host of one trigger."""

    has_watchers = True

    def __init__(self, server: TriggerServer, number: int) -> None:
        self.settings = server.settings
        self._server = server
        self._number = number
        self._task: asyncio.Task[None] | None = None
        self._interruption: BaseException | None = None
        self._outcome: Outcome | None = None

    def start(self, order: Order) -> None:
        scope = Context()
        scope.run(HOST.set, self)
        self._task = asyncio.create_task(self._run(order), context=scope)
        self._task.add_done_callback(self._end)
        self._server.watchdog.watch(self._task, self._tell_of_block)

    def interrupt(self, error: BaseException) -> None:
        self._interruption = error
        if self._task is not None and self.interruptible:
            self._task.cancel()

    async def _run(self, order: Order) -> None:
        assert order.deferral is not None
        path = order.deferral.trigger
        seconds = self.settings.load_timeout
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                kind = await self.call(trigger_class, path, self._server.importer.import_current)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            cause = f"It took over {seconds:g} s." if limit.expired() else describe(error)
            await self.ask_async(ReportNoCode(f"It cannot be imported: {cause}"))
            return
        if self._interruption is not None and self._task is not None:
            self._task.cancel()  # It takes effect at the trigger's first wait.
        asyncio.get_running_loop().call_soon(self._server.tell, Begun(self._number))
        run = run_watcher if order.task is None else run_trigger
        await run(kind, order, self)

    def _end(self, task: asyncio.Task[None]) -> None:
        del self._server.hosts[self._number]
        del self._server.watchdog.suspects[task]
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        reason = describe(error) if error else "The trigger ended without an outcome."
        self._server.tell(Ended(self._number, self._outcome, reason))

    def _tell_of_block(self, where: str, seconds: float) -> None:
        self._server.tell(Blocked(self._number, storable(where), seconds))

    def end_work(self, error: BaseException | None) -> BaseException | None:
        return self._interruption or error

    def finish(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def ask(self, request: Request[Answer]) -> Answer:
        return _unpack(request, self._server.ask(self._number, request).result())

    async def ask_async(self, request: Request[Answer]) -> Answer:
        if not _is_on_a_loop():
            return self.ask(request)
        return _unpack(request, await asyncio.wrap_future(self._server.ask(self._number, request)))

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if iscoroutinefunction(function) or not _is_on_a_loop():
            return await self.resolve(function(*arguments))
        return await self.resolve(await asyncio.to_thread(function, *arguments))

    def now(self) -> Micros:
        return self.ask(GetTime()) if self._server.has_virtual_clock else super().now()

    async def sleep(self, seconds: float) -> None:
        await (self.ask_async(Sleep(seconds)) if self._server.has_virtual_clock else asyncio.sleep(seconds))

    def shared(self, kind: Callable[[Settings], Any]) -> Any:
        if kind not in self._server.services:
            self._server.services[kind] = kind(self.settings)
        return self._server.services[kind]

    def write(self, text: str) -> None:
        self._server.tell(Output(self._number, text.encode(errors="backslashreplace")))


def _is_on_a_loop() -> bool:
    return asyncio._get_running_loop() is not None  # pyright: ignore[reportPrivateUsage, reportUnnecessaryComparison]


def _unpack(request: Request[Answer], reply: Reply) -> Answer:
    if reply.error is not None:
        raise unpack_error(*reply.error)
    return unpack_answer(request, reply.value)
