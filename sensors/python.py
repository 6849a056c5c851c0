"""Sensors that ask a Python function."""

from typing import Any

from ..engine.authoring.host import Context
from ..operators.python import CallsFunction, Decorated
from .base import BaseSensorOperator


class PythonSensor(CallsFunction, BaseSensorOperator):
    @property
    def tl_pokes_async(self) -> bool:
        return super().tl_pokes_async if self.tl_is_overridden("poke") else self.tl_calls_coroutine

    def tl_subject(self) -> str:
        name = getattr(self.python_callable, "__name__", None)
        return f"the function {name} to return true" if name else super().tl_subject()

    def tl_begin_poke(self, context: Context) -> Any:
        return self.poke(context) if self.tl_is_overridden("poke") else self.tl_call_function(context)

    def poke(self, context: Context) -> Any:
        return self.tl_result_of(self.tl_call_function(context))


class DecoratedSensor(Decorated, PythonSensor):
    custom_operator_name = "@task.sensor"
    tl_airflow_class = "DecoratedSensorOperator"
