"""Sensors that ask a Python function."""

from typing import Any

from ..engine.authoring.host import Context
from ..operators.python import CallsFunction, Decorated
from .base import BaseSensorOperator


class PythonSensor(CallsFunction, BaseSensorOperator):
    caller = "poke"

    @property
    def is_async(self) -> bool:
        return BaseSensorOperator.is_async.__get__(self)

    @property
    def pokes_async(self) -> bool:
        return super().pokes_async if self.is_overridden("poke") else self.calls_coroutine

    def poke(self, context: Context) -> Any:
        return self.call_function(context)


class DecoratedSensor(Decorated, PythonSensor):
    custom_operator_name = "@task.sensor"
