"""Who may do what through the console and the API. What is not listed here is for admins alone.

A request passes both tables. `ROUTES` refuses it early, before its arguments are looked at. `COMMANDS` then
judges each call that its handler makes, and so covers the DAGs that a body names and the rows of a list.
"""

from ..model.access import Right
from ..model.single_sign_on import CALLBACK, START
from ..service.api_tokens import TokenService
from ..service.asset_queues import AssetQueueService
from ..service.assets import AssetService
from ..service.backfills import BackfillService
from ..service.config import ConfigService
from ..service.dags import DagService
from ..service.deleting import DeleteService
from ..service.directory import DirectoryService
from ..service.events import EventService
from ..service.history import HistoryService
from ..service.inputs import InputService
from ..service.installation import InstallationService
from ..service.logs import LogService
from ..service.overview import OverviewService
from ..service.rendering import RenderingService
from ..service.repair import RepairService
from ..service.report import ReportService
from ..service.run_control import RunControlService
from ..service.runs import RunService
from ..service.schedules import ScheduleService
from ..service.search import SearchService
from ..service.steering import SteeringService
from ..service.stored_values import StoredValueService
from ..service.versions import VersionService
from ..service.why import WhyService
from . import rules
from .rules import Command, Rule

HEALTH_PATHS = ("/api/v2/monitor/health", "/api/v1/health", "/health")
OPEN_PATHS = {
    *HEALTH_PATHS,
    "/api/v1/version",
    "/api/v2/version",
    "/auth/token",
    "/auth/token/cli",
    "/login",
    "/logout",
    START,
    CALLBACK,
}
"""These and the static files need no login."""

ROUTES: dict[Right, str] = {
    Right.LOG_IN: """
        GET /  GET /dags  GET /runs  GET /backfills  GET /audit  GET /report  GET /inbox  GET /events
        GET /assets  GET /assets/{asset_id}  GET /docs  GET /openapi.json
        GET /api/v?/dags  GET /api/v?/dagStats  GET /api/v2/dagTags
        GET /api/v2/assets*  GET /api/v2/backfills*  GET /api/v?/eventLogs*  GET /api/v?/importErrors*
        GET /api/v1/datasets*  GET /api/v1/dagSources/*  GET /api/v?/dagWarnings
        * /tokens  * /tokens/revoke  * /api/v2/tokens  DELETE /api/v2/tokens/{name}
    """,
    Right.READ: """
        GET /dags/{dag_id}*  GET /api/v?/dags/{dag_id}*  GET /api/v2/dagSources/{dag_id}
        POST /api/v?/dags/{dag_id}/dagRuns/list  POST /api/v?/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/list
    """,
    Right.EDIT: """
        POST /actions/pause  * /actions/unpause  * /actions/clear  * /actions/mark  * /actions/mark-run
        * /actions/note  * /actions/respond  * /actions/backfill/*
        PATCH /api/v?/dags/{dag_id}
        POST /api/v?/dags/{dag_id}/clearTaskInstances
        PATCH /api/v?/dags/{dag_id}/dagRuns/{dag_run_id}*
        POST /api/v?/dags/{dag_id}/dagRuns/{dag_run_id}/clear
        POST /api/v?/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/signal
        POST /api/v2/dags/{dag_id}/dagRuns/{dag_run_id}/cancel
        POST /api/v2/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/poke
        PATCH /api/v?/dags  PATCH /api/v2/dags/{dag_id}/dagRuns
        POST /api/v2/dags/{dag_id}/clearDagRuns  POST /api/v1/dags/{dag_id}/updateTaskInstancesState
        * /api/v2/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/xcomEntries*
        * /api/v2/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/state-store*
        * /api/v2/backfills/{backfill_id}/*
    """,
    Right.TRIGGER: """
        * /actions/trigger  * /actions/backfill
        POST /api/v?/dags/{dag_id}/dagRuns  POST /api/v2/backfills  POST /api/v2/backfills/dry_run
        POST /api/v2/assets/{asset_id}/materialize  * /api/v2/dags/{dag_id}/schedules/*
    """,
    Right.DELETE_RUN: """
        * /actions/delete  DELETE /api/v?/dags/{dag_id}/dagRuns/{dag_run_id}  PATCH /api/v2/dags/{dag_id}/dagRuns
    """,
    Right.DELETE: """
        * /actions/delete  DELETE /api/v?/dags/{dag_id}
    """,
    Right.OVERSEE: """
        GET /pools  GET /api/v?/pools*  GET /metrics  GET /api/v2/jobs
    """,
    Right.OPERATE: """
        * /actions/asset-event  POST /api/v2/assets/events  PUT /api/v?/parseDagFile/{file_token}
        POST /api/v1/datasets/events  DELETE /api/v?/*/queuedEvent*  * /api/v2/assets/{asset_id}/state-store*
    """,
}
"""The routes that each right opens, as pairs of a method and a declared path. `*` fits anything, `?` one letter."""

COMMANDS: dict[Rule, tuple[Command, ...]] = {
    rules.on_dag(Right.READ): (
        AssetQueueService.triggering_events,
        DirectoryService.dag_card,
        DirectoryService.recent_runs,
        DirectoryService.standing_failures,
        HistoryService.require,
        HistoryService.find_run,
        HistoryService.run_record,
        HistoryService.find_task,
        HistoryService.find_tries,
        HistoryService.map_indexes,
        HistoryService.shown_xcom,
        HistoryService.deadlines,
        InputService.find_question,
        LogService.find_log,
        OverviewService.runs_over_time,
        RenderingService.rendered_fields,
        RenderingService.extra_links,
        RunService.wait,
        ScheduleService.search_schedules,
        ScheduleService.shown_schedule,
        StoredValueService.task_state,
        VersionService.dag_version,
        VersionService.latest_version,
        VersionService.graph_of_run,
        VersionService.graph_of_runs,
        WhyService.why_task,
        WhyService.why_dag,
    ),
    rules.on_dag(Right.READ_CODE): (
        DirectoryService.dag_source,
        VersionService.version_source,
        VersionService.version_changes,
    ),
    rules.on_dag(Right.EDIT): (
        DagService.pause,
        DagService.unpause,
        DagService.preview_unpause,
        DagService.check_unpause,
        InputService.respond,
        InputService.signal,
        RepairService.mark_task,
        RepairService.mark_run,
        RepairService.preview_mark_run,
        RunControlService.cancel,
        RunControlService.poke,
        RunService.set_note,
        SteeringService.set_run_state,
        StoredValueService.create_xcom,
        StoredValueService.edit_xcom,
        StoredValueService.delete_xcom,
        StoredValueService.put_task_state,
        StoredValueService.delete_task_state,
    ),
    rules.on_dag(Right.TRIGGER): (
        RunService.trigger,
        RunService.trigger_interval,
        BackfillService.backfill,
        ScheduleService.edit_schedule,
        ScheduleService.delete_schedule,
    ),
    rules.on_dag(Right.DELETE_RUN): (DeleteService.delete_run,),
    rules.on_dag(Right.DELETE): (DeleteService.delete_dag,),
    rules.on_cleared_dags: (RepairService.clear,),
    rules.on_backfill(Right.READ): (
        BackfillService.backfill_status,
        BackfillService.require_unfinished_backfill,
    ),
    rules.on_backfill(Right.EDIT): (
        BackfillService.pause_backfill,
        BackfillService.unpause_backfill,
        BackfillService.cancel_backfill,
    ),
    rules.narrowing_query: (
        DirectoryService.search_dags,
        HistoryService.search_runs,
        HistoryService.search_tasks,
        InputService.search_questions,
        SearchService.search_xcoms,
        SearchService.search_audit,
        SearchService.search_asset_events,
        SearchService.search_backfills,
    ),
    rules.narrowing_among: (
        AssetQueueService.asset_aliases,
        AssetService.assets,
        DirectoryService.census,
        DirectoryService.run_counts,
        DirectoryService.broken_files,
        InstallationService.dag_warnings,
        ReportService.report,
    ),
    rules.keeping_visible: (
        AssetQueueService.queued_events,
        VersionService.dag_versions,
        HistoryService.named_tasks,
    ),
    rules.for_oneself: (TokenService.api_tokens, TokenService.create_token, TokenService.revoke_token),
    rules.needing(Right.LOG_IN): (
        EventService.revision,
        # These take the store's own keys, which a handler can only have from a call that was judged.
        HistoryService.earlier_tries,
        LogService.read_log,
        OverviewService.columns,
        OverviewService.first_failures,
        OverviewService.task_durations,
    ),
    rules.needing(Right.OVERSEE): (
        ConfigService.pool,
        ConfigService.pools,
        InstallationService.job,
        OverviewService.load,
        OverviewService.pulse,
        OverviewService.stall,
        ReportService.last_successes,
        StoredValueService.asset_state,
    ),
    rules.needing(Right.OPERATE): (
        AssetQueueService.delete_queued_events,
        AssetService.add_asset_event,
        AssetService.preview_asset_event,
        DirectoryService.reload_file,
        StoredValueService.put_asset_state,
        StoredValueService.delete_asset_state,
    ),
}
"""The commands that each rule judges."""
