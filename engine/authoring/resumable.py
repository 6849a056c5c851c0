"""For operators that start a job elsewhere and wait for it: a retry goes back to the job that is there."""

from abc import ABC, abstractmethod
from typing import Any

from .default_args import with_default_args
from .host import Context, current_host


class ResumableJobMixin(ABC):
    """Lets a retry pick up the job that an earlier try submitted.

    Put it before BaseOperator, write the six abstract methods, and call `execute_resumable` from `execute`.
    """

    external_id_key = "remote_job_id"
    """Under this key, the task's state store has the job's id from one try to the next."""

    @with_default_args
    def __init__(self, *, durable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.durable = durable

    def execute_resumable(self, context: Context) -> Any:
        """Wait for the last try's job if that is running, take its result if it succeeded, and else submit one."""
        store = context.get("task_state_store") if self.durable else None
        job = None if store is None or _starts_afresh(context) else store.get(self.external_id_key)
        if job:
            status = self.get_job_status(job, context)
            current_host().write(f"An earlier try submitted the job {job}, whose status is {status}.\n")
            if self.is_job_active(status):
                # Airflow returns what the wait does, and so loses the result of most operators.
                result = self.poll_until_complete(job, context)
                return self.get_job_result(job, context) if result is None else result
            if self.is_job_succeeded(status):
                return self.get_job_result(job, context)
        job = self.submit_job(context)
        if store is not None and job is not None:
            store.set(self.external_id_key, job)
        self.poll_until_complete(job, context)
        return self.get_job_result(job, context)

    @abstractmethod
    def submit_job(self, context: Context) -> Any:
        """Start the job, and return its id."""

    @abstractmethod
    def get_job_status(self, external_id: Any, context: Context) -> str:
        """The job's status, in the other system's words."""

    @abstractmethod
    def is_job_active(self, status: str) -> bool: ...

    @abstractmethod
    def is_job_succeeded(self, status: str) -> bool: ...

    @abstractmethod
    def poll_until_complete(self, external_id: Any, context: Context) -> Any:
        """Wait for the job to end, and raise if it has failed."""

    @abstractmethod
    def get_job_result(self, external_id: Any, context: Context) -> Any: ...


def _starts_afresh(context: Context) -> bool:
    """Whether to submit a new job whatever was stored.

    Airflow 2 has no such store, so there a task that was cleared does its work again.
    """
    row = getattr(context.get("ti"), "row", None)
    is_second = "dag" in context and context["dag"].tl_dialect.airflow == 2
    return is_second and row is not None and row.try_number == row.tries_forgiven + 1
