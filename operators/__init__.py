"""The built-in operators, under Airflow's names."""

from .bash import BashOperator
from .branch import BaseBranchOperator, BranchPythonOperator, ShortCircuitOperator, SkipMixin
from .email import EmailOperator
from .empty import EmptyOperator
from .http import HttpOperator
from .python import PythonOperator

__all__ = [
    "BaseBranchOperator",
    "BashOperator",
    "BranchPythonOperator",
    "EmailOperator",
    "EmptyOperator",
    "HttpOperator",
    "PythonOperator",
    "ShortCircuitOperator",
    "SkipMixin",
]
