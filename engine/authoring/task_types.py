"""What type checkers know of the options of tasks and `@dag`, and of the arguments and result of a task's function.

Nothing imports this module at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import datetime, timedelta
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from ..model.states import Executor, OnInterrupt, TriggerRule, WeightRule
from .arguments import Callback, Callbacks
from .dag import DAG
from .decorators import TaskFactory
from .placeholders import XComArg
from .retry_policy import PriorityWeightStrategy
from .task_group import TaskGroup

P = ParamSpec("P")
Q = ParamSpec("Q")
F = ParamSpec("F")
R = TypeVar("R")
Function_co = TypeVar("Function_co", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
Duration = timedelta | float
RuleName = Literal[
    "all_success",
    "all_failed",
    "all_done",
    "all_done_min_one_success",
    "all_done_setup_success",
    "all_skipped",
    "one_success",
    "one_failed",
    "one_done",
    "none_failed",
    "none_failed_min_one_success",
    "none_failed_or_skipped",
    "none_skipped",
    "always",
    "dummy",
]


class OptionArguments(TypedDict, total=False):
    """A test holds this equal to `TaskOptions`."""

    owner: str
    start_date: datetime | str | None
    end_date: datetime | str | None
    trigger_rule: TriggerRule | RuleName
    retries: int | None
    on_interrupt: OnInterrupt | Literal["fail", "rerun"]
    retry_delay: Duration
    retry_exponential_backoff: bool | float
    max_retry_delay: Duration | None
    retry_policy: object
    execution_timeout: Duration | None
    sla: Duration | None
    executor: (
        Executor
        | Literal["loop", "thread", "process", "dask"]
        | Literal["LocalExecutor", "SequentialExecutor", "CeleryExecutor", "DaskExecutor"]
        | None
    )
    priority_weight: int
    weight_rule: WeightRule | PriorityWeightStrategy | str
    pool: str | None
    pool_slots: int
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    task_concurrency: int | None
    depends_on_past: bool
    wait_for_downstream: bool
    ignore_first_depends_on_past: bool
    wait_for_past_depends_before_skipping: bool
    on_execute_callback: Callbacks
    on_failure_callback: Callbacks
    on_success_callback: Callbacks
    on_retry_callback: Callbacks
    on_skipped_callback: Callbacks
    pre_execute: Callback | None
    post_execute: Callback | None
    do_xcom_push: bool
    multiple_outputs: bool | None
    render_template_as_native_obj: bool | None
    email: str | Iterable[str] | None
    email_on_retry: bool
    email_on_failure: bool
    inlets: object
    outlets: object
    run_as_user: None
    queue: str
    executor_config: object
    resources: Mapping[str, Any] | None
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    task_display_name: str | None
    map_index_template: str | None
    logger_name: str | None
    allow_nested_operators: bool
    provide_context: bool


class CommonArguments(OptionArguments, total=False):
    dag: DAG | None
    task_group: TaskGroup | None
    params: Mapping[str, Any] | None
    default_args: Mapping[str, Any] | None


class OperatorArguments(CommonArguments):
    task_id: str


class TaskArguments(CommonArguments, total=False):
    """What `@task` takes."""

    task_id: str
    templates_dict: dict[str, Any] | None
    templates_exts: list[str] | None
    show_return_value_in_logs: bool
    on_failure_fail_dagrun: bool


class WaitingArguments(TypedDict, total=False):
    """A test holds this equal to the parameters of `BaseSensorOperator`."""

    poke_interval: Duration | None
    timeout: Duration | None
    mode: Literal["poke", "reschedule"]
    deferrable: bool | None
    exponential_backoff: bool
    max_wait: Duration | None
    soft_fail: bool
    silent_fail: bool
    never_fail: bool


class SensorArguments(OperatorArguments, WaitingArguments):
    pass


class SensorTaskArguments(TaskArguments, WaitingArguments):
    """What `@task.sensor` takes."""


class Task(TaskFactory, Generic[Function_co, R]):
    """A `TaskFactory` that remembers its function's types.

    An argument may be another task's result, and those that the context fills are left out. The type system can
    say that only of positional arguments, so the first three of those are checked.
    """

    @overload
    def __call__(self, /, **kwargs: Any) -> XComArg[R]: ...
    @overload
    def __call__(
        self: Task[Callable[Concatenate[A, ...], Any], R], a: A | XComArg[A], /, **kwargs: Any
    ) -> XComArg[R]: ...
    @overload
    def __call__(
        self: Task[Callable[Concatenate[A, B, ...], Any], R],
        a: A | XComArg[A],
        b: B | XComArg[B],
        /,
        **kwargs: Any,
    ) -> XComArg[R]: ...
    @overload
    def __call__(
        self: Task[Callable[Concatenate[A, B, C, ...], Any], R],
        a: A | XComArg[A],
        b: B | XComArg[B],
        c: C | XComArg[C],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> XComArg[R]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> XComArg[R]: ...

    def override(self, **options: Unpack[TaskArguments]) -> Self: ...  # pyright: ignore[reportIncompatibleMethodOverride]


class TaskDecorator(Protocol):
    """What `task(...)` returns when it is given only options."""

    @overload
    def __call__(
        self, python_callable: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[Callable[P, Any], R]: ...
    @overload
    def __call__(self, python_callable: Callable[P, R], /) -> Task[Callable[P, Any], R]: ...


class SensorDecorator(Protocol):
    """`@task.sensor`. Its result is not its function's, which may be a `PokeReturnValue`."""

    @overload
    def __call__(
        self, python_callable: Callable[P, object], **options: Unpack[SensorTaskArguments]
    ) -> Task[Callable[P, Any], Any]: ...
    @overload
    def __call__(self, **options: Unpack[SensorTaskArguments]) -> SensorDecorator: ...


class DagMaker(Protocol):
    """What `dag(...)` returns when it is given only options."""

    def __call__(self, function: Callable[F, object], /) -> Callable[F, DAG]: ...


class DagDecorator(Protocol[P, Q]):
    """`@dag`: bare, with the arguments `P` of `DAG`, or with the arguments `Q` that follow its id."""

    @overload
    def __call__(self, function: Callable[F, object], /) -> Callable[F, DAG]: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> DagMaker: ...
    @overload
    def __call__(self, *args: Q.args, **kwargs: Q.kwargs) -> DagMaker: ...


def decorator_like(kind: Callable[P, DAG], again: Callable[Concatenate[str, Q], DAG]) -> DagDecorator[P, Q]:
    """Have a checker take `@dag`'s options from the class, so that they are listed once."""
    raise NotImplementedError
