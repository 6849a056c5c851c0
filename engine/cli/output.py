"""Printing rows in Airflow's four formats (table, plain, JSON and YAML), and drawing progress bars."""

from __future__ import annotations

import json
import re
from datetime import datetime
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TextIO, cast

import click
import msgspec

Row = dict[str, Any]
FOR_PROGRAMS = ("json", "yaml")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(rows: list[Row], form: str) -> None:
    """Print rows in the format that `--output` names."""
    rows = msgspec.to_builtins(rows)
    if form == "json":
        click.echo(json.dumps(rows))
    elif form == "yaml":
        import yaml

        click.echo(yaml.safe_dump(rows, sort_keys=False, allow_unicode=True), nl=False)
    elif not rows:
        click.echo("No data found")
    else:
        click.echo(_table(rows, has_rules=form == "table"))


def tell(sentence: str, row: Row, form: str) -> None:
    """Print a command's one result: a sentence for people, or a row for programs."""
    if form in FOR_PROGRAMS:
        show([row], form)
    else:
        click.echo(as_text(sentence))


def warn(message: str) -> None:
    """Print a message on stderr, where it does not disturb a program that reads the output."""
    click.echo(as_text(message), err=True)


def as_row(result: msgspec.Struct) -> Row:
    """Return all the fields of a result, in their order."""
    return msgspec.structs.asdict(result)


def only_columns(rows: list[Row], columns: str | None) -> list[Row]:
    """Keep the columns that `--columns` names, if it was given."""
    if columns is None or not rows:
        return rows
    names = [name.strip() for name in columns.split(",")]
    for name in set(names) - rows[0].keys():
        raise click.UsageError(f"There is no column {name!r}. There are {', '.join(rows[0])}.")
    return [{name: row[name] for name in names} for row in rows]


def as_text(text: str) -> str:
    """Escape control characters, so that users' text cannot act as terminal commands, and lone surrogates."""
    text = text.encode(errors="backslashreplace").decode()
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def iso(moment: datetime | None) -> str:
    """Format a time as Airflow prints it. No time gives an empty string."""
    return "" if moment is None else moment.isoformat()


def _table(rows: list[Row], has_rules: bool) -> str:
    """Lay rows out in columns. Importing `tabulate` or `rich` for this would slow down every call."""
    header = [_cell(name) for name in rows[0]]
    body = [[_cell(value) for value in row.values()] for row in rows]
    grid = [line for cells in (header, *body) for line in _lines_of_row(cells)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    gap = " | " if has_rules else "  "
    lines = [gap.join(map(str.ljust, line, widths)).rstrip() for line in grid]
    if has_rules:
        lines.insert(1, "=+=".join("=" * width for width in widths))
    return "\n".join(lines)


def _lines_of_row(cells: list[str]) -> list[tuple[str, ...]]:
    """Split a row into as many lines as its tallest cell has."""
    columns = [cell.splitlines() or [""] for cell in cells]
    return list(zip_longest(*columns, fillvalue=""))


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, cast("list[object]", value)))
    if isinstance(value, dict):
        return as_text(json.dumps(value, ensure_ascii=False))
    return as_text(str(value))


if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn


def real_stream(stream: TextIO) -> TextIO:
    """Return the terminal's own stream, from behind the wrapper that routes tasks' prints to their logs."""
    return getattr(stream, "stream", stream)


def progress_bars(stream: TextIO, *columns: ProgressColumn) -> Progress:
    """Make bars that are drawn only when they are refreshed.

    rich must not take over `sys.stdout` and `sys.stderr`, through which async tasks' prints find their logs.
    """
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        *columns,
        console=Console(file=real_stream(stream)),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
