"""What the daemon tells whoever watches it: runs as they end, a bar during a catchup, and a summary."""

from __future__ import annotations

import asyncio
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ..model.errors import TideloopError, counted
from ..model.records import RunRow
from ..model.states import RunState
from ..service.services import Services
from .output import as_text, progress_bars

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_TICK = 0.25
_LINES_PER_TICK = 5
_CATCHUP = 10
"""A DAG with this many runs due gets a progress bar."""


def say(text: str) -> None:
    """Print a line. A terminal that has gone away must not end the daemon."""
    with suppress(OSError):
        print(as_text(text), flush=True)


class DaemonReport:
    """Lists the runs as they end, and sums them up when the daemon stops."""

    def __init__(self, services: Services) -> None:
        self._status = services.status
        self._bars = _CatchupBars(services)
        self._ended: Counter[tuple[str, RunState]] = Counter()
        self._to_list: list[RunRow] = []
        self._left_out = 0
        self._began = time.monotonic()
        self._last_end = self._began
        self._news = asyncio.Event()
        self._status.on_run_ended(self._run_ended)

    @property
    def failed(self) -> int:
        return sum(count for (_, state), count in self._ended.items() if state is RunState.FAILED)

    async def follow(self) -> None:
        """Keep the terminal up to date until cancelled."""
        try:
            while True:
                if sys.stdout.isatty():
                    await self._bars.update()
                self._list_runs()
                await asyncio.sleep(_TICK)
                if not self._status.behind() and not self._bars.shown:
                    # A catchup can begin with no run ending, so a terminal is checked each second.
                    timeout = 1 if sys.stdout.isatty() else None
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._news.wait(), timeout)
                self._news.clear()
        finally:
            self._bars.close()

    def sum_up(self) -> None:
        self._list_runs()
        total = self._ended.total()
        took = self._last_end - self._began
        succeeded = total - self.failed
        say(
            f"{counted(total, 'run')} ended in {took:.1f} s: {succeeded:,} succeeded, {self.failed:,} failed."
        )
        for (dag_id, state), count in sorted(self._ended.items()):
            if state is RunState.FAILED:
                say(f"  {dag_id}: {count:,} failed. See `tideloop dags list-runs {dag_id} --state failed`.")

    def _run_ended(self, row: RunRow) -> None:
        self._ended[row.dag_id, row.state] += 1
        self._bars.ended[row.dag_id][row.state] += 1
        self._last_end = time.monotonic()
        if row.dag_id not in self._bars.shown:
            if len(self._to_list) < _LINES_PER_TICK:
                self._to_list.append(row)
            else:
                self._left_out += 1
        self._news.set()

    def _list_runs(self) -> None:
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        for row in self._to_list:
            say(f"{now} run {row.state} dag={row.dag_id} run={row.run_id}")
        if self._left_out:
            say(f"{now} and {self._left_out:,} more")
        self._to_list = []
        self._left_out = 0


class _Bar(NamedTuple):
    id: TaskID
    total: int
    began: float


class _CatchupBars:
    """A progress bar for each DAG that is catching up."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._display: Progress | None = None
        self.shown: dict[str, _Bar] = {}
        self.ended: dict[str, Counter[RunState]] = defaultdict(Counter)
        """The runs of each DAG that have ended since it was last idle."""

    async def update(self) -> None:
        """Add a bar for each catchup that has begun, move the bars on, and remove those that are done."""
        status = self._services.status
        for dag_id in self.ended.keys() - self.shown.keys():
            if not await status.is_active(dag_id):
                del self.ended[dag_id]
        for dag_id, running in status.behind().items():
            if dag_id not in self.shown:
                await self._add_if_far_behind(dag_id, running)

        display = self._display
        if display is None:
            return
        for dag_id in list(self.shown):
            is_active = await status.is_active(dag_id)  # This waits until its last run has been counted.
            self._advance(display, dag_id)
            if not is_active:
                self._finish(display, dag_id)
        display.refresh()
        if not self.shown:
            self.close()

    def close(self) -> None:
        if self._display is None:
            return
        for dag_id in self.shown:
            self._advance(self._display, dag_id)
        self._display.stop()
        self._display = None

    async def _add_if_far_behind(self, dag_id: str, running: int) -> None:
        ended = self.ended[dag_id].total()
        try:
            due = await self._services.dags.backlog(dag_id)
        except TideloopError:  # Such as when the DAG's file no longer loads.
            return
        if due < _CATCHUP:
            return
        if self._display is None:
            self._display = _start_display()
        total = ended + running + due
        self.shown[dag_id] = _Bar(self._display.add_task(dag_id, total=total), total, time.monotonic())

    def _advance(self, display: Progress, dag_id: str) -> None:
        bar = self.shown[dag_id]
        done = self.ended[dag_id].total()
        # The total was counted while runs were ending, and may have missed some.
        display.update(bar.id, completed=done, total=max(bar.total, done))

    def _finish(self, display: Progress, dag_id: str) -> None:
        bar = self.shown.pop(dag_id)
        ended = self.ended.pop(dag_id)
        display.refresh()
        display.remove_task(bar.id)
        took = time.monotonic() - bar.began
        runs = counted(ended.total(), "run")
        say(f"{dag_id} has caught up: {runs} in {took:.1f} s, {ended[RunState.FAILED]:,} failed.")


def _start_display() -> Progress:
    from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn

    name = TextColumn("{task.description}", markup=False)
    display = progress_bars(sys.stdout, name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    display.start()
    return display
