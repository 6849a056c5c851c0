"""The base class of every task."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from inspect import isawaitable, iscoroutinefunction
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, cast

from ..model.errors import (
    AirflowException,
    DefinitionError,
    TaskDeferralError,
    TaskDeferralTimeout,
    TaskDeferred,
)
from ..model.lookup import by_name
from ..model.records import RETURN_KEY
from ..model.specs import Marker
from ..model.states import TriggerRule
from .arguments import Checker, with_default_args
from .edges import Linkable, Linkables
from .fixtures import Block
from .host import Context, current_host, drive
from .internals import OperatorInternals
from .options import ATTRIBUTES, TaskOptions, apply_options
from .params import ParamsDict
from .placeholders import XComArg, outputs_in
from .scope import place

if TYPE_CHECKING:
    from .dag import DAG
    from .expansions import Arguments, Expansion
    from .task_group import TaskGroup

TASK_LOGGER = "airflow.task"
FAILED_TRIGGER = "__fail__"
_OURS = ("tideloop.engine.", "tideloop.operators.", "tideloop.sensors.")


class LoggingMixin:
    def __init__(self, context: object = None) -> None:
        pass

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger(TASK_LOGGER)


class BaseOperator(TaskOptions, Linkable, LoggingMixin, OperatorInternals):
    """Subclass this and write `execute(self, context)`, as `def` or as `async def`."""

    template_fields: ClassVar[Collection[str]] = ()
    template_fields_renderers: ClassVar[Mapping[str, str]] = {}
    template_ext: Sequence[str] = ()
    ui_color = "#fff"
    ui_fgcolor = "#000"
    tl_given_defaults: dict[str, Any] | None = None
    """While it is being made: the `default_args` that its constructors have been passed so far."""
    # A task with no edge on a side shares the empty set, which is a third of a small task's memory.
    upstream_task_ids: set[str] = cast("set[str]", frozenset[str]())
    downstream_task_ids: set[str] = upstream_task_ids
    is_setup = is_teardown = on_failure_fail_dagrun = False
    tl_expansion: Expansion | None = None
    tl_mapped_by: str | None = None
    """Its own id if it has an expansion, or else that of the mapped group which it is in."""
    tl_is_expanded_over = False
    subdag: DAG | None = None
    tl_given_data: Mapping[int, object] | None = None
    """The `data` of its index's arguments."""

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
        dag: DAG | None = None,
        task_group: TaskGroup | None = None,
        params: Mapping[str, Any] | None = None,
        default_args: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        """`TaskOptions` lists the other arguments."""
        check = Checker(f"The task {task_id!r}")
        group = place(dag, task_group)
        label = check.identifier("task_id", task_id)
        self.task_id = label if group is None else group.child_id(label)
        self.task_group: TaskGroup | None = None
        if default_args:
            options = {name: value for name, value in default_args.items() if name in ATTRIBUTES} | options
        if options:
            apply_options(self, options, check)
        for given in (params, default_args and default_args.get("params")):
            if given:
                self.params.merge(given)
        if group is not None:
            group.dag.add_task(self, group)

    @cached_property
    def params(self) -> ParamsDict:
        return ParamsDict()

    def execute(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define execute(self, context).")

    def pre_execute(self, context: Context) -> Any:
        return self.tl_pre_execute_hook and self.tl_pre_execute_hook(context)

    def post_execute(self, context: Context, result: Any = None) -> Any:
        return self.tl_post_execute_hook and self.tl_post_execute_hook(context, result)

    def on_kill(self) -> Any:
        """Called when an attempt times out or is stopped, to end work that it started elsewhere."""

    @property
    def tl_is_async(self) -> bool:
        """Whether `execute` returns something to await, and so may be called on the event loop."""
        return iscoroutinefunction(self.execute)

    def tl_is_overridden(self, method: str) -> bool:
        """Whether a class of the user's defines this method."""
        return not getattr(type(self), method).__module__.startswith(_OURS)

    def tl_result_of(self, value: Any) -> Any:
        """What a built-in `execute` returns: an awaitable as it is, or awaited for a subclass whose code is sync."""
        return value if not isawaitable(value) or self.tl_is_async else drive(current_host().resolve(value))

    def defer(
        self,
        *,
        trigger: Any,
        method_name: str,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> NoReturn:
        """Give up the task's slot until the trigger fires, and then go on in a new attempt at that method."""
        raise TaskDeferred(trigger=trigger, method_name=method_name, kwargs=kwargs, timeout=timeout)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        arguments = next_kwargs or {}
        if next_method == FAILED_TRIGGER:
            raise (TaskDeferralTimeout if arguments.get("timed_out") else TaskDeferralError)(
                arguments["error"]
            )
        return getattr(self, next_method)(context, **arguments)

    @property
    def tl_does_nothing(self) -> bool:
        return False

    @property
    def tl_only_runs_command(self) -> bool:
        """Whether `execute` is sure to run none of the user's Python."""
        return False

    @property
    def tl_marker(self) -> Marker | None:
        return None

    @property
    def tl_is_resumable(self) -> bool:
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

    def tl_add_edge(self, child: BaseOperator, label: str | None = None) -> None:
        dag = self.get_dag() or child.dag
        for task in (self, child):
            if task.task_group is None or task.task_group.dag is not dag:
                dag.add_task(task)
        self.downstream_task_ids = self.downstream_task_ids or set()
        self.downstream_task_ids.add(child.task_id)
        child.upstream_task_ids = child.upstream_task_ids or set()
        child.upstream_task_ids.add(self.task_id)
        if label is not None:
            dag.edge_info.setdefault(self.task_id, {})[child.task_id] = {"label": label}

    def set_xcomargs_dependencies(self) -> None:
        if not hasattr(self, "task_group"):
            raise DefinitionError(f"{self.task_type}.__init__ must call super().__init__(**kwargs).")
        for output in outputs_in(self):
            output.operator.tl_add_edge(self)

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return (self.upstream_task_ids if upstream else self.downstream_task_ids) or set()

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
    def partial(cls, **kwargs: Any) -> Any:
        """The arguments that all instances of a mapped task share. Call `expand` or `expand_kwargs` on the result."""
        return by_name("engine.authoring.mapped:Partial")(cls, kwargs)

    def tl_expand_over(self, expansion: Expansion) -> None:
        expansion.refuse_nesting(self.task_group)
        self.tl_expansion, self.tl_mapped_by = expansion, self.task_id
        expansion.link([self])

    def tl_with_arguments(self, arguments: Arguments) -> BaseOperator:
        """The operator that runs one index of this mapped task."""
        raise NotImplementedError

    def __enter__(self) -> Block:
        self._tl_block = Block([self])
        return self._tl_block

    def __exit__(self, *_: object) -> None:
        self.__dict__.pop("_tl_block").__exit__()

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {self.__dict__.get('task_id')}>"
