"""The engine's side of one attempt: its deadline, its log and its outcome.

An attempt works, may then run callbacks, and is done. It ends in two steps, since its code can outlive its result:

1. `record_outcome` stores what it came to. If callbacks are due, `start_callbacks` follows the commit.
2. `exited` says that none of its code is running any more. One that has given no outcome by then has failed.

Three ways are less usual. `Waiting.finish_sensor` does both steps for a sensor that left its wait to the engine.
`repeat_callbacks` comes before `exited` when a process dies during its callbacks. `abandon` drops the
attempt and records nothing, so that its work is taken up again later.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..core.scheduler import CUT_OFF
from ..core.state import Run, TaskInstance
from ..executors.base import Job
from ..executors.worker.protocol import Stopped
from ..model.engine_log import log_event
from ..model.errors import (
    ENGINE_STOPPING,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    describe,
)
from ..model.instants import SECOND, Micros, span
from ..model.logs import WAITING_FOR, LogKey
from ..model.records import Deferral, Ending, Order, Outcome, TaskRow
from ..model.requests.attempts import (
    EndOwnTaskAs,
    ReportImports,
    ReportNoCode,
    ReportOutcome,
    ReportStart,
    ReportUnwound,
)
from ..model.requests.base import Request, handles
from ..model.requests.listening import ReportListenerFailure, StopClock, TakeOverNotice
from ..model.states import Executor, TaskState
from ..model.timers import Timer
from ..store.log_writer import LogWriter
from ..store.logs import Logs
from .outcomes import FAILED_ENDINGS, log_failure, store_outcome
from .task_handler import TaskHandler
from .waiting import Waiting

if TYPE_CHECKING:
    from .attempt_process import AttemptProcess
    from .dispatch import Dispatcher

_LONGEST_REASON = 4000
_ORPHANED = "No daemon came back to this attempt within orphan_timeout, so it was stopped."

# An attempt's phases. They are no enum, because on Python 3.11 each use of a member is a call.
_WORKING = 0
_CALLING_BACK = 1
_DONE = 2


class Attempt(TaskHandler):
    """An attempt at a task, a deferred task's trigger, or a job that only runs the callbacks which are owed."""

    job: Job | None = None
    error: BaseException | None = None
    process: AttemptProcess | None = None
    """Its job, if that is a process."""
    executor = Executor.LOOP
    waiting: Waiting | None = None
    """Set from its first wait or poke on."""
    interruption: BaseException | None = None
    """The error that it has been stopped with."""
    callback_signal: asyncio.Future[TaskRow | None] | None = None
    """Set while the attempt waits for its outcome's commit. It gives the row whose callbacks are to run."""
    on_done: Callable[[], None] | None = None
    """Called at the end of callbacks that the core does not track, such as those for a missed SLA."""
    can_outlive_engine = False
    """Its code goes on when the engine stops, and the next engine takes it up."""
    is_inherited = False
    """An earlier engine started it."""
    is_repeat = False
    """It runs callbacks that an earlier process died in."""
    misses = 0
    """How often its own import has failed."""
    lost_processes = 0
    """How often the process that ran its trigger has ended under it."""
    _missing_code: str | None = None
    """Why its own import failed, from that report until its process has exited."""
    _has_logged_wait = False
    _log: LogWriter | None = None
    _timer: Timer | None = None
    _deadline: Micros | None = None
    _killer: asyncio.TimerHandle | None = None

    def __init__(
        self, dispatcher: Dispatcher, number: int, run: Run, task: TaskInstance | None, order: Order
    ) -> None:
        super().__init__(dispatcher, run, task, order)
        self.number = number
        self._phase = _CALLING_BACK if order.callbacks_only else _WORKING

    @property
    def is_working(self) -> bool:
        return self._phase == _WORKING

    @property
    def waiting_for(self) -> str | None:
        return self.waiting and self.waiting.awaited

    @property
    def is_stopped(self) -> bool:
        return self.interruption is not None

    def mark_started(self) -> None:
        """Start the clock on the work or the callbacks, whichever are beginning."""
        if self._deadline is not None:  # A sensor has a new process, and its clock runs on.
            return
        node = self.task and self.task.node
        limit = None if node is None else node.spec.timeout
        if self._phase == _CALLING_BACK:
            limit = span(self._driver.settings.callback_timeout)
        elif (
            self.order.deferral is not None and self.order.task is not None and not self.order.deferral.awaits
        ):
            deadline = _deferred_deadline(self.order.task, self.order.deferral, limit)
            limit = None if deadline is None else deadline - self._driver.clock.wall()
        if limit is not None:
            self._time_out_in(limit)

    def resume(self, seconds_left: float | None, stopped: Stopped | None) -> None:
        """Go on with the clock of a process that is taken up, and with the stop that it has been or must be given."""
        pending_stop = self.interruption
        self.interruption = None
        if seconds_left is not None:
            self._time_out_in(max(0, span(seconds_left)))
        elif self._phase == _CALLING_BACK:
            self.mark_started()
        if pending_stop is not None:
            self.stop(pending_stop)
        elif stopped is not None and self._phase == _WORKING:
            self.interruption = self._error_for(stopped)

    def _error_for(self, stopped: Stopped) -> BaseException:
        if stopped is Stopped.TIMED_OUT:
            return self.timeout_error()
        return AirflowTaskTerminated(_ORPHANED if stopped is Stopped.ORPHANED else CUT_OFF)

    def _time_out_in(self, limit: Micros) -> None:
        self._deadline = self._driver.clock.steady() + limit
        self._timer = self._driver.steady.after(limit, self._time_out)
        if self.process is not None:
            self.process.line.set_deadline(limit / SECOND)

    def forget_start(self) -> None:
        """Undo `mark_started`, since its process is gone and it is to be launched again."""
        self.job = None
        self.process = None
        self.can_outlive_engine = False
        self._stop_clock_and_waits()

    def start_callbacks(self) -> None:
        """Let the attempt run its callbacks, now that its outcome is durable."""
        if self.callback_signal is not None and self.task is not None:
            self.mark_started()
            if not self.callback_signal.done():
                self.callback_signal.set_result(self.task.row.__copy__())
            self.callback_signal = None

    def stop(self, error: BaseException) -> None:
        """Raise `error` in the attempt, and use force if it has not ended soon after."""
        is_already_stopping = self.interruption is not None and self._phase == _WORKING
        if self._phase == _DONE or is_already_stopping:
            return
        self.interruption = error
        if self in self._dispatcher.patience.attempts:  # Its code runs again, to clean up.
            self._dispatcher.patience.begin(self)
        waiting = self.waiting
        if self.job is not None:
            is_waiting = waiting is not None and waiting.is_under_way
            reached = self._phase == _WORKING and (self.job.interrupt(error) or is_waiting)
            self._kill_after(self._driver.settings.killed_task_cleanup_time if reached else 0)
        if waiting is not None:
            waiting.end_all(error)

    def suspend(self) -> None:
        """End the attempt now if it is only waiting, since the engine is stopping. The next engine takes it up."""
        row = self.order.task
        if row is not None and (row.awaits_trigger or row.state is TaskState.QUEUED):
            self.stop(AirflowTaskTerminated(ENGINE_STOPPING))
        elif self.waiting is not None:
            self.waiting.suspend()

    def poke_now(self) -> None:
        """Have a sensor ask again: now, or if it is asking then right afterwards. A trigger starts afresh."""
        row = self.order.task
        if row is not None and row.awaits_trigger:
            self.stop(AirflowTaskTerminated(ENGINE_STOPPING))  # As at a restart, its `on_kill` is not called.
        else:
            self._open_waiting().poke_now()

    def poke_began(self, seconds: float | None, cut: Callable[[BaseException], None]) -> None:
        self._open_waiting().poke_began(seconds, cut)

    def poke_ended(self) -> None:
        self._open_waiting().poke_ended()

    def _open_waiting(self) -> Waiting:
        if self.waiting is None:
            self.waiting = Waiting(self, self._dispatcher)
        return self.waiting

    def is_overdue(self) -> bool:
        return self._deadline is not None and self._driver.clock.steady() > self._deadline

    def timeout_error(self) -> BaseException:
        limit = self.task and self.task.node and self.task.node.spec.timeout
        return AirflowTaskTimeout(f"The task ran past its execution_timeout of {(limit or 0) / SECOND:g} s.")

    def warn_of_blocked_loop(self, where: str, seconds: float) -> None:
        """Say in both logs that the attempt has blocked the loop. This is called on the watchdog's thread."""
        run = self.order.run
        row = self.order.task
        advice = (
            f"{where} has blocked the event loop for {seconds:.1f} s. Await the call, or use a plain def."
        )
        log_event(
            logging.WARNING,
            "loop_blocked",
            dag=run.dag_id,
            run=run.run_id,
            task=row and row.name,
            detail=advice,
        )
        self._dispatcher.infra.threads.post(self.write, f"{advice}\n")

    def write(self, data: bytes | str) -> None:
        """Add to the attempt's log. What comes after its end is written at once."""
        if self._log is None:
            self._log = self._open_log()
        self._log.write(data)
        if self._phase == _DONE:
            self._log.close()

    def log_wait(self) -> None:
        """Say in its log, once, what it waits for as a sensor or a deferred task.

        On the loop this is put off until someone looks, so that a hundred thousand sensors need no file each.
        """
        row = self.order.task
        deferral = self.order.deferral
        if row is not None and row.awaits_trigger and deferral is not None:
            subject = f"its trigger {deferral.trigger}"
        else:
            subject = self.waiting and self.waiting.subject
        if subject and not self._has_logged_wait:
            self._has_logged_wait = True
            self.write(f"{WAITING_FOR}{subject}.\n")

    def unwatched_log(self) -> str | None:
        """Return the file of its log for another process to write, unless someone here listens to that log."""
        path, listener = self._find_log()
        return path if listener is None else None

    def _open_log(self) -> LogWriter:
        path, listener = self._find_log()
        return LogWriter(path, self._driver.settings.max_log_bytes, self._driver.masker, listener)

    def _find_log(self) -> tuple[str, Callable[[str], None] | None]:
        run = self.run.row.key
        row = self.order.task
        key = LogKey(run, "", 0) if row is None else LogKey(run, row.name, row.try_number)
        listener = self._driver.events.log_listener(run, key.task)
        return Logs(self._driver.settings.home).path(key), listener

    # Its end

    def record_outcome(self, outcome: Outcome) -> None:
        """Store what the work came to. Only the first outcome counts, and none from an attempt that was cleared."""
        task = self.task
        if self._phase != _WORKING or task is None:
            return
        self._clean_up()
        if task.attempt != self.number:
            return
        if self._own_state is not None:
            outcome = self._with_own_state(outcome, self._own_state)
        if outcome.reason is not None:
            outcome = self._with_final_reason(outcome, outcome.reason)
        elif self.waiting is not None and self.waiting.is_poked and outcome.ending is Ending.RESCHEDULED:
            outcome.due_at = self._driver.clock.wall()
        store_outcome(self._driver, task, self.number, outcome)
        if outcome.ending in FAILED_ENDINGS:
            log_failure(task, self.error, self._dispatcher.infra)
        self.error = None  # Its frames hold the task's data.
        if self._own_run_state is not None and not task.row.owes_callback:
            self._end_own_run(self._own_run_state)
        self._driver.wake()

    def exited(self, reason: str) -> None:
        """None of the attempt's code is running any more. If it gave no outcome, it fails for this reason."""
        waiting = self.waiting
        if waiting is not None and waiting.is_handing_over:
            waiting.is_handing_over = False
            if self._phase == _WORKING and not self.is_stopped:
                self.job = None
                self.process = None
                self.can_outlive_engine = False
                if not waiting.is_under_way:  # The wait was over before the process was.
                    self._dispatcher.pokes.add(self)
                return
        elif self._missing_code is not None and self._phase != _DONE:
            self.forget_start()
            self._dispatcher.launch_without_code(self, self._missing_code)
            self._missing_code = None
            return
        self.fence_off(reason)
        if self.task is not None:
            self._driver.core.tasks.attempt_gone(self.task, self.number)

    def fence_off(self, reason: str) -> None:
        """End the attempt, whether or not its code has. Only the task's next try waits for `exited`."""
        if self._phase == _WORKING:
            self._fail(reason)
        elif self._phase == _CALLING_BACK and self.callback_signal is None:
            self._end_callbacks()
        if self._own_run_state is not None:
            self._end_own_run(self._own_run_state)
        self.abandon()

    def repeat_callbacks(self) -> None:
        """Have a new process run the callbacks that this one died in; once only, since they may have killed it."""
        was_calling_back = self._phase == _CALLING_BACK and self.callback_signal is None
        if was_calling_back and not self.is_stopped and not self.is_repeat and self._missing_code is None:
            self._phase = _DONE
            self._dispatcher.call_back_again(self)

    def abandon(self) -> None:
        """Drop the attempt, and record nothing."""
        self._clean_up()
        self.job = None
        self.process = None
        self.callback_signal = None
        if self.waiting is not None:
            self.waiting.poke_ended()
            self.waiting = None  # It refers back to this.
        self._dispatcher.forget(self)

    def leave(self) -> None:
        """Drop an attempt that goes on running, for the next engine to take up."""
        if self.process is not None:
            self.process.leave()
        self.abandon()

    def _end_callbacks(self) -> None:
        if self.on_done is not None:
            self.on_done()
        elif self.task is None:
            self._driver.core.run_callbacks_done(self.run)
        else:
            self._driver.core.tasks.callbacks_done(self.task)

    # Its requests

    def answer_other(self, request: Request[Any]) -> Any:
        if Waiting.can_answer(request):
            return self._open_waiting().answer(request)
        return super().answer_other(request)

    @handles(ReportStart)
    def _report_start(self, request: ReportStart) -> None:
        self.mark_started()

    @handles(StopClock)
    def _stop_clock(self, request: StopClock) -> None:
        self._stop_clock_and_waits()

    @handles(TakeOverNotice)
    def _take_over_notice(self, request: TakeOverNotice) -> None:
        row = self.order.task
        if row is not None and self.task is not None and self.task.attempt == self.number:
            self._dispatcher.told_listeners.add((row.run, row.key, row.try_number))

    @handles(ReportListenerFailure)
    def _report_listener_failure(self, request: ReportListenerFailure) -> None:
        run = self.order.run
        detail = self._driver.masker.mask(request.detail)
        log_event(logging.ERROR, "listener_failed", dag=run.dag_id, run=run.run_id, detail=detail)

    @handles(ReportNoCode)
    def _report_no_code(self, request: ReportNoCode) -> None:
        self._missing_code = request.reason

    @handles(ReportOutcome)
    def _report_outcome(self, request: ReportOutcome) -> asyncio.Future[TaskRow | None] | TaskRow | None:
        if self.order.callbacks_only:  # An earlier engine has committed this outcome.
            return self.order.task
        was_working = self._phase == _WORKING and self.task is not None and self.task.attempt == self.number
        self.record_outcome(request.outcome)
        if not (was_working and self.task is not None and self.task.row.owes_callback):
            return None
        self._phase = _CALLING_BACK
        self.callback_signal = asyncio.get_running_loop().create_future()
        return self.callback_signal

    @handles(EndOwnTaskAs)
    def _end_own_task_as(self, request: EndOwnTaskAs) -> bool:
        """If it is another task of its run, hold back the tasks that the change frees until this one has ended."""
        is_own_task = self._keep_own_state(request)
        if not is_own_task and self.is_working and self._is_own_run(request):
            self._dispatcher.holds.begin(self)
        return is_own_task

    @handles(ReportImports)
    def _report_imports(self, request: ReportImports) -> None:
        entry = self._dispatcher.catalog.entries.get(self.run.row.dag_id)
        if entry and entry.file and self.executor is Executor.PROCESS:
            entry.file.note_libraries(request.libraries)

    @handles(ReportUnwound)
    def _report_unwound(self, request: ReportUnwound) -> None:
        """Put off the kill: the task has stopped as asked, so its `on_kill` gets as long as a callback."""
        if self._killer is not None and self._driver.core.starting:
            self._kill_after(self._driver.settings.callback_timeout)

    def require_current(self) -> None:
        is_replaced = self._phase == _WORKING and self.task and self.task.attempt != self.number
        if self._phase == _DONE or is_replaced:
            raise AirflowTaskTerminated("This attempt has ended, and can no longer change anything.")

    def _with_final_reason(self, outcome: Outcome, reason: str) -> Outcome:
        """Mask and shorten the reason. If the attempt failed after it was stopped, the stop is the reason."""
        stop = self.interruption
        if stop is not None and outcome.ending is Ending.FAILED:
            if isinstance(stop, AirflowTaskTerminated) and self._may_start_again():
                return Outcome(Ending.WITHDRAWN)
            reason = describe(stop)
            outcome.timed_out = isinstance(stop, AirflowTaskTimeout)
        outcome.reason = self._driver.masker.mask(reason)[:_LONGEST_REASON]
        return outcome

    def _may_start_again(self) -> bool:
        """Say whether being stopped costs it no try, as for a sensor or a trigger."""
        task = self.task
        return task is not None and (task.row.due_at is not None or (task.reruns and self._own_state is None))

    def _fail(self, reason: str) -> None:
        self.write(f"{describe(self.interruption) if self.interruption else reason}\n")
        self.record_outcome(Outcome(Ending.FAILED, reason))

    def _stop_for_own_state(self) -> None:
        if self._phase == _WORKING:
            self.stop(AirflowTaskTerminated(f"The task set its own state to {self._own_state}."))

    def _time_out(self) -> None:
        if self._phase == _CALLING_BACK:
            self.write("The callback ran past the setting callback_timeout, and was stopped.\n")
        self.stop(self.timeout_error())

    def _kill_after(self, seconds: float) -> None:
        if self._killer is not None:
            self._killer.cancel()
        self._killer = asyncio.get_running_loop().call_later(seconds, self._kill)

    def _kill(self) -> None:
        """End the attempt by force. One that cannot be killed, such as a thread, is fenced off."""
        if self.job is not None and not self.job.kill():
            self.fence_off("The attempt could not be stopped.")

    def _clean_up(self) -> None:
        """Enter the last phase: cancel its timers and waits, and close its log."""
        self._phase = _DONE
        if self._deadline is not None or self.waiting is not None:
            self._stop_clock_and_waits()
        if self._killer is not None:
            self._killer.cancel()
            self._killer = None
        if self._log is not None:
            self._log.close()

    def _stop_clock_and_waits(self) -> None:
        self._driver.steady.timers.cancel(self._timer)
        self._timer = None
        self._deadline = None
        if self.waiting is not None:
            self.waiting.end_all(None)


def _deferred_deadline(row: TaskRow, deferral: Deferral, timeout: Micros | None) -> Micros | None:
    """When a trigger, or the task that resumes after it, times out. An `execution_timeout` runs on meanwhile."""
    if row.awaits_trigger:
        return deferral.deadline
    if timeout is None or deferral.error:
        return None
    return (row.started_at or 0) + timeout
