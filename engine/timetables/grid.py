"""What the timetables with a cron expression or a fixed step share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..model.instants import Micros, to_micros, to_pendulum
from .base import BuiltinTimetable
from .cron import Cron
from .delta import Step

if TYPE_CHECKING:
    from pendulum import DateTime

Move = Callable[[Micros], Micros]
_STEPS = ("_get_next", "_get_prev", "_align_to_next", "_align_to_prev")


class _OwnGrid(NamedTuple):
    """The ticks of a subclass that overrides Airflow's stepping methods."""

    after: Move
    before: Move
    ceil: Move
    floor: Move


class GridTimetable(BuiltinTimetable):
    """Its four stepping methods are private in Airflow, but users' subclasses call and override them."""

    _ticks: Cron | Step
    _has_own_steps = False

    @property
    def _grid(self) -> Cron | Step | _OwnGrid:
        if self._has_own_steps:
            return _OwnGrid(*(_in_micros(getattr(self, name)) for name in _STEPS))
        return self._ticks

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._has_own_steps = any(getattr(cls, name) is not getattr(GridTimetable, name) for name in _STEPS)

    def _get_next(self, current: DateTime) -> DateTime:
        return to_pendulum(self._ticks.after(to_micros(current)))

    def _get_prev(self, current: DateTime) -> DateTime:
        return to_pendulum(self._ticks.before(to_micros(current)))

    def _align_to_next(self, current: DateTime) -> DateTime:
        if isinstance(self._ticks, Step):
            return current
        following = self._get_next(current)
        return current if self._get_prev(following) == current else following

    def _align_to_prev(self, current: DateTime) -> DateTime:
        if isinstance(self._ticks, Step):
            return current
        preceding = self._get_prev(current)
        return current if self._get_next(preceding) == current else preceding

    def previous_date(self, logical_date: Micros) -> Micros | None:
        return self._grid.before(logical_date)


def _in_micros(step: Callable[[DateTime], DateTime]) -> Move:
    return lambda at: to_micros(step(to_pendulum(at)))
