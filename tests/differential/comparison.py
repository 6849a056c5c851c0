"""Compare Tideloop's outcome with Airflow's, and sort the differences into the marked ones and the faults.

A mark on a task excuses that task and those after it. All the others are still compared in full.
"""

from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from . import causes
from .generator import Writer
from .marks import Mark
from .outcomes import task_of

ABSENT = "<absent>"
STOPS_ALL = {Mark.GROUP_AS_SOURCE, Mark.UNDEFINED_IS_PASSED}


class Difference(NamedTuple):
    aspect: str
    where: Any
    theirs: Any
    ours: Any


class Outcome:
    """A recorded run, with views by task."""

    def __init__(self, record):
        self.state = record["state"]
        self.edges = record["edges"]
        self.tasks = record["tasks"]
        self.xcoms = record["xcoms"]
        self.notes = record["notes"]

    def instances(self, task_id):
        """The state and try number of each."""
        return {name: tuple(row[:2]) for name, row in self.tasks.items() if task_of(name) == task_id}

    def states(self, task_id):
        return {state for state, _ in self.instances(task_id).values()}

    def events(self, task_ids):
        return [(who, event) for who, event, _ in self.notes if task_of(who) in task_ids]

    def facts(self):
        return {(who, event, name): fact for who, event, facts in self.notes for name, fact in facts.items()}

    def before(self, task_id):
        parents = self.edges[task_id]
        return set(parents).union(*map(self.before, parents))


class Comparison:
    def __init__(self, airflow, seed, theirs, ours):
        self.airflow = airflow
        self.file = Writer(airflow, seed)
        self.marks = set()
        self.faults = []
        self.excused = set()
        """The tasks that a marked difference may have changed."""
        if "state" in theirs and "state" in ours:
            self.theirs = Outcome(theirs)
            self.ours = Outcome(ours)
            self.compare_runs()
        elif not ("error" in theirs and "error" in ours):
            difference = Difference("load", "", theirs.get("error"), ours.get("error"))
            self.judge(difference, causes.of_load(self.file, difference))

    def judge(self, difference, mark):
        if mark:
            self.marks.add(mark)
        else:
            self.faults.append(difference)

    def compare_runs(self):
        if self.theirs.edges != self.ours.edges:
            for difference in differing("edges", self.theirs.edges, self.ours.edges):
                self.judge(difference, causes.of_edges(self.file))
            return
        self.drop_success_after_skip()
        for task_id in TopologicalSorter(self.ours.edges).static_order():
            self.compare_task(task_id)
        if self.marks & STOPS_ALL and causes.fails_fast(self.file):
            self.faults.clear()  # the failure that only one side has also stops the tasks beside it
        elif not self.faults:
            self.compare_whole()

    def drop_success_after_skip(self):
        skipped = {
            f"{name}#{tries}" for name, (state, tries, _) in self.theirs.tasks.items() if state == "skipped"
        }
        called = {who for who, event, _ in self.ours.notes if event == "success"}
        stray = [note for note in self.theirs.notes if note[1] == "success" and note[0] in skipped - called]
        if stray and self.airflow == 2:
            self.marks.add(Mark.SUCCESS_AFTER_SKIP)
            self.theirs.notes = [note for note in self.theirs.notes if note not in stray]

    def compare_task(self, task_id):
        if self.excused.intersection(self.ours.edges[task_id]):
            self.excused.add(task_id)
            return
        if causes.is_teardown_too_early(self, task_id):
            self.marks.add(Mark.TEARDOWN_TOO_EARLY)
            self.excused.add(task_id)
            return
        theirs, ours = (
            (side.instances(task_id), side.events({task_id})) for side in (self.theirs, self.ours)
        )
        if theirs == ours:
            return
        mark = causes.of_form(self, task_id)
        if not mark:
            mark = causes.of_task(self, task_id)
            self.excused.add(task_id)
        self.judge(Difference("task", task_id, theirs, ours), mark)

    def compare_whole(self):
        compared = self.ours.edges.keys() - self.excused
        order = [side.events(compared) for side in (self.theirs, self.ours)]
        if order[0] != order[1]:
            self.faults.append(Difference("order", "", *order))
            return
        if self.theirs.state != self.ours.state:
            if not self.excused:
                self.judge(Difference("state", "", self.theirs.state, self.ours.state), causes.of_state(self))
        elif not self.excused:
            compared.add("dag")
        labels = [
            {name: row[2] for name, row in side.tasks.items() if row[2]} for side in (self.theirs, self.ours)
        ]
        for difference in differing("label", *labels):
            if task_of(difference.where) in compared:
                self.judge(difference, Mark.GIVES_MORE if difference.theirs == ABSENT else None)
        for difference in differing("xcom", self.theirs.xcoms, self.ours.xcoms):
            if task_of(difference.where) in compared:
                self.judge(difference, causes.of_xcom(self, difference))
        for difference in differing("fact", self.theirs.facts(), self.ours.facts()):
            if task_of(difference.where[0]) in compared and not self.may_see_excused(difference):
                self.judge(difference, causes.of_fact(self, difference))

    def may_see_excused(self, difference):
        return not self.excused.isdisjoint(causes.tasks_seen(self, difference))


def differing(aspect, theirs, ours):
    pairs = {key: (theirs.get(key, ABSENT), ours.get(key, ABSENT)) for key in theirs | ours}
    return [
        Difference(aspect, key, *pair)
        for key, pair in pairs.items()
        if _spelled(pair[0]) != _spelled(pair[1])
    ]


def _spelled(value):
    """Text that tells True from 1. Airflow lists the tasks of a branch's record in the order of a set."""
    if isinstance(value, dict):
        items = {key: sorted(item) if key in ("skipped", "followed") else item for key, item in value.items()}
        return repr({key: _spelled(items[key]) for key in sorted(items)})
    return repr([_spelled(item) for item in value]) if isinstance(value, list) else repr(value)
