"""`tideloop check`."""

import os
import sys

import click

from ..model.errors import counted
from ..model.findings import DagReport, FileReport, Finding, Level
from ..model.settings import load_settings
from . import options
from .output import FOR_PROGRAMS, Row, as_row, show, warn


@click.command("check", cls=options.Command)
@click.argument("dags", type=click.Path(exists=True))
@options.output
def check(dags: str, output: str) -> None:
    """Say whether each file of a DAG folder runs, and what it lacks.

    This needs no daemon and no home, and runs no task. It exits with 1 if any file has a fault.
    """
    from ..tools.check.folder import check_folder
    from .loop import run_loop

    path = os.path.abspath(dags)
    advice: list[str] = []
    reports = run_loop(check_folder(path, load_settings(dags_folder=path), advice.append))
    if not reports:
        raise click.ClickException(
            f"{path} has no DAG file: no .py file that names both `airflow` and `dag` and that .airflowignore lets in."
        )
    root = os.path.join(os.path.dirname(path) if os.path.isfile(path) else path, "")
    rows: list[Row] = []
    for file, report in reports.items():
        name = file.removeprefix(root)
        if output in FOR_PROGRAMS:
            rows.append({"file": name, "ok": report.is_ok} | as_row(report))
        else:
            rows.append(_row_for_people(name, report, root))
    show(rows, output)
    for sentence in advice:
        warn(sentence)
    warn(_summary(list(reports.values())))
    sys.exit(0 if all(report.is_ok for report in reports.values()) else 1)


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
