"""The engine's side of one attempt: its deadline, its log, its requests and its outcome."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from ..core.state import Run, TaskInstance
from ..execution.logs import LogWriter, log_path
from ..executors.contract import Job
from ..model.errors import AirflowException, AirflowTaskTerminated, AirflowTaskTimeout, describe
from ..model.instants import SECOND, Micros, span
from ..model.records import Ending, Order, Outcome, RunRow, TaskRow
from ..model.states import Executor, TaskState
from ..model.timers import Timer
from ..store.vault import Entry
from . import reads
from .desks import SecretsDesk
from .journal import note

if TYPE_CHECKING:
    from .attempts import Attempts

KILL_GRACE = 2.0
"""Real seconds between asking an attempt to stop and forcing it."""
MOST_RESIDENT = 128
"""Sync sensors that wait in a live process or thread. Any more end after each poke and start afresh."""
_LONGEST_REASON = 4000
_WORKING, _CALLING_BACK, _DONE = range(3)


class Attempt(SecretsDesk):
    """An attempt at a task, or a job that only runs the callbacks which a task or run owes."""

    job: Job | None = None
    executor = Executor.LOOP
    verdict: asyncio.Future[TaskRow | None] | None = None
    """Set while the attempt waits to hear which callbacks to run."""
    _pause: asyncio.Future[None] | None = None
    _is_resident = False
    _log: LogWriter | None = None
    _timer: Timer | None = None
    _pause_timer: Timer | None = None
    _deadline: Micros | None = None
    _killer: asyncio.TimerHandle | None = None
    _interruption: BaseException | None = None

    def __init__(
        self, attempts: Attempts, number: int, run: Run, task: TaskInstance | None, order: Order
    ) -> None:
        self._attempts, self._driver, self.secrets = attempts, attempts.driver, attempts.secrets
        self.number, self.run, self.task, self.order = number, run, task, order
        self._phase = _CALLING_BACK if order.callbacks_only else _WORKING

    @property
    def is_waiting(self) -> bool:
        """It is a sensor that has begun to wait, so stopping it loses nothing."""
        return self.is_working and self.task is not None and self.task.row.due_at is not None

    @property
    def is_working(self) -> bool:
        return self._phase == _WORKING

    @property
    def is_stopped(self) -> bool:
        return self._interruption is not None

    def on_started(self) -> None:
        if self._phase == _CALLING_BACK:
            self._set_deadline(span(self._driver.settings.callback_timeout))
        elif self.task is not None and (node := self.task.node) is not None and node.spec.timeout is not None:
            self._set_deadline(node.spec.timeout)

    def start_callbacks(self) -> None:
        if self.verdict is not None and self.task is not None:
            self.on_started()
            if not self.verdict.done():
                self.verdict.set_result(self.task.row.__copy__())
            self.verdict = None

    def stop(self, error: BaseException) -> None:
        """Raise `error` in the attempt, and use force if it has not ended soon after."""
        if self._phase == _DONE or (self._interruption is not None and self._phase == _WORKING):
            return
        self._interruption = error
        if self.job is None:  # it is waiting for its file to load, and will not be started
            return
        reached = self._phase == _WORKING and self.job.interrupt(error)
        if self._pause is not None and not self._pause.done():
            self._resume()
            reached = True
        self._kill_after(KILL_GRACE if reached else 0)

    def is_overdue(self) -> bool:
        return self._deadline is not None and self._driver.clock.steady() > self._deadline

    def timeout_error(self) -> BaseException:
        limit = self.task and self.task.node and self.task.node.spec.timeout
        return AirflowTaskTimeout(f"The task ran past its execution_timeout of {(limit or 0) / SECOND:g} s.")

    def write(self, data: bytes | str) -> None:
        if self._log is None:
            driver, run, row = self._driver, self.run.row.key, self.order.task
            task_id, try_number = ("", 0) if row is None else (row.task_id, row.try_number)
            path = log_path(driver.settings.home, run, task_id, try_number)
            self._log = LogWriter(path, driver.masker, self._attempts.echo(run, task_id))
        self._log.write(data)
        if self._phase == _DONE:
            self._log.close()

    def finish(self, outcome: Outcome) -> None:
        task, driver = self.task, self._driver
        if self._phase != _WORKING or task is None:
            return
        self._phase = _DONE
        if self._deadline is not None or self._killer is not None or self._is_resident:
            self._clear_timers()
        if self._log is not None:
            self._log.close()
        if task.attempt != self.number:
            return
        if outcome.reason is not None:
            outcome = self._explained(outcome, outcome.reason)
        if outcome.xcoms:
            driver.xcoms.put(task.row.run, task.row.task_id, outcome.xcoms)
        driver.core.tasks.attempt_ended(task, self.number, outcome, driver.clock.wall())
        if outcome.ending is Ending.FAILED or outcome.ending is Ending.FATAL:
            row, run = task.row, self.run.row
            note(
                logging.WARNING,
                f"task_{row.state}",
                dag=run.dag_id,
                run=run.run_id,
                task=row.task_id,
                attempt=row.try_number,
                detail=row.reason,
            )
        driver.wake()

    def gone(self, reason: str) -> None:
        if self._phase == _WORKING:
            self._fail(reason)
        self.conclude()
        if self.task is not None:
            self._driver.core.tasks.attempt_gone(self.task, self.number)

    def conclude(self) -> None:
        """Nothing more is expected of it, though code that could not be stopped may linger."""
        if self._phase == _CALLING_BACK and self.verdict is None:
            if self.task is None:
                self._driver.core.run_callbacks_done(self.run)
            else:
                self._driver.core.tasks.callbacks_done(self.task)
        self.discard()

    def discard(self) -> None:
        self._phase, self.job, self.verdict = _DONE, None, None
        if self._deadline is not None or self._killer is not None or self._is_resident:
            self._clear_timers()
        if self._log is not None:
            self._log.close()
        self._attempts.forget(self)

    def on_report(self, outcome: Outcome) -> asyncio.Future[TaskRow | None] | None:
        was_working = self._phase == _WORKING
        self.finish(outcome)
        if not (was_working and self.task is not None and self.task.row.owes_callback):
            return None
        self._phase, self.verdict = _CALLING_BACK, asyncio.get_running_loop().create_future()
        return self.verdict

    def on_unwound(self) -> None:
        """The task has stopped as asked, so its `on_kill` gets as long as a callback."""
        if self._killer is not None and self._driver.core.starting:
            self._kill_after(self._driver.settings.callback_timeout)

    def on_put_secret(self, kind: str, key: str, entry: Entry | None) -> asyncio.Future[None]:
        self._require_current()
        return self.secrets.put(kind, key, entry)

    def on_xcom_put(self, values: dict[str, str]) -> asyncio.Future[None]:
        self._require_current()
        if self.task is None:
            raise AirflowException("A DAG's callback cannot push an XCom.")
        self._driver.xcoms.put(self.task.row.run, self.task.row.task_id, values)
        return self._driver.committed()

    def on_xcom_get(
        self, dag_id: str, run_id: str, task_ids: list[str | None], key: str | None, prior: bool
    ) -> list[str | None]:
        return reads.xcoms(self._driver, self.run.row, dag_id, run_id, task_ids, key, prior)

    def on_previous_run(self, before: Micros, state: str | None) -> RunRow | None:
        return self._driver.history.previous_run(self.run.row.dag_id, before, state)

    def on_task_rows(self, run: int, task_id: str | None) -> list[TaskRow]:
        return reads.task_rows(self._driver, run, task_id)

    def on_waited(self) -> float:
        started = self.order.task and self.order.task.started_at
        return (self._driver.clock.wall() - (started or 0)) / SECOND

    def on_pause(self, seconds: float, shown: str) -> asyncio.Future[None] | Micros:
        """A sensor waits. It is answered when the time is up, or at once with the time to be started again at."""
        self._require_current()
        driver, attempts, delay = self._driver, self._attempts, span(seconds)
        if not self._is_resident and self.task is not None:
            if self.executor is not Executor.LOOP:
                if shown != TaskState.RUNNING or attempts.resident >= MOST_RESIDENT:
                    return driver.clock.wall() + delay
                attempts.resident += 1
            self._is_resident = True
            driver.core.tasks.attempt_waiting(self.task, self.number, TaskState(shown), driver.clock.wall())
            driver.wake()
        elif driver.clock.is_virtual:
            driver.wake()
        self._pause = asyncio.get_running_loop().create_future()
        self._pause_timer = driver.steady.after(delay, self._resume)
        attempts.pausing += 1
        return self._pause

    def _resume(self) -> None:
        if (pause := self._pause) is not None:
            self._pause = None
            self._attempts.pausing -= 1
            self._driver.steady.timers.cancel(self._pause_timer)
            if pause.done():
                return
            if self._interruption is None:
                pause.set_result(None)
            else:
                pause.set_exception(self._interruption)

    def _require_current(self) -> None:
        if self._phase == _DONE or (
            self._phase == _WORKING and self.task and self.task.attempt != self.number
        ):
            raise AirflowTaskTerminated("This attempt has ended, and can no longer change anything.")

    def _explained(self, outcome: Outcome, reason: str) -> Outcome:
        stop = self._interruption
        if stop is not None and outcome.ending is Ending.FAILED:
            if isinstance(stop, AirflowTaskTerminated) and self.task and self.task.row.due_at is not None:
                return Outcome(Ending.RESCHEDULED, due_at=self._driver.clock.wall())
            reason = describe(stop)
        outcome.reason = self._driver.masker.mask(reason)[:_LONGEST_REASON]
        return outcome

    def _fail(self, reason: str) -> None:
        self.write(f"{describe(self._interruption) if self._interruption else reason}\n")
        self.finish(Outcome(Ending.FAILED, reason))

    def _set_deadline(self, limit: Micros) -> None:
        self._deadline = self._driver.clock.steady() + limit
        self._timer = self._driver.steady.after(limit, self._time_out)

    def _time_out(self) -> None:
        if self._phase == _CALLING_BACK:
            self.write("The callback ran past the setting callback_timeout, and was stopped.\n")
        self.stop(self.timeout_error())

    def _kill_after(self, seconds: float) -> None:
        if self._killer is not None:
            self._killer.cancel()
        self._killer = asyncio.get_running_loop().call_later(seconds, self._kill)

    def _kill(self) -> None:
        if self.job is not None and not self.job.kill():
            if self._phase == _WORKING:
                self._fail("The attempt could not be stopped.")
            self.conclude()

    def _clear_timers(self) -> None:
        self._driver.steady.timers.cancel(self._timer)
        if self._killer is not None:
            self._killer.cancel()
        if self._is_resident:
            self._attempts.resident -= self.executor is not Executor.LOOP
            self._resume()
        self._deadline, self._killer, self._is_resident = None, None, False
