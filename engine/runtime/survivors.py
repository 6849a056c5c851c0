"""Taking up the attempts that earlier engines have left on their workers.

The store says which tasks were running or owe callbacks, and each worker says which attempts it holds. One that
both know goes on. One that only a worker knows is stopped, since its task was cleared or marked meanwhile. One that
only the store knows was cut off, unless every worker can show that it never began.
"""

from __future__ import annotations

import asyncio
import signal
from typing import TYPE_CHECKING, Any

from ..core.scheduler import CUT_OFF
from ..executors.process.children import Child
from ..executors.worker.client import Survivor, WorkerClient, after_commit
from ..executors.worker.protocol import Ticket
from ..model.errors import AirflowTaskTerminated
from ..model.records import Ending, Outcome, TaskRow
from ..model.requests.attempts import ReportOutcome, ReportUnwound
from ..model.requests.base import Request, handles
from ..model.states import FORKED, Executor
from .attempt import Attempt
from .attempt_process import AttemptProcess, ticket_of
from .executors import Delay, TryAgain
from .load_handlers import Secrets, SecretsHandler
from .receipts import END, Receipt

if TYPE_CHECKING:
    from .dispatch import Dispatcher

Place = tuple[int, str]
"""A run's key, and the name of a task instance in it."""


class Survivors:
    def __init__(self, dispatcher: Dispatcher, workers: list[WorkerClient]) -> None:
        self.are_possible = bool(workers)
        """While they are, each launch must ask `delay`."""
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self._workers = workers
        self._unheard = list(workers)
        self._has_reached_out = False
        self._all_heard = asyncio.Event()
        self._waiting: dict[Place, Attempt] = {}
        """The attempts that a worker which is still unheard may hold."""
        self._claimed: set[Attempt] = set()
        self._unclaimed: dict[Place, list[Survivor]] = {}
        self._stopping: dict[Place, set[_Unwanted]] = {}
        if not workers:
            self._all_heard.set()

    def awaited(self) -> str | None:
        """Say what an attempt is waiting for, if it is a worker of an earlier engine."""
        return f"{self._unheard[0]} to say what the last engine left on it" if self._unheard else None

    def take_up_all(self) -> None:
        """Answer for all that the workers hold, as the engine that schedules does.

        Call it before anything starts, so that every attempt which is running has its slots first.
        """
        if self._workers:
            catalog = self._dispatcher.catalog
            history = self._driver.history
            for dag_id in filter(history.active_runs, history.dag_files()):
                catalog.find(dag_id)
            self._dispatcher.infra.spawn(self._see_through())

    async def _see_through(self) -> None:
        await self._driver.committed()  # By now there is an attempt for all that the store has under way.
        self._reach_out()
        await self._all_heard.wait()
        await asyncio.sleep(0)  # Those attempts draw their conclusions first.
        await self._driver.committed()
        for worker in self._workers:
            worker.settle()
        while self._stopping:
            await self._outlast(next(iter(self._stopping)))
        self.are_possible = False

    def delay(self, attempt: Attempt) -> Delay | None:
        """Return what a launch must await, if this attempt or an earlier one at its task may be running already."""
        order = attempt.order
        place = order.run.key, order.task.name if order.task else ""
        if order.is_notice:
            return None
        if attempt.is_inherited or order.callbacks_only:
            if self._claim(attempt, place):
                return _nothing()
            if self._unheard:
                self._waiting[place] = attempt
                attempt.can_outlive_engine = True
        if order.callbacks_only and not self._unheard:
            return None
        is_blocked = self._unheard and _may_have_run(attempt)
        if attempt.is_inherited or is_blocked or place in self._unclaimed or place in self._stopping:
            self._reach_out()
            return self._wait(attempt, place)
        return None

    async def _wait(self, attempt: Attempt, place: Place) -> TryAgain | None:
        await self._all_heard.wait()
        if attempt in self._claimed:
            self._claimed.remove(attempt)
            return None
        self._waiting.pop(place, None)
        if not attempt.order.callbacks_only:
            self._stop_unclaimed(place)
            await self._outlast(place)
        attempt.can_outlive_engine = False
        if not attempt.is_inherited:
            return TryAgain()
        if attempt.task is not None and not attempt.task.reruns and self._was_cut_off(attempt):
            attempt.record_outcome(Outcome(Ending.FAILED, CUT_OFF))
        else:
            attempt.record_outcome(Outcome(Ending.WITHDRAWN))
        attempt.exited("")
        return None

    def _was_cut_off(self, attempt: Attempt) -> bool:
        """Say whether an attempt that no worker holds may have begun. A sensor loses nothing by starting again."""
        row = attempt.order.task
        assert row is not None
        if row.due_at is not None:
            return False
        if row.leader is None or not all(worker.is_accounted_for for worker in self._workers):
            return True
        if not self._was_for_worker(attempt.order.run.dag_id, row):
            return True
        # The store may have come from a backup, and so from other workers than these.
        [facts] = self._driver.versions.try_facts([row], with_fields=False)
        return row.deferral is None and facts.pid is not None

    def _was_for_worker(self, dag_id: str, row: TaskRow) -> bool:
        """Go by the version that the try ran, since an edit may have moved its task out of the engine's process."""
        versions = self._driver.versions
        version = versions.find(dag_id, row.version)
        task = version and versions.tasks(version.spec).get(row.task_id)
        return task is not None and task.executor in FORKED

    def _reach_out(self) -> None:
        if not self._has_reached_out:
            self._has_reached_out = True
            for worker in self._workers:
                worker.reach()
                self._dispatcher.infra.spawn(self._hear(worker))

    async def _hear(self, worker: WorkerClient) -> None:
        await worker.is_heard.wait()
        places: dict[Place, None] = {}
        for survivor in worker.survivors:
            place = survivor.held.ticket.run, survivor.held.ticket.task
            self._unclaimed.setdefault(place, []).append(survivor)
            places[place] = None
        worker.survivors = []
        for place in places:
            # A claim may end the attempt, and put one that repeats its callbacks in its place.
            attempt = self._waiting.pop(place, None)
            if attempt is not None and self._claim(attempt, place):
                self._claimed.add(attempt)
            elif attempt is not None:
                self._waiting[place] = attempt
            if self._dispatcher.catalog.scheduling:
                self._stop_unclaimed(place)
        self._unheard.remove(worker)
        if not self._unheard:
            self._all_heard.set()

    def _claim(self, attempt: Attempt, place: Place) -> bool:
        """Give an attempt the process that was started for it, and return whether there is one."""
        survivors = self._unclaimed.get(place, [])
        survivor = next((each for each in reversed(survivors) if self._is_for(attempt, each)), None)
        if survivor is None:
            return False
        survivors.remove(survivor)
        if not survivors:
            del self._unclaimed[place]
        attempt.is_inherited = False
        attempt.executor = Executor.DASK if survivor.worker.is_remote else Executor.PROCESS
        AttemptProcess(self._driver, attempt).take_up(survivor)
        return True

    def _is_for(self, attempt: Attempt, survivor: Survivor) -> bool:
        wanted = ticket_of(attempt.order)
        held = survivor.held
        if wanted is None or Receipt(self._driver, attempt.order, survivor.name, END).find():
            return False
        if wanted.callbacks_only and held.calls_back:  # A task's own process goes on to its callbacks.
            return _try_of(wanted) == _try_of(held.ticket)
        return wanted == held.ticket

    def _stop_unclaimed(self, place: Place) -> None:
        for survivor in self._unclaimed.pop(place, []):
            unwanted = _Unwanted(self._dispatcher.secrets, survivor)
            self._stopping.setdefault(place, set()).add(unwanted)
            unwanted.stop()

    async def _outlast(self, place: Place) -> None:
        for unwanted in list(self._stopping.get(place, ())):
            await unwanted.is_gone.wait()
        self._stopping.pop(place, None)


class _UnwantedHandler(SecretsHandler):
    """Lets an attempt that is being stopped read what its `on_kill` needs, and change nothing."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets

    @handles(ReportUnwound)
    def _report_unwound(self, request: ReportUnwound) -> None:
        pass

    @handles(ReportOutcome)
    def _report_outcome(self, request: ReportOutcome) -> None:
        """No callback is due."""

    def answer_other(self, request: Request[Any]) -> Any:
        raise AirflowTaskTerminated("This attempt has ended, and can no longer change anything.")

    def write(self, data: bytes | str) -> None:
        """Drop what comes from another machine, since its try is over."""


class _Unwanted(Child):
    """A survivor that the store has no use for."""

    def __init__(self, secrets: Secrets, survivor: Survivor) -> None:
        self.handler = _UnwantedHandler(secrets)
        self.line = survivor
        self.is_gone = asyncio.Event()
        self._survivor = survivor
        self._driver = secrets.driver
        self._killer: asyncio.TimerHandle | None = None

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        self._kill_after(self._driver.settings.killed_task_cleanup_time)
        self._survivor.hand_to(self)

    def on_message(self, name: str, content: Any) -> None:
        if name == ReportUnwound.__name__:
            self._kill_after(self._driver.settings.callback_timeout)
        if name not in ("finish", "called_back", "tell"):
            super().on_message(name, content)

    def on_exit(self, how: str) -> None:
        self._kill_after(None)
        self.is_gone.set()
        after_commit(self._driver.committed, self.line.forget)

    def _kill_after(self, seconds: float | None) -> None:
        if self._killer is not None:
            self._killer.cancel()
        if seconds is not None:
            self._killer = asyncio.get_running_loop().call_later(seconds, self.signal, signal.SIGKILL)


async def _nothing() -> None:
    """The delay of a launch that has taken up a process, and so has nothing left to do."""


def _try_of(ticket: Ticket) -> tuple[object, ...]:
    return ticket.run, ticket.task, ticket.try_number, ticket.stamp


def _may_have_run(attempt: Attempt) -> bool:
    """Say whether an earlier engine may have had a process for this task, whatever its executor is now."""
    row = attempt.order.task
    if row is None or attempt.order.callbacks_only:
        return True
    return row.try_number > 1 or row.due_at is not None or row.deferral is not None
