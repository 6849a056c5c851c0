"""`tideloop compare`."""

from __future__ import annotations

import difflib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from itertools import groupby

import click

from ..model.errors import counted
from ..model.settings import load_settings
from ..tools.compare.comparison import Comparison, compare_folders, compare_with_airflow
from ..tools.compare.differences import Difference, Kind
from . import options
from .output import FOR_PROGRAMS, as_row, as_text, show, warn

_MOST_SKIPPED = 10


@click.command("compare", cls=options.Command)
@click.argument("dags", type=click.Path(exists=True))
@click.argument("other", type=click.Path(), required=False, metavar="[NEW_DAGS]")
@click.option(
    "--airflow", "--airflow-python", "--python", "python", metavar="PYTHON", help="Airflow's Python."
)
@click.option(
    "--airflow-home",
    type=click.Path(file_okay=False),
    envvar="AIRFLOW_HOME",
    default="~/airflow",
    help="Where Airflow has its settings. It is only read.  [default: AIRFLOW_HOME, or ~/airflow]",
)
@options.output
def compare(dags: str, other: str | None, python: str | None, airflow_home: str, output: str) -> None:
    """Show how a DAG folder differs between Airflow and Tideloop, or from a new version of itself.

    \b
      tideloop compare dags/ --airflow /opt/airflow/venv/bin/python
      tideloop compare main/dags/ branch/dags/

    This runs no task and changes nothing. It exits with 1 if there is a difference.
    """
    settings = load_settings(dags_folder=dags)
    if python is not None and other is None:
        home = os.path.abspath(os.path.expanduser(airflow_home))
        comparison = compare_with_airflow(dags, _interpreter(python), home, settings)
    elif python is None and other is not None and (os.path.isdir(other) or other.endswith(".py")):
        comparison = compare_folders(dags, click.Path(exists=True).convert(other, None, None), settings)  # pyright: ignore[reportArgumentType]
    else:
        raise click.UsageError("Give either Airflow's Python, with --airflow, or a second DAG folder.")
    if output in FOR_PROGRAMS:
        show([as_row(difference) for difference in comparison.differences], output)
    else:
        for line in _report(comparison, between_folders=python is None):
            click.echo(as_text(line))
    for skipped in comparison.skipped[: None if output in FOR_PROGRAMS else _MOST_SKIPPED]:
        warn(f"Not compared: {skipped.place}. {skipped.reason}")
    if output not in FOR_PROGRAMS and len(comparison.skipped) > _MOST_SKIPPED:
        warn(f"{len(comparison.skipped) - _MOST_SKIPPED:,} more were not compared. `-o json` names them all.")
    click.echo(as_text(_summary(comparison)), err=output in FOR_PROGRAMS)
    sys.exit(1 if comparison.differences else 0)


def _interpreter(given: str) -> str:
    """Find the Python that is meant by a path, a command's name or a virtual environment."""
    found = shutil.which(f"{given}/bin/python" if os.path.isdir(given) else given)
    if found is None:
        raise click.UsageError(
            f"There is no Python at {given}. Give the one that Airflow's scheduler runs on."
        )
    return found


def _summary(comparison: Comparison) -> str:
    count = len(comparison.differences)
    return (
        f"{counted(count, 'difference') if count else 'No differences'} between {comparison.before} and "
        f"{comparison.after}. Both have {counted(comparison.dags, 'DAG')} with {counted(comparison.tasks, 'task')}."
    )


def _report(comparison: Comparison, between_folders: bool) -> Iterator[str]:
    sides = ("before", "after") if between_folders else ("Airflow", "Tideloop")
    presence = ("removed", "added") if between_folders else ("only in Airflow", "only in Tideloop")
    for (dag_id, file), found in groupby(comparison.differences, lambda each: (each.dag_id, each.file)):
        yield f"{dag_id} ({file})" if dag_id else file
        for difference in found:
            yield from (f"  {line}" for line in _lines(difference, sides, presence[bool(difference.after)]))
        yield ""


def _lines(found: Difference, sides: tuple[str, str], presence: str) -> Iterator[str]:
    match found.kind:
        case Kind.FILE:
            yield f"It does not load ({sides[bool(found.after)]}): {found.before or found.after}"
        case Kind.DAG:
            yield f"DAG {presence}"
        case Kind.TASK:
            yield f"task {found.task_id}: {presence}"
        case Kind.EDGE:
            yield f"edge {found.name} >> {found.task_id}: {presence}"
        case Kind.CODE:
            yield f"task {found.task_id}: its code has changed"
        case Kind.RUNS:
            due = found.after
            runs = f"{'at least ' * due.is_lower_bound}{counted(due.runs, 'run')}"
            yield f"{runs} would start, for {' to '.join(dict.fromkeys(due.dates))}"
        case _:
            owner = f"task {found.task_id}: " if found.task_id else ""
            yield f"{owner}{found.name}{', rendered' * (found.kind is Kind.TEMPLATE)}"
            yield from (f"  {line}" for line in _values(found, sides))


def _values(found: Difference, sides: tuple[str, str]) -> Iterator[str]:
    """Show both values. Of a script, only the lines that differ; of runs, the first that does."""
    values = [found.before, found.after]
    if all(isinstance(value, str) and "\n" in value.strip() for value in values):
        lines = [value.split("\n") for value in values]
        yield from difflib.unified_diff(lines[0], lines[1], *sides, lineterm="", n=1)
        return
    if found.kind is Kind.SCHEDULE and found.name != "schedule":
        pairs = zip(*([*runs, "no run"] for runs in values), strict=False)
        values = next((list(pair) for pair in pairs if pair[0] != pair[1]), values)
    width = max(map(len, sides)) + 1
    for side, value in zip(sides, values, strict=True):
        yield f"{f'{side}:':{width}} {json.dumps(value, ensure_ascii=False)}"
