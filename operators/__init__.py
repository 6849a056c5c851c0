"""The built-in operators, under Airflow's names."""

from .bash import BashOperator
from .branch import BaseBranchOperator, BranchPythonOperator, ShortCircuitOperator, SkipMixin
from .dates import BranchDateTimeOperator, BranchDayOfWeekOperator, LatestOnlyOperator
from .email import EmailOperator
from .empty import EmptyOperator
from .hitl import ApprovalOperator, HITLBranchOperator, HITLEntryOperator, HITLOperator, HITLTimeoutError
from .http import HttpOperator
from .python import PythonOperator
from .trigger_run import SubDagOperator, TriggerDagRunOperator
from .virtualenv import (
    BranchExternalPythonOperator,
    BranchPythonVirtualenvOperator,
    ExternalPythonOperator,
    PythonVirtualenvOperator,
)

__all__ = [
    "ApprovalOperator",
    "BaseBranchOperator",
    "BashOperator",
    "BranchDateTimeOperator",
    "BranchDayOfWeekOperator",
    "BranchExternalPythonOperator",
    "BranchPythonOperator",
    "BranchPythonVirtualenvOperator",
    "EmailOperator",
    "EmptyOperator",
    "ExternalPythonOperator",
    "HITLBranchOperator",
    "HITLEntryOperator",
    "HITLOperator",
    "HITLTimeoutError",
    "HttpOperator",
    "LatestOnlyOperator",
    "PythonOperator",
    "PythonVirtualenvOperator",
    "ShortCircuitOperator",
    "SkipMixin",
    "SubDagOperator",
    "TriggerDagRunOperator",
]
