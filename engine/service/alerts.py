"""Alerts: noticing trouble in any DAG, storing it with the commit that shows it, and having it sent."""

import asyncio
from contextlib import suppress

from ..core.changes import Changes
from ..model.incidents import RECOVERIES, Incident, Kind, brief
from ..model.instants import SECOND
from ..model.records import RunRow, TaskRow
from ..model.states import CANCELLED, FAILED_BY_CANCEL, RunState, TaskState
from ..store import incidents, writes
from .alert_channels import Channel, Heartbeat, channels_of
from .backend import Backend
from .commands import Service
from .report import Timeliness, failure_of_run

_BETWEEN_LOOKS = 10 * SECOND
_RUNS_EVERY = 6
"""Runs under way are judged at every sixth look."""
_LAST_CHANCE = 2
"""Real seconds for which a stop waits for its last message."""


class AlertService(Service):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._channels: list[Channel] = []
        self._open: set[tuple[Kind, str]] = set()
        """The DAGs that are failing and the files that are broken, as far as people have been told."""
        self._broken_before: set[str] = set()
        self._untimely: dict[int, set[Kind]] = {}
        """What has been said of each active run."""
        self._looks = 0

    def start_alerts(self) -> None:
        """Begin to watch, now that this engine leads. With no address set, only failed callbacks are recorded."""
        runtime = self._runtime
        runtime.events.incident.subscribe(self._record)
        if not runtime.scheduling:
            return
        if self._backend.settings.heartbeat_url:
            Heartbeat(self._backend).beat()
        self._channels = channels_of(self._backend)
        if not self._channels:
            return
        self._open = incidents.open_troubles(self._backend.store)
        runtime.events.committing.subscribe(self._hear)
        runtime.driver.steady.after(_BETWEEN_LOOKS, self._look)
        runtime.last_steps.append(self._send_last_alerts)
        for channel in self._channels:
            channel.resume()

    async def _send_last_alerts(self) -> None:
        """Send what is being gathered, since the engine is about to stop. What fails waits for the next one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CHANCE):
                for channel in self._channels:
                    await channel.send_if_any()

    def _record(self, incident: Incident) -> None:
        driver = self._runtime.driver
        incident.cause = brief(driver.masker.mask(incident.cause))
        driver.write(writes.AddIncident(incident, sum(channel.bit for channel in self._channels)))
        if incident.kind in RECOVERIES:
            self._open.discard((RECOVERIES[incident.kind], incident.subject))
        elif incident.kind in RECOVERIES.values():
            self._open.add((incident.kind, incident.subject))
        for channel in self._channels:
            channel.expect(incident)

    def _hear(self, changes: Changes) -> None:
        """Note the runs that this commit ends."""
        ended = [row for row in changes.runs.values() if row.ended_at is not None and not row.is_test]
        if not ended:
            return
        just_failed: dict[int, list[TaskRow]] = {}
        if any(row.state is RunState.FAILED for row in ended):
            for task in changes.tasks.values():
                if task.state is TaskState.FAILED:
                    just_failed.setdefault(task.run, []).append(task)
        timeliness = Timeliness(self._backend.store)
        for row in ended:
            self._judge(row, timeliness)
            self._untimely.pop(row.key, None)
            if row.state is RunState.FAILED:
                if failure := self._first_failure(row, just_failed.get(row.key, [])):
                    self._record(failure)
            elif (Kind.FAILED, row.dag_id) in self._open:
                self._record(Incident(Kind.RECOVERED, row.ended_at or 0, row.dag_id, row.run_id))

    def _first_failure(self, run: RunRow, just_failed: list[TaskRow]) -> Incident | None:
        """Find why a run failed. A cancel was asked for, so it is no trouble unless a task failed by itself."""
        stored = [
            task for task in self._runtime.driver.history.tasks(run.key) if task.state is TaskState.FAILED
        ]
        failed = [task for task in stored + just_failed if task.reason != FAILED_BY_CANCEL]
        first = min(failed, key=lambda task: task.ended_at or 0, default=None)
        if first is None:
            return None if run.reason == CANCELLED else failure_of_run(run)
        at = run.ended_at or 0
        return Incident(
            Kind.FAILED, at, run.dag_id, run.run_id, first.task_id, first.map_index, first.reason or ""
        )

    def _look(self) -> None:
        """Look for what no event tells of: a file that stays broken, and a run that goes on and on."""
        driver = self._runtime.driver
        driver.steady.after(_BETWEEN_LOOKS, self._look)
        self._look_at_files()
        self._looks += 1
        if self._looks % _RUNS_EVERY == 0:
            timeliness = Timeliness(self._backend.store)
            for run in driver.core.runs.values():
                if run.may_start_tasks and not run.row.is_test:
                    self._judge(run.row, timeliness)

    def _look_at_files(self) -> None:
        """A file counts as broken at the second look, so that a deploy under way alarms nobody."""
        folder = self._runtime.folder
        if folder is not None and folder.is_busy:
            return
        now = self._backend.clock.wall()
        errors = self._find.file_errors()
        told = {subject for kind, subject in self._open if kind is Kind.FILE_BROKEN}
        for path in sorted(errors.keys() & self._broken_before - told):
            self._record(Incident(Kind.FILE_BROKEN, now, path, cause=errors[path]))
        for path in sorted(told - errors.keys()):
            self._record(Incident(Kind.FILE_RECOVERED, now, path))
        self._broken_before = set(errors)

    def _judge(self, run: RunRow, timeliness: Timeliness) -> None:
        for incident in timeliness.incidents(run, self._backend.clock.wall()):
            said = self._untimely.setdefault(run.key, set())
            if incident.kind not in said:
                said.add(incident.kind)
                self._record(incident)
