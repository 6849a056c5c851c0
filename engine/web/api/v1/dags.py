"""DAGs, their tasks and their files."""

from datetime import timedelta
from typing import Annotated, Any

import fastapi
from fastapi import Request, Response

from ....model.errors import AirflowNotFoundException
from ....model.instants import span
from ....model.query import UNLIMITED, Query
from ....model.query_fields import DagQuery
from ....model.specs import ScheduleSpec
from ....model.summaries import DagCard, file_token
from ...caller import Caller, Who
from .. import dags, files, installation, tasks
from ..listing import Filter, Text
from ..routing import DAG, Id, UpdateMask
from .wording import Fields, Reply, collection, only, paged, pick, routes, split, wants_text

_Dags = Annotated[DagQuery, paged(dags.DAGS, {"only_active": Filter(bool), "update_mask": Filter(Text)})]
_DAG = """
    dag_id dag_display_name is_paused last_parsed_time last_expired fileloc file_token owners description
    timetable_description max_active_tasks max_active_runs max_consecutive_failed_dag_runs
    has_task_concurrency_limits has_import_errors next_dagrun=next_dagrun_logical_date
    next_dagrun_data_interval_start next_dagrun_data_interval_end next_dagrun_create_after=next_dagrun_run_after
"""
_DETAILS = """
    timezone catchup concurrency start_date end_date doc_md params is_paused_upon_creation last_parsed
    template_search_path template_searchpath=template_search_path render_template_as_native_obj
"""
_TASK = """
    task_id task_display_name class_ref operator_name owner start_date end_date trigger_rule depends_on_past
    is_mapped wait_for_downstream retries queue pool pool_slots execution_timeout retry_delay priority_weight
    downstream_task_ids doc_md params
"""

routes("DELETE", DAG, 204)(dags.delete_dag)
routes("PUT", "/parseDagFile/{file_token}", 201)(files.reparse_dag_file)


@routes("GET", "/dags")
async def get_dags(who: Who, query: _Dags, only_active: bool = True, fields: Fields = None) -> Reply:
    page = await who.services.directory.search_dags(query.having({"stale": False if only_active else None}))
    return collection("dags", page.items, lambda card: only(_dag(card), fields), page.total)


@routes("PATCH", "/dags")
async def patch_dags(
    who: Who,
    query: _Dags,
    body: dags.DagPatch,
    dag_id_pattern: str,  # The listing reads it. It is here because it must be given.
    only_active: bool = True,
    update_mask: UpdateMask = None,
) -> Reply:
    found = await get_dags(who, query, only_active)
    return found | {"dags": [await patch_dag(who, dag["dag_id"], body, update_mask) for dag in found["dags"]]}


@routes("GET", DAG)
async def get_dag(who: Who, dag_id: str, fields: Fields = None) -> Reply:
    return only(_dag(await who.services.directory.dag_card(dag_id)), fields)


@routes("PATCH", DAG)
async def patch_dag(who: Who, dag_id: str, body: dags.DagPatch, update_mask: UpdateMask = None) -> Reply:
    await dags.patch_dag(who, dag_id, body, update_mask)
    return await get_dag(who, dag_id)


@routes("GET", DAG + "/details")
async def get_dag_details(who: Who, dag_id: str, fields: Fields = None) -> Reply:
    details = await dags.get_dag_details(who, dag_id)
    timeout = details.dag_run_timeout
    more = pick(
        details,
        _DETAILS,
        orientation="LR",
        dag_run_timeout=tasks.time_delta(None if timeout is None else span(timeout)),
        dataset_expression=details.asset_expression and _expression(details.asset_expression),
    )
    return only(await get_dag(who, dag_id) | more, fields)


@routes("GET", DAG + "/tasks")
async def get_tasks(who: Who, dag_id: str, order_by: str = "task_id") -> Reply:
    found = await tasks.get_tasks(who, dag_id, order_by)
    return collection("tasks", found.tasks, _task, found.total_entries)


@routes("GET", DAG + "/tasks/{task_id}")
async def get_task(who: Who, dag_id: str, task_id: str) -> Reply:
    return _task(await tasks.get_task(who, dag_id, task_id))


@routes("GET", "/dagStats")
async def get_dag_stats(who: Who, dag_ids: Annotated[list[str] | None, fastapi.Query()] = None) -> Reply:
    found = await dags.get_dag_stats(who, split(dag_ids))
    return collection("dags", found.dags, lambda dag: pick(dag, "dag_id stats"), found.total_entries)


@routes("GET", "/dagSources/{file_token}")
async def get_dag_source(who: Who, request: Request, file_token: str) -> Reply | Response:
    text = await who.services.directory.dag_source(await _dag_in_file(who, file_token))
    return Response(text, media_type="text/plain") if wants_text(request) else {"content": text}


@routes("GET", "/dagWarnings")
async def get_dag_warnings(who: Who, query: Annotated[Query[str], paged(installation.WARNINGS)]) -> Reply:
    found = await installation.list_dag_warnings(who, query)
    names = "dag_id warning_type message timestamp"
    return collection("dag_warnings", found.dag_warnings, lambda each: pick(each, names), found.total_entries)


@routes("GET", "/importErrors")
async def get_import_errors(who: Who, query: Annotated[Query[str], paged(files.ERRORS)]) -> Reply:
    found = await files.get_import_errors(who, query)
    return collection("import_errors", found.import_errors, _file_error, found.total_entries)


@routes("GET", "/importErrors/{import_error_id}")
async def get_import_error(who: Who, import_error_id: Id) -> Reply:
    return _file_error(await files.get_import_error(who, import_error_id))


async def _dag_in_file(who: Caller, token: str) -> str:
    for card in (
        await who.services.directory.search_dags(DagQuery(limit=UNLIMITED), when_paused=False)
    ).items:
        if file_token(card.spec.fileloc) == token:
            return card.spec.dag_id
    raise AirflowNotFoundException(f"No DAG has the file_token {token!r:.80}.")


def _dag(card: DagCard) -> Reply:
    spec = card.spec
    return pick(
        dags.Dag(**dags.fields_of(card)),
        _DAG,
        is_active=card.is_loaded,
        is_subdag=spec.parent is not None,
        root_dag_id=spec.parent,
        schedule_interval=_schedule_interval(spec.schedule),
        tags=[{"name": tag} for tag in spec.tags],
        default_view="grid",
        last_pickled=None,
        pickle_id=None,
        scheduler_lock=None,
    )


def _schedule_interval(schedule: ScheduleSpec) -> object:
    """Airflow 2 gives any schedule that is no length of time as if it were a cron expression."""
    if isinstance(seconds := schedule.arguments.get("delta"), int | float):
        return tasks.time_delta(span(timedelta(seconds=seconds)))
    summary = "Dataset" if schedule.assets and not schedule.is_periodic else schedule.summary
    return None if summary == "None" else {"__type": "CronExpression", "value": summary}


def _expression(expression: dict[str, Any]) -> object:
    [(kind, value)] = expression.items()
    if kind == "asset":
        return value.get("uri") or value["name"]
    return {kind: value["name"] if kind == "alias" else [_expression(part) for part in value]}


def _task(task: tasks.Task) -> Reply:
    return pick(
        task,
        _TASK,
        class_ref=task.class_ref | {"module_path": task.class_ref["module_path"] or ""},
        retry_exponential_backoff=bool(task.retry_exponential_backoff),
        extra_links=[{"class_ref": {"module_path": "", "class_name": name}} for name in task.extra_links],
        template_fields=[],
    )


def _file_error(error: files.FileError) -> Reply:
    return pick(error, "import_error_id timestamp filename stack_trace")
