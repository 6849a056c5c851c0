"""The built-in sensors, under Airflow's names."""

from .base import BaseSensorOperator, PokeReturnValue
from .python import PythonSensor

__all__ = ["BaseSensorOperator", "PokeReturnValue", "PythonSensor"]
