"""Airflow's standard triggers. They are woken as the sensors are."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ..engine.authoring.host import current_host
from ..engine.authoring.triggers import BaseEventTrigger, BaseTrigger, TaskSuccessEvent, TriggerEvent
from ..engine.model.errors import ArgumentError
from ..engine.model.instants import SECOND, span, to_micros, to_pendulum
from ..engine.model.refusals import refuses
from ..engine.model.requests.runs import GetStates
from ..engine.model.requests.watches import Moment, Sought, StateChange, WaitForWatch
from ..operators.dates import read_moment
from .external_task import tasks_of, verdict
from .file import absolute, wait_for_file

_NOT_ARGUMENTS = {*vars(BaseTrigger), *vars(BaseEventTrigger)}


class _Standard(BaseTrigger):
    """Serializes as the arguments that it keeps under their own names."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {name: value for name, value in vars(self).items() if name not in _NOT_ARGUMENTS}
        return f"{type(self).__module__}.{type(self).__name__}", arguments


async def _wake_on(sought: Sought, or_after: float) -> None:
    host = current_host()
    has_watchers = host.is_on_loop or host.has_watchers
    await (host.ask_async(WaitForWatch(sought)) if has_watchers else host.sleep(or_after))


class DateTimeTrigger(_Standard):
    def __init__(
        self,
        moment: datetime | None = None,
        *,
        target_time: datetime | str | None = None,
        end_from_trigger: bool = False,
    ) -> None:
        self.target_time = target_time
        if target_time is not None:
            moment = read_moment("target_time", target_time)
        if not isinstance(moment, datetime) or moment.tzinfo is None:  # pyright: ignore[reportUnnecessaryIsInstance]
            raise ArgumentError(f"A DateTimeTrigger needs a datetime with a time zone, not {moment!r}.")
        self.moment = to_pendulum(to_micros(moment))
        self.end_from_trigger = end_from_trigger

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.DateTimeTrigger", {
            "moment": self.moment,
            "end_from_trigger": self.end_from_trigger,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        at = to_micros(self.moment)
        while (left := at - current_host().now()) > 0:
            await _wake_on(Moment(at), min(left / SECOND, 1))
        yield TaskSuccessEvent() if self.end_from_trigger else TriggerEvent(self.moment)


class TimeDeltaTrigger(DateTimeTrigger):
    def __init__(self, delta: timedelta, *, end_from_trigger: bool = False) -> None:
        super().__init__(to_pendulum(current_host().now() + span(delta)), end_from_trigger=end_from_trigger)


class FileTrigger(_Standard):
    def __init__(
        self,
        filepath: str,
        recursive: bool = False,
        poke_interval: float = 5.0,
        poll_interval: float | None = None,
    ) -> None:
        """`poll_interval` is the earlier name of `poke_interval`."""
        self.filepath = absolute(filepath)
        self.recursive = recursive
        self.poke_interval = poke_interval if poll_interval is None else poll_interval

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await wait_for_file(self.filepath, self.recursive, self.poke_interval)
        yield TriggerEvent(True)


class FileDeleteTrigger(_Standard, BaseEventTrigger):
    """Fires when a file is there, and deletes it so that it fires only once."""

    def __init__(self, filepath: str, poke_interval: float = 5.0) -> None:
        self.filepath = absolute(filepath)
        self.poke_interval = poke_interval

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await _take_file(self.filepath, self.poke_interval)
        yield TriggerEvent(True)


class DirectoryFileDeleteTrigger(_Standard, BaseEventTrigger):
    """The same for a name in a folder. Its event has the file's path."""

    def __init__(self, *, directory: str, filename: str, poke_interval: float = 5.0) -> None:
        self.directory = absolute(directory)
        self.filename = filename
        self.poke_interval = poke_interval

    async def run(self) -> AsyncIterator[TriggerEvent]:
        path = os.path.join(self.directory, self.filename)
        await _take_file(path, self.poke_interval)
        yield TriggerEvent({"filepath": path})


async def _take_file(path: str, poke_interval: float) -> None:
    """Wait for a file and delete it. Nothing is awaited after that, so a stop cannot come before the event."""
    import asyncio  # A process task never needs it.

    while True:
        if await asyncio.to_thread(os.path.isfile, path):
            with suppress(FileNotFoundError):  # Someone else has taken it.
                os.remove(path)
                return
        await asyncio.sleep(poke_interval)


class WorkflowTrigger(_Standard):
    def __init__(
        self,
        external_dag_id: str,
        execution_dates: list[datetime] | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        failed_states: Collection[str] | None = None,
        skipped_states: Collection[str] | None = None,
        allowed_states: Collection[str] | None = None,
        poke_interval: float = 2.0,
        soft_fail: bool = False,
        *,
        logical_dates: list[datetime] | None = None,
        run_ids: list[str] | None = None,
    ) -> None:
        self.external_dag_id = external_dag_id
        self.external_task_ids = external_task_ids
        self.external_task_group_id = external_task_group_id
        self.execution_dates = execution_dates
        self.logical_dates = logical_dates
        self.run_ids = run_ids
        self.allowed_states = allowed_states
        self.skipped_states = skipped_states
        self.failed_states = failed_states
        self.poke_interval = poke_interval
        self.soft_fail = soft_fail

    async def run(self) -> AsyncIterator[TriggerEvent]:
        dag_id = self.external_dag_id
        dates = [to_micros(date) for date in self.logical_dates or self.execution_dates or ()]
        runs: list[Any] = self.run_ids or dates
        task_ids = await tasks_of(
            dag_id, self.external_task_ids, self.external_task_group_id, bool(self.external_task_group_id)
        )
        wanted = self.allowed_states or ["success"], self.skipped_states or (), self.failed_states or ()
        while True:
            states = current_host().ask(GetStates(dag_id, runs, task_ids))
            if status := verdict(states, *wanted):
                break
            await _wake_on(StateChange(dag_id, runs, task_ids, states), self.poke_interval)
        yield TriggerEvent({"status": status})


@refuses("DagStateTrigger")
class DagStateTrigger(_Standard):
    def __init__(
        self,
        dag_id: str,
        states: Collection[str],
        execution_dates: list[datetime] | None = None,
        poll_interval: float = 5.0,
        *,
        run_ids: list[str] | None = None,
    ) -> None:
        self.dag_id = dag_id
        self.states = states
        self.poll_interval = poll_interval
        self.execution_dates = execution_dates
        self.run_ids = run_ids

    async def run(self) -> AsyncIterator[TriggerEvent]:
        runs = WorkflowTrigger(
            self.dag_id,
            self.execution_dates,
            allowed_states=self.states,
            poke_interval=self.poll_interval,
            run_ids=self.run_ids,
        )
        async for _ in runs.run():
            yield TriggerEvent(self.serialize())


class SuccessTrigger(_Standard):
    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(True)


class FailureTrigger(_Standard):
    async def run(self) -> AsyncIterator[TriggerEvent]:
        raise ValueError("A FailureTrigger always fails.")
        yield
