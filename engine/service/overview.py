"""Commands that sum up a DAG's history, and the engine's own condition."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from ..model.errors import HomeError, TideloopError
from ..model.instants import Micros
from ..model.records import RunRow
from ..model.states import RUN_ENDED, RunState, TaskState
from ..store import summaries
from .commands import Commands, command

NO_STATE = "none"
STALL = 5.0
"""Seconds without a commit after which the scheduler counts as stalled."""


class Column(Struct):
    """The task instances of one run."""

    states: dict[str, str]
    """By task id. That of a mapped task is the most telling among its instances."""
    counts: dict[str, dict[str, int]]
    """For each expanded task, how many of its instances are in each state."""


class Load(Struct, frozen=True):
    running_tasks: int
    waiting_tasks: int
    """Sensors and deferred tasks."""
    parallelism: int
    scheduled: dict[str, int]
    """By pool: the tasks that are ready and wait for one of its slots."""
    active_runs: list[tuple[str, RunState, int]]
    ended_runs: list[tuple[str, RunState, int]]
    """By DAG and state, since this engine started."""


_BY_URGENCY = (
    "failed upstream_failed up_for_retry running restarting deferred up_for_reschedule queued scheduled "
    f"{NO_STATE} success skipped removed"
)
_RANK: dict[str, int] = {state: rank for rank, state in enumerate(_BY_URGENCY.split())}


def most_telling(states: Iterable[str]) -> str:
    return min(states, key=_RANK.__getitem__)


class OverviewCommands(Commands):
    _ended_runs: Counter[tuple[str, RunState]]

    @command
    async def columns(self, runs: Sequence[int], task_ids: Sequence[str] | None = None) -> list[Column]:
        """The states of these tasks, or of all, in the runs with these keys."""
        found = await self._read(summaries.task_states, runs, task_ids)
        columns: list[Column] = []
        for key, states, instances in found:
            counts: dict[str, dict[str, int]] = {}
            for task_id, state, count in instances:
                counts.setdefault(task_id, {})[state] = count
            states |= {task_id: most_telling(each) for task_id, each in counts.items()}
            run = self._runtime.driver.core.runs.get(key)
            if run is not None and run.row.state not in RUN_ENDED:
                excluded = set(run.row.excluded or ())
                for name in task_ids or run.dag.nodes:
                    if states.get(name, NO_STATE) == NO_STATE and name not in excluded:
                        task = run.tasks.get(name)
                        states[name] = TaskState.SCHEDULED if task and task.active else NO_STATE
            columns.append(Column(states, counts))
        return columns

    @command
    async def first_failures(self, runs: Sequence[int]) -> dict[int, tuple[str, int, str | None]]:
        return await self._read(summaries.first_failures, runs)

    @command
    async def task_durations(
        self, runs: Sequence[int], task_ids: Sequence[str], count: int
    ) -> list[tuple[str, int, Micros, int]]:
        """Of these tasks, or else of the `count` slowest."""
        names = task_ids or await self._read(summaries.slowest_tasks, runs, count)
        return await self._read(summaries.task_durations, runs, names)

    @command
    async def runs_over_time(self, dag_id: str, start: Micros, end: Micros) -> list[tuple[Micros, str, int]]:
        return await self._read(summaries.runs_over_time, dag_id, start, end)

    @command
    async def load(self) -> Load:
        runtime = self._runtime
        tasks = runtime.driver.core.tasks
        scheduled = {
            name: sum(ticket[3].ticket is ticket for heap in pool.parked.values() for ticket in heap)
            for name, pool in tasks.pools.items()
        }
        under_way = Counter((run.row.dag_id, run.row.state) for run in runtime.driver.core.runs.values())
        active = [(*names, count) for names, count in under_way.items() if names[1] not in RUN_ENDED]
        ended = [(*names, count) for names, count in self._ended_runs.items()]
        return Load(
            tasks.slots.running, len(runtime.attempts.idle), tasks.slots.parallelism, scheduled, active, ended
        )

    @command
    async def pulse(self) -> float:
        """How many seconds the scheduler takes to come round and commit."""
        began, trouble = time.monotonic(), self._runtime.driver.trouble
        if trouble is not None:
            raise HomeError("The store cannot be written.")
        await self._runtime.driver.committed()
        return time.monotonic() - began

    def _count_run(self, row: RunRow) -> None:
        self._ended_runs[row.dag_id, row.state] += 1

    async def stall(self) -> str | None:
        """Why nothing is being scheduled, whether this engine leads or follows; None if all is well."""
        try:
            await asyncio.wait_for(self.pulse(), STALL)
        except TideloopError as error:
            return str(error)
        except TimeoutError:
            return f"The scheduler has not come round for {STALL:g} s."
        return None
