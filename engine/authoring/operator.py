"""The base class of every task."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ..model.errors import AirflowException, DefinitionError
from ..model.instants import maybe_micros, maybe_pendulum
from ..model.lookup import by_name
from ..model.records import RETURN_KEY
from ..model.specs import DEFAULT_POOL
from ..model.states import Executor, TriggerRule, WeightRule
from .arguments import Callback, Callbacks, Checker, with_default_args
from .edges import Linkable, Linkables
from .host import Context
from .params import ParamsDict
from .placeholders import XComArg, outputs_in
from .scope import place

if TYPE_CHECKING:
    from .dag import DAG
    from .task_group import TaskGroup

TASK_LOGGER = "airflow.task"
_REFUSED = {
    "depends_on_past": "Remove it, and set max_active_runs=1 on the DAG to keep its runs in order.",
    "wait_for_downstream": "Remove it, and set max_active_runs=1 on the DAG to keep its runs in order.",
    "email": "Set email_on_failure and email_on_retry to False, and alert from on_failure_callback.",
    "sla": "Remove it, or use execution_timeout or dagrun_timeout.",
    "run_as_user": "Remove it: tasks run as the user who runs Tideloop.",
    "retry_policy": "Use retries and retry_delay, and raise AirflowFailException to stop retrying.",
}


class LoggingMixin:
    def __init__(self, context: object = None) -> None:
        pass

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger(TASK_LOGGER)


class BaseOperator(Linkable, LoggingMixin):
    """Subclass this and write `execute(self, context)`, as `def` or as `async def`."""

    template_fields: ClassVar[Collection[str]] = ()
    template_fields_renderers: ClassVar[Mapping[str, str]] = {}
    template_ext: Sequence[str] = ()
    ui_color = "#fff"
    ui_fgcolor = "#000"
    is_setup = is_teardown = on_failure_fail_dagrun = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(cls.template_fields, str):  # ("sql") for ("sql",): Airflow forgives it too
            cls.template_fields = (cls.template_fields,)
        for base in cls.__mro__:
            if (init := base.__dict__.get("__init__")) is not None:
                if base is cls or not issubclass(base, BaseOperator):
                    cls.__init__ = with_default_args(init)
                break

    @with_default_args
    def __init__(
        self,
        task_id: str,
        *,
        owner: str = "airflow",
        retries: int | None = 0,
        retry_delay: timedelta | float = timedelta(minutes=5),
        retry_exponential_backoff: bool | float = False,
        max_retry_delay: timedelta | float | None = None,
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        dag: DAG | None = None,
        task_group: TaskGroup | None = None,
        params: Mapping[str, Any] | None = None,
        default_args: Mapping[str, Any] | None = None,
        trigger_rule: str = TriggerRule.ALL_SUCCESS,
        priority_weight: int = 1,
        weight_rule: str = WeightRule.DOWNSTREAM,
        pool: str | None = None,
        pool_slots: int = 1,
        max_active_tis_per_dag: int | None = None,
        max_active_tis_per_dagrun: int | None = None,
        task_concurrency: int | None = None,
        execution_timeout: timedelta | None = None,
        executor: str | None = None,
        on_execute_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        on_success_callback: Callbacks = None,
        on_retry_callback: Callbacks = None,
        on_skipped_callback: Callbacks = None,
        pre_execute: Callback | None = None,
        post_execute: Callback | None = None,
        do_xcom_push: bool = True,
        multiple_outputs: bool = False,
        render_template_as_native_obj: bool | None = None,
        depends_on_past: bool = False,
        wait_for_downstream: bool = False,
        ignore_first_depends_on_past: bool = True,
        wait_for_past_depends_before_skipping: bool = False,
        email: str | Iterable[str] | None = None,
        email_on_retry: bool = True,
        email_on_failure: bool = True,
        sla: timedelta | None = None,
        run_as_user: str | None = None,
        retry_policy: object = None,
        # The rest describe a task, or speak to executors that spread tasks over machines.
        queue: str = "default",
        executor_config: Mapping[str, Any] | None = None,
        resources: Mapping[str, Any] | None = None,
        inlets: Any = None,
        outlets: Any = None,
        doc: str | None = None,
        doc_md: str | None = None,
        doc_json: str | None = None,
        doc_yaml: str | None = None,
        doc_rst: str | None = None,
        task_display_name: str | None = None,
        map_index_template: str | None = None,
        logger_name: str | None = None,
        allow_nested_operators: bool = True,
        provide_context: bool = True,
        **unknown: Any,
    ) -> None:
        check = Checker(f"The task {task_id!r}")
        check.refuse_unknown(unknown, type(self))
        check.refuse(locals() | {"email": email and (email_on_failure or email_on_retry)}, _REFUSED)
        group = place(dag, task_group)
        self.label = check.identifier("task_id", task_id)
        self.task_id = self.label if group is None else group.child_id(self.label)
        self.owner = owner
        self.retries = check.count("retries", retries or 0)
        self.retry_delay = check.duration("retry_delay", retry_delay)
        self.retry_exponential_backoff = retry_exponential_backoff
        self.max_retry_delay = check.maybe_duration("max_retry_delay", max_retry_delay)
        self.start_date = maybe_pendulum(maybe_micros(check.moment("start_date", start_date)))
        self.end_date = maybe_pendulum(maybe_micros(check.moment("end_date", end_date)))
        self.trigger_rule = check.choice("trigger_rule", trigger_rule, TriggerRule)
        self.priority_weight = check.count("priority_weight", priority_weight, -(2**31))
        self.weight_rule = check.choice("weight_rule", weight_rule, WeightRule)
        self.pool = pool or DEFAULT_POOL
        self.pool_slots = check.count("pool_slots", pool_slots, 1)
        self.max_active_tis_per_dag = check.limit(
            "max_active_tis_per_dag", max_active_tis_per_dag or task_concurrency
        )
        self.max_active_tis_per_dagrun = check.limit("max_active_tis_per_dagrun", max_active_tis_per_dagrun)
        self.execution_timeout = check.maybe_duration("execution_timeout", execution_timeout)
        self.executor = executor and check.choice("executor", _EXECUTORS.get(executor, executor), Executor)
        self.on_execute_callback = check.callbacks("on_execute_callback", on_execute_callback)
        self.on_failure_callback = check.callbacks("on_failure_callback", on_failure_callback)
        self.on_success_callback = check.callbacks("on_success_callback", on_success_callback)
        self.on_retry_callback = check.callbacks("on_retry_callback", on_retry_callback)
        self.on_skipped_callback = check.callbacks("on_skipped_callback", on_skipped_callback)
        self.pre_execute_hook, self.post_execute_hook = pre_execute, post_execute
        self.do_xcom_push, self.multiple_outputs = do_xcom_push, multiple_outputs
        self.render_template_as_native_obj = render_template_as_native_obj
        self.depends_on_past, self.wait_for_downstream = depends_on_past, wait_for_downstream
        self.email, self.email_on_retry, self.email_on_failure = email, email_on_retry, email_on_failure
        self.queue, self.executor_config = queue, executor_config or {}
        self.inlets: Any = inlets or []
        self.outlets: Any = outlets or []
        self.doc, self.doc_md = doc, doc_md
        self.task_display_name = task_display_name or self.task_id
        self.params = ParamsDict(params)
        self.params.merge((default_args or {}).get("params"))
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()
        self.task_group: TaskGroup | None = None
        if group is not None:
            group.dag.add_task(self, group)

    def execute(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define execute(self, context).")

    def pre_execute(self, context: Context) -> Any:
        return self.pre_execute_hook and self.pre_execute_hook(context)

    def post_execute(self, context: Context, result: Any = None) -> Any:
        return self.post_execute_hook and self.post_execute_hook(context, result)

    def on_kill(self) -> Any:
        """Called when an attempt times out or is stopped, to end work that it started elsewhere."""

    @property
    def is_async(self) -> bool:
        """Whether `execute` returns something to await, and so may be called on the event loop."""
        return iscoroutinefunction(self.execute)

    @property
    def does_nothing(self) -> bool:
        return False

    @property
    def is_resumable(self) -> bool:
        """Whether an attempt that was cut off can simply be started again, as the same try."""
        return False

    @property
    def dag(self) -> DAG:
        if self.task_group is None:
            raise AirflowException(
                f"The task {self.task_id!r} is in no DAG. Pass dag=, or use `with DAG(...)`."
            )
        return self.task_group.dag

    @dag.setter
    def dag(self, dag: DAG) -> None:
        dag.add_task(self)

    def has_dag(self) -> bool:
        return self.task_group is not None

    def get_dag(self) -> DAG | None:
        return self.dag if self.has_dag() else None

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id if self.has_dag() else f"adhoc_{self.owner}"

    @property
    def task_type(self) -> str:
        return type(self).__name__

    @property
    def operator_name(self) -> str:
        return getattr(self, "custom_operator_name", None) or self.task_type

    @property
    def output(self) -> XComArg:
        return XComArg(self)

    @property
    def roots(self) -> list[BaseOperator]:
        return [self]

    def add_edge(self, child: BaseOperator, label: str | None = None) -> None:
        dag = self.get_dag() or child.dag
        for task in (self, child):
            if task.task_group is None or task.task_group.dag is not dag:
                dag.add_task(task)
        self.downstream_task_ids.add(child.task_id)
        child.upstream_task_ids.add(self.task_id)
        if label is not None:
            dag.edge_info.setdefault(self.task_id, {})[child.task_id] = {"label": label}

    def set_xcomargs_dependencies(self) -> None:
        if "task_group" not in self.__dict__:
            raise DefinitionError(f"{self.task_type}.__init__ must call super().__init__(**kwargs).")
        for output in outputs_in(self):
            output.operator.add_edge(self)

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return [self.dag.task_dict[task_id] for task_id in sorted(self.get_direct_relative_ids(upstream))]

    def get_flat_relative_ids(self, *, upstream: bool = False) -> set[str]:
        found: set[str] = set()
        todo: list[BaseOperator] = [self]
        while todo:
            new = todo.pop().get_direct_relative_ids(upstream) - found
            found |= new
            todo += [self.dag.task_dict[task_id] for task_id in new]
        return found

    def get_flat_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return [
            self.dag.task_dict[task_id] for task_id in sorted(self.get_flat_relative_ids(upstream=upstream))
        ]

    @property
    def upstream_list(self) -> list[BaseOperator]:
        return self.get_direct_relatives(upstream=True)

    @property
    def downstream_list(self) -> list[BaseOperator]:
        return self.get_direct_relatives(upstream=False)

    def as_setup(self) -> Self:
        self.is_setup = True
        return self

    def as_teardown(self, *, setups: Linkables = (), on_failure_fail_dagrun: bool = False) -> Self:
        self.is_teardown, self.on_failure_fail_dagrun = True, on_failure_fail_dagrun
        self.trigger_rule = TriggerRule.ALL_DONE_SETUP_SUCCESS
        self.set_upstream(setups)
        for setup in [setups] if isinstance(setups, Linkable) else setups:
            for task in setup.roots:
                task.as_setup()
        return self

    def render_template(self, content: Any, context: Context, jinja_env: Any = None) -> Any:
        return by_name("engine.execution.templates:Renderer")(self, context, jinja_env).render(content)

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        by_name("engine.execution.templates:Renderer")(self, context, jinja_env).render_fields(self)

    def get_template_env(self, dag: DAG | None = None) -> Any:
        return by_name("engine.execution.templates:environment")(dag or self.get_dag())

    def xcom_push(self, context: Context, key: str, value: Any) -> None:
        context["ti"].xcom_push(key, value)

    def xcom_pull(
        self,
        context: Context,
        task_ids: Any = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        **options: Any,
    ) -> Any:
        return context["ti"].xcom_pull(task_ids, dag_id, key, **options)

    @classmethod
    def partial(cls, **_: Any) -> Any:
        raise unsupported_mapping(cls.__name__)

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {self.__dict__.get('task_id')}>"


_EXECUTORS = {"LocalExecutor": "process", "SequentialExecutor": "process"}


def unsupported_mapping(name: str) -> DefinitionError:
    return DefinitionError(
        f"{name} uses dynamic task mapping (partial, expand), which Tideloop does not support. "
        "Create the tasks in a loop, or loop inside one task."
    )
