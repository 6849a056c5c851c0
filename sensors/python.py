"""Sensors that ask a Python function."""

from typing import Any

from ..engine.authoring.host import Context
from ..operators.python import CallsFunction, Decorated
from .base import BaseSensorOperator


class PythonSensor(CallsFunction, BaseSensorOperator):
    def poke(self, context: Context) -> Any:
        return self.call_function(context)


class DecoratedSensor(Decorated, PythonSensor):
    custom_operator_name = "@task.sensor"
