"""Things that went wrong, and their grouping by cause. Alerts and the report both tell of them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from urllib.parse import quote

from msgspec import Struct

from .errors import counted
from .instants import SECOND, Micros, length_of_time, to_datetime
from .views import Fields

MARGIN = 120 * SECOND
"""No run is late or slow by less than this."""
SAMPLES = 20
"""How many of a DAG's latest successes say what is usual for it."""
_FEWEST_SAMPLES = 3
_EXAMPLES = 5
_LONGEST_CAUSE = 300
_FIGURES = re.compile(r"[0-9a-f-]*\d[\w:.+-]*")
"""Numbers, dates and ids, in which the messages of one fault differ."""


class Kind(StrEnum):
    """In the order in which people are told of them."""

    FILE_BROKEN = "file_broken"
    FAILED = "failed"
    CALLBACK_FAILED = "callback_failed"
    BACKUP_FAILED = "backup_failed"
    LATE = "late"
    SLOW = "slow"
    RETRIED = "retried"
    FILE_RECOVERED = "file_recovered"
    RECOVERED = "recovered"


RECOVERIES = {Kind.RECOVERED: Kind.FAILED, Kind.FILE_RECOVERED: Kind.FILE_BROKEN}
"""Each kind of recovery, with the trouble that it ends."""
_HEADLINES = {
    Kind.FILE_BROKEN: ("file", "stopped loading"),
    Kind.FAILED: ("run", "failed"),
    Kind.CALLBACK_FAILED: ("callback", "raised an error"),
    Kind.BACKUP_FAILED: ("backup", "failed"),
    Kind.LATE: ("run", "began late"),
    Kind.SLOW: ("run", "took far longer than usual"),
    Kind.RETRIED: ("run", "had a task that was tried again"),
    Kind.FILE_RECOVERED: ("file", "loaded again"),
    Kind.RECOVERED: ("DAG", "succeeded again"),
}


class Incident(Struct, Fields, array_like=True):
    """The fields are the store's columns, in order."""

    kind: Kind
    at: Micros
    subject: str
    """A DAG's id, a file's path or a setting's name."""
    run_id: str = ""
    task_id: str = ""
    map_index: int = -1
    cause: str = ""

    @property
    def likeness(self) -> tuple[Kind, str]:
        """What it has in common with the other incidents of the same cause."""
        if self.kind in (Kind.LATE, Kind.SLOW):
            return self.kind, self.subject
        return self.kind, _FIGURES.sub("#", self.cause)

    def link(self, base_url: str) -> str:
        """Return the console's page for it: the task's log if it has one."""
        base = base_url.rstrip("/")
        if not self.run_id:
            return f"{base}/"
        dag, run, task = (quote(part, safe="") for part in (self.subject, self.run_id, self.task_id))
        path = f"{base}/dags/{dag}/runs/{run}"
        if self.task_id:
            path += f"/tasks/{task}"
        if self.map_index >= 0:
            path += f"/mapped/{self.map_index}"
        return path


class Example(Struct, Fields):
    subject: str
    run_id: str
    task_id: str
    map_index: int
    at: datetime
    link: str


class Trouble(Struct, Fields):
    """The incidents that share a cause."""

    kind: Kind
    headline: str
    cause: str
    count: int
    subjects: list[str]
    first_at: datetime
    last_at: datetime
    examples: list[Example]
    """The earliest few."""
    blocked_tasks: int = 0
    """How many task instances of the same runs are `upstream_failed`."""
    blocked_dags: list[str] = []
    """The DAGs that wait for an asset which these tasks did not update."""
    commands: list[str] = []
    """What repairs it, or tells more."""

    def lines(self) -> list[str]:
        """Describe it for people, below its headline."""
        lines = [self.cause] if self.cause else []
        if self.blocked_tasks:
            lines.append(f"It blocked {counted(self.blocked_tasks, 'task')}.")
        if self.blocked_dags:
            lines.append(f"Waiting for its assets: {some_of(self.blocked_dags)}.")
        if self.kind not in RECOVERIES:
            lines.append(self.examples[0].link)
        return lines + self.commands[:_EXAMPLES]


class Report(Struct, Fields):
    since: datetime
    until: datetime
    succeeded_runs: int
    failed_runs: int
    troubles: list[Trouble]


def by_cause(incidents: Iterable[Incident]) -> list[list[Incident]]:
    """Group incidents, each group in the order of time. The gravest kind comes first, and in it the largest group."""
    groups: dict[tuple[Kind, str], list[Incident]] = {}
    for incident in sorted(incidents, key=lambda each: each.at):
        groups.setdefault(incident.likeness, []).append(incident)
    kinds = list(Kind)
    return sorted(groups.values(), key=lambda group: (kinds.index(group[0].kind), -len(group)))


def summarize(group: Sequence[Incident], base_url: str) -> Trouble:
    """Sum up one of the groups of `by_cause`."""
    first = group[0]
    subjects = list(dict.fromkeys(each.subject for each in group))
    noun, verb = _HEADLINES[first.kind]
    count = len({(each.subject, each.run_id) for each in group}) if noun == "run" else len(group)
    if noun in ("file", "DAG"):
        count = len(subjects)
    examples = [
        Example(
            each.subject, each.run_id, each.task_id, each.map_index, to_datetime(each.at), each.link(base_url)
        )
        for each in group[:_EXAMPLES]
    ]
    return Trouble(
        kind=first.kind,
        headline=f"{counted(count, noun)} {verb}: {some_of(subjects)}",
        cause=first.cause,
        count=count,
        subjects=subjects,
        first_at=to_datetime(first.at),
        last_at=to_datetime(group[-1].at),
        examples=examples,
    )


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _EXAMPLES
    return ", ".join(names[:_EXAMPLES]) + (f" and {rest:,} more" if rest > 0 else "")


def brief(error: str) -> str:
    """Shorten an error to a line. Mask it first, since a secret that is cut in two is no longer known."""
    return " ".join(error.split())[:_LONGEST_CAUSE]


def command(*words: str) -> str:
    """Write a command line that is safe to paste into a shell."""
    return shlex.join(["tideloop", *words])


class Usual(Struct):
    """The delay and the duration that four in five of a DAG's latest successes stayed within."""

    delay: Micros | None
    duration: Micros | None

    @classmethod
    def of(cls, delays: list[Micros], durations: list[Micros]) -> Usual:
        return cls(_most(delays), _most(durations))

    def lateness(self, delay: Micros) -> str | None:
        """Say how a run that was created this long after it was due is late, if it is."""
        if not _is_far_beyond(delay, self.delay):
            return None
        return f"It began {length_of_time(delay)} after it was due, and usually within {length_of_time(self.delay)}."

    def slowness(self, duration: Micros) -> str | None:
        """Say how a run that has taken this long is slow, if it is."""
        if not _is_far_beyond(duration, self.duration):
            return None
        return f"It has taken {length_of_time(duration)}, and usually ends within {length_of_time(self.duration)}."


def _most(samples: list[Micros]) -> Micros | None:
    if len(samples) < _FEWEST_SAMPLES:
        return None
    return sorted(samples)[(len(samples) - 1) * 4 // 5]


def _is_far_beyond(value: Micros, usual: Micros | None) -> bool:
    return usual is not None and value > 2 * usual + MARGIN
