"""Running the trigger of an asset's watcher, each of whose events updates the asset."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Hashable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import msgspec

from ..authoring.assets import Asset
from ..authoring.triggers import BaseEventTrigger, BaseTrigger, TriggerEvent
from ..model import values
from ..model.errors import AirflowTaskTerminated, TaskDeferralError, describe, format_error
from ..model.records import Order
from ..model.requests.watchers import GetWatchedAssets, ReportWatcherEvent, ReportWatcherFailure
from ..model.settings import Settings
from .deferral import loop_for
from .state_store import AssetStates

if TYPE_CHECKING:
    from .run import AttemptHost

_MOST_UNREAD = 1024


async def run_watcher(kind: type[BaseTrigger], order: Order, host: AttemptHost) -> None:
    """Pass a trigger's events on until it ends, fails or is stopped. The engine decides when it runs again."""
    assert order.deferral is not None
    error = None
    try:
        host.interruptible = True
        try:
            await loop_for(kind, host)(_watch(kind, order.deferral.trigger_arguments, host))
        finally:
            host.interruptible = False
    except GeneratorExit:
        raise
    except BaseException as raised:
        error = raised
    error = host.end_work(error)
    if error is not None and not isinstance(error, AirflowTaskTerminated):
        host.write(format_error(error))
        await host.ask_async(ReportWatcherFailure(describe(error)))


async def _watch(kind: type[BaseTrigger], arguments: str, host: AttemptHost) -> None:
    trigger = kind(**values.decode(arguments))
    if isinstance(trigger, BaseEventTrigger):
        assets = [Asset(name, uri) for name, uri in await host.ask_async(GetWatchedAssets())]
        trigger.asset_state_store = AssetStates(assets, host)
    try:
        async with aclosing(_events(trigger, host)) as events:
            async for event in events:
                if not isinstance(event, TriggerEvent):
                    raise TaskDeferralError(f"Its run() must yield a TriggerEvent, and gave {event!r}.")
                extra = msgspec.json.encode({"from_trigger": True, "payload": event.payload}, enc_hook=str)
                # The trigger goes on, perhaps to acknowledge a message, only once the event is durable.
                await host.ask_async(ReportWatcherEvent(extra.decode()))
    finally:
        await trigger.cleanup()


async def _events(trigger: BaseTrigger, host: AttemptHost) -> AsyncGenerator[object]:
    source: Any
    if isinstance(trigger, BaseEventTrigger) and (key := trigger.shared_stream_key()) is not None:
        streams: _SharedStreams = host.shared(_SharedStreams)
        async with aclosing(streams.follow(key, trigger)) as items:
            source = trigger.filter_shared_stream(items)
            async with aclosing(source):
                async for event in source:
                    yield event
    else:
        source = trigger.run()
        async with aclosing(source):
            async for event in source:
                yield event


class _SharedStreams:
    """Reads each shared stream once, for all the triggers that give its key."""

    def __init__(self, _: Settings) -> None:
        self._streams: dict[Hashable, _Stream] = {}

    async def follow(self, key: Hashable, trigger: BaseEventTrigger) -> AsyncGenerator[Any]:
        key = asyncio.get_running_loop(), key
        stream = self._streams.get(key)
        if stream is None or stream.reader.done():
            stream = self._streams[key] = _Stream(type(trigger).open_shared_stream(trigger.serialize()[1]))
        unread = asyncio.Queue[Any](_MOST_UNREAD)
        stream.followers.append(unread)
        try:
            while not isinstance(item := await unread.get(), _End):
                yield item
            if item.error is not None:
                raise item.error
        finally:
            stream.followers.remove(unread)
            while not unread.empty():  # The reader may be waiting for room here.
                unread.get_nowait()
            if not stream.followers:
                stream.reader.cancel()
                if self._streams.get(key) is stream:
                    del self._streams[key]

    async def close(self) -> None:
        """Do nothing: each stream ends with its last follower."""


class _End(msgspec.Struct):
    error: Exception | None = None


class _Stream:
    def __init__(self, source: AsyncIterator[Any]) -> None:
        self.followers: list[asyncio.Queue[Any]] = []
        self.reader = asyncio.create_task(self._read(source))

    async def _read(self, source: AsyncIterator[Any]) -> None:
        end = _End()
        try:
            async for item in source:
                await self._hand_out(item)
        except Exception as error:
            end.error = error
        await self._hand_out(end)

    async def _hand_out(self, item: object) -> None:
        for unread in list(self.followers):
            await unread.put(item)
