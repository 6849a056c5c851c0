"""What every sensor shares. A sensor asks one question; intervals, timeouts and waiting are done here."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from inspect import iscoroutinefunction
from random import random
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

from ..engine.authoring.arguments import Checker
from ..engine.authoring.defaults import configured
from ..engine.authoring.host import Context, current_host, drive, is_loop_running, is_pending
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    PokeOverdue,
    TaskDeferralTimeout,
    describe,
)
from ..engine.model.instants import SECOND, Micros, to_datetime
from ..engine.model.masking import is_sensitive
from ..engine.model.requests.attempts import BeginWaiting, WaitForPoke
from ..engine.model.requests.watches import Sought, WaitForWatch
from ..engine.model.states import TaskState
from ..operators.branch import SkipMixin

if TYPE_CHECKING:
    from ..engine.authoring.task_types import OperatorArguments

_LONGEST_SUBJECT = 500
_MOMENT = 0.01
_LAST_POKE = 5.0
"""The seconds that are left to an async poke which begins when the sensor's time is up."""


class PokeReturnValue:
    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done = is_done
        self.xcom_value = xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


class BaseSensorOperator(BaseOperator, SkipMixin):
    """Subclass this and write `poke(self, context)`, as `async def` or as `def`."""

    ui_color = "#e6f1f2"
    valid_modes = ("poke", "reschedule")
    poke_interval: float = 60
    timeout: float = configured("default_timeout")
    mode = "poke"
    max_wait: timedelta | None = None
    deferrable = False
    exponential_backoff = False
    soft_fail = False
    silent_fail = False
    never_fail = False
    tl_is_sensor = True
    _tl_began: Micros | None = None
    _tl_pokes = 0

    def __init__(
        self,
        *,
        poke_interval: timedelta | float | None = None,
        timeout: timedelta | float | None = None,
        mode: str = "poke",
        deferrable: bool | None = None,
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        soft_fail: bool = False,
        silent_fail: bool = False,
        never_fail: bool = False,
        **kwargs: Unpack[OperatorArguments],
    ) -> None:
        super().__init__(**kwargs)
        check = Checker(f"The sensor {self.task_id!r}")
        if mode not in self.valid_modes:
            raise check.error("mode", mode, "'poke' or 'reschedule'")
        if soft_fail and never_fail:
            raise check.error("never_fail", never_fail, "False when soft_fail is set")
        if poke_interval is not None:
            self.poke_interval = check.duration("poke_interval", poke_interval).total_seconds()
        if timeout is not None:
            self.timeout = check.duration("timeout", timeout).total_seconds()
        self.max_wait = check.maybe_duration("max_wait", max_wait)
        self.mode = mode
        self.exponential_backoff = exponential_backoff
        if deferrable is not None:  # a provider's sensor takes this argument itself, and may have set it
            self.deferrable = deferrable
        self.soft_fail = soft_fail
        self.silent_fail = silent_fail
        self.never_fail = never_fail

    def poke(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define poke(self, context).")

    def tl_begin_poke(self, context: Context) -> Any:
        """Poke, and leave what that has to await to the caller."""
        return self.poke(context)

    def tl_watch(self, context: Context) -> Sought | None:
        """What the engine can watch in place of poking at intervals. A sensor on a thread is not asked."""
        return None

    async def tl_before_waiting(self) -> None:
        """Look up what the watch needs, without blocking the loop."""

    def tl_subject(self) -> str:
        """What its pokes ask about, for its log. The templated fields that are text usually say that."""
        fields = ((name, getattr(self, name, None)) for name in self.template_fields)
        given = [
            f"{name}={value}"
            for name, value in fields
            if isinstance(value, str) and 0 < len(value) <= _LONGEST_SUBJECT and not is_sensitive(name)
        ]
        return f"{self.task_type} to succeed" + (f", with {', '.join(given)}" if given else "")

    def tl_next_interval(self, waited: float) -> float:
        began = to_datetime(current_host().now() - round(waited * SECOND))
        return self._get_next_poke_interval(began, lambda: waited, self._tl_pokes)

    def _get_next_poke_interval(
        self, started_at: object, run_duration: Callable[[], float], poke_count: int
    ) -> float:
        """Airflow's name for it, which subclasses override."""
        if not self.exponential_backoff:
            return self.poke_interval
        # Growing with the time waited needs no count of pokes, so it goes on across a restart.
        grown = (self.poke_interval + run_duration()) * (1 + random()) / 2
        return min(grown, self.max_wait.total_seconds()) if self.max_wait else grown

    @property
    def tl_is_async(self) -> bool:
        return iscoroutinefunction(self.execute) if self.tl_is_overridden("execute") else self.tl_pokes_async

    @property
    def tl_pokes_async(self) -> bool:
        return iscoroutinefunction(self.poke)

    @property
    def tl_has_built_in_poke(self) -> bool:
        return False

    @property
    def tl_leaves_process(self) -> bool:
        """Whether, when it runs in a process, it has the engine do its waiting."""
        return False

    @property
    def tl_may_keep_state(self) -> bool:
        """Whether one poke may leave something in memory for the next."""
        return True

    @property
    def tl_is_resumable(self) -> bool:
        return not self.tl_is_overridden("execute")

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def tl_began(self, context: Context) -> Micros:
        """When the wait began. That is the start of the try, which outlasts a restart, unless other code ran first."""
        if self._tl_began is None:
            return context["ti"].row.started_at if self.tl_is_running_task() else current_host().now()
        return self._tl_began

    def tl_waited(self, context: Context) -> float:
        return (current_host().now() - self.tl_began(context)) / SECOND

    def execute(self, context: Context) -> Any:
        waiting = self._tl_wait(context)
        return waiting if self.tl_is_async and is_loop_running() else drive(waiting)

    def defer(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> NoReturn:
        """Defer. In a native DAG the sensor's `timeout` runs on meanwhile; in Airflow only the one given here."""
        context = current_host().context
        is_native = self.tl_is_running_task() and self.dag.tl_dialect.airflow is None
        if timeout is None and context is not None and is_native:
            timeout = timedelta(seconds=self._tl_time_for_poke(context))
        super().defer(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except AirflowException as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            if isinstance(error, TaskDeferralTimeout):
                raise AirflowSensorTimeout(str(error)) from None
            raise

    async def _tl_wait(self, context: Context) -> Any:
        host = current_host()
        is_running_task = self.tl_is_running_task()
        if not is_running_task:
            self._tl_began = host.now()
        leaves_process = is_running_task and host.is_forked and self.tl_leaves_process
        sought = None
        if is_running_task and host.is_on_loop:
            await self.tl_before_waiting()
        if leaves_process or (is_running_task and host.is_on_loop):
            sought = self.tl_watch(context)
            # A poke that awaits is waiting too.
            if sought is not None or host.is_on_loop:
                host.ask(BeginWaiting(TaskState.RUNNING if sought is None else self._tl_waiting_state()))
            if sought is not None and await self._tl_wait_without_poking(sought, context):
                return await self._tl_finish(context, True)
        hands_over = leaves_process and self._tl_can_start_again()
        while not (answer := await self._tl_poke_once(context)):
            self._tl_pokes += 1
            waited = self.tl_waited(context)
            left = self.timeout - waited
            if left <= 0:
                raise self._tl_timed_out(context)
            sought = sought and self.tl_watch(context)
            if sought is not None:
                await host.ask_async(WaitForWatch(sought, left, hands_over))
            elif is_running_task or host.context is None:
                pause = min(self.tl_next_interval(waited), left)
                shown = self._tl_waiting_state()
                request = WaitForPoke(pause, shown, self.tl_subject(), hands_over, left + _LAST_POKE)
                if await host.ask_async(request):
                    raise self._tl_timed_out(context)
            else:  # A pause may end the attempt and start it again, which would repeat the caller's work.
                await host.resolve(host.sleep(min(self.tl_next_interval(waited), left)))
        return await self._tl_finish(context, answer)

    def _tl_timed_out(self, context: Context) -> AirflowException:
        kind = AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout
        waited = self.tl_waited(context)
        return kind(f"Sensor has timed out after {waited:.1f} s. Its timeout is {self.timeout:g} s.")

    def _tl_time_for_poke(self, context: Context) -> float:
        left = self.timeout - self.tl_waited(context)
        return left if left > _MOMENT else _LAST_POKE

    async def _tl_wait_without_poking(self, sought: Sought, context: Context) -> bool:
        """Leave the whole wait to a watcher that can tell when it is over. False means that pokes must decide."""
        host = current_host()
        left = self.timeout - self.tl_waited(context)
        if not sought.is_conclusive or left <= 0:
            return False
        if not self._tl_has_code_after():  # Then neither a process nor this coroutine need stay.
            return await host.ask_async(WaitForWatch(sought, left, hand_over=True, ends_task=True))
        return host.is_on_loop and await host.ask_async(WaitForWatch(sought, left))

    def _tl_can_start_again(self) -> bool:
        """Whether the user cannot tell a new process for its next poke from one that stayed."""
        has_code_before = (
            self.on_execute_callback or self.tl_pre_execute_hook or self.tl_is_overridden("pre_execute")
        )
        return self.reschedule or not (has_code_before or self.tl_may_keep_state)

    def _tl_waiting_state(self) -> TaskState:
        if self.deferrable:
            return TaskState.DEFERRED
        return TaskState.UP_FOR_RESCHEDULE if self.reschedule else TaskState.RUNNING

    def _tl_has_code_after(self) -> bool:
        has_post_execute = self.tl_post_execute_hook or self.tl_is_overridden("post_execute")
        return bool(has_post_execute) or not self.tl_is_resumable or self.tl_completes()

    def tl_completes(self) -> bool:
        """Whether the wait stands for a deferral that would go on at the user's `execute_complete`."""
        return False

    def tl_event(self, context: Context) -> Any:
        """What the trigger that Airflow defers to would give."""
        return True

    async def _tl_finish(self, context: Context, answer: object) -> Any:
        if self.tl_completes():
            arguments = {"event": self.tl_event(context)}
            return await current_host().call(self.resume_execution, "execute_complete", arguments, context)
        return answer.xcom_value if isinstance(answer, PokeReturnValue) else None

    async def _tl_poke_once(self, context: Context) -> Any:
        try:
            answer = self.tl_begin_poke(context)
            if not is_pending(answer):
                return answer
            # A built-in poke has limits of its own, and gives Airflow's answer however late that comes.
            seconds = None if self.tl_has_built_in_poke else self._tl_time_for_poke(context)
            return await current_host().await_poke(answer, seconds)
        except PokeOverdue:
            raise self._tl_timed_out(context) from None
        except (AirflowSkipException, AirflowRescheduleException):
            raise
        except (AirflowSensorTimeout, AirflowTaskTimeout, AirflowFailException) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(describe(error)) from error
            raise
        except Exception as error:
            if self.silent_fail:
                self.log.exception("The poke failed, and will be tried again.")
                return False
            if self.never_fail:
                raise AirflowSkipException(describe(error)) from error
            raise


class NativeSensor(BaseSensorOperator):
    """A built-in sensor. The engine does its waiting, yet it has Airflow's sync `poke` for subclasses to use."""

    tl_needs_no_loop = True
    deferrable: bool = configured("default_deferrable")

    async def tl_check(self, context: Context) -> Any:
        raise NotImplementedError

    def tl_watcher(self, context: Context) -> Sought | None:
        return None

    def poke(self, context: Context) -> Any:
        return self.tl_result_of(self.tl_check(context))

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        """Called when the wait of a deferrable sensor has ended."""

    def tl_completes(self) -> bool:
        return self.deferrable and any(map(self.tl_is_overridden, ("execute_complete", "resume_execution")))

    def tl_watch(self, context: Context) -> Sought | None:
        return None if self.tl_is_overridden("poke") else self.tl_watcher(context)

    @property
    def tl_pokes_async(self) -> bool:
        return super().tl_pokes_async or self.tl_has_built_in_poke

    @property
    def tl_has_built_in_poke(self) -> bool:
        return not self.tl_is_overridden("poke")

    @property
    def tl_leaves_process(self) -> bool:
        """On a Dask worker it does not, since it is there to see that machine's files."""
        return self.tl_is_async and self.executor != "dask" and not self.tl_is_overridden("poke")

    @property
    def tl_may_keep_state(self) -> bool:
        return False

    @property
    def tl_only_runs_command(self) -> bool:
        steps = ("poke", "execute", "pre_execute", "post_execute", "execute_complete", "resume_execution")
        is_built_in = type(self).__module__.startswith(f"{__package__}.")
        return is_built_in and not any(map(self.tl_is_overridden, steps))


def poke_mode_only(cls: type[BaseSensorOperator]) -> type[BaseSensorOperator]:
    """Mark a sensor that keeps state between pokes, and so cannot be rescheduled."""

    def set_mode(self: BaseSensorOperator, mode: str) -> None:
        if mode != "poke":
            raise Checker(f"The sensor {self.task_id!r}").error(
                "mode", mode, "'poke' for this kind of sensor"
            )

    cls.mode = property(lambda _: "poke", set_mode)  # pyright: ignore[reportAttributeAccessIssue]
    return cls
