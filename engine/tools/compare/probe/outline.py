"""The outline of a DAG: its arguments, next runs, tasks, edges and rendered templates."""

from __future__ import annotations

import copy
import functools
import inspect
import random
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from .values import label_of_output, plain

UNRENDERED = "<it cannot be rendered>"
RUNS_SHOWN = 5
_DAG_ARGUMENTS = """
    description dag_display_name start_date end_date timezone catchup max_active_runs max_active_tasks
    max_consecutive_failed_dag_runs dagrun_timeout is_paused_upon_creation render_template_as_native_obj
    template_searchpath fail_fast fail_stop params doc_md on_success_callback on_failure_callback sla_miss_callback
""".split()  # noqa: SIM905
_TASK_ARGUMENTS = """
    is_setup is_teardown on_failure_fail_dagrun trigger_rule retries retry_delay retry_exponential_backoff
    max_retry_delay execution_timeout pool pool_slots queue priority_weight owner email start_date end_date
    depends_on_past wait_for_downstream max_active_tis_per_dag max_active_tis_per_dagrun inlets outlets params
    on_execute_callback on_success_callback on_failure_callback on_retry_callback on_skipped_callback
    do_xcom_push multiple_outputs email_on_retry email_on_failure map_index_template executor_config doc_md
    priority_weight_total
""".split()  # noqa: SIM905
_NO_ARGUMENTS = {"self", "task_id", "dag", "task_group", "default_args"}


class Side:
    """What Airflow 2, Airflow 3 and Tideloop each do in a way of their own."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        today = now.replace(hour=0, minute=0, second=0, microsecond=0)
        self.interval = today - timedelta(days=1), today
        """That of the run for which templates are rendered."""
        self.run_id = f"scheduled__{self.interval[0].isoformat()}"

    def files(self) -> list[str]:
        raise NotImplementedError

    def load(self, path: str) -> tuple[list[Any], str | None]:
        """Return a file's DAGs, and its error."""
        raise NotImplementedError

    def runs(self, dag: Any, since: datetime | None) -> Iterable[Any]:
        """Yield a `DagRunInfo` for each run from `since` on. With None, for those of a DAG that has never run."""
        raise NotImplementedError

    def assets(self, dag: Any) -> Any:
        """Return the condition on assets that starts the DAG, if it has one."""
        raise NotImplementedError

    def context(self, task: Any) -> Any:
        raise NotImplementedError

    def secrets(self) -> list[tuple[str | None, Any]]:
        """List what has been read that may be secret, each with its name. With no name it is a secret."""
        raise NotImplementedError

    def more_about(self, dag: Any) -> dict[str, Any]:
        return {}


def keep_from_xcoms(*kinds: Any) -> None:
    """Have these classes of outputs, and those below them, resolve to their names. No task has run."""
    for kind in kinds:
        kind.resolve = label_of_output
        keep_from_xcoms(*kind.__subclasses__())


def pull_no_xcom(_ti: Any, task_ids: Any = None, *_: object, key: str = "return_value", **__: object) -> str:
    return f"<the XCom {task_ids}.{key}>"


def outline_file(side: Side, dags: list[Any], error: str | None) -> dict[str, Any]:
    outlines = {dag.dag_id: _outline_dag(side, dag) for dag in dags}
    return {"dags": outlines, "error": plain(error), "secrets": plain(side.secrets())}


def _outline_dag(side: Side, dag: Any) -> dict[str, Any]:
    arguments = _attributes(dag, _DAG_ARGUMENTS)
    arguments["tags"] = sorted(dag.tags or ())
    arguments["assets"] = plain(side.assets(dag))
    return {
        "arguments": arguments,
        "runs": {"first runs": _runs(side, dag, None), "next runs": _runs(side, dag, side.now)},
        "tasks": {task.task_id: _outline_task(side, task) for task in dag.tasks},
        **side.more_about(dag),
    }


def _runs(side: Side, dag: Any, since: datetime | None) -> list[str]:
    runs: list[str] = []
    try:
        for _, info in zip(range(RUNS_SHOWN), side.runs(dag, since)):  # noqa: B905
            start, end = plain(info.data_interval or (info.run_after, info.run_after))
            due = plain(info.run_after)
            runs.append(due if start == end == due else f"{due} for {start} to {end}")
    except Exception as error:
        runs.append(f"<the timetable raises {type(error).__name__}>")
    return runs


def _outline_task(side: Side, task: Any) -> dict[str, Any]:
    expansion = getattr(task, "op_kwargs_expand_input", None) or getattr(task, "expand_input", None)
    arguments = _attributes(task, _TASK_ARGUMENTS)
    arguments["operator"] = task.operator_name
    arguments["group"] = task.task_group.group_id
    if arguments.get("retry_exponential_backoff") is True:
        arguments["retry_exponential_backoff"] = 2  # the factor, as Airflow 3 keeps it for some tasks
    if expansion is None:
        defaults = _parameters(task.__class__)
        own = _attributes(task, defaults)
        # Each side has a name of its own for a function that is a default.
        usual = (
            name
            for name in own
            if inspect.isfunction(defaults[name]) and getattr(task, name) is defaults[name]
        )
        own.update(dict.fromkeys(usual, "<the default>"))
        templates = {name: getattr(task, name, None) for name in task.template_fields}
    else:
        given = dict(getattr(task, "partial_kwargs", {}))
        own = plain({name: given[name] for name in _parameters(task.operator_class) if name in given})
        templates = {name: given[name] for name in task.template_fields if name in given}
        templates["expand"] = expansion.value
    return {
        "upstream": sorted(task.upstream_task_ids),
        "arguments": {name: value for name, value in {**own, **arguments}.items() if name not in templates},
        "templates": plain(templates),
        "rendered": _rendered(side, task, templates, is_mapped=expansion is not None),
    }


def _attributes(thing: Any, names: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in names:
        with suppress(Exception):  # This release or this class does not keep it.
            value = plain(getattr(thing, name))
            is_one_of_many = name.endswith("_callback") and value and not isinstance(value, list)
            found[name] = [value] if is_one_of_many else value
    return found


@functools.lru_cache(None)
def _parameters(kind: Any) -> dict[str, Any]:
    """Find the arguments that a class of operators adds to those of every task, with their defaults."""
    defaults: dict[str, Any] = {}
    for base in kind.__mro__:
        if base.__name__ == "BaseOperator":
            break
        if "__init__" in vars(base):
            for name, parameter in inspect.signature(base.__init__).parameters.items():
                defaults.setdefault(name, parameter.default)
    return {name: default for name, default in defaults.items() if name not in _NO_ARGUMENTS}


def _rendered(side: Side, task: Any, templates: dict[str, Any], is_mapped: bool) -> dict[str, Any]:
    """Render as an attempt would. Where that fails, or there is no one operator, take the fields one by one."""
    if not templates:
        return {}
    random.seed(0)  # for `macros.random` and Jinja's filter
    if not is_mapped:
        with suppress(Exception):
            twin = copy.copy(task)
            twin.render_template_fields(side.context(twin))
            return {name: plain(getattr(twin, name)) for name in templates}
    rendered: dict[str, Any] = {}
    for name, value in templates.items():
        try:
            rendered[name] = plain(task.render_template(value, side.context(task)))
        except Exception:
            rendered[name] = UNRENDERED
    return rendered
