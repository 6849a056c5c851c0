"""The engine's side of one attempt: its deadline, its log, its waits and its outcome.

An attempt works, may then run callbacks, and is done. It ends in two steps, since its code can outlive its result:

1. `record_outcome` stores what it came to. If callbacks are due, `start_callbacks` follows the commit.
2. `exited` says that none of its code is running any more. One that has given no outcome by then has failed.

Three ways are less usual. `finish_sensor` does both steps for a sensor that left its wait to the engine.
`repeat_callbacks` comes before `exited` when a process dies during its callbacks. `abandon` drops the
attempt and records nothing, so that its work is taken up again later.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ..core.scheduler import CUT_OFF
from ..core.state import PokeTurn, Run, TaskInstance
from ..executors.base import Job
from ..executors.worker.protocol import Stopped
from ..model.engine_log import log_event
from ..model.errors import (
    ENGINE_STOPPING,
    AirflowRescheduleException,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    HandedOver,
    PokeOverdue,
    describe,
)
from ..model.instants import SECOND, Micros, span, to_datetime
from ..model.logs import WAITING_FOR, LogKey
from ..model.records import Deferral, Ending, Order, Outcome, TaskRow
from ..model.requests.attempts import (
    BeginWaiting,
    EndOwnTaskAs,
    FreeSlots,
    ReportImports,
    ReportNoCode,
    ReportOutcome,
    ReportStart,
    ReportUnwound,
    Sleep,
    WaitForPoke,
)
from ..model.requests.base import handles
from ..model.requests.listening import ReportListenerFailure, StopClock, TakeOverNotice
from ..model.requests.watches import WaitForWatch
from ..model.states import Executor, TaskState
from ..model.timers import Timer
from ..store.log_writer import LogWriter
from ..store.logs import Logs
from .alarms import Alarm
from .outcomes import FAILED_ENDINGS, log_failure, store_outcome
from .task_handler import TaskHandler
from .waits import Pause, Wait, Watch, watch_for

if TYPE_CHECKING:
    from .attempt_process import AttemptProcess
    from .dispatch import Dispatcher

W = TypeVar("W", bound=Wait)
MOST_RESIDENT = 128
"""Sync sensors that wait in a live process or thread. Any more end after each poke and start afresh."""
_LONGEST_REASON = 4000
_POKE_AT_STOP = 0.5
"""The seconds that a stop leaves an async poke to return."""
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
    _is_handing_over = False
    """It has left its wait to the engine, and its code is about to end."""
    _ends_with_wait = False
    """It has succeeded if that wait's watch fires."""
    _waits: tuple[Wait, ...] = ()
    _shown: TaskState | None = None
    """The state that it shows as a waiting sensor."""
    _subject: str | None = None
    """What its pokes ask about."""
    _has_logged_wait = False
    _is_poked = False
    """It was told to ask again while it was asking, so it skips its next pause."""
    _cut_poke: Callable[[BaseException], None] | None = None
    """Set while it awaits a poke on the loop."""
    _poke_timer: Timer | None = None
    _log: LogWriter | None = None
    _timer: Timer | None = None
    _deadline: Micros | None = None
    _killer: asyncio.TimerHandle | None = None
    _interruption: BaseException | None = None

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
        return str(self._waits[0]) if self._waits else None

    @property
    def turn(self) -> PokeTurn | None:
        """Its place in its pool's queue, if that is all that its next poke waits for."""
        return next((wait.turn for wait in self._waits if isinstance(wait, Pause)), None)

    @property
    def is_stopped(self) -> bool:
        return self._interruption is not None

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
        pending_stop = self._interruption
        self._interruption = None
        if seconds_left is not None:
            self._time_out_in(max(0, span(seconds_left)))
        elif self._phase == _CALLING_BACK:
            self.mark_started()
        if pending_stop is not None:
            self.stop(pending_stop)
        elif stopped is not None and self._phase == _WORKING:
            self._interruption = self._error_for(stopped)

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
        is_already_stopping = self._interruption is not None and self._phase == _WORKING
        if self._phase == _DONE or is_already_stopping:
            return
        self._interruption = error
        if self.job is not None:
            reached = self._phase == _WORKING and (self.job.interrupt(error) or bool(self._waits))
            self._kill_after(self._driver.settings.killed_task_cleanup_time if reached else 0)
        for wait in self._waits:
            wait.end(error)

    def suspend(self) -> None:
        """End the attempt now if it is only waiting, since the engine is stopping. The next engine takes it up."""
        row = self.order.task
        if row is not None and (row.awaits_trigger or row.state is TaskState.QUEUED):
            self.stop(AirflowTaskTerminated(ENGINE_STOPPING))
        elif self._shown is not None:
            if self._cut_poke is not None:
                asyncio.get_running_loop().call_later(_POKE_AT_STOP, self._cut_poke, self._reschedule_in(0))
            for wait in self._waits:
                if wait.answer is None:
                    self.abandon()
                else:
                    wait.end(self._reschedule_in(0))

    def poke_now(self) -> None:
        """Have a sensor ask again: now, or if it is asking then right afterwards. A trigger starts afresh."""
        row = self.order.task
        if row is not None and row.awaits_trigger:
            self.stop(AirflowTaskTerminated(ENGINE_STOPPING))  # As at a restart, its `on_kill` is not called.
            return
        self._is_poked = self._cut_poke is not None or not self._waits
        for wait in self._waits:
            wait.cut_short()

    def take_turn(self, turn: PokeTurn) -> None:
        """Go on to the poke that its pool has room for now."""
        if self.turn is turn:
            for wait in self._waits:
                wait.end(False)

    def poke_began(self, seconds: float | None, cut: Callable[[BaseException], None]) -> None:
        """Hear that it awaits a poke. `cut` cancels that and raises an error: at a stop, or after `seconds`."""
        self._cut_poke = cut
        if seconds is not None:
            self._poke_timer = self._driver.steady.after(span(seconds), lambda: cut(PokeOverdue()))
            if self._driver.clock.is_virtual:
                self._dispatcher.patience.begin(self)

    def poke_ended(self) -> None:
        self._cut_poke = None
        self._driver.steady.timers.cancel(self._poke_timer)
        if self in self._dispatcher.patience.attempts:
            self._dispatcher.patience.end(self)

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
            subject = self._subject or (self.waiting_for if self._shown else None)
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
        elif self._is_poked and outcome.ending is Ending.RESCHEDULED:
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
        if self._is_handing_over:
            self._is_handing_over = False
            if self._phase == _WORKING and not self.is_stopped:
                self.job = None
                self.process = None
                self.can_outlive_engine = False
                if not self._waits:  # The wait was over before the process was.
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
        self._release()

    def finish_sensor(self, result: bool | BaseException) -> None:
        """End a sensor whose code has left its wait to the engine.

        Unless the wait's end is its success, it is started again, to poke and perhaps raise its own timeout.
        """
        if result is True and self._ends_with_wait:
            self.record_outcome(Outcome(Ending.SUCCESS))
        elif isinstance(result, bool):
            if self.executor is Executor.PROCESS and self._shown is not TaskState.UP_FOR_RESCHEDULE:
                if not self._is_handing_over:
                    self._dispatcher.pokes.add(self)
                return
            self.record_outcome(Outcome(Ending.RESCHEDULED, due_at=self._driver.clock.wall()))
        if not self._is_handing_over:
            self.exited("The sensor was stopped.")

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
        self._dispatcher.forget(self)

    def leave(self) -> None:
        """Drop an attempt that goes on running, for the next engine to take up."""
        if self.process is not None:
            self.process.leave()
        self.abandon()

    def _release(self) -> None:
        """Count its callbacks as done, and drop it. Code that could not be stopped may still be running."""
        if self._phase == _CALLING_BACK and self.callback_signal is None:
            if self.on_done is not None:
                self.on_done()
            elif self.task is None:
                self._driver.core.run_callbacks_done(self.run)
            else:
                self._driver.core.tasks.callbacks_done(self.task)
        if self._own_run_state is not None:
            self._end_own_run(self._own_run_state)
        self.abandon()

    # Its requests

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

    # Its waits

    @handles(BeginWaiting)
    def _begin_waiting(self, request: BeginWaiting) -> None:
        self._show_waiting(request.shown)

    def _show_waiting(self, shown: TaskState) -> None:
        """Free a sensor's slots, and show it in this state from now on."""
        self._require_current()
        if not self._driver.core.starting:
            raise self._reschedule_in(0)
        if shown != self._shown and self.task is not None:
            self._shown = shown
            self._driver.core.tasks.attempt_waiting(self.task, self.number, shown, self._driver.clock.wall())
            self._driver.wake()

    @handles(FreeSlots)
    def _free_slots(self, request: FreeSlots) -> None:
        """Free the task's slots. Unlike a sensor, it still cannot be taken up again after a crash."""
        if self.task is not None and (self.executor is not Executor.PROCESS or self._may_stay()):
            self._driver.core.tasks.free_slots(self.task, self.number)
            self._driver.wake()

    @handles(WaitForPoke)
    def _wait_for_poke(self, request: WaitForPoke) -> asyncio.Future[bool]:
        """Wait for a sensor's next poke, or reschedule it if waiting would hold a process, thread or slot."""
        seconds = 0 if self._is_poked else request.seconds
        self._is_poked = False
        shown = request.shown
        self._subject = request.subject
        if self.executor is not Executor.LOOP:
            self.log_wait()
            if shown == TaskState.UP_FOR_RESCHEDULE or not (request.hand_over or self._may_stay()):
                raise self._reschedule_in(seconds)
        elif shown == TaskState.UP_FOR_RESCHEDULE and self.task is not None and self.task.held:
            self.log_wait()
            raise self._reschedule_in(seconds)  # each poke needs a slot in its pool again
        self._show_waiting(shown)
        self._leave_pool()
        steady = self._driver.steady
        pause = self._new_wait(Pause, request.hand_over)
        if request.longest is not None:
            pause.latest = steady.now() + span(request.longest)
        return self._wait(pause, steady, span(seconds), None)

    def _leave_pool(self) -> None:
        if self.task is not None and self.task.held:
            self._driver.core.tasks.slots.leave_pool(self.task)
            self._driver.wake()

    @handles(Sleep)
    def _sleep(self, request: Sleep) -> asyncio.Future[bool]:
        return self._wait(self._new_wait(Wait), self._driver.steady, span(request.seconds), None)

    @handles(WaitForWatch)
    def _wait_for_watch(self, request: WaitForWatch) -> asyncio.Future[bool]:
        longest = None if request.seconds is None else span(request.seconds)
        hand_over = request.hand_over or not (self.executor is Executor.LOOP or self._may_stay())
        self._ends_with_wait = request.ends_task
        if self._is_poked:
            self._is_poked = False
            longest = 0
        wait = self._new_wait(Wait, hand_over)
        return self._wait(wait, self._driver.wall, longest, watch_for(request.sought))

    def wait_ended(self, wait: Wait) -> None:
        if len(self._waits) > 1:
            self._waits = tuple(other for other in self._waits if other is not wait)
        else:
            self._waits = ()
        if self._waits:
            return
        if self in self._dispatcher.patience.attempts:
            self._dispatcher.patience.begin(self)
        else:
            self._dispatcher.idle.discard(self)

    def _new_wait(self, kind: type[W], hand_over: bool = False) -> W:
        answer = None if hand_over else asyncio.get_running_loop().create_future()
        return kind(self, self._dispatcher.infra, self._driver, answer)

    def _wait(
        self, wait: Wait, alarm: Alarm, longest: Micros | None, watch: Watch | None
    ) -> asyncio.Future[bool]:
        """Begin a wait, and return the future for its end. If it is handed over, end the caller's code instead."""
        self._require_current()
        answer = wait.answer
        hand_over = answer is None
        if self._interruption is not None and self._phase == _WORKING and (watch or hand_over):
            raise self._interruption
        self._is_handing_over = hand_over
        self._dispatcher.pokes.end(self)
        self._waits += (wait,)
        self._dispatcher.idle.add(self)
        wait.begin(alarm, longest, watch)
        if answer is not None and (watch is not None or self._shown is None):  # its own code may cancel it
            answer.add_done_callback(lambda _: wait.end(None))
        if self._driver.clock.is_virtual:
            self._driver.wake()
        if answer is None:
            raise HandedOver
        return answer

    def _may_stay(self) -> bool:
        """Say whether its process or thread may live on while it waits. Only so many may."""
        resident = self._dispatcher.resident
        if len(resident) < MOST_RESIDENT:
            resident.add(self)
        return self in resident

    def _reschedule_in(self, seconds: float) -> AirflowRescheduleException:
        """The exception that has a sensor end now, and be started again after this time."""
        return AirflowRescheduleException(to_datetime(self._driver.clock.wall() + span(seconds)))

    def _require_current(self) -> None:
        is_replaced = self._phase == _WORKING and self.task and self.task.attempt != self.number
        if self._phase == _DONE or is_replaced:
            raise AirflowTaskTerminated("This attempt has ended, and can no longer change anything.")

    def _with_final_reason(self, outcome: Outcome, reason: str) -> Outcome:
        """Mask and shorten the reason. If the attempt failed after it was stopped, the stop is the reason."""
        stop = self._interruption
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
        self.write(f"{describe(self._interruption) if self._interruption else reason}\n")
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
        if self._deadline is not None or self._waits:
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
        for wait in self._waits:
            wait.end(None)


def _deferred_deadline(row: TaskRow, deferral: Deferral, timeout: Micros | None) -> Micros | None:
    """When a trigger, or the task that resumes after it, times out. An `execution_timeout` runs on meanwhile."""
    if row.awaits_trigger:
        return deferral.deadline
    if timeout is None or deferral.error:
        return None
    return (row.started_at or 0) + timeout
