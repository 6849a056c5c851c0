"""The built-in operators, under Airflow's names."""

from typing import TYPE_CHECKING

from ..engine import export_on_use

if TYPE_CHECKING:
    from .bash import BashOperator as BashOperator
    from .branch import BaseBranchOperator as BaseBranchOperator
    from .branch import BranchPythonOperator as BranchPythonOperator
    from .branch import ShortCircuitOperator as ShortCircuitOperator
    from .branch import SkipMixin as SkipMixin
    from .dates import BranchDateTimeOperator as BranchDateTimeOperator
    from .dates import BranchDayOfWeekOperator as BranchDayOfWeekOperator
    from .dates import LatestOnlyOperator as LatestOnlyOperator
    from .email import EmailOperator as EmailOperator
    from .empty import EmptyOperator as EmptyOperator
    from .hitl import ApprovalOperator as ApprovalOperator
    from .hitl import HITLBranchOperator as HITLBranchOperator
    from .hitl import HITLEntryOperator as HITLEntryOperator
    from .hitl import HITLOperator as HITLOperator
    from .hitl import HITLTimeoutError as HITLTimeoutError
    from .http import HttpOperator as HttpOperator
    from .python import PythonOperator as PythonOperator
    from .trigger_run import SubDagOperator as SubDagOperator
    from .trigger_run import TriggerDagRunOperator as TriggerDagRunOperator
    from .virtualenv import BranchExternalPythonOperator as BranchExternalPythonOperator
    from .virtualenv import BranchPythonVirtualenvOperator as BranchPythonVirtualenvOperator
    from .virtualenv import ExternalPythonOperator as ExternalPythonOperator
    from .virtualenv import PythonVirtualenvOperator as PythonVirtualenvOperator

_NAMES = {
    ".bash": "BashOperator",
    ".branch": "BaseBranchOperator BranchPythonOperator ShortCircuitOperator SkipMixin",
    ".dates": "BranchDateTimeOperator BranchDayOfWeekOperator LatestOnlyOperator",
    ".email": "EmailOperator",
    ".empty": "EmptyOperator",
    ".hitl": "ApprovalOperator HITLBranchOperator HITLEntryOperator HITLOperator HITLTimeoutError",
    ".http": "HttpOperator",
    ".python": "PythonOperator",
    ".trigger_run": "SubDagOperator TriggerDagRunOperator",
    ".virtualenv": (
        "BranchExternalPythonOperator BranchPythonVirtualenvOperator ExternalPythonOperator "
        "PythonVirtualenvOperator"
    ),
}

export_on_use(globals(), _NAMES)
