"""`tideloop check`."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING

import click

from ..model.errors import counted
from ..model.findings import COMMANDS, DagReport, FileReport, Finding, Level
from ..model.settings import load_settings
from . import options
from .output import FOR_PROGRAMS, Row, as_row, as_text, show, warn

if TYPE_CHECKING:
    from ..tools.check.causes import Cause

_HEADINGS = {Level.FAULT: "Fault, which stops", Level.WARNING: "Warning, for", Level.NEED: "Needed by"}
_MOST_DAGS = 10
_MOST_NAMES = 30
_MOST_PLACES = 3


@click.command("check", cls=options.Command)
@click.argument("dags", type=click.Path(exists=True))
@options.flag("--fix", help="Install what is missing, with an older provider where the code needs one.")
@options.flag("--by-file", help="Give each file a row, as the other output formats do.")
@options.output
def check(dags: str, fix: bool, by_file: bool, output: str) -> None:
    """Say what stops the files of a DAG folder from running, and how to fix each cause.

    This needs no daemon, runs no task and stores nothing. It exits with 1 if any file has a fault.
    """
    from ..tools.check import fixing
    from ..tools.check.causes import causes_of, find_lacking
    from ..tools.check.folder import SETTING, check_folder
    from ..tools.check.project import Project
    from .loop import run_loop

    path = os.path.abspath(dags)
    folder = os.path.dirname(path) if os.path.isfile(path) else path
    project = Project(folder)
    advice: list[str] = []

    def check_now() -> dict[str, FileReport]:
        advice.clear()
        importlib.invalidate_caches()  # something may have been installed
        return run_loop(check_folder(path, load_settings(dags_folder=path), advice.append))

    reports = check_now()
    if not reports:
        raise click.ClickException(
            f"{path} has no DAG file: no .py file that names both `airflow` and `dag` and that .airflowignore lets in."
        )
    reports, failed = fixing.fix(reports, project, check_now) if fix else (reports, [])
    root = os.path.join(folder, "")
    is_by_cause = output == "table" and not by_file
    if is_by_cause:
        _show_dags(reports)
        for cause in causes_of(reports):
            if cause.kind != SETTING:
                click.echo(as_text(_paragraph(cause).replace(root, "")))
    else:
        show(
            [_row(file.removeprefix(root), report, root, output) for file, report in reports.items()], output
        )
    advice += (found.message for each in reports.values() for found in each.findings if found.kind == SETTING)
    for sentence in advice:
        warn(sentence)
    warn(_summary(list(reports.values())))
    if failed:
        warn(f"Could not install {', '.join(failed)}. The messages above say why.")
    elif not fix and (command := find_lacking(reports, project).command):
        ending = f"\nTo install what is missing, add --fix, or run:\n{command}"
        click.echo(as_text(ending), err=not is_by_cause)
    sys.exit(0 if not failed and all(report.is_ok for report in reports.values()) else 1)


def _show_dags(reports: dict[str, FileReport]) -> None:
    """List the DAGs that load. Of many, only those that would start the most runs."""
    dags = sorted(
        (dag for each in reports.values() for dag in each.dags), key=lambda dag: -dag.runs_on_unpause
    )
    rows: list[Row] = [
        {"dag_id": dag.dag_id, "dialect": dag.dialect, "runs_on_unpause": _runs_on_unpause(dag)}
        for dag in dags[:_MOST_DAGS]
    ]
    if rows:
        show(rows, "table")
        rest = len(dags) - len(rows)
        click.echo(f"and {rest:,} more, which --by-file lists\n" if rest else "")


def _paragraph(cause: Cause) -> str:
    """Say how many files have a cause, what it is with its fix, and where."""
    first = cause.findings[0]
    files = counted(len(cause.files), "file")
    what = first.message
    if cause.is_of_home:
        noun = cause.kind.title() if cause.kind == "variable" else cause.kind
        what = (
            f"The home lacks the {noun}{'s' * (len(cause.names) > 1)} {_some(cause.names, _MOST_NAMES)}. "
            f"Run `tideloop import-airflow`, or `tideloop {COMMANDS[cause.kind]}`."
        )
    lines = [f"{_HEADINGS[cause.level]} {files}: {what}"]
    unnamed = [name for name in cause.names if name not in what]
    if unnamed and cause.kind in ("airflow", "template"):
        lines.append(
            f"  {'also' if len(unnamed) < len(cause.names) else 'for'} {_some(unnamed, _MOST_PLACES)}"
        )
    places = (place if place.startswith(file) else f"{file} ({place})" for file, place in cause.files.items())
    lines.append(f"  in {_some(list(places), _MOST_PLACES)}")
    return "\n".join([*lines, ""])


def _some(words: list[str], most: int) -> str:
    rest = len(words) - most
    return ", ".join(words[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def _summary(reports: list[FileReport]) -> str:
    faulty = sum(not report.is_ok for report in reports)
    dags = [dag for report in reports for dag in report.dags]
    runs = counted(sum(dag.runs_on_unpause for dag in dags), "run")
    if any(dag.is_lower_bound for dag in dags):
        runs = f"at least {runs}"
    return (
        f"{counted(len(reports), 'file')}, {faulty:,} with faults. "
        f"Unpausing {counted(len(dags), 'DAG')} with no history would start {runs}."
    )


def _row(file: str, report: FileReport, root: str, output: str) -> Row:
    if output in FOR_PROGRAMS:
        return {"file": file, "ok": report.is_ok} | as_row(report)
    return _row_for_people(file, report, root)


def _row_for_people(file: str, report: FileReport, root: str) -> Row:
    """Give each DAG and each finding a line. What the file needs takes one line for each kind."""
    lines: list[str] = []
    needs: dict[str, list[str]] = {}
    for finding in report.findings:
        if finding.level is Level.NEED:
            needs.setdefault(finding.kind, []).append(finding.name)
        else:
            lines.append(_sentence(finding).replace(root, ""))
    for kind, names in needs.items():
        noun = kind if len(names) == 1 else f"{kind}s"
        lines.append(f"needs the {noun} {', '.join(names)}")
    return {
        "file": file,
        "status": "ok" if report.is_ok else "fault",
        "dag_id": "\n".join(dag.dag_id for dag in report.dags),
        "dialect": "\n".join(dag.dialect for dag in report.dags),
        "runs_on_unpause": "\n".join(map(_runs_on_unpause, report.dags)),
        "findings": "\n".join(lines),
    }


def _runs_on_unpause(dag: DagReport) -> str:
    count = f"{dag.runs_on_unpause:,}"
    return f"{count}+" if dag.is_lower_bound else count


def _sentence(finding: Finding) -> str:
    place = f" at {finding.where}" if finding.where else ""
    sentence = f"{finding.level}{place}: {finding.message}"
    if finding.kind == "airflow" and finding.name not in finding.message:
        sentence += f" The file asks for {finding.name}."
    return sentence
