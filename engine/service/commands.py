"""Commands: the methods of a service that run here if this engine leads its home, and else on the leader."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

from ..model.conf import plain_conf
from ..model.errors import EngineStopped, NotLeader
from ..model.instants import zone_of
from ..model.plans import seal
from ..model.views import RunInfo
from ..runtime.runtime import Runtime
from .actor import acting_as, current_actor
from .audit_entries import EVENTS, PendingEntry, facts_of, pending
from .backend import Backend
from .lookup import Lookup
from .stuck_store import giving_up_if_stuck
from .wire import Call

Method = Callable[..., Any]
M = TypeVar("M", bound=Method)

COMMANDS: dict[Method, bool] = {}
"""Each command, and whether it may be sent again."""
_RETRY_PAUSE = 0.01
_signature = cache(inspect.signature)


class Service:
    """The commands of one feature."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._find = Lookup(backend)

    @property
    def _runtime(self) -> Runtime:
        return self._backend.runtime


def command(method: M) -> M:
    """Make a method a command. A follower sends it again if the leader dies before answering."""
    return _as_command(method, is_repeatable=True)


def command_once(method: M) -> M:
    """Make a method a command that must not take effect twice, and so is never sent again."""
    return _as_command(method, is_repeatable=False)


def _as_command(method: M, is_repeatable: bool) -> M:
    @wraps(method)
    async def call(service: Service, *args: Any, **kwargs: Any) -> Any:
        invocation = _Invocation(service, method, args, kwargs, is_repeatable)
        return await invocation.result()

    @wraps(method)
    def stream(service: Service, *args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        invocation = _Invocation(service, method, args, kwargs, is_repeatable)
        return invocation.items()

    wrapper = stream if inspect.isasyncgenfunction(method) else call
    COMMANDS[wrapper] = is_repeatable
    return cast("M", wrapper)


class _Invocation:
    """One call of a command."""

    def __init__(
        self,
        service: Service,
        method: Method,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        is_repeatable: bool,
    ) -> None:
        self._service = service
        self._backend = service._backend  # pyright: ignore[reportPrivateUsage]
        self._method = method
        self._args = args
        self._kwargs = kwargs
        self._is_repeatable = is_repeatable
        self._actor = current_actor()

    async def result(self) -> Any:
        while self._backend.is_following:
            try:
                return await self._backend.follower.call(self._call(), self._actor)
            except EngineStopped as error:
                await self._pause_or_raise(error)
        if self._actor is None:
            return await self._run()
        is_change = self._method.__name__ in EVENTS and not self._kwargs.get("preview")
        async with giving_up_if_stuck(self._backend, is_change), self._auditing():
            return await self._run()

    def items(self) -> AsyncGenerator[Any]:
        return self._relay_items() if self._backend.is_following else self._own_items()

    async def _relay_items(self) -> AsyncGenerator[Any]:
        while self._backend.is_following:
            try:
                async with aclosing(self._backend.follower.stream(self._call(), self._actor)) as items:
                    async for item in items:
                        yield item
                return
            except EngineStopped as error:
                await self._pause_or_raise(error)
        async with aclosing(self._own_items()) as items:
            async for item in items:
                yield item

    async def _pause_or_raise(self, error: EngineStopped) -> None:
        """Wait before the command is sent again, unless it may have taken an effect that must not come twice."""
        if not (self._is_repeatable or isinstance(error, NotLeader)):
            raise error
        await asyncio.sleep(_RETRY_PAUSE)

    def _call(self) -> Call:
        return Call(self._method.__name__, (), self._named_arguments())

    def _run(self) -> Any:
        return self._method(self._service, *self._args, **self._kwargs)

    def _own_items(self) -> AsyncGenerator[Any]:
        return self._audited_items() if self._method.__name__ in EVENTS else self._run()

    async def _audited_items(self) -> AsyncGenerator[Any]:
        """Run a stream that changes something. It does so before its first item, which it must have."""
        async with aclosing(self._run()) as items:
            async with self._auditing():
                first = await anext(items)
            yield first
            async for item in items:
                yield item

    @asynccontextmanager
    async def _auditing(self) -> AsyncGenerator[None]:
        """Have what the block changes recorded under the caller's name, however the block ends."""
        event = EVENTS.get(self._method.__name__)
        with acting_as(None):  # A command that calls another makes one entry.
            if self._actor is None or event is None or self._kwargs.get("preview"):
                yield
                return
            entry = PendingEntry(self._actor, event, facts_of(self._named_arguments()))
            with pending(entry):
                try:
                    yield
                except asyncio.CancelledError:
                    if self._backend.is_leader:  # The caller has hung up, perhaps halfway through a change.
                        self._backend.audit(interrupted=True)
                    raise
                if entry.is_due:  # It found nothing to change, and so made no commit.
                    await self._backend.commit()

    def _named_arguments(self) -> dict[str, Any]:
        """Give each argument by name and as plain data: a run is its pair of ids, and a confirmed preview its seal."""
        signature = _signature(self._method)
        signature.bind(self._service, *self._args, **self._kwargs)  # Raises as the call itself would.
        names = list(signature.parameters)[1:]
        named = dict(zip(names, self._args, strict=False)) | self._kwargs
        for name, value in named.items():
            if isinstance(value, RunInfo):
                named[name] = (value.dag_id, value.run_id)
            elif name == "conf" and value is not None:
                named[name] = plain_conf(value)
            elif name == "timezone" and value is not None:
                named[name] = zone_of(value)
            elif name == "confirmed" and value is not None:
                named[name] = seal(value)
        return named
