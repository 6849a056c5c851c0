"""Printing rows in Airflow's four formats."""

import json
import re
from typing import Any

import click

Row = dict[str, Any]
FOR_PROGRAMS = ("json", "yaml")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(rows: list[Row], form: str) -> None:
    if form == "json":
        click.echo(json.dumps(rows))
    elif form == "yaml":
        import yaml

        click.echo(yaml.safe_dump(rows, sort_keys=False, allow_unicode=True), nl=False)
    elif not rows:
        click.echo("No data found")
    else:
        click.echo(_table(rows, " | " if form == "table" else "  "))


def _table(rows: list[Row], gap: str) -> str:
    # A row takes as many lines as its tallest cell.
    cells = [
        [_cell(value).splitlines() or [""] for value in row]
        for row in (rows[0], *(row.values() for row in rows))
    ]
    widths = [max(len(text) for row in cells for text in row[column]) for column in range(len(rows[0]))]
    lines = [
        gap.join(
            (cell[n] if n < len(cell) else "").ljust(width) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
        for n in range(max(map(len, row)))
    ]
    if "|" in gap:
        lines.insert(1, "=+=".join("=" * width for width in widths))
    return "\n".join(lines)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))  # pyright: ignore[reportUnknownArgumentType]
    return as_text(
        ""
        if value is None
        else json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict)
        else str(value)
    )


def as_text(text: str) -> str:
    """Keep users' text from acting as terminal commands."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def iso(moment: str | None) -> str:
    """A time from the leader, as Airflow prints it."""
    return (moment or "").replace("Z", "+00:00")


def warn(message: str) -> None:
    click.echo(as_text(message), err=True)


def tell(sentence: str, row: Row, form: str) -> None:
    """A command's one result: a sentence for people, or a row for programs."""
    if form in FOR_PROGRAMS:
        show([row], form)
    else:
        click.echo(as_text(sentence))
