"""Gathering the findings of many files by their cause, and the one command that installs what they lack."""

import os
import re
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from ...model.findings import COMMANDS, FileReport, Finding, Level
from ..install.requirement_files import parse
from .project import Project

_OWNER = re.compile(r"\b(task|DAG|sensor|group|marker|template|file|id) (['\"]).*?\2")
"""The words by which messages of one cause differ from file to file."""


@dataclass
class Cause:
    level: Level
    kind: str
    findings: list[Finding] = field(default_factory=list[Finding])
    files: dict[str, str] = field(default_factory=dict[str, str])
    """For each file, the first place that shows it."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(found.name for found in self.findings))

    @property
    def is_of_home(self) -> bool:
        """Whether it stands for all the Variables, connections or pools that the home lacks."""
        return self.kind in COMMANDS


def causes_of(reports: dict[str, FileReport]) -> list[Cause]:
    """List the causes, the gravest first, and among those the one that most files have."""
    causes: dict[tuple[Level, str, str], Cause] = {}
    for file, report in reports.items():
        for found in report.findings:
            what = "" if found.kind in COMMANDS else _OWNER.sub(r"\1", found.message)
            cause = causes.setdefault((found.level, found.kind, what), Cause(found.level, found.kind))
            cause.findings.append(found)
            cause.files.setdefault(file, found.where or file)
    return sorted(causes.values(), key=lambda cause: (list(Level).index(cause.level), -len(cause.files)))


class Lacking(NamedTuple):
    """What there is to install."""

    specs: list[str]
    files: list[str]
    dropped: dict[str, set[str]]
    """By a provider's package, the modules and names that its installed version does not have."""

    @property
    def command(self) -> str | None:
        files = (word for file in self.files for word in ("-r", _nearby(file)))
        words = [*files, *self.specs]
        return shlex.join(["tideloop", "install", *words]) if words else None


def find_lacking(reports: dict[str, FileReport], project: Project) -> Lacking:
    """Gather the project's own requirements, and the packages that its files import beyond those."""
    packages: set[str] = set()
    dropped: dict[str, set[str]] = {}
    for found in (found for report in reports.values() for found in report.findings):
        if found.package is not None and found.is_dropped:
            dropped.setdefault(found.package, set()).add(found.wanted or found.name)
        elif found.package is not None:
            packages.add(found.package)
    dependencies = project.unmet_dependencies()
    packages -= {requirement.name for requirement in map(parse, dependencies) if requirement}
    return Lacking([*dependencies, *sorted(packages)], project.unmet_files(), dropped)


def _nearby(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
