"""What `tideloop check` has to say about a file."""

from enum import StrEnum

from msgspec import Struct

MOST_COUNTED = 100_000
"""A DAG's due runs are counted no further."""
COMMANDS = {"variable": "variables set", "connection": "connections add", "pool": "pools set"}
"""What adds each kind of thing that a home may lack."""


class Level(StrEnum):
    FAULT = "fault"
    """The file does not load, or one of its tasks cannot run."""
    WARNING = "warning"
    NEED = "need"
    """Something that the home lacks, and that a task may need."""


class Finding(Struct, frozen=True):
    level: Level
    kind: str
    name: str
    message: str
    """What is wrong, and the mend."""
    where: str | None = None
    """A file and line, or a DAG and task."""
    wanted: str | None = None
    """For an import that fails: the dotted path of what it leads to."""
    package: str | None = None
    """The package to install for it."""
    is_dropped: bool = False
    """That package is installed, in a version without what is wanted."""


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
