"""What the daemon tells whoever watches it: runs as they end, a bar during a catchup, and a summary."""

import asyncio
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from ..model.errors import TideloopError, counted
from ..model.records import RunRow
from ..model.states import RunState
from ..service.engine import Engine
from .output import as_text

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_TICK = 0.25
_LINES_PER_TICK = 5
_CATCHUP = 10
"""A DAG with this many runs due gets a progress bar."""


class Report:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ended: Counter[tuple[str, RunState]] = Counter()
        self._recent: list[RunRow] = []
        self._unlisted = 0
        self._began = self._last = time.monotonic()
        self._news = asyncio.Event()
        self._bars: Progress | None = None
        self._bar_of: dict[str, tuple[TaskID, float]] = {}
        """For each DAG in catchup: its bar, and when that began."""
        self._in_spell: dict[str, Counter[RunState]] = defaultdict(Counter)
        """The runs of each DAG that have ended since it was last at rest."""
        engine.on_run_ended(self._run_ended)

    @property
    def failed(self) -> int:
        return sum(count for (_, state), count in self._ended.items() if state is RunState.FAILED)

    def say(self, text: str) -> None:
        with suppress(OSError):
            print(as_text(text), flush=True)

    async def follow(self) -> None:
        try:
            while True:
                if sys.stdout.isatty():
                    await self._update_bars()
                self._list_runs()
                await asyncio.sleep(_TICK)
                if not self._engine.behind() and not self._bar_of:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._news.wait(), 1 if sys.stdout.isatty() else None)
                self._news.clear()
        finally:
            if self._bars is not None:
                for dag_id, (bar, _) in self._bar_of.items():
                    _advance(self._bars, bar, self._in_spell[dag_id].total())
                self._bars.stop()

    def sum_up(self) -> None:
        self._list_runs()
        total = self._ended.total()
        took = self._last - self._began
        self.say(
            f"{counted(total, 'run')} ended in {took:.1f} s: {total - self.failed:,} succeeded, {self.failed:,} failed."
        )
        for (dag_id, state), count in sorted(self._ended.items()):
            if state is RunState.FAILED:
                self.say(
                    f"  {dag_id}: {count:,} failed. See `tideloop dags list-runs {dag_id} --state failed`."
                )

    def _run_ended(self, row: RunRow) -> None:
        self._ended[row.dag_id, row.state] += 1
        self._in_spell[row.dag_id][row.state] += 1
        self._last = time.monotonic()
        if row.dag_id not in self._bar_of:
            if len(self._recent) < _LINES_PER_TICK:
                self._recent.append(row)
            else:
                self._unlisted += 1
        self._news.set()

    def _list_runs(self) -> None:
        for row in self._recent:
            self.say(
                f"{time.strftime('%Y-%m-%d %H:%M:%S')} run {row.state} dag={row.dag_id} run={row.run_id}"
            )
        if self._unlisted:
            self.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} and {self._unlisted:,} more")
        self._recent, self._unlisted = [], 0

    async def _update_bars(self) -> None:
        behind = self._engine.behind()
        for dag_id in self._in_spell.keys() - self._bar_of.keys():
            if not await self._engine.is_active(dag_id):
                del self._in_spell[dag_id]
        for dag_id in behind.keys() - self._bar_of.keys():
            ended = self._in_spell[dag_id].total()
            with suppress(TideloopError):
                if (due := await self._engine.backlog(dag_id)) >= _CATCHUP:
                    bar = self._progress().add_task(dag_id, total=ended + behind[dag_id] + due)
                    self._bar_of[dag_id] = bar, time.monotonic()
        if (bars := self._bars) is None:
            return
        for dag_id, (bar, began) in list(self._bar_of.items()):
            is_active = await self._engine.is_active(dag_id)
            done = self._in_spell[dag_id].total()
            _advance(bars, bar, done)
            if not is_active:
                bars.refresh()
                bars.remove_task(bar)
                del self._bar_of[dag_id]
                failed = self._in_spell.pop(dag_id)[RunState.FAILED]
                took = time.monotonic() - began
                self.say(
                    f"{dag_id} has caught up: {counted(done, 'run')} in {took:.1f} s, {failed:,} failed."
                )
        bars.refresh()
        if not self._bar_of:
            bars.stop()
            self._bars = None

    def _progress(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        if self._bars is None:
            name = progress.TextColumn("{task.description}", markup=False)
            columns = (
                name,
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
            )
            # rich must not take over sys.stdout, through which async tasks' prints find their logs.
            console = Console(file=getattr(sys.stdout, "stream", sys.stdout))
            self._bars = progress.Progress(
                *columns, console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
            )
            self._bars.start()
        return self._bars


def _advance(bars: "Progress", bar: "TaskID", done: int) -> None:
    """The total was counted while runs were ending, and may have missed some."""
    total = next(each.total or 0 for each in bars.tasks if each.id == bar)
    bars.update(bar, completed=done, total=max(total, done))
