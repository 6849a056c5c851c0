"""From a DAG object to its spec, with the checks that need the whole DAG."""

from collections.abc import Iterator
from inspect import iscoroutinefunction
from typing import Any

from ..imports.plugins import NO_LINKS, PluginLinks
from ..model.clock import Clock
from ..model.errors import DefinitionError, storable
from ..model.instants import DAY, SECOND, Micros, maybe_micros, span
from ..model.specs import DagSpec, ParamSpec, ScheduleSpec, Size, TaskSpec, Window
from ..model.states import FORKED, Executor, OnInterrupt, RunState, TaskState, TriggerRule
from ..timetables.builtin import BUILTIN
from ..timetables.cron import BEFORE_ALL
from ..timetables.simple import NullTimetable
from .access_control import grants_of
from .arguments import NOTSET, Checker
from .assets import Asset
from .dag import DAG
from .host import current_host
from .links import all_links
from .mapped import MappedOperator
from .operator import BaseOperator
from .placeholders import outputs_in
from .priorities import total_weights
from .retry_policy import weights
from .setup_teardown import far_setups, teardown_scope

TASK_CALLBACKS = {
    TaskState.SUCCESS: "on_success_callback",
    TaskState.FAILED: "on_failure_callback",
    TaskState.UP_FOR_RETRY: "on_retry_callback",
    TaskState.SKIPPED: "on_skipped_callback",
}
RUN_CALLBACKS = {RunState.SUCCESS: "on_success_callback", RunState.FAILED: "on_failure_callback"}


def describe(
    dag: DAG, sync_executor: Executor = Executor.PROCESS, plugins: PluginLinks = NO_LINKS
) -> DagSpec:
    # An output may have been assigned to a templated field after the task was made.
    """Check a DAG and turn it into the plain data that the scheduler works from.

    A task that blocks, and names no executor, gets `sync_executor`. Tasks also get the links of `plugins`.
    """
    inputs = {task.task_id: _link_inputs(task) for task in dag.tasks}
    ordered = dag.topological_sort()
    priorities = total_weights(ordered)
    setups = far_setups(ordered)
    schedule, windows = _schedule(dag)
    is_in_engine = sync_executor is not Executor.PROCESS or any(map(_needs_engine, dag.tasks))
    moving = sync_executor is Executor.PROCESS and _is_now(schedule.earliest)
    assets = _assets(dag)
    return DagSpec(
        dag_id=dag.dag_id,
        version=dag.tl_version,
        tasks=tuple(
            _task(
                task,
                _executor(task, sync_executor, is_in_engine),
                priorities[task_id],
                inputs[task_id],
                setups.get(task_id, ()),
                plugins,
            )
            for task_id, task in dag.task_dict.items()
        ),
        schedule=schedule,
        dialect=dag.tl_dialect,
        fileloc=dag.fileloc,
        windows={} if moving else windows,
        moving_start=moving,
        max_active_runs=int(dag.max_active_runs),
        max_active_tasks=int(dag.max_active_tasks),
        timeout=span(dag.dagrun_timeout) if dag.dagrun_timeout else None,
        callbacks=tuple(state.value for state, name in RUN_CALLBACKS.items() if getattr(dag, name)),
        params=_params(dag),
        groups={name: tuple(task.task_id for task in group) for name, group in dag.task_group_dict.items()},
        labels=tuple(
            (up, down, str(edge["label"]))
            for up, edges in dag.edge_info.items()
            for down, edge in edges.items()
        ),
        markers={task.task_id: marker for task in dag.tasks if (marker := task.tl_marker)},
        assets=tuple(asset.describe() for asset in dict.fromkeys(assets)),
        watchers=tuple(dict.fromkeys(each.describe(asset) for asset in assets for each in asset.watchers)),
        parent=dag.parent_dag and dag.parent_dag.dag_id,
        subdags={task.task_id: task.subdag.dag_id for task in dag.tasks if task.subdag is not None},
        deadlines=tuple(alert.tl_spec() for alert in dag.deadline or ()),
        fails_fast=bool(dag.fail_fast),
        max_consecutive_failures=dag.max_consecutive_failed_dag_runs,
        paused_at_creation=None if dag.is_paused_upon_creation is None else bool(dag.is_paused_upon_creation),
        description=_text(dag.description),
        display_name=_text(dag.dag_display_name),
        doc_md=_text(dag.doc_md),
        owners=tuple(dag.owner.split(", ")) if dag.task_dict else (),
        tags=_tags(dag),
        warnings=tuple(_warnings(dag, schedule, moving)),
        timezone=dag.timezone.name,
        renders_natively=bool(dag.render_template_as_native_obj),
        search_path=tuple(map(str, dag.template_searchpath or ())),
        grants=grants_of(dag.dag_id, dag.access_control),
    )


def _link_inputs(task: BaseOperator) -> tuple[tuple[str, str], ...]:
    """Link a task to those whose outputs it takes, and return each output's task id and key."""
    outputs = outputs_in(task)
    if not outputs:
        return ()
    for output in outputs:
        output.operator.tl_add_edge(task)
    return tuple(dict.fromkeys((output.operator.task_id, output.key) for output in outputs))


def _trigger_rule(task: BaseOperator, check: Checker) -> TriggerRule:
    """The task's trigger rule. Raises if the task cannot have it."""
    dag = task.dag
    rule = task.trigger_rule
    if type(rule) is not TriggerRule:
        rule = check.choice("trigger_rule", rule, TriggerRule)
    if rule is TriggerRule.ALL_SUCCESS:
        return rule
    if rule in dag.tl_dialect.lacks_rules:
        raise check.error("trigger_rule", rule.value, f"a rule that Airflow {dag.tl_dialect.airflow} has")
    if not task.is_teardown and any(parent.is_setup for parent in task.upstream_list):
        raise check.error("trigger_rule", rule.value, "all_success directly after a setup task")
    if dag.fail_fast and rule is not TriggerRule.ALL_DONE_SETUP_SUCCESS:
        raise check.error("trigger_rule", rule.value, "all_success in a DAG that has fail_fast")
    return rule


def _class_of(task: BaseOperator) -> type[BaseOperator]:
    return task.operator_class if isinstance(task, MappedOperator) else type(task)


def _needs_engine(task: BaseOperator) -> bool:
    """Whether a task has its file imported into the engine's process: by its own `async def`, or by asking."""
    if task.executor:
        return task.executor in (Executor.LOOP, Executor.THREAD)
    kind = _class_of(task)
    if kind.tl_needs_no_loop:
        return any(iscoroutinefunction(getattr(kind, name, None)) for name in ("execute", "poke"))
    return task.tl_is_async


def _executor(task: BaseOperator, sync_executor: Executor, is_in_engine: bool) -> Executor | None:
    """Choose where a task runs. None if there is nothing to run.

    A built-in sensor runs on the loop only if its DAG is in the engine's process anyway.
    An XCom backend is the user's code, so with one no task of an Airflow file runs there.
    """
    asked = Executor(task.executor) if task.executor else None
    if task.tl_does_nothing and not (task.on_success_callback or task.on_execute_callback or task.outlets):
        return None
    has_xcom_backend = task.dag.tl_dialect.airflow and task.dag.tl_settings.airflow.xcom_backend
    if has_xcom_backend and sync_executor is Executor.PROCESS:
        chosen = asked or Executor(current_host().settings.default_executor)
        return chosen if chosen in FORKED else Executor.PROCESS
    if asked not in (None, Executor.LOOP):
        return asked
    if task.tl_is_async:
        return Executor.LOOP if is_in_engine else Executor.PROCESS
    if asked is Executor.LOOP:  # code that blocks never runs on the loop
        return Executor.THREAD
    if sync_executor is Executor.PROCESS:
        return Executor(current_host().settings.default_executor)
    return sync_executor


def _task(
    task: BaseOperator,
    executor: Executor | None,
    priority: int,
    inputs: tuple[tuple[str, str], ...],
    setups: tuple[str, ...],
    plugins: PluginLinks,
) -> TaskSpec:
    # Attributes can be assigned after a task is made, so those that scheduling relies on are checked again.
    dag = task.dag
    check = Checker(f"The task {task.task_id!r} of the DAG {dag.dag_id!r}")
    rule = _trigger_rule(task, check)
    # The operator of each index has its fields, and the mapped task itself has none.
    fields = () if type(task) is MappedOperator else task.template_fields
    for name in fields:
        if not hasattr(task, name):
            raise DefinitionError(
                f"{check.owner} lists {name!r} in template_fields, but has no such attribute."
            )
    callbacks = tuple(
        state for state, name in TASK_CALLBACKS.items() if getattr(task, name) or task.tl_emails_on(state)
    )
    backoff = task.retry_exponential_backoff
    return TaskSpec(
        task_id=task.task_id,
        operator=task.operator_name,
        upstream=tuple(sorted(task.upstream_task_ids)),
        trigger_rule=rule,
        executor=executor,
        retries=check.count("retries", task.retries or 0),
        retry_delay=span(task.retry_delay),
        backoff=2.0 if backoff is True else float(backoff or 0),
        max_retry_delay=span(task.max_retry_delay) if task.max_retry_delay else None,
        longest_backoff=span(dag.tl_settings.airflow.max_task_retry_delay),
        timeout=span(task.execution_timeout) if task.execution_timeout else None,
        priority=priority,
        priorities=weights(task),
        pool=str(task.pool),
        pool_slots=task.pool_slots,
        max_per_dag=task.max_active_tis_per_dag,
        max_per_run=task.max_active_tis_per_dagrun,
        callbacks=callbacks,
        inputs=inputs,
        depends_on_past=bool(task.depends_on_past or task.wait_for_downstream),
        wait_for_downstream=bool(task.wait_for_downstream),
        ignore_first_past=bool(task.ignore_first_depends_on_past),
        wait_before_skipping=bool(task.wait_for_past_depends_before_skipping),
        resumable=task.tl_is_resumable,
        is_setup=task.is_setup,
        setups=setups,
        is_teardown=task.is_teardown,
        scope=teardown_scope(task) if task.is_teardown else (),
        decides_run=not task.is_teardown or task.on_failure_fail_dagrun,
        mapped_by=task.tl_mapped_by,
        size=_size(task),
        outlets=tuple(each.describe() for each in task.outlets if isinstance(each, Asset)),
        sla=span(task.sla) if task.sla else None,
        takes_signal=_class_of(task).tl_takes_signal,
        is_sensor=_class_of(task).tl_is_sensor,
        reruns=task.tl_on_interrupt is OnInterrupt.RERUN,
        links=tuple(sorted(all_links(task, plugins))) if task.operator_extra_links or any(plugins) else (),
        owner=str(task.owner),
        queue=str(task.queue),
        display_name=_text(vars(task).get("task_display_name")),
        doc_md=_text(task.doc_md),
    )


def _assets(dag: DAG) -> list[Asset]:
    named = [each for task in dag.tasks for each in (*task.outlets, *task.inlets) if isinstance(each, Asset)]
    return [*named, *(dag.tl_asset_condition.assets() if dag.tl_asset_condition else ())]


def _size(task: BaseOperator) -> Size | None:
    if task.tl_mapped_by is None:
        return None
    expansion = task.tl_expansion or task.dag.task_group_dict[task.tl_mapped_by].tl_expansion
    return expansion and expansion.size


def _tags(dag: DAG) -> tuple[str, ...]:
    """The DAG's tags, in the order given. Airflow 3 keeps them in a set, which has no order."""
    tags = tuple(map(str, dag.tags))
    return tuple(sorted(tags)) if isinstance(dag.tags, set) else tags


def _text(value: object) -> str | None:
    return storable(str(value)) if value else None


def _schedule(dag: DAG) -> tuple[ScheduleSpec, dict[str, Window]]:
    # Tasks mostly share their date objects, so each is converted once.
    dates = {id(date): date for task in dag.tasks for date in (task.start_date, task.end_date)}
    micros = {key: maybe_micros(date) for key, date in dates.items()}
    windows = {task.task_id: (micros[id(task.start_date)], micros[id(task.end_date)]) for task in dag.tasks}
    starts = [maybe_micros(dag.start_date), *(start for start, _ in windows.values())]
    ends = [end for _, end in windows.values() if end is not None]
    earliest = min((start for start in starts if start is not None), default=None)
    latest = maybe_micros(dag.end_date)
    if latest is None and ends and len(ends) == len(windows):
        latest = max(ends)
    timetable = NullTimetable() if dag.is_subdag else dag.timetable
    assets = dag.tl_asset_condition and dag.tl_asset_condition.condition()
    summary = str(timetable.summary)
    if assets is not None:
        summary = f"{assets}, or {summary}" if timetable.can_be_scheduled else str(assets)
    name = type(timetable).__name__
    is_builtin = BUILTIN.get(name) is type(timetable)
    arguments: dict[str, Any] = timetable.serialize() if is_builtin else {}
    first = earliest and max(earliest, BEFORE_ALL)  # `datetime.min` has no day before it to look at
    schedule = ScheduleSpec(
        name if is_builtin else None, arguments, summary, first, latest, dag.catchup, assets
    )
    return schedule, {task_id: window for task_id, window in windows.items() if window != (earliest, latest)}


def _is_now(start: Micros | None) -> bool:
    """Whether a date looks like the result of `datetime.now()`.

    Nobody types microseconds, and a local time can be off UTC by most of a day.
    """
    if start is None:
        return False
    distance = abs(Clock().wall() - start)
    return distance < DAY * 15 // 24 if start % SECOND else distance < 2 * SECOND


def _params(dag: DAG) -> dict[str, ParamSpec]:
    specs: dict[str, ParamSpec] = {}
    for name, param in dag.params.declared.items():
        spec = specs[str(name)] = param.tl_spec(name, f" of the DAG {dag.dag_id!r}")
        # A DAG that is only ever triggered may leave a param to the run's conf. In Airflow a bad default does so.
        is_left_to_conf = spec.required and (dag.tl_dialect.airflow or param.value in (NOTSET, None))
        if spec.required and (dag.timetable.can_be_scheduled or not is_left_to_conf):
            try:
                param.resolve(name=name)
            except ValueError as error:
                raise DefinitionError(
                    f"The DAG {dag.dag_id!r} needs a valid default for each param. {error}"
                ) from None
    return specs


def _warnings(dag: DAG, schedule: ScheduleSpec, moving: bool) -> Iterator[str]:
    if not dag.timetable.can_be_scheduled:
        return
    if moving and dag.timetable.periodic:
        yield (
            f'The start_date of the DAG {dag.dag_id!r} looks like "now". It moves on each time the file is '
            "loaded, so a scheduled run may never come due. Give it a fixed date."
        )
    elif (
        schedule.earliest is not None and schedule.latest is not None and schedule.latest < schedule.earliest
    ):
        yield f"The end_date of the DAG {dag.dag_id!r} is before its start_date, so it never runs. Swap them."
    is_guessed = dag.tl_is_from_library and dag.tl_settings.airflow_version is None
    if is_guessed and dag.tl_dialect.airflow and dag.timetable.periodic:
        yield (
            f"A library made the DAG {dag.dag_id!r}, so its file does not say which Airflow it is for. "
            f"It is scheduled as Airflow {dag.tl_dialect.airflow} would. Set airflow_version to 2 or 3."
        )
