"""The fields by which each of the engine's lists is filtered and sorted. Pyright checks a query against them."""

from typing import Literal

from .query import Query

RunIdentity = Literal["dag_id", "run_id", "logical_date", "run_after"]
"""The fields of a run that its task instances and XComs can be found by too."""
Timing = Literal["start_date", "end_date", "duration", "updated_at"]

RunField = Literal[
    RunIdentity,
    Timing,
    "id",
    "state",
    "run_type",
    "conf",
    "first_version",
    "queued_at",
    "data_interval_start",
    "data_interval_end",
    "date",  # the logical date, or `run_after` for a run that has none
]
SpecField = Literal["pool", "queue", "operator", "task_display_name"]
"""The fields of a task instance that come from its DAG's code. They filter, but do not sort."""
TaskField = Literal[
    RunIdentity,
    Timing,
    SpecField,
    "id",  # the key of its run
    "task_id",
    "map_index",
    "state",
    "try_number",
    "version",
    "start_order",  # when it started or was decided, with those that still wait last
    "dag_and_task_id",  # the two ids, with a space between
]
XComField = Literal[RunIdentity, "id", "task_id", "map_index", "key"]
AuditField = Literal[
    "id",
    "when",
    "owner",
    "event",
    "dag_id",
    "run_id",
    "task_id",
    "map_index",
    "text",  # all that an entry says
]
AssetEventField = Literal["id", "timestamp", "name", "dag_id", "run_id", "task_id", "map_index"]
BackfillField = Literal["id", "dag_id", "state", "spec.start", "spec.end"]
DagField = Literal[
    "dag_id",
    "dag_display_name",
    "timetable_type",
    "has_asset_schedule",
    "text",  # its id, its display name or an owner
    "tags",
    "owners",
    "paused",
    "running",
    "stale",  # it does not load
    "gone",  # it does not load, though its file has no error
    "has_import_errors",
    "next_dagrun",
    "last_run_state",
    "last_run_start_date",
    "failing",  # the state of the latest run that has ended
]

RunQuery = Query[RunField]
TaskQuery = Query[TaskField]
XComQuery = Query[XComField]
AuditQuery = Query[AuditField]
AssetEventQuery = Query[AssetEventField]
BackfillQuery = Query[BackfillField]
DagQuery = Query[DagField]
