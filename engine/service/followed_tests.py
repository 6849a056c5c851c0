"""The runs of `dags test`, which go on when a daemon takes the home from the command's own engine.

A daemon fails the tests that it finds, since their commands have died. So a test that is handed over is stored
as an ordinary run, under its command's ticket, and becomes a test again when that command comes back.
"""

import json
from collections.abc import Generator
from contextlib import contextmanager

from ..core.state import Run
from ..runtime.driver import Driver
from ..runtime.runtime import Runtime
from ..store import writes

_KEY = "handed_over_tests"


class FollowedTests:
    """The test runs that commands are following on this engine, by their tickets."""

    def __init__(self) -> None:
        self._runs: dict[str, Run] = {}

    @contextmanager
    def following(self, runtime: Runtime, ticket: str | None, run: Run) -> Generator[None]:
        driver = runtime.driver
        if not run.row.is_test:
            _set_is_test(driver, run, True)
        if ticket is not None and not runtime.scheduling:
            self._runs[ticket] = run
            driver.lasting_tests.add(run.row.key)
        try:
            yield
        finally:
            self._runs.pop(ticket or "", None)

    def can_be_handed_over(self, driver: Driver) -> bool:
        """Say whether every test has a ticket. The run of another DAG that a test waits for has none."""
        followed = self._runs.values()
        return all(run in followed for run in driver.core.runs.values() if run.row.is_test)

    def hand_over(self, driver: Driver) -> None:
        if not self._runs:
            return
        for run in self._runs.values():
            _set_is_test(driver, run, False)
        keys = {ticket: run.row.key for ticket, run in self._runs.items()}
        driver.write(writes.SaveMeta(_KEY, json.dumps(keys)))

    def find_handed_over(self, driver: Driver, ticket: str | None) -> int | None:
        """Return the key of the run that an earlier engine handed over under this ticket, if any."""
        return json.loads(driver.history.meta(_KEY) or "{}").get(ticket)


def _set_is_test(driver: Driver, run: Run, is_test: bool) -> None:
    driver.core.set_is_test(run, is_test)
    driver.write(writes.SaveRows(runs=[run.row]))
