"""`tideloop check`."""

import os
import sys

import click
import msgspec

from ..model.errors import counted
from ..model.findings import FileReport, Finding, Level
from ..model.settings import load_settings
from . import options
from .output import FOR_PROGRAMS, Row, show, warn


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
    reports = run_loop(check_folder(path, load_settings(dags_folder=path)))
    if not reports:
        raise click.ClickException(
            f"{path} has no DAG file: no .py file that names both `airflow` and `dag` and that .airflowignore lets in."
        )
    root = os.path.join(os.path.dirname(path) if os.path.isfile(path) else path, "")
    row = _for_programs if output in FOR_PROGRAMS else _for_people
    show([row(file.removeprefix(root), report, root) for file, report in reports.items()], output)
    faulty = sum(not report.is_ok for report in reports.values())
    found = [dag for report in reports.values() for dag in report.dags]
    warn(
        f"{counted(len(reports), 'file')}, {faulty:,} with faults. Unpausing {counted(len(found), 'DAG')} "
        f"with no history would start {'at least ' * any(dag.is_lower_bound for dag in found)}"
        f"{counted(sum(dag.runs_on_unpause for dag in found), 'run')}."
    )
    sys.exit(1 if faulty else 0)


def _for_programs(file: str, report: FileReport, _root: str) -> Row:
    return {"file": file, "ok": report.is_ok, **msgspec.json.decode(msgspec.json.encode(report))}


def _for_people(file: str, report: FileReport, root: str) -> Row:
    lines = [_sentence(found).replace(root, "") for found in report.findings if found.level is not Level.NEED]
    needs: dict[str, list[str]] = {}
    for found in report.findings:
        if found.level is Level.NEED:
            needs.setdefault(found.kind, []).append(found.name)
    lines += [f"needs the {kind}{'s' * (len(names) > 1)} {', '.join(names)}" for kind, names in needs.items()]
    return {
        "file": file,
        "status": "ok" if report.is_ok else "fault",
        "dag_id": "\n".join(dag.dag_id for dag in report.dags),
        "dialect": "\n".join(dag.dialect for dag in report.dags),
        "runs_on_unpause": "\n".join(
            f"{dag.runs_on_unpause:,}{'+' * dag.is_lower_bound}" for dag in report.dags
        ),
        "findings": "\n".join(lines),
    }


def _sentence(found: Finding) -> str:
    asked = (
        f" The file asks for {found.name}."
        if found.kind == "airflow" and found.name not in found.message
        else ""
    )
    return f"{found.level}{f' at {found.where}' if found.where else ''}: {found.message}{asked}"
