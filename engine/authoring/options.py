"""The arguments that every task takes, with their defaults and their checks.

An operator stores only the arguments that it was given. The rest are read from the class, which keeps
a DAG of a hundred thousand tasks small, quick to load and cheap to fork.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ..model.specs import DEFAULT_POOL
from ..model.states import Executor, TaskState, TriggerRule, WeightRule
from .arguments import Callback, Callbacks, Checker, listed
from .configuration import conf
from .policies import PriorityWeightStrategy, weight_rule

if TYPE_CHECKING:
    from pendulum import DateTime


class TaskOptions:
    owner: str = "airflow"
    start_date: DateTime | None = None
    end_date: DateTime | None = None
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    retries: int = 0
    retry_delay: timedelta = timedelta(minutes=5)
    retry_exponential_backoff: bool | float = False
    max_retry_delay: timedelta | None = None
    execution_timeout: timedelta | None = None
    executor: Executor | None = None
    priority_weight: int = 1
    weight_rule: WeightRule | PriorityWeightStrategy = WeightRule.DOWNSTREAM
    pool: str = DEFAULT_POOL
    pool_slots: int = 1
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    depends_on_past: bool = False
    wait_for_downstream: bool = False
    ignore_first_depends_on_past: bool = True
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
    queue: str = "default"
    executor_config: Mapping[str, Any] = MappingProxyType({})
    resources: Mapping[str, Any] | None = None
    doc: str | None = None
    doc_md: str | None = None
    doc_json: str | None = None
    doc_yaml: str | None = None
    doc_rst: str | None = None
    task_display_name: str | None = None
    map_index_template: str | None = None
    logger_name: str | None = None
    allow_nested_operators: bool = True
    provide_context: bool = True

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
    "task_concurrency": "max_active_tis_per_dag",
}
ATTRIBUTES = {name: name for name in TaskOptions.__annotations__ if not name.endswith("_hook")} | _RENAMED
"""For each argument, the attribute that it sets."""

PER_INDEX = frozenset(
    {"do_xcom_push", "multiple_outputs", "inlets", "resources", "map_index_template", "owner"}
    | {name for name in ATTRIBUTES if name.startswith("doc")}
)
"""The options that scheduling does not read, and so may differ between the instances of a mapped task."""

_EXECUTORS = {"LocalExecutor": "process", "SequentialExecutor": "process", "DaskExecutor": "dask"}
_CHECKS: dict[str, Callable[[Checker, str, Any], Any]] = {
    "retries": Checker.count,
    "priority_weight": partial(Checker.count, least=-(2**31)),
    "pool_slots": partial(Checker.count, least=1),
    "trigger_rule": partial(Checker.choice, kind=TriggerRule),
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
_REFUSED = {
    "run_as_user": "Remove it: tasks run as the user who runs Tideloop.",
}


def apply_options(task: TaskOptions, given: Mapping[str, Any], check: Checker) -> None:
    """None leaves an option at its default."""
    check.refuse_unknown(given.keys() - ATTRIBUTES.keys(), type(task), ATTRIBUTES)
    check.refuse(given, _REFUSED)
    for name, value in given.items():
        if value is not None:
            setattr(task, ATTRIBUTES[name], _CHECKS[name](check, name, value) if name in _CHECKS else value)
    if task.wait_for_downstream:
        task.depends_on_past = True
