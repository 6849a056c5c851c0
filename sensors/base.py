"""What every sensor shares. A sensor asks one question; intervals, timeouts and waiting are done here."""

from __future__ import annotations

from datetime import timedelta
from inspect import iscoroutinefunction
from random import random
from typing import Any

from ..engine.authoring.arguments import Checker
from ..engine.authoring.host import Context, current_host, drive
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    describe,
)
from ..engine.model.instants import to_datetime
from ..engine.model.states import TaskState
from ..operators.branch import SkipMixin

_SHOWN_AS = {"poke": TaskState.RUNNING, "reschedule": TaskState.UP_FOR_RESCHEDULE}


class PokeReturnValue:
    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done, self.xcom_value = is_done, xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


class BaseSensorOperator(BaseOperator, SkipMixin):
    """Subclass this and write `poke(self, context)`, as `async def` or as `def`."""

    ui_color = "#e6f1f2"

    def __init__(
        self,
        *,
        poke_interval: timedelta | float = 60,
        timeout: timedelta | float = 7 * 24 * 3600,
        soft_fail: bool = False,
        mode: str = "poke",
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        silent_fail: bool = False,
        never_fail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check = Checker(f"The sensor {self.task_id!r}")
        if mode not in _SHOWN_AS:
            raise check.error("mode", mode, "'poke' or 'reschedule'")
        if soft_fail and never_fail:
            raise check.error("never_fail", never_fail, "False when soft_fail is set")
        self.poke_interval = check.duration("poke_interval", poke_interval).total_seconds()
        self.timeout = check.duration("timeout", timeout).total_seconds()
        self.max_wait = check.maybe_duration("max_wait", max_wait)
        self.mode, self.exponential_backoff = mode, exponential_backoff
        self.soft_fail, self.silent_fail, self.never_fail = soft_fail, silent_fail, never_fail

    def poke(self, context: Context) -> Any:
        raise NotImplementedError(f"{self.task_type} must define poke(self, context).")

    @property
    def is_async(self) -> bool:
        return iscoroutinefunction(self.poke) or super().is_async

    @property
    def is_resumable(self) -> bool:
        return type(self).execute is BaseSensorOperator.execute

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def execute(self, context: Context) -> Any:
        waiting = self._wait(context)
        return waiting if self.is_async else drive(waiting)

    async def _wait(self, context: Context) -> Any:
        host = current_host()
        while not (answer := await self._poke_once(context)):
            waited: float = host.ask("waited")
            if waited >= self.timeout:
                message = (
                    f"Sensor has timed out: it waited {waited:.1f} s, and its timeout is {self.timeout:g} s."
                )
                raise (AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout)(
                    message
                )
            pause = min(self._interval(waited), self.timeout - waited)
            if due := await host.ask_async("pause", pause, _SHOWN_AS[self.mode]):
                raise AirflowRescheduleException(to_datetime(due))
        return answer.xcom_value if isinstance(answer, PokeReturnValue) else None

    async def _poke_once(self, context: Context) -> Any:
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

    def _interval(self, waited: float) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        # Growing with the time waited needs no count of pokes, so it goes on across a restart.
        grown = (self.poke_interval + waited) * (1 + random()) / 2
        return min(grown, self.max_wait.total_seconds()) if self.max_wait else grown
