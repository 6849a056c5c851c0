"""What the scheduler holds in memory: each DAG's graph, and its active runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import partial

from msgspec import Struct

from ..model.records import BackfillSpec, RunRow, TaskKey, TaskRow
from ..model.specs import DagSpec, TaskSpec
from ..model.states import RunState
from ..model.timers import Timer
from .rules import RULES, Rule, Tally, after_scope, after_setups, always
from .slots import Limit, LimitKind, Needs, Ticket

_RUNNING = RunState.RUNNING
INHERITED_ATTEMPT = 0
"""The id of an attempt that an earlier engine started. This engine's own count from 1."""


class Past(Enum):
    """Where a task stands with its `depends_on_past`."""

    UNASKED = 0
    ASKED = 1
    BLOCKED = 2
    MET = 3


class Node(Struct, eq=False):
    """A task's place in its DAG, shared by all runs."""

    spec: TaskSpec
    decide: Rule
    needs: Needs
    setups: int = 0
    downstream: list[str] = []
    children: list[str] = []
    """Those of its downstream that are not mapped."""
    guarded: list[str] = []
    """The unmapped tasks that wait for this one from afar."""
    followers: list[tuple[str, bool]] = []
    """The mapped tasks that wait for it, and whether that is from afar."""
    siblings: list[tuple[str, bool]] = []
    """The same the other way, within its mapped group: the tasks whose instance of the same index it waits for."""
    feeds: list[str] = []
    """The mapped tasks whose size depends on its result."""
    decides_run: bool = False
    """It is one of the last tasks, whose states give the run its own."""

    def blank_tally(self) -> Tally:
        """Its tally while nothing has finished or expanded."""
        return Tally(len(self.spec.upstream), self.setups, len(self.spec.far))


class TaskInstance(Struct, eq=False):
    """A task within one run: its stored row, and what the scheduler derives from the rows."""

    row: TaskRow
    run: Run
    node: Node | None
    """None once the task has left its DAG."""
    tally: Tally
    active: bool = False
    """Its trigger rule has let it go, and it has not finished."""
    attempt: int | None = None
    """The attempt whose outcome counts. Reports under any other id are stale."""
    occupant: int | None = None
    """The attempt whose code may still be running. Another cannot start until it is gone."""
    timer: Timer | None = None
    ticket: Ticket | None = None
    blocked_by: Limit | None = None
    held: Needs = ()
    is_counted: bool = False
    past: Past = Past.UNASKED
    announced: tuple[object, int] | None = None
    stopping: Stopping | None = None
    """Set while its run has been cancelled and some of the code that was stopped has yet to end."""

    @property
    def reruns(self) -> bool:
        """Whether an attempt that the engine's end cuts off is made again, as the same try."""
        return self.node is not None and self.node.spec.reruns


class Stopping(Struct, eq=False):
    """The tasks that a cancel has failed. What follows any of them waits for the code of all, or for the timer."""

    tasks: list[TaskInstance]
    running: set[TaskInstance]
    timer: Timer | None = None


class PokeTurn(Struct, eq=False):
    """A waiting sensor's place in the queue of its pool, for its next poke. Its attempt lives on meanwhile."""

    task: TaskInstance
    attempt: int
    ticket: Ticket | None = None
    blocked_by: Limit | None = None
    held: Needs = ()
    is_counted: bool = False


class MappedTask(Struct, eq=False):
    """A mapped task within one run. Until it is expanded, it has one instance, with the index -1."""

    node: Node
    instances: list[TaskInstance]
    outside: Tally
    """Its upstream outside its group, counted once for all instances. Their own tallies count their siblings."""
    unfinished: int
    is_stale: bool = True
    """Its size has not been checked against its sources since they last finished."""
    asker: TaskInstance | None = None
    """The instance that asks about the past, for all."""

    @property
    def is_expanded(self) -> bool:
        return self.instances[0].row.map_index >= 0


class Run(Struct, eq=False):
    """A run that is queued, running, or waiting for its callbacks."""

    row: RunRow
    dag: Dag
    graph: Graph
    """The DAG itself, or the other version of it that this run began on."""
    backfill: BackfillSpec | None = None
    """Set while a backfill is driving this run."""
    is_held: bool = False
    """It is queued, and its backfill is paused."""
    tasks: dict[TaskKey, TaskInstance] = {}
    mapped: dict[str, MappedTask] = {}
    unfinished: int = 0
    active: int = 0
    held: dict[TaskInstance, None] = {}
    """The tasks that only an earlier run holds back."""
    announced: object = None
    turn: int = 0
    """When it was admitted. Among tasks of equal priority, those of the earlier run go first."""
    is_recovered: bool = False
    limits: dict[str | None, Limit] = {}
    """The run's own limits: under None for all its tasks, or under a task's id."""
    timer: Timer | None = None

    @property
    def is_allowed(self) -> bool:
        """Neither a pause, nor missing code, nor its `run_after` holds it back."""
        dag = self.dag
        if not self.graph.loaded or self.is_held or self.row.is_postponed:
            return False
        return dag.enabled or self.row.is_test or bool(self.backfill and self.backfill.while_paused)

    @property
    def may_start_tasks(self) -> bool:
        return self.row.state is _RUNNING and ((self.dag.enabled and self.graph.loaded) or self.is_allowed)

    @property
    def is_stuck_on_past(self) -> bool:
        return not self.active and bool(self.held) and all(task.past is Past.BLOCKED for task in self.held)

    @property
    def date(self) -> int:
        return self.row.date


class Graph:
    """The tasks of a DAG at one `version=`."""

    def __init__(self, spec: DagSpec) -> None:
        self.spec = spec
        self.nodes: dict[str, Node] = {}
        self.mapped_nodes: list[Node] = []
        self.version: int | None = None
        """The number of the stored version that its code is at."""
        self.used_version: int | None = None
        """The latest version that a run has been on."""
        self.loaded = False
        """Its code is at hand."""


class Dag(Graph):
    """The graph that a DAG's new runs take, with its limits and its active runs."""

    def __init__(self, spec: DagSpec) -> None:
        super().__init__(spec)
        self.others: dict[int, Graph] = {}
        """Its graphs at another `version=`, for the runs that began on those."""
        self.enabled = False
        """It is not paused."""
        self.queued: dict[int, Run] = {}
        self.postponed: dict[int, Run] = {}
        """The queued runs that wait for their `run_after`. They take no room."""
        self.fresh: deque[Run] = deque()
        """The queued runs that are new. They go first, so that no repair, however large, starves them."""
        self.latest_fresh = 0
        self.repairs: list[tuple[int, int]] = []
        """A heap of the dates and keys of the queued runs that were cleared, belong to a backfill or are backdated."""
        self.backfilling = 0
        """How many of its queued and running runs a backfill is driving."""
        self.failures_in_a_row = 0
        self.running: dict[int, Run] = {}
        self.limit = Limit(LimitKind.MAX_ACTIVE_TASKS, spec.max_active_tasks)
        self.task_limits: dict[str, Limit] = {}

    @property
    def has_due_runs(self) -> bool:
        return bool(self.running) or len(self.queued) > len(self.postponed)

    @property
    def room(self) -> int:
        """How many more runs its timetable may create now."""
        if not (self.loaded and self.enabled):
            return 0
        taken = len(self.running) + len(self.queued) - len(self.postponed) - self.backfilling
        return max(0, self.spec.max_active_runs - taken)

    @property
    def limits_each_run(self) -> bool:
        """Whether `max_active_tasks` counts in each run, as in Airflow 3, and not across all runs, as in 2."""
        return self.spec.dialect.airflow == 3


def build_nodes(tasks: tuple[TaskSpec, ...], needs: Callable[[TaskSpec], Needs]) -> dict[str, Node]:
    """Link a DAG's tasks into a graph, by their ids."""
    nodes = {task.task_id: Node(task, _rule_of(task), needs(task)) for task in tasks}
    for node in nodes.values():
        for parent in node.spec.upstream:
            nodes[parent].downstream.append(node.spec.task_id)
            node.setups += nodes[parent].spec.is_setup
        _follow(nodes, node)
    for node in nodes.values():
        is_last = not any(nodes[child].spec.decides_run for child in node.downstream)
        node.decides_run = node.spec.decides_run and is_last
    if not any(node.decides_run for node in nodes.values()):  # nothing but teardowns
        for node in nodes.values():
            node.decides_run = not node.downstream
    return nodes


def _rule_of(task: TaskSpec) -> Rule:
    if not task.upstream:
        return always
    rule = RULES[task.trigger_rule]
    if task.setups:
        return partial(after_setups, rule)
    if task.scope:
        return partial(after_scope, rule)
    return rule


def _follow(nodes: dict[str, Node], node: Node) -> None:
    """Have the tasks that this one waits for tell it when they finish."""
    spec = node.spec
    for names, is_far in ((spec.upstream, False), (spec.far, True)):
        for name in names:
            parent = nodes[name]
            if spec.mapped_by is None:
                waiting = parent.guarded if is_far else parent.children
                waiting.append(spec.task_id)
                continue
            parent.followers.append((spec.task_id, is_far))
            if parent.spec.mapped_by == spec.mapped_by:
                node.siblings.append((name, is_far))
    if spec.size:
        for source in set(spec.size.sources()):
            nodes[source].feeds.append(spec.task_id)
