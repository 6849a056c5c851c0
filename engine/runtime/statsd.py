"""The engine's metrics for StatsD, under Airflow's names."""

import asyncio
import logging
from collections.abc import Sequence

from ..core.slots import UNLIMITED
from ..dagfiles.folder import Folder
from ..model.assets import EventRow
from ..model.engine_log import log_event
from ..model.errors import describe
from ..model.instants import Micros
from ..model.records import RunRow, TaskRow
from ..model.states import RUN_ENDED, RunState, RunType, TaskState
from ..model.statsd import StatsClient, Tags
from .dispatch import Dispatcher
from .state_changes import StateChanges, Transition

_GAUGE_INTERVAL = 5.0
_QUIET_AFTER_FAULT = 60.0
"""A fault is logged again only if there was none for this many seconds. UDP tells of every other one."""
_ENDINGS = {
    TaskState.SUCCESS: "successes",
    TaskState.FAILED: "failures",
    TaskState.UP_FOR_RETRY: "failures",
}


class StatsReporter:
    def __init__(self, dispatcher: Dispatcher, changes: StateChanges, folder: Folder | None) -> None:
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self._folder = folder
        self._client: StatsClient | None = None
        self._unsent: list[tuple[str, str, Tags | None]] = []
        """What came while the server's name was being looked up."""
        self._last_fault: float | None = None
        changes.transitions.subscribe(self._on_transitions)
        self._driver.events.assets_updated.subscribe(self._on_asset_events)

    async def run(self) -> None:
        options = self._driver.settings.airflow
        try:
            while True:
                try:
                    if self._client is None:
                        self._client = await self._dispatcher.infra.threads.run(lambda: StatsClient(options))
                except OSError as error:
                    self._unsent.clear()
                    self._complain(error)
                self._add_gauges()
                self._flush()
                await asyncio.sleep(_GAUGE_INTERVAL)
        finally:
            if self._client is not None:
                self._client.close()

    def _add_gauges(self) -> None:
        core = self._driver.core
        self._count("scheduler_heartbeat")
        self._gauge("dagbag_size", sum(dag.loaded for dag in core.dags.values()))
        self._gauge("dag_processing.import_errors", len(self._folder.errors()) if self._folder else 0)
        self._gauge(
            "scheduler.dagruns.running", sum(run.row.state is RunState.RUNNING for run in core.runs.values())
        )
        running = len(self._dispatcher.live) - len(self._dispatcher.idle)
        self._gauge("executor.running_tasks", running)
        self._gauge("executor.open_slots", max(0, self._driver.settings.parallelism - running))
        for name, pool in core.tasks.pools.items():
            tags = {"pool_name": name}
            self._gauge("pool.running_slots", pool.used, tags)
            self._gauge("pool.starving_tasks", pool.count_waiting(), tags)
            if pool.slots != UNLIMITED:
                self._gauge("pool.open_slots", max(0, pool.slots - pool.used), tags)

    def _on_transitions(self, transitions: list[Transition]) -> None:
        for change in transitions:
            if change.task is None:
                self._add_run(change.run)
            else:
                self._add_task(change, change.task)
        self._flush()

    def _add_run(self, run: RunRow) -> None:
        tags = {"dag_id": run.dag_id, "run_type": run.run_type}
        if run.state in RUN_ENDED:
            self._time(f"dagrun.duration.{run.state}", run.started_at, run.ended_at, tags)
        elif run.state is RunState.RUNNING and run.run_type is RunType.SCHEDULED:
            self._time("dagrun.schedule_delay", run.run_after, run.started_at, tags)

    def _add_task(self, change: Transition, row: TaskRow) -> None:
        tags = {"dag_id": change.run.dag_id, "task_id": row.task_id}
        if row.state is TaskState.RUNNING:
            self._count("ti.start", tags)
        elif change.was_under_way and row.state is not None:
            self._count("ti.finish", tags | {"state": row.state})
            self._time("task.duration", row.started_at, row.ended_at, tags)
            if row.state in _ENDINGS:
                operator = {"operator_name": change.spec.operator if change.spec else ""}
                self._count(f"ti_{_ENDINGS[row.state]}", tags)
                self._count(f"operator_{_ENDINGS[row.state]}", tags | operator)

    def _on_asset_events(self, rows: Sequence[EventRow]) -> None:
        self._unsent.append(("asset.updates", f"{len(rows)}|c", None))
        self._flush()

    def _count(self, name: str, tags: Tags | None = None) -> None:
        self._unsent.append((name, "1|c", tags))

    def _gauge(self, name: str, value: int, tags: Tags | None = None) -> None:
        self._unsent.append((name, f"{value}|g", tags))

    def _time(self, name: str, start: Micros | None, end: Micros | None, tags: Tags) -> None:
        if start is not None and end is not None:
            self._unsent.append((name, f"{(end - start) / 1000:.6f}|ms", tags))

    def _flush(self) -> None:
        if self._client is None:
            return
        for metric in self._unsent:
            self._client.add(*metric)
        self._unsent.clear()
        try:
            self._client.flush()
        except OSError as error:
            self._complain(error)

    def _complain(self, error: OSError) -> None:
        now = self._dispatcher.infra.loop.time()
        if self._last_fault is None or now - self._last_fault > _QUIET_AFTER_FAULT:
            options = self._driver.settings.airflow
            log_event(
                logging.WARNING,
                "statsd_unreachable",
                address=f"{options.statsd_host}:{options.statsd_port}",
                detail=f"{describe(error)}. Metrics are lost until it is up. See [metrics] statsd_host.",
            )
        self._last_fault = now
