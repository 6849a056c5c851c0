"""The DAG."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import Any, ClassVar, NoReturn, Self

from ..model.dialects import AIRFLOW_2, AIRFLOW_3, NATIVE, Dialect
from ..model.errors import (
    AirflowDagCycleException,
    AirflowNotFoundException,
    AirflowTimetableInvalid,
    DefinitionError,
    nearest,
)
from ..model.instants import Zone, maybe_micros, maybe_pendulum, to_tzinfo, zone_of
from ..model.lookup import by_name
from ..model.settings import Settings
from ..model.specs import MOST_TASKS
from ..timetables import (
    ContinuousTimetable,
    CronDataIntervalTimetable,
    CronTriggerTimetable,
    DeltaDataIntervalTimetable,
    DeltaTriggerTimetable,
    NullTimetable,
    OnceTimetable,
    Timetable,
)
from .arguments import NOTSET, Callbacks, Checker
from .assets import AssetAll, AssetOrTimeSchedule, BaseAsset, combined
from .dag_dates import DagDates
from .host import current_host
from .operator import BaseOperator, LoggingMixin
from .params import ParamsDict
from .placeholders import DagParam
from .scope import DECLARED
from .task_group import TaskGroup

_REFUSED = {
    "deadline": "Give its tasks an sla, and the DAG an sla_miss_callback.",
    "access_control": "Remove it: whoever can use the home can use every DAG.",
    "allowed_run_types": "Remove it.",
}
_SPECIAL: dict[str, Callable[[], Timetable]] = {"@once": OnceTimetable, "@continuous": ContinuousTimetable}


class DAG(LoggingMixin, DagDates):
    """Tasks, the edges between them, and a schedule. The arguments are Airflow's."""

    declared_dialect: ClassVar[Dialect] = NATIVE
    parent_dag: DAG | None = None

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        schedule: Any = NOTSET,
        *,
        schedule_interval: Any = NOTSET,
        timetable: Timetable | None = None,
        start_date: datetime | str | None = None,
        end_date: datetime | str | None = None,
        catchup: bool | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        max_active_runs: int | None = None,
        max_active_tasks: int | None = None,
        concurrency: int | None = None,
        max_consecutive_failed_dag_runs: int = 0,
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
        # The rest only describe a DAG.
        tags: Iterable[str] | None = None,
        doc_md: str | None = None,
        dag_display_name: str | None = None,
        owner_links: Mapping[str, str] | None = None,
        default_view: str | None = None,
        orientation: str | None = None,
        full_filepath: str | None = None,
        disable_bundle_versioning: bool = False,
        rerun_with_latest_version: bool | None = None,
        **others: Any,
    ) -> None:
        check = Checker(f"The DAG {dag_id!r}")
        check.refuse(others, _REFUSED)
        check.refuse_unknown((name for name in others if name not in _REFUSED), type(self))
        self.dag_id = check.identifier("dag_id", dag_id)
        self.description, self.doc_md, self.tags = description, doc_md, list(tags or ())
        self.dag_display_name = dag_display_name or dag_id
        self.default_args = dict(default_args or {})
        self.params = ParamsDict(params)
        self.params.merge(self.default_args.pop("params", None))
        start, end = check.moment("start_date", start_date), check.moment("end_date", end_date)
        first = start or check.moment("start_date", self.default_args.get("start_date"))
        self._zone: Zone = zone_of(first and first.tzinfo)
        self._has_start = first is not None
        if (last := check.moment("end_date", self.default_args.get("end_date"))) and last.tzinfo is None:
            self.default_args["end_date"] = last.replace(tzinfo=to_tzinfo(self._zone))
        self.start_date, self.end_date = (
            maybe_pendulum(maybe_micros(start)),
            maybe_pendulum(maybe_micros(end)),
        )
        given = [value for value in (schedule, schedule_interval, timetable or NOTSET) if value is not NOTSET]
        if len(given) > 1:
            raise DefinitionError(
                f"{check.owner} has more than one of schedule, schedule_interval and timetable."
            )
        self._schedule = given[0] if given else NOTSET
        self.asset_condition: AssetAll | None = None
        if isinstance(self._schedule, AssetOrTimeSchedule):
            self.asset_condition, self._schedule = self._schedule.asset_condition, self._schedule.timetable
        elif isinstance(self._schedule, BaseAsset | list | tuple | set):
            self.asset_condition, self._schedule = combined(given[0]), None
        self._catchup = catchup
        self._max_active_runs = check.limit("max_active_runs", max_active_runs)
        self._max_active_tasks = check.limit("max_active_tasks", concurrency or max_active_tasks)
        self.max_consecutive_failed_dag_runs = check.count(
            "max_consecutive_failed_dag_runs", max_consecutive_failed_dag_runs or 0
        )
        self.dagrun_timeout = check.maybe_duration("dagrun_timeout", dagrun_timeout)
        self.on_success_callback = check.callbacks("on_success_callback", on_success_callback)
        self.on_failure_callback = check.callbacks("on_failure_callback", on_failure_callback)
        self.sla_miss_callback = check.callbacks("sla_miss_callback", sla_miss_callback)
        self.fail_fast = self.fail_stop = fail_fast or fail_stop
        self.is_paused_upon_creation = is_paused_upon_creation
        paths = (
            [template_searchpath]
            if isinstance(template_searchpath, str | os.PathLike)
            else template_searchpath
        )
        self.template_searchpath = paths and [os.fspath(path) for path in paths]
        self.template_undefined = template_undefined
        self.user_defined_macros, self.user_defined_filters = user_defined_macros, user_defined_filters
        self.jinja_environment_kwargs = jinja_environment_kwargs
        self.render_template_as_native_obj = render_template_as_native_obj
        self.auto_register = auto_register
        self.fileloc = _calling_file()
        self.task_dict: dict[str, BaseOperator] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        self.last_suffixes: dict[str, int] = {}
        self.edge_info: dict[str, dict[str, dict[str, str]]] = {}
        self.template_environments: dict[bool, Any] = {}
        self.task_group = TaskGroup(None, dag=self)
        self.configure(current_host().settings)

    def configure(self, settings: Settings) -> None:
        """Settle what depends on the settings of the engine that runs this DAG."""
        self.dialect = dialect = {2: AIRFLOW_2, 3: AIRFLOW_3, None: self.declared_dialect}[
            settings.airflow_version
        ]
        self._settings = settings
        try:
            self.timetable = self._build_timetable(dialect).in_dialect(dialect)
            self.timetable.validate()
        except AirflowTimetableInvalid as error:
            raise AirflowTimetableInvalid(f"The DAG {self.dag_id!r} cannot be scheduled. {error}") from None
        limit = self.timetable.active_runs_limit
        if limit is not None and self.max_active_runs > limit:
            raise DefinitionError(
                f"The DAG {self.dag_id!r} runs {self.timetable.summary}. Set max_active_runs={limit}."
            )
        scheduled = self._schedule is not NOTSET and self.timetable.can_be_scheduled
        if scheduled and not self._has_start and (self.catchup or dialect is AIRFLOW_2):
            raise DefinitionError(
                f"The DAG {self.dag_id!r} has a schedule and no start_date. Give it a fixed one."
            )

    def _build_timetable(self, dialect: Dialect) -> Timetable:
        schedule: Any = self._schedule
        if schedule is NOTSET:
            schedule = timedelta(days=1) if dialect is AIRFLOW_2 else None
        if schedule is None:
            return NullTimetable()
        if isinstance(schedule, str):
            if special := _SPECIAL.get(schedule.strip().lower()):
                return special()
            kind = CronDataIntervalTimetable if dialect.intervals else CronTriggerTimetable
            return kind(schedule, timezone=self._zone)
        if isinstance(schedule, timedelta) or hasattr(schedule, "leapdays"):
            delta: Any = schedule
            return (DeltaDataIntervalTimetable if dialect.intervals else DeltaTriggerTimetable)(delta)
        if not isinstance(schedule, Timetable):
            raise AirflowTimetableInvalid(
                f"The schedule {schedule!r} is not None, a cron string, a timedelta, a Timetable or assets."
            )
        return schedule

    @property
    def catchup(self) -> bool:
        choices = (self._catchup, self._settings.catchup_by_default, self.dialect.catchup)
        return bool(next(choice for choice in choices if choice is not None))

    @catchup.setter
    def catchup(self, value: bool) -> None:
        self._catchup = value

    @property
    def max_active_runs(self) -> int:
        return (
            self._settings.max_active_runs_per_dag if self._max_active_runs is None else self._max_active_runs
        )

    @max_active_runs.setter
    def max_active_runs(self, value: int) -> None:
        self._max_active_runs = value

    @property
    def max_active_tasks(self) -> int:
        return (
            self._settings.max_active_tasks_per_dag
            if self._max_active_tasks is None
            else self._max_active_tasks
        )

    @max_active_tasks.setter
    def max_active_tasks(self, value: int) -> None:
        self._max_active_tasks = value

    concurrency = max_active_tasks

    @property
    def schedule(self) -> Any:
        return None if self._schedule is NOTSET else self._schedule

    schedule_interval = schedule

    @property
    def timezone(self) -> Any:
        import pendulum

        return pendulum.timezone(self._zone)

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
        """Those of its SubDagOperators, at any depth."""
        return [dag for task in self.tasks if (own := task.subdag) is not None for dag in (own, *own.subdags)]

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def get_task(self, task_id: str) -> BaseOperator:
        if task_id not in self.task_dict:
            raise unknown_task(self.dag_id, task_id, self.task_dict)
        return self.task_dict[task_id]

    def add_task(self, task: BaseOperator, group: TaskGroup | None = None) -> None:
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
        group = group or self.task_group
        group.claim(task.task_id, task)
        self.task_dict[task.task_id], task.task_group = task, group
        if group.tl_mapped_by is not None:
            task.tl_mapped_by = group.tl_mapped_by
        if self.start_date is not None:
            task.start_date = (
                self.start_date if task.start_date is None else max(task.start_date, self.start_date)
            )
        if self.end_date is not None:
            task.end_date = self.end_date if task.end_date is None else min(task.end_date, self.end_date)

    def add_tasks(self, tasks: Iterable[BaseOperator]) -> None:
        for task in tasks:
            self.add_task(task)

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.get_task(upstream_task_id).set_downstream(self.get_task(downstream_task_id))

    def get_edge_info(self, upstream_task_id: str, downstream_task_id: str) -> dict[str, str]:
        return self.edge_info.get(upstream_task_id, {}).get(downstream_task_id, {})

    def topological_sort(self) -> list[BaseOperator]:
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
        try:
            TopologicalSorter(
                {name: tasks[name].upstream_task_ids for name, left in pending.items() if left}
            ).prepare()
        except CycleError as error:
            raise AirflowDagCycleException(
                f"The DAG {self.dag_id!r} has a cycle: {' >> '.join(error.args[1])}. Remove one of these edges."
            ) from None
        return ordered

    def validate(self) -> None:
        by_name("engine.authoring.describe:describe")(self)

    def cli(self) -> NoReturn:
        raise SystemExit(f"Use the `tideloop` command, as in `tideloop dags test {self.dag_id}`.")

    def param(self, name: str, default: Any = NOTSET) -> DagParam:
        if default is not NOTSET:
            self.params[name] = default
        return DagParam(name)

    @property
    def task(self) -> Any:
        """`@dag.task`: like `@task`, for this DAG."""
        return by_name("engine.authoring.decorators:TaskDecorators")(dag=self)

    def get_template_env(self) -> Any:
        return by_name("engine.execution.templates:environment")(self)

    def test(
        self,
        logical_date: datetime | None = None,
        run_conf: Mapping[str, Any] | None = None,
        execution_date: datetime | None = None,
    ) -> Any:
        """Run this DAG once in a throwaway home, print its logs, and return the finished run."""
        return by_name("engine.service.trial:try_dag")(self, logical_date or execution_date, run_conf)

    def __enter__(self) -> Self:
        self.task_group.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.task_group.__exit__()
        if self.auto_register and (declared := DECLARED.get()) is not None:
            declared.append(self)

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"


class Airflow2DAG(DAG):
    """`airflow.DAG`."""

    declared_dialect = AIRFLOW_2


class Airflow3DAG(DAG):
    """`airflow.sdk.DAG`."""

    declared_dialect = AIRFLOW_3


def unknown_task(dag_id: str, task_id: str, known: Iterable[str]) -> AirflowNotFoundException:
    return AirflowNotFoundException(f"The DAG {dag_id!r} has no task {task_id!r}.{nearest(task_id, known)}")


def check_cycle(dag: DAG) -> None:
    dag.topological_sort()


def _calling_file() -> str:
    frame = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
    while frame.f_back and (
        frame.f_code.co_name == "__init__" or frame.f_globals.get("__package__") == __package__
    ):
        frame = frame.f_back
    return os.path.abspath(frame.f_code.co_filename)
