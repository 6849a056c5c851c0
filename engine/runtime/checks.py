"""Looking at a run at a set time, and calling back if it is late. SLAs and deadlines both work this way.

A check is recorded only after its callbacks have run, so that a crash repeats a notice and does not lose it.
"""

from collections.abc import Callable

from ..core.state import Run
from ..model.instants import Micros
from ..model.records import Order
from ..model.timers import Timer
from ..store.writes import Write
from .dispatch import Dispatcher
from .edits import graph_of


class Checks:
    """The checks of one kind that are still to be recorded, each under its run and a number."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self._timers: dict[int, dict[int, Timer]] = {}

    def has(self, run: int, number: int) -> bool:
        return number in self._timers.get(run, ())

    def set(self, run: int, number: int, due: Micros, check: Callable[[], None]) -> None:
        """Have a check made at its time, or at once if that has passed. It must end with `done` or `notify`."""
        self._timers.setdefault(run, {})[number] = self._driver.wall.timers.add(due, check)
        self._driver.wall.arm()

    def call_off(self, run: int, now: Micros) -> list[int]:
        """Drop a run's checks that were not due by this time, and return their numbers."""
        timers = self._timers.get(run, {})
        early = [number for number, (due, _, check) in timers.items() if due > now and check is not None]
        for number in early:
            self.drop(run, number)
        return early

    def notify(self, order: Order, on_done: Callable[[], None]) -> None:
        """Start the job that runs the user's code for a check."""
        dag = self._driver.core.dags[order.run.dag_id]
        self._dispatcher.notify(Run(order.run, dag, graph_of(self._driver, dag, order.run)), order, on_done)

    def done(self, run: int, number: int, record: Write) -> None:
        self._driver.write(record)
        self._driver.committed().add_done_callback(lambda _: self.drop(run, number))

    def drop(self, run: int, number: int) -> None:
        timers = self._timers.get(run, {})
        self._driver.wall.timers.cancel(timers.pop(number, None))
        if not timers:
            self._timers.pop(run, None)
