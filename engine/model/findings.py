"""What `tideloop check` has to say about a file."""

from enum import StrEnum

from msgspec import Struct

MOST_COUNTED = 100_000
"""A DAG's due runs are counted no further."""


class Level(StrEnum):
    FAULT = "fault"
    """The file does not load, or one of its tasks cannot run."""
    WARNING = "warning"
    NEED = "need"
    """Something that a home may have, which a check cannot see."""


class Finding(Struct, frozen=True):
    level: Level
    kind: str
    name: str
    message: str
    """What is wrong, and the mend."""
    where: str | None = None
    """A file and line, or a DAG and task."""


class DagReport(Struct, frozen=True):
    dag_id: str
    dialect: str
    schedule: str
    tasks: int
    runs_on_unpause: int
    is_lower_bound: bool
    """The counting of those runs was cut short."""


class FileReport(Struct):
    dags: list[DagReport] = []
    findings: list[Finding] = []

    @property
    def is_ok(self) -> bool:
        return all(finding.level is not Level.FAULT for finding in self.findings)
