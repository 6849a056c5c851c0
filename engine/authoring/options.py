"""The arguments that every task takes, with their defaults and their checks.

An operator stores only the arguments that it was given. The rest are read from the class, which keeps
a DAG of a hundred thousand tasks small, quick to load and cheap to fork.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from ..model.specs import DEFAULT_POOL
from ..model.states import Executor, OnInterrupt, TaskState, TriggerRule, WeightRule
from .arguments import Callback, Callbacks, Checker, NoEffect, listed
from .configuration import conf
from .defaults import configured
from .host import current_host
from .retry_policy import PriorityWeightStrategy, weight_rule

if TYPE_CHECKING:
    from pendulum import DateTime


def _seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


class _OwnDict:
    """An empty dict for each task, made when it is first read."""

    def __set_name__(self, _kind: type, name: str) -> None:
        self._name = name

    def __get__(self, task: object, _kind: type | None = None) -> Any:
        return None if task is None else vars(task).setdefault(self._name, {})


class TaskOptions:
    owner: str = configured("default_owner")
    start_date: DateTime | None = None
    end_date: DateTime | None = None
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    retries: int = configured("default_task_retries")
    retry_delay: timedelta = configured("default_task_retry_delay", _seconds)
    retry_exponential_backoff: bool | float = False
    max_retry_delay: timedelta | None = None
    execution_timeout: timedelta | None = configured("default_task_execution_timeout", _seconds)
    executor: Executor | None = None
    tl_on_interrupt: OnInterrupt = OnInterrupt.FAIL
    priority_weight: int = 1
    weight_rule: WeightRule | PriorityWeightStrategy = configured("default_task_weight_rule")
    pool: str = DEFAULT_POOL
    pool_slots: int = 1
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    depends_on_past: bool = False
    wait_for_downstream: bool = False
    ignore_first_depends_on_past: bool = configured("ignore_first_depends_on_past_by_default")
    wait_for_past_depends_before_skipping: bool = False
    on_execute_callback: Callbacks = None
    on_failure_callback: Callbacks = None
    on_success_callback: Callbacks = None
    on_retry_callback: Callbacks = None
    on_skipped_callback: Callbacks = None
    tl_pre_execute_hook: Callback | None = None
    tl_post_execute_hook: Callback | None = None
    do_xcom_push: bool = True
    multiple_outputs: bool = False
    render_template_as_native_obj: bool | None = None
    email: str | Iterable[str] | None = None
    email_on_retry: bool = True
    email_on_failure: bool = True
    inlets: Any = ()
    outlets: Any = ()
    sla: timedelta | None = None
    run_as_user: str | None = None
    retry_policy: Any = None
    # The rest describe a task, or speak to executors that spread tasks over machines.
    queue: str = configured("default_queue")
    executor_config: NoEffect[Any] = _OwnDict()
    resources: NoEffect[Mapping[str, Any] | None] = None
    doc: str | None = None
    doc_md: str | None = None
    doc_json: str | None = None
    doc_yaml: str | None = None
    doc_rst: str | None = None
    task_display_name: str | None = None
    map_index_template: str | None = None
    logger_name: NoEffect[str | None] = None
    allow_nested_operators: bool = True
    provide_context: NoEffect[bool] = True

    def tl_emails_on(self, state: TaskState | None) -> bool:
        if not self.email or state is None or state not in _EMAILS:
            return False
        name = _EMAILS[state]
        return (
            bool(self.__dict__[name])
            if name in self.__dict__
            else conf.getboolean("email", f"default_{name}", fallback=True)
        )


_EMAILS = {TaskState.FAILED: "email_on_failure", TaskState.UP_FOR_RETRY: "email_on_retry"}


_RENAMED = {
    "pre_execute": "tl_pre_execute_hook",
    "post_execute": "tl_post_execute_hook",
    "on_interrupt": "tl_on_interrupt",
    "task_concurrency": "max_active_tis_per_dag",
}
ATTRIBUTES = {name: name for name in TaskOptions.__annotations__ if not name.startswith("tl_")} | _RENAMED
"""For each argument, the attribute that it sets."""

PER_INDEX = frozenset(
    {"do_xcom_push", "multiple_outputs", "inlets", "resources", "map_index_template", "owner"}
    | {name for name in ATTRIBUTES if name.startswith("doc")}
)
"""The options that scheduling does not read, and so may differ between the instances of a mapped task."""

_EXECUTORS = {
    **dict.fromkeys(("LocalExecutor", "SequentialExecutor", "CeleryExecutor"), "process"),
    "DaskExecutor": "dask",
}
_NONE_MEANS = {"execution_timeout": None, "retries": 0}
"""For these, None turns off a default from the settings."""
_CHECKS: dict[str, Callable[[Checker, str, Any], Any]] = {
    "retries": Checker.count,
    "priority_weight": partial(Checker.count, least=-(2**31)),
    "pool_slots": partial(Checker.count, least=1),
    "trigger_rule": partial(Checker.choice, kind=TriggerRule),
    "on_interrupt": partial(Checker.choice, kind=OnInterrupt),
    "weight_rule": weight_rule,
    "executor": lambda check, name, value: check.choice(name, _EXECUTORS.get(value, value), Executor),
    **dict.fromkeys(("start_date", "end_date"), Checker.utc_moment),
    **dict.fromkeys(("retry_delay", "max_retry_delay", "execution_timeout", "sla"), Checker.duration),
    **dict.fromkeys(("inlets", "outlets"), lambda _, __, value: listed(value)),
    **dict.fromkeys(
        ("max_active_tis_per_dag", "max_active_tis_per_dagrun", "task_concurrency"), Checker.count
    ),
    **{name: Checker.callbacks for name in ATTRIBUTES if name.endswith(("_callback", "_execute"))},
}
REFUSED_OPTIONS = {
    "run_as_user": "Remove it: tasks run as the user who runs Tideloop.",
}


def apply_options(task: TaskOptions, given: Mapping[str, Any], check: Checker) -> None:
    """Check the given options and set them on the task. None leaves an option at its default."""
    if unknown := given.keys() - ATTRIBUTES.keys():
        if not current_host().settings.airflow.allow_illegal_arguments:
            check.refuse_unknown(unknown, type(task), ATTRIBUTES)
        given = {name: value for name, value in given.items() if name not in unknown}
    check.refuse(given, REFUSED_OPTIONS)
    for name, value in given.items():
        if value is not None:
            setattr(task, ATTRIBUTES[name], _CHECKS[name](check, name, value) if name in _CHECKS else value)
        elif name in _NONE_MEANS:
            setattr(task, name, _NONE_MEANS[name])
    if task.wait_for_downstream:
        task.depends_on_past = True
