"""What every sensor shares. A sensor asks one question; intervals, timeouts and waiting are done here."""

from __future__ import annotations

from datetime import timedelta
from inspect import iscoroutinefunction
from random import random
from typing import TYPE_CHECKING, Any

from ..engine.authoring.arguments import Checker
from ..engine.authoring.host import Context, current_host, drive
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralError,
    TaskDeferralTimeout,
    describe,
)
from ..engine.model.instants import SECOND
from ..engine.model.states import TaskState
from ..operators.branch import SkipMixin

if TYPE_CHECKING:
    from ..engine.runtime.waits import Watch


class PokeReturnValue:
    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done, self.xcom_value = is_done, xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


class BaseSensorOperator(BaseOperator, SkipMixin):
    """Subclass this and write `poke(self, context)`, as `async def` or as `def`."""

    ui_color = "#e6f1f2"
    poke_interval: float = 60
    timeout: float = 7 * 24 * 3600
    mode = "poke"
    max_wait: timedelta | None = None
    deferrable = exponential_backoff = soft_fail = silent_fail = never_fail = False

    def __init__(
        self,
        *,
        poke_interval: timedelta | float | None = None,
        timeout: timedelta | float | None = None,
        mode: str = "poke",
        deferrable: bool = False,
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        soft_fail: bool = False,
        silent_fail: bool = False,
        never_fail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check = Checker(f"The sensor {self.task_id!r}")
        if mode not in ("poke", "reschedule"):
            raise check.error("mode", mode, "'poke' or 'reschedule'")
        if soft_fail and never_fail:
            raise check.error("never_fail", never_fail, "False when soft_fail is set")
        if poke_interval is not None:
            self.poke_interval = check.duration("poke_interval", poke_interval).total_seconds()
        if timeout is not None:
            self.timeout = check.duration("timeout", timeout).total_seconds()
        self.max_wait = check.maybe_duration("max_wait", max_wait)
        self.mode, self.exponential_backoff = mode, exponential_backoff
        if deferrable:  # a provider's sensor takes this argument itself, and may have set it already
            self.deferrable = True
        self.soft_fail, self.silent_fail, self.never_fail = soft_fail, silent_fail, never_fail

    def poke(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define poke(self, context).")

    def tl_watch(self, context: Context) -> Watch | None:
        """What the engine can watch in place of poking at intervals. Asked only of a sensor on the loop."""
        return None

    def tl_next_interval(self, waited: float) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        # Growing with the time waited needs no count of pokes, so it goes on across a restart.
        grown = (self.poke_interval + waited) * (1 + random()) / 2
        return min(grown, self.max_wait.total_seconds()) if self.max_wait else grown

    @property
    def tl_is_async(self) -> bool:
        return iscoroutinefunction(self.execute) if self.tl_is_overridden("execute") else self.tl_pokes_async

    @property
    def tl_pokes_async(self) -> bool:
        return iscoroutinefunction(self.poke)

    @property
    def tl_is_resumable(self) -> bool:
        return not self.tl_is_overridden("execute")

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def tl_waited(self, context: Context) -> float:
        """Seconds since this try's first poke."""
        return (current_host().now() - context["ti"].row.started_at) / SECOND

    def execute(self, context: Context) -> Any:
        waiting = self._tl_wait(context)
        return waiting if self.tl_is_async else drive(waiting)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralError as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise (
                AirflowSensorTimeout(str(error)) if isinstance(error, TaskDeferralTimeout) else error
            ) from None

    async def _tl_wait(self, context: Context) -> Any:
        host, watch = current_host(), None
        shown = (
            TaskState.DEFERRED
            if self.deferrable
            else TaskState.UP_FOR_RESCHEDULE
            if self.reschedule
            else TaskState.RUNNING
        )
        if host.is_on_loop:
            watch = self.tl_watch(context)
            host.ask(
                "waiting", TaskState.RUNNING if watch is None else shown
            )  # a poke that awaits is waiting too
            if (
                watch is not None
                and watch.is_conclusive
                and (left := self.timeout - self.tl_waited(context)) > 0
            ):
                # With nothing to run afterwards, not even this coroutine need stay in memory.
                is_last = self.tl_is_resumable and not (
                    self.tl_post_execute_hook or self.tl_is_overridden("post_execute")
                )
                if await host.ask_async("watch", watch, left, is_last):
                    return None
        while not (answer := await self._tl_poke_once(context)):
            if (waited := self.tl_waited(context)) >= self.timeout:
                message = f"Sensor has timed out after {waited:.1f} s. Its timeout is {self.timeout:g} s."
                raise (AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout)(
                    message
                )
            if watch is not None and (watch := self.tl_watch(context)) is not None:
                await host.ask_async("watch", watch, self.timeout - waited, False)
            else:
                await host.ask_async(
                    "pause", min(self.tl_next_interval(waited), self.timeout - waited), shown
                )
        return answer.xcom_value if isinstance(answer, PokeReturnValue) else None

    async def _tl_poke_once(self, context: Context) -> Any:
        try:
            return await current_host().resolve(self.poke(context))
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
    """A built-in sensor. It waits on the loop, yet has Airflow's sync `poke` for subclasses to call or replace."""

    async def tl_check(self, context: Context) -> Any:
        raise NotImplementedError

    def tl_watcher(self, context: Context) -> Watch | None:
        return None

    def poke(self, context: Context) -> Any:
        host = current_host()
        if self.tl_is_async and host.context is not None:
            return self.tl_check(context)
        return drive(host.resolve(self.tl_check(context)))

    def tl_watch(self, context: Context) -> Watch | None:
        return None if self.tl_is_overridden("poke") else self.tl_watcher(context)

    @property
    def tl_pokes_async(self) -> bool:
        return super().tl_pokes_async or not self.tl_is_overridden("poke")


def poke_mode_only(cls: type[BaseSensorOperator]) -> type[BaseSensorOperator]:
    """Mark a sensor that keeps state between pokes, and so cannot be rescheduled."""

    def set_mode(self: BaseSensorOperator, mode: str) -> None:
        if mode != "poke":
            raise Checker(f"The sensor {self.task_id!r}").error(
                "mode", mode, "'poke' for this kind of sensor"
            )

    cls.mode = property(lambda _: "poke", set_mode)  # pyright: ignore[reportAttributeAccessIssue]
    return cls
