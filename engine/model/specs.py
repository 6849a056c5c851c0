"""A DAG as plain data: all that scheduling needs, and none of the user's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime
from math import prod
from typing import Any, Literal

from msgspec import Struct

from .assets import Condition, Update, WatcherSpec
from .deadlines import DeadlineSpec
from .dialects import NATIVE, Dialect
from .instants import DAY, SECOND, Micros, Zone, zone_of
from .states import Executor, TaskState, TriggerRule

DEFAULT_POOL = "default_pool"
MOST_TASKS = 200_000
ANY_NUMBER = 2**31 - 1
"""As `max_active_runs`, this is no limit."""
Window = tuple[Micros | None, Micros | None]


_COMBINE = {"product": prod, "sum": sum, "min": min, "max": max}


class Size(Struct, frozen=True, gc=False):
    """How many instances an expansion makes. A part is a number, or the id of a task whose result is counted."""

    combine: Literal["product", "sum", "min", "max"]
    parts: tuple[int | str | Size, ...]

    def sources(self) -> Iterator[str]:
        for part in self.parts:
            if not isinstance(part, int):
                yield from (part,) if isinstance(part, str) else part.sources()

    def count(self, length_of: Callable[[str], int | None]) -> int | None:
        """None if a task has given nothing to count."""
        lengths: list[int] = []
        for part in self.parts:
            length = (
                part
                if isinstance(part, int)
                else length_of(part)
                if isinstance(part, str)
                else part.count(length_of)
            )
            if length is None:
                return None
            lengths.append(length)
        return _COMBINE[self.combine](lengths)


class TaskSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    task_id: str
    operator: str = ""
    upstream: tuple[str, ...] = ()
    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    executor: Executor | None = Executor.PROCESS
    """None for a task with nothing to run, which succeeds as soon as it is ready."""
    retries: int = 0
    retry_delay: Micros = 300 * SECOND
    backoff: float = 0
    """What the delay is multiplied by after each try; 0 keeps it constant."""
    max_retry_delay: Micros | None = None
    longest_backoff: Micros = DAY
    """The longest delay that backoff reaches."""
    timeout: Micros | None = None
    priority: int = 1
    priorities: tuple[int, ...] = ()
    """For each try, where a strategy of the user's gives them."""
    pool: str = DEFAULT_POOL
    pool_slots: int = 1
    max_per_dag: int | None = None
    max_per_run: int | None = None
    callbacks: tuple[TaskState, ...] = ()
    """The states that have a callback."""
    inputs: tuple[tuple[str, str], ...] = ()
    """The (task id, key) of each XCom among its arguments."""
    depends_on_past: bool = False
    wait_for_downstream: bool = False
    ignore_first_past: bool = True
    wait_before_skipping: bool = False
    resumable: bool = False
    """A sensor: cutting it off loses nothing, so it goes on with the same try."""
    is_setup: bool = False
    setups: tuple[str, ...] = ()
    """The setups further upstream that must succeed, whatever the trigger rule says."""
    is_teardown: bool = False
    scope: tuple[str, ...] = ()
    """For a teardown, the tasks further upstream that lie between it and its setups. It waits for them all."""
    decides_run: bool = True
    """False for a teardown whose failure leaves the run successful."""
    mapped_by: str | None = None
    """The expansion that makes its instances: its own id, or that of its mapped group."""
    size: Size | None = None
    outlets: tuple[Update, ...] = ()
    sla: Micros | None = None
    takes_signal: bool = False
    is_sensor: bool = False
    reruns: bool = False
    """It has `on_interrupt="rerun"`."""
    # The rest only describe it.
    owner: str = "airflow"
    queue: str = "default"
    display_name: str | None = None
    doc_md: str | None = None
    links: tuple[str, ...] = ()
    """The names of its extra links."""

    @property
    def far(self) -> tuple[str, ...]:
        """The tasks beyond its direct upstream that it waits for."""
        return self.setups or self.scope


class ScheduleSpec(Struct, frozen=True):
    timetable: str | None = "NullTimetable"
    """The name of a built-in class, or None for the user's own."""
    arguments: dict[str, Any] = {}
    summary: str = "None"
    earliest: Micros | None = None
    latest: Micros | None = None
    catchup: bool = False
    assets: Condition | None = None
    """What else starts a run."""

    @property
    def is_periodic(self) -> bool:
        return self.timetable not in ("NullTimetable", "OnceTimetable", "ContinuousTimetable")


class ParamSpec(Struct, frozen=True):
    required: bool
    schema: dict[str, Any]
    default: str = "null"
    """As JSON."""
    description: str | None = None
    is_opaque: bool = False
    """Its default is an object that JSON has no form for, and not the null that stands in for it."""


class Marker(Struct, frozen=True):
    """Templates for the task of another DAG that a recursive clear also reaches."""

    dag_id: str
    task_id: str
    date: str
    depth: int


class DagSpec(Struct, frozen=True, kw_only=True):
    dag_id: str
    version: int = 1
    """What its author gave as `version=`."""
    tasks: tuple[TaskSpec, ...] = ()
    schedule: ScheduleSpec = ScheduleSpec()
    dialect: Dialect = NATIVE
    fileloc: str = ""
    windows: dict[str, Window] = {}
    """The start and end dates of the tasks that have their own."""
    moving_start: bool = False
    """The start date is the moment of loading."""
    max_active_runs: int = 16
    max_active_tasks: int = 16
    timeout: Micros | None = None
    callbacks: tuple[str, ...] = ()
    """The run states that have a callback."""
    params: dict[str, ParamSpec] = {}
    groups: dict[str, tuple[str, ...]] = {}
    """The task ids in each group."""
    labels: tuple[tuple[str, str, str], ...] = ()
    """The two ends and the caption of each labelled edge."""
    markers: dict[str, Marker] = {}
    assets: tuple[Update, ...] = ()
    """Those that it is scheduled on, reads or updates."""
    watchers: tuple[WatcherSpec, ...] = ()
    parent: str | None = None
    """The DAG that this is a SubDAG of."""
    subdags: dict[str, str] = {}
    """The id of each SubDAG, by that of its task."""
    deadlines: tuple[DeadlineSpec, ...] = ()
    fails_fast: bool = False
    max_consecutive_failures: int = 0
    paused_at_creation: bool | None = None
    display_name: str | None = None
    description: str | None = None
    doc_md: str | None = None
    owners: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    timezone: str = "UTC"
    """The zone's name, or its offset as in `+01:00`."""
    renders_natively: bool = False
    search_path: tuple[str, ...] = ()
    grants: dict[str, tuple[str, ...]] = {}
    """For each role in its `access_control`, the names of the `Right`s that it has."""

    @property
    def limits_runs(self) -> bool:
        return self.max_active_runs != ANY_NUMBER

    @property
    def zone(self) -> Zone:
        is_offset = self.timezone.startswith(("+", "-"))
        return zone_of(datetime.strptime(self.timezone, "%z").tzinfo) if is_offset else self.timezone
