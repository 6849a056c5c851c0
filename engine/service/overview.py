"""Summing up a DAG's history, and the engine's own condition."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from ..model.errors import HomeError, TideloopError
from ..model.instants import Micros
from ..model.records import RunRow
from ..model.states import RUN_ENDED, RunState, TaskState
from ..model.summaries import NO_STATE, Column, FirstFailure, Load, TaskDuration, most_urgent
from ..runtime import instances
from ..store import summaries
from .backend import Backend
from .commands import Service, command

STALL = 5.0
"""Seconds without a commit after which the scheduler counts as stalled."""


class OverviewService(Service):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._ended_runs: Counter[tuple[str, RunState]] = Counter()

    @command
    async def columns(self, runs: Sequence[int], task_ids: Sequence[str] | None = None) -> list[Column]:
        """Read the states of these tasks, or of all, in the runs with these keys."""
        found = await self._backend.read(summaries.task_states, runs, task_ids)
        return [self._column(stored, task_ids) for stored in found]

    @command
    async def first_failures(self, runs: Sequence[int]) -> dict[int, FirstFailure]:
        """Find the task that failed first, in each of these runs where one did."""
        return await self._backend.read(summaries.first_failures, runs)

    @command
    async def task_durations(
        self, runs: Sequence[int], task_ids: Sequence[str], count: int
    ) -> list[TaskDuration]:
        """Read how long these tasks took in each run, or else how long the `count` slowest did."""
        names = task_ids or await self._backend.read(summaries.slowest_tasks, runs, count)
        return await self._backend.read(summaries.task_durations, runs, names)

    @command
    async def runs_over_time(self, dag_id: str, start: Micros, end: Micros) -> list[tuple[Micros, str, int]]:
        """Count a DAG's runs by quarter hour and state."""
        return await self._backend.read(summaries.runs_over_time, dag_id, start, end)

    @command
    async def load(self) -> Load:
        """Tell how busy the engine is."""
        core = self._runtime.driver.core
        rows = [run.row for run in core.runs.values() if run.row.state not in RUN_ENDED]
        active_runs = Counter((row.dag_id, row.state) for row in rows)
        tasks = (task for run in core.runs.values() if run.active for task in run.tasks.values())
        awaiting_input = sum(task.row.state is TaskState.AWAITING_INPUT for task in tasks)
        return Load(
            running_tasks=core.tasks.slots.running,
            waiting_tasks=len(self._runtime.dispatcher.idle) + awaiting_input,
            parallelism=core.tasks.slots.parallelism,
            scheduled={name: pool.count_waiting() for name, pool in core.tasks.pools.items()},
            active_runs=[(dag_id, state, count) for (dag_id, state), count in active_runs.items()],
            ended_runs=[(dag_id, state, count) for (dag_id, state), count in self._ended_runs.items()],
        )

    @command
    async def pulse(self) -> float:
        """Measure how many seconds the scheduler takes to reach its next commit."""
        driver = self._runtime.driver
        if driver.trouble is not None:
            raise HomeError("The store cannot be written.")
        if self._backend.stop.is_asked:
            raise HomeError(self._backend.describe_draining())
        began = time.monotonic()
        await driver.committed()
        return time.monotonic() - began

    def count_run(self, row: RunRow) -> None:
        """Count a run that has just ended."""
        self._ended_runs[row.dag_id, row.state] += 1

    async def stall(self) -> str | None:
        """Say why nothing is being scheduled, whether this engine leads or follows; None if all is well."""
        try:
            await asyncio.wait_for(self.pulse(), STALL)
        except TideloopError as error:
            return str(error)
        except TimeoutError:
            return f"The scheduler has not responded for {STALL:g} s."
        return None

    def _column(self, stored: summaries.RunStates, task_ids: Sequence[str] | None) -> Column:
        counts: dict[str, dict[str, int]] = {}
        for task_id, state, count in stored.mapped:
            counts.setdefault(task_id, {})[state] = count
        run = self._runtime.driver.core.runs.get(stored.run)
        for task_id, each in counts.items():
            counts[task_id] = instances.shown_counts(run, task_id, each)
        states = stored.plain | {task_id: most_urgent(each) for task_id, each in counts.items()}
        for task_id in instances.expected_task_ids(run, task_ids or None):
            if states.get(task_id, NO_STATE) == NO_STATE:
                states[task_id] = instances.shown_state(run, task_id, None) or NO_STATE
        return Column(states, counts)
