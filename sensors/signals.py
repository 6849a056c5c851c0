"""Waiting for a program to say that something has happened."""

from __future__ import annotations

from typing import Any

from ..engine.authoring.host import Context, current_host
from ..engine.model import values
from ..engine.model.errors import (
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskAwaitingInput,
)
from ..engine.model.requests.inputs import TakeInput
from ..engine.model.states import InputKind
from .base import NativeSensor

_HARMLESS = frozenset(
    {
        *("task_id", "task_group", "upstream_task_ids", "downstream_task_ids", "inlets", "outlets"),
        *("timeout", "poke_interval", "max_wait", "mode", "exponential_backoff", "tl_given_defaults"),
        *("soft_fail", "silent_fail", "never_fail", "execution_timeout", "on_failure_callback"),
        *(
            "retries",
            "retry_delay",
            "pool",
            "pool_slots",
            "priority_weight",
            "trigger_rule",
            "owner",
            "doc_md",
        ),
    }
)
"""The attributes that make no difference to a sensor which has its signal."""


class SignalSensor(NativeSensor):
    """Wait for `engine.signal`, `tideloop tasks signal` or the REST API's. Its XCom is the signal's payload.

    It never pokes: until the signal or the timeout comes, it is only a row.
    """

    tl_takes_signal = True

    def tl_only_returns_signal(self) -> bool:
        return type(self) is SignalSensor and vars(self).keys() <= _HARMLESS and not self.outlets

    def execute(self, context: Context) -> Any:
        return self.execute_complete(context)

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        """Return the payload if it has come, and else wait for the time that is left."""
        signal = current_host().ask(TakeInput(InputKind.SIGNAL))
        if signal is not None and signal.payload is not None:
            return values.decode(signal.payload)
        waited = self.tl_waited(context)
        longest = self.timeout
        if self.execution_timeout and self.execution_timeout.total_seconds() < longest:
            longest = self.execution_timeout.total_seconds()
        if waited < longest:
            raise TaskAwaitingInput(method_name="execute_complete", timeout=longest - waited, is_signal=True)
        if self.soft_fail or self.never_fail:
            raise AirflowSkipException(f"No signal came within {longest:g} s.")
        if longest < self.timeout:
            raise AirflowTaskTimeout(f"The task ran past its execution_timeout of {longest:g} s.")
        raise AirflowSensorTimeout(f"No signal came within its timeout of {longest:g} s.")
