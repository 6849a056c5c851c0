"""The DAG."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from copy import deepcopy
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ..model.conf import is_model
from ..model.dialects import AIRFLOW_2, AIRFLOW_3
from ..model.errors import (
    AirflowDagCycleException,
    AirflowNotFoundException,
    DefinitionError,
    nearest,
)
from ..model.lookup import by_name
from ..model.refusals import refuses
from ..model.specs import MOST_TASKS
from ..timetables.base import Timetable
from . import jinja, subset
from .arguments import NOTSET, Callbacks, Checker, NoEffect, read_doc
from .dag_dates import DagDates
from .dag_facts import DagFacts
from .host import current_host
from .logs import LoggingMixin
from .operator import BaseOperator
from .param_models import with_made_defaults
from .params import Params, ParamsDict
from .placeholders import DagParam, XComArg
from .policies import Policies
from .scope import DECLARED, place
from .task_group import TaskGroup

if TYPE_CHECKING:
    from .deadlines import DeadlineAlert

_REFUSED = {
    "allowed_run_types": "Remove it.",
}
_UNCOPIED = ("user_defined_macros", "user_defined_filters", "tl_settings", "tl_dialect")


@refuses("DAG")
class DAG(LoggingMixin, DagDates, DagFacts):
    """Tasks, the edges between them, and a schedule. The arguments are Airflow's."""

    tl_policies: Policies | None = None
    """Set if cluster policies are to see each of its attempts."""
    tl_before_mutation: dict[str, dict[str, Any]]
    """What each task was to be scheduled with, until `task_instance_mutation_hook` changed that."""
    parent_dag: DAG | None = None

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        schedule: Any = NOTSET,
        schedule_interval: Any = NOTSET,
        timetable: Timetable | None = None,
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        *,
        version: int = 1,
        catchup: bool | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Params | None = None,
        max_active_runs: int | None = None,
        max_active_tasks: int | None = None,
        concurrency: int | None = None,
        max_consecutive_failed_dag_runs: int | None = None,
        dagrun_timeout: timedelta | None = None,
        on_success_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        sla_miss_callback: Callbacks = None,
        fail_fast: bool = False,
        fail_stop: bool = False,
        is_paused_upon_creation: bool | None = None,
        template_searchpath: str | os.PathLike[str] | Iterable[str] | None = None,
        template_undefined: type | None = None,
        user_defined_macros: Mapping[str, Any] | None = None,
        user_defined_filters: Mapping[str, Any] | None = None,
        jinja_environment_kwargs: Mapping[str, Any] | None = None,
        render_template_as_native_obj: bool = False,
        auto_register: bool = True,
        task_group: TaskGroup | None = None,
        access_control: Mapping[str, Any] | None = None,
        # The rest only describe a DAG.
        tags: Iterable[str] | None = None,
        doc_md: str | None = None,
        dag_display_name: str | None = None,
        owner_links: NoEffect[Mapping[str, str] | None] = None,
        default_view: NoEffect[str | None] = None,
        orientation: NoEffect[str | None] = None,
        full_filepath: NoEffect[str | None] = None,
        disable_bundle_versioning: NoEffect[bool] = False,
        rerun_with_latest_version: NoEffect[bool | None] = None,
        deadline: DeadlineAlert | Iterable[DeadlineAlert] | None = None,
        allowed_run_types: object = None,
        **others: NoReturn,
    ) -> None:
        check = Checker(f"The DAG {dag_id!r}")
        check.refuse({"allowed_run_types": allowed_run_types}, _REFUSED)
        check.refuse({"task_group": task_group}, {"task_group": "A DAG makes its own root group."})
        check.refuse_unknown(others, type(self))
        self.dag_id = check.identifier("dag_id", dag_id)
        self.tl_version = check.count("version", version, least=1)
        if self.tl_version != version:
            raise check.error("version", version, "a whole number")
        self.description = description
        self.doc_md = self.get_doc_md(doc_md)
        self.dag_display_name = dag_display_name or dag_id
        self.owner_links = dict(owner_links or {})
        self.access_control = access_control
        self.default_view = default_view or "grid"
        self.orientation = orientation or "LR"
        self.disable_bundle_versioning = disable_bundle_versioning
        self.rerun_with_latest_version = rerun_with_latest_version
        self.default_args = dict(default_args or {})
        self.params = params
        self.params.merge(self.default_args.pop("params", None))
        self._tl_read_dates(check, start_date, end_date)

        given = [value for value in (schedule, schedule_interval, timetable or NOTSET) if value is not NOTSET]
        if len(given) > 1:
            raise DefinitionError(
                f"{check.owner} has more than one of schedule, schedule_interval and timetable."
            )
        self._tl_read_schedule(given[0] if given else NOTSET)
        self._tl_catchup = catchup
        self._tl_max_active_runs = check.limit("max_active_runs", max_active_runs)
        self._tl_max_active_tasks = check.limit("max_active_tasks", concurrency or max_active_tasks)
        self._tl_most_failures = check.limit(
            "max_consecutive_failed_dag_runs", max_consecutive_failed_dag_runs
        )
        self.dagrun_timeout = check.maybe_duration("dagrun_timeout", dagrun_timeout)
        self.on_success_callback = check.callbacks("on_success_callback", on_success_callback)
        self.on_failure_callback = check.callbacks("on_failure_callback", on_failure_callback)
        self.sla_miss_callback = check.callbacks("sla_miss_callback", sla_miss_callback)
        self.deadline = _read_deadline(check.owner, deadline)
        self.fail_fast = fail_fast or fail_stop
        self.is_paused_upon_creation = is_paused_upon_creation
        if isinstance(template_searchpath, str | os.PathLike):
            template_searchpath = [os.fspath(template_searchpath)]
        self.template_searchpath = template_searchpath and [os.fspath(path) for path in template_searchpath]
        self.template_undefined = template_undefined
        self.user_defined_macros = user_defined_macros
        self.user_defined_filters = user_defined_filters
        self.jinja_environment_kwargs = jinja_environment_kwargs
        self.render_template_as_native_obj = render_template_as_native_obj
        self.auto_register = auto_register
        self.fileloc = _calling_file()
        self.tl_is_from_library = _is_made_by_library()
        self.task_dict: dict[str, BaseOperator] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        self.tl_last_suffixes: dict[str, int] = {}
        self.edge_info: dict[str, dict[str, dict[str, str]]] = {}
        self.tl_environments: dict[bool, Any] = {}
        self.task_group = TaskGroup(None, dag=self)
        self.tl_configure(current_host().settings)
        self.tags: Any = set(tags or ()) if self.tl_dialect is AIRFLOW_3 else list(tags or ())

    @property
    def params(self) -> ParamsDict:
        return self._tl_params

    @params.setter
    def params(self, value: Params | None) -> None:
        self._tl_params = ParamsDict(value)
        self._tl_params_model = value if is_model(value) else None

    def tl_complete_conf(self, conf: str) -> str:
        """Return a run's conf with the values that the factories of its params' model make for that run."""
        model = self._tl_params_model
        return conf if model is None else with_made_defaults(model, self.params.resolve, conf)

    @property
    def fail_stop(self) -> bool:
        """Airflow 2's name for `fail_fast`."""
        return self.fail_fast

    @fail_stop.setter
    def fail_stop(self, value: bool) -> None:
        self.fail_fast = value

    @property
    def folder(self) -> str:
        return os.path.dirname(self.fileloc)

    @property
    def owner(self) -> str:
        return ", ".join(sorted({str(task.owner) for task in self.tasks}))

    @property
    def tasks(self) -> list[BaseOperator]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    @property
    def roots(self) -> list[BaseOperator]:
        return [task for task in self.tasks if not task.upstream_task_ids]

    @property
    def leaves(self) -> list[BaseOperator]:
        return [task for task in self.tasks if not task.downstream_task_ids]

    @property
    def is_subdag(self) -> bool:
        return self.parent_dag is not None

    @property
    def subdags(self) -> list[DAG]:
        """The DAGs of its SubDagOperators, at any depth."""
        found: list[DAG] = []
        for task in self.tasks:
            if task.subdag is not None:
                found += [task.subdag, *task.subdag.subdags]
        return found

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def has_task_group(self, task_group_id: str) -> bool:
        return task_group_id in self.task_group_dict

    def get_task(self, task_id: str, include_subdags: bool = False) -> BaseOperator:
        subdags = self.subdags if include_subdags else ()
        for dag in (self, *subdags):
            if task_id in dag.task_dict:
                return dag.task_dict[task_id]
        raise unknown_task(self.dag_id, task_id, self.task_dict)

    def __getitem__(self, node_id: str) -> BaseOperator | TaskGroup:
        return self.task_group_dict.get(node_id) or self.get_task(node_id)

    def add_task(self, task: BaseOperator, group: TaskGroup | None = None) -> None:
        """Put a task in this DAG, in `group` or else the open one, and keep its dates within the DAG's."""
        if task.has_dag():
            if task.dag is self:
                return
            raise DefinitionError(
                f"The task {task.task_id!r} belongs to the DAG {task.dag_id!r} and cannot also be in {self.dag_id!r}."
            )
        if len(self.task_dict) >= MOST_TASKS:
            raise DefinitionError(
                f"The DAG {self.dag_id!r} has more tasks than the limit of {MOST_TASKS:,}. "
                "Split it, or map a task over the data with expand()."
            )
        group = group or place(self, None) or self.task_group
        group.tl_claim(task.task_id, task)
        self.task_dict[task.task_id] = task
        task.task_group = group
        if group.tl_mapped_by is not None:
            task.tl_mapped_by = group.tl_mapped_by
        if self.start_date is not None:
            task.start_date = max(task.start_date or self.start_date, self.start_date)
        if self.end_date is not None:
            task.end_date = min(task.end_date or self.end_date, self.end_date)

    def add_tasks(self, tasks: Iterable[BaseOperator]) -> None:
        for task in tasks:
            self.add_task(task)

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.get_task(upstream_task_id).set_downstream(self.get_task(downstream_task_id))

    def get_edge_info(self, upstream_task_id: str, downstream_task_id: str) -> dict[str, str]:
        return self.edge_info.get(upstream_task_id, {}).get(downstream_task_id, {})

    def set_edge_info(self, upstream_task_id: str, downstream_task_id: str, info: dict[str, str]) -> None:
        self.edge_info.setdefault(upstream_task_id, {})[downstream_task_id] = info

    def add_result(self, xcom_arg: XComArg) -> XComArg:
        """Mark the task whose return value is the result of a run."""
        xcom_arg.operator.returns_dag_result = True
        return xcom_arg

    def partial_subset(
        self,
        task_ids: subset.TaskIds = (),
        include_downstream: bool = False,
        include_upstream: bool = True,
        include_direct_upstream: bool = False,
        depth: int | None = None,
        task_ids_or_regex: subset.TaskIds = (),
    ) -> Self:
        """A copy that has only these tasks and their relatives."""
        named = subset.matching(self, task_ids or task_ids_or_regex)
        tasks = subset.with_relatives(named, include_downstream, include_upstream, depth)
        kept = {task.task_id for task in tasks}
        if include_direct_upstream:
            kept = kept.union(*(task.upstream_task_ids for task in tasks))
        return subset.copy_with_only(self, kept)

    sub_dag = partial_subset

    def topological_sort(self, include_subdag_tasks: bool = False) -> list[BaseOperator]:
        """The tasks, each after all of its upstream tasks. Raises if they form a cycle."""
        if include_subdag_tasks:
            return [task for dag in (self, *self.subdags) for task in dag.topological_sort()]
        tasks = self.task_dict
        pending = {
            task_id: len(task.upstream_task_ids) for task_id, task in tasks.items() if task.upstream_task_ids
        }
        ordered = self.roots
        for task in ordered:
            for child in task.downstream_task_ids:
                pending[child] -= 1
                if not pending[child]:
                    ordered.append(tasks[child])
        unreached = {name: tasks[name].upstream_task_ids for name, left in pending.items() if left}
        try:
            TopologicalSorter(unreached).prepare()
        except CycleError as error:
            raise AirflowDagCycleException(
                f"The DAG {self.dag_id!r} has a cycle: {' >> '.join(error.args[1])}. Remove one of these edges."
            ) from None
        return ordered

    def validate(self) -> None:
        """Raise if the engine would not accept this DAG."""
        from .describe import describe  # it imports this module

        describe(self)

    validate_executor_field = validate_schedule_and_params = validate_setup_teardown = validate

    def check_cycle(self) -> None:
        self.topological_sort()

    def get_doc_md(self, doc_md: str | None) -> str | None:
        return read_doc(doc_md)

    def cli(self) -> NoReturn:
        raise SystemExit(f"Use the `tideloop` command, as in `tideloop dags test {self.dag_id}`.")

    def param(self, name: str, default: Any = NOTSET) -> DagParam:
        """Declare a param, and return a placeholder for its value in a run."""
        if default is not NOTSET:
            self.params[name] = default
        return DagParam(name)

    @property
    def task(self) -> Any:
        """`@dag.task`: like `@task`, for this DAG."""
        from .decorators import TaskDecorators  # it imports this module

        return TaskDecorators(dag=self)

    def get_template_env(self, *, force_sandboxed: bool = False) -> Any:
        return jinja.new_environment(self, False if force_sandboxed else None)

    @property
    def tl_makes_own_env(self) -> bool:
        """Whether a subclass builds its own Jinja environment."""
        return type(self).get_template_env is not DAG.get_template_env

    def resolve_template_files(self) -> None:
        for task in self.tasks:
            task.resolve_template_files()

    def test(self, *args: Any, **kwargs: Any) -> Any:
        """Run this DAG once, in this process and on a throw-away store, and return the finished run."""
        return by_name("engine.testing.runs:try_dag")(self, *args, **kwargs)

    def sync_to_db(self, processor_subdir: object = None, session: object = None) -> None:
        """Register this DAG in a test's store. The daemon finds the DAGs in its folder by itself."""
        current_host().adopt_dag(self)

    @classmethod
    def bulk_write_to_db(
        cls, dags: Iterable[DAG], processor_subdir: object = None, session: object = None
    ) -> None:
        for dag in dags:
            dag.sync_to_db()

    bulk_sync_to_db = bulk_write_to_db

    def run(self, *args: Any, **kwargs: Any) -> None:
        """Run this DAG for some dates, as a test does."""
        by_name("engine.testing.runs:backfill_dag")(self, *args, **kwargs)

    def __enter__(self) -> Self:
        self.task_group.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.task_group.__exit__()
        declared = DECLARED.get()
        if self.auto_register and declared is not None:
            declared.append(self)

    def __lt__(self, other: DAG) -> bool:
        return self.dag_id < other.dag_id

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"tl_environments": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        for name, value in self.__getstate__().items():
            twin.__dict__[name] = value if name in _UNCOPIED else deepcopy(value, memo)
        return twin

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"


class Airflow2DAG(DAG):
    """The class behind `airflow.DAG`, which has Airflow 2's defaults and answers."""

    tl_declared_dialect = AIRFLOW_2


class Airflow3DAG(DAG):
    """The class behind `airflow.sdk.DAG`, which has Airflow 3's defaults and answers."""

    tl_declared_dialect = AIRFLOW_3


def unknown_task(dag_id: str, task_id: str, known: Iterable[str]) -> AirflowNotFoundException:
    return AirflowNotFoundException(f"The DAG {dag_id!r} has no task {task_id!r}.{nearest(task_id, known)}")


def check_cycle(dag: DAG) -> None:
    dag.topological_sort()


def _is_made_by_library() -> bool:
    """Whether an installed package, and not the DAG file, chose this DAG's class."""
    frame = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return "site-packages" in frame.f_code.co_filename.split(os.sep)


def _read_deadline(owner: str, deadline: object) -> list[DeadlineAlert] | None:
    if deadline is None:
        return None
    from .deadlines import alerts_of  # most DAGs have none

    return alerts_of(owner, deadline)


def _calling_file() -> str:
    """The file whose code is making this DAG, past the constructors of any subclasses."""
    frame = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
    while frame.f_back and (
        frame.f_code.co_name == "__init__" or frame.f_globals.get("__package__") == __package__
    ):
        frame = frame.f_back
    return os.path.abspath(frame.f_code.co_filename)
