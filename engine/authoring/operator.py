"""The base class of every task."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from datetime import timedelta
from functools import cached_property, lru_cache
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack

from ..imports.dotted_paths import import_string
from ..model.errors import (
    AirflowException,
    DefinitionError,
    TaskDeferralError,
    TaskDeferralTimeout,
    TaskDeferred,
)
from ..model.lookup import by_name
from ..model.records import RETURN_KEY
from ..model.refusals import refuses
from ..model.specs import Marker
from ..model.states import TriggerRule
from . import jinja
from .arguments import Checker, listed
from .computed import computed
from .dag_runs import OperatorRuns
from .default_args import OUR_PACKAGES, with_default_args
from .edges import Linkable, Linkables
from .host import Context, current_host, is_loop_running, is_pending, wait_for
from .logs import TASK_LOGGER as TASK_LOGGER
from .logs import LoggingMixin as LoggingMixin
from .nodes import DAGNode
from .operator_facts import OperatorFacts
from .options import ATTRIBUTES, TaskOptions, apply_options
from .params import ParamsDict
from .placeholders import XComArg, outputs_in
from .scope import place
from .setup_teardown import Block
from .templater import Templater

if TYPE_CHECKING:
    from .dag import DAG
    from .expansions import Arguments, Expansion
    from .task_group import TaskGroup
    from .task_types import OptionArguments

FAILED_TRIGGER = "__fail__"
_CALLBACKS = tuple(name for name in ATTRIBUTES if name.endswith("_callback"))


@refuses("BaseOperator")
class BaseOperator(OperatorFacts, TaskOptions, DAGNode, Templater, OperatorRuns):  # pyright: ignore[reportIncompatibleVariableOverride]
    """A task. Subclass this and write `execute(self, context)`, as `def` or as `async def`.

    Its names are Airflow's, or else start with `tl_`, so that a subclass is free to use any other.
    """

    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False
    subdag: DAG | None = None
    shallow_copy_attrs: Sequence[str] = ()
    start_from_trigger = False
    start_trigger_args: Any = None

    tl_given_defaults: dict[str, Any] | None = None
    """While it is being made: the `default_args` that its constructors have been passed so far."""
    tl_expansion: Expansion | None = None
    tl_mapped_by: str | None = None
    """Its own id if it has an expansion, or else that of the mapped group which it is in."""
    tl_needs_no_loop = False
    """It is a built-in that can run on the loop, but is no reason to import its file into the engine."""
    tl_takes_signal = False
    tl_is_sensor = False
    tl_is_expanded_over = False
    tl_stands_for: BaseOperator | None = None
    """The mapped task that it runs one index of. It takes that task's place in the DAG, and none of its own."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Wrap the subclass's constructor, so that `default_args` reach its parameters."""
        super().__init_subclass__(**kwargs)
        base = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if base is cls or not issubclass(base, BaseOperator):
            cls.__init__ = with_default_args(vars(base)["__init__"])

    @with_default_args
    def __init__(
        self,
        task_id: str,
        *,
        dag: DAG | None = None,
        task_group: TaskGroup | None = None,
        params: Mapping[str, Any] | None = None,
        default_args: Mapping[str, Any] | None = None,
        **given: Unpack[OptionArguments],
    ) -> None:
        """Make the task and add it to its DAG. `TaskOptions` lists the other arguments."""
        options: Mapping[str, Any] = given
        check = Checker(f"The task {task_id!r}")
        group = place(dag, task_group)
        label = check.identifier("task_id", task_id)
        self.task_id = label if group is None else group.child_id(label)
        self.task_group: TaskGroup | None = None
        self.upstream_task_ids = set()
        self.downstream_task_ids = set()
        self.inlets = []
        self.outlets = []
        if default_args:
            options = {name: value for name, value in default_args.items() if name in ATTRIBUTES} | {**given}
        if options:
            apply_options(self, options, check)
        if group is not None and group.dag.tl_dialect.airflow == 3:
            self._tl_follow_airflow_3(options)
        dag_params = group and group.dag.params
        default_params = default_args and default_args.get("params")
        self._tl_gather_params(dag_params, params, default_params)
        if not self.allow_nested_operators:
            self.execute = self._tl_refuse_nesting
        if self.tl_stands_for is not None:
            self._tl_take_place_of(self.tl_stands_for)
        elif group is not None:
            group.dag.add_task(self, group)

    def _tl_follow_airflow_3(self, options: Mapping[str, Any]) -> None:
        """Apply the defaults in which Airflow 3 differs, and hold each callback as a list."""
        self.ignore_first_depends_on_past = bool(options.get("ignore_first_depends_on_past"))
        for name in _CALLBACKS:
            setattr(self, name, listed(getattr(self, name)))

    def _tl_gather_params(self, *sources: Mapping[str, Any] | None) -> None:
        """Merge the params from these sources, of which a later one wins.

        As in Airflow, this replaces whatever a subclass has set before calling our constructor.
        """
        if any(sources) or "params" in self.__dict__:
            self.params = ParamsDict()
            for source in sources:
                self.params.merge(source)

    def _tl_take_place_of(self, task: BaseOperator) -> None:
        """Take the id and the edges of the mapped task of which this runs one index."""
        self.task_id = task.task_id
        self.task_group = task.task_group
        self.upstream_task_ids = task.upstream_task_ids
        self.downstream_task_ids = task.downstream_task_ids
        self.tl_mapped_by = task.tl_mapped_by

    def tl_finish_construction(self) -> None:
        """Link the task to those whose outputs it takes, once the outermost constructor has returned."""
        if not hasattr(self, "upstream_task_ids"):
            raise DefinitionError(f"{self.task_type}.__init__ must call super().__init__(**kwargs).")
        if self.tl_stands_for is None:
            self.set_xcomargs_dependencies()

    @cached_property
    def params(self) -> ParamsDict:
        return ParamsDict()

    def prepare_for_execution(self) -> Self:
        """Copy the task for one attempt, so that rendering and `execute` are free to change it."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        twin.inlets = list(self.inlets)
        twin.outlets = list(self.outlets)
        if not self.allow_nested_operators:
            twin.__dict__.pop("execute", None)
        return twin

    def execute(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define execute(self, context).")

    def _tl_refuse_nesting(self, context: Context) -> NoReturn:
        raise AirflowException(
            f"The execute method of {self.task_id!r} was called by other code, and it has "
            "allow_nested_operators=False. Make it a task of its own."
        )

    def pre_execute(self, context: Context) -> Any:
        return self.tl_pre_execute_hook and self.tl_pre_execute_hook(context)

    def post_execute(self, context: Context, result: Any = None) -> Any:
        return self.tl_post_execute_hook and self.tl_post_execute_hook(context, result)

    def on_kill(self) -> Any:
        """Called when an attempt times out or is stopped, to end work that it started elsewhere."""

    def run(self, *args: Any, **kwargs: Any) -> None:
        """Run this task alone for some dates, as a test does."""
        by_name("engine.testing.runs:try_task")(self, *args, **kwargs)

    def dry_run(self) -> None:
        """Log the templated fields."""
        for name in self.template_fields:
            self.log.info("The field %s is %s", name, getattr(self, name))

    @property
    def tl_is_async(self) -> bool:
        """Whether `execute` blocks nowhere, and so may be called on the event loop."""
        return iscoroutinefunction(self.execute if self.allow_nested_operators else type(self).execute)

    def tl_only_calls_function(self) -> bool:
        """Whether `execute` only calls `python_callable(*op_args, **op_kwargs)`, and needs no context."""
        return False

    def tl_note_result(self, result: object) -> None:
        """Hear what the task has returned, before its hooks do."""

    def tl_only_returns_signal(self) -> bool:
        """Whether, once its signal has come, an attempt would do nothing but return the payload."""
        return False

    def tl_is_overridden(self, method: str) -> bool:
        """Whether the user has given this method to the task's class, or to the task itself."""
        return method in self.__dict__ or _is_users(getattr(type(self), method))

    def tl_is_running_task(self) -> bool:
        """Whether this is the operator that the engine runs, and not one that a task or a test calls."""
        context = current_host().context
        return context is not None and getattr(context.get("ti"), "task", None) is self

    def tl_result_of(self, value: Any) -> Any:
        """What a built-in method returns: something to await for async code, and the result itself for sync code."""
        if not is_pending(value) or (is_loop_running() and self.tl_is_async):
            return value
        return wait_for(value)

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

    def expand_start_from_trigger(self, *, context: Context, session: object = None) -> bool:
        return self.start_from_trigger

    def expand_start_trigger_args(self, *, context: Context, session: object = None) -> Any:
        return self.start_trigger_args

    def tl_start_from_trigger(self, context: Context) -> None:
        """Defer before `execute`, which a task with `start_from_trigger` need not have."""
        start = self.expand_start_trigger_args(context=context)
        if start is not None:
            arguments = self.render_template(start.trigger_kwargs or {}, context)
            trigger = import_string(start.trigger_cls)(**arguments)
            self.defer(
                trigger=trigger,
                method_name=start.next_method,
                kwargs=start.next_kwargs,
                timeout=start.timeout,
            )

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        """Go on after a deferral: call `next_method`, or raise if the trigger failed."""
        arguments = next_kwargs or {}
        if next_method == FAILED_TRIGGER:
            kind = TaskDeferralTimeout if arguments.get("timed_out") else TaskDeferralError
            raise kind(arguments["error"])
        return getattr(self, next_method)(context, **arguments)

    @property
    def tl_does_nothing(self) -> bool:
        """Whether the task can succeed without being run."""
        return False

    @property
    def tl_only_runs_command(self) -> bool:
        """Whether `execute` is sure to run none of the user's Python."""
        return False

    @property
    def tl_marker(self) -> Marker | None:
        """The task of another DAG that is cleared along with this one, if there is any."""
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
    def dag(self, dag: DAG | None) -> None:
        # A subclass may assign it before calling our constructor, which is given the DAG too.
        if dag is not None and hasattr(self, "upstream_task_ids"):
            dag.add_task(self)

    def get_dag(self) -> DAG | None:
        group = self.__dict__.get("task_group")
        return None if group is None else group.dag

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id if self.has_dag() else f"adhoc_{self.owner}"

    @computed
    def task_type(self) -> str:
        return type(self).__name__

    @computed
    def operator_name(self) -> str:
        return getattr(self, "custom_operator_name", None) or self.task_type

    @computed
    def output(self) -> XComArg:
        return XComArg(self)

    @property
    def roots(self) -> list[BaseOperator]:
        return [self]

    def tl_add_edge(self, child: BaseOperator) -> None:
        """Make `child` wait for this task. If only one of them is in a DAG, the other joins it."""
        dag = self.get_dag() or child.dag
        for task in (self, child):
            if task.task_group is None or task.task_group.dag is not dag:
                dag.add_task(task)
        self.downstream_task_ids.add(child.task_id)
        child.upstream_task_ids.add(self.task_id)

    def set_xcomargs_dependencies(self) -> None:
        for output in outputs_in(self):
            output.operator.tl_add_edge(self)

    def add_inlets(self, inlets: Iterable[Any]) -> None:
        self.inlets.extend(inlets)

    def add_outlets(self, outlets: Iterable[Any]) -> None:
        self.outlets.extend(outlets)

    def __gt__(self, outlets: Any) -> Self:
        self.add_outlets(listed(outlets))
        return self

    def __lt__(self, inlets: Any) -> Self:
        self.add_inlets(listed(inlets))
        return self

    def __or__(self, task: BaseOperator) -> Self:
        task.add_inlets(self.outlets)
        self.set_downstream(task)
        return self

    def as_setup(self) -> Self:
        self.is_setup = True
        return self

    def as_teardown(
        self, *, setups: Linkables | None = None, on_failure_fail_dagrun: bool | None = None
    ) -> Self:
        self.is_teardown = True
        self.trigger_rule = TriggerRule.ALL_DONE_SETUP_SUCCESS
        if on_failure_fail_dagrun is not None:
            self.on_failure_fail_dagrun = on_failure_fail_dagrun
        if isinstance(setups, Linkable):
            setups = [setups]
        for setup in setups or ():
            setup.set_downstream(self)
            for task in setup.roots:
                task.as_setup()
        return self

    def get_template_env(self, dag: DAG | None = None) -> Any:
        dag = dag or self.get_dag()
        if dag is None or self.render_template_as_native_obj is not None:
            return jinja.new_environment(dag, self.render_template_as_native_obj)
        return dag.get_template_env(force_sandboxed=False)

    def tl_usual_env(self) -> Any:
        """The Jinja environment to render with. It is a shared one unless the user's code builds its own."""
        dag = self.get_dag()
        if dag is None or dag.tl_makes_own_env or self.tl_overrides_rendering:
            return self.get_template_env()
        return jinja.environment(dag, self.render_template_as_native_obj)

    def tl_keeps_plain_text(self) -> bool:
        """Whether rendering is sure to leave text without Jinja's marks unchanged."""
        dag = self.get_dag()
        is_native = self.render_template_as_native_obj
        if dag is None:
            return not is_native
        if is_native is None:
            is_native = dag.render_template_as_native_obj
        return not (is_native or dag.jinja_environment_kwargs or dag.tl_makes_own_env)

    @staticmethod
    def xcom_push(context: Context, key: str, value: Any, **options: Any) -> None:
        context["ti"].xcom_push(key=key, value=value, **options)

    @staticmethod
    def xcom_pull(
        context: Context,
        task_ids: Any = None,
        dag_id: str | None = None,
        key: str = RETURN_KEY,
        include_prior_dates: bool | None = None,
        session: object = None,
        **options: Any,
    ) -> Any:
        return context["ti"].xcom_pull(
            task_ids=task_ids,
            dag_id=dag_id,
            key=key,
            include_prior_dates=bool(include_prior_dates),
            **options,
        )

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Start a mapped task with the arguments that all its instances share.

        Call `expand` or `expand_kwargs` on the result.
        """
        from .mapped import Partial  # it imports this module

        return Partial(cls, kwargs)

    def tl_expand_over(self, expansion: Expansion) -> None:
        """Make this a mapped task, and link it to the tasks whose results it is expanded over."""
        expansion.refuse_nesting(self.task_group)
        self.tl_expansion = expansion
        self.tl_mapped_by = self.task_id
        expansion.link([self])

    def tl_with_arguments(self, arguments: Arguments) -> BaseOperator:
        """The operator that runs one index of this mapped task."""
        raise NotImplementedError

    def unmap(self, resolve: Any) -> BaseOperator:
        """Make the operator of a mapped task for these values of its expanded arguments."""
        if self.tl_expansion is None:
            return self
        return self.prepare_for_execution().tl_with_arguments(resolve)

    def __enter__(self) -> Block:
        self._tl_block = Block([self])
        return self._tl_block

    def __exit__(self, *_: object) -> None:
        self.__dict__.pop("_tl_block").__exit__()

    def __eq__(self, other: object) -> bool:
        """Compare by class and ids, so that an attempt's copy equals the task in the DAG."""
        if not isinstance(other, BaseOperator) or type(other) is not type(self):
            return False
        return self.task_id == other.task_id and self.dag_id == other.dag_id

    def __hash__(self) -> int:
        return hash(self.__dict__.get("task_id"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        for name, value in self.__dict__.items():
            is_shallow = name in self.shallow_copy_attrs or name == "params"
            twin.__dict__[name] = copy(value) if is_shallow else deepcopy(value, memo)
        return twin

    def __repr__(self) -> str:
        return f"<Task({self.task_type}): {self.__dict__.get('task_id')}>"


def _name_the_options(init: Any) -> None:
    """Add the task options to a constructor's signature.

    Libraries that build tasks pass on only the arguments which they find in the signature.
    """
    *named, others = inspect.signature(init).parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=getattr(TaskOptions, attribute))
        for name, attribute in ATTRIBUTES.items()
    ]
    init.__signature__ = inspect.Signature([*named, *options, others.replace(name="kwargs")])


_name_the_options(BaseOperator.__init__)


@lru_cache(maxsize=256)
def _is_users(method: object) -> bool:
    home = getattr(method, "__module__", None) or ""
    return not home.startswith(OUR_PACKAGES)
