"""The files of `import` and `export`, in Airflow's formats."""

import os
import sys
from typing import Any

import click

from ..model.errors import AirflowBadRequest, counted
from ..model.named_values import parse_named_values, read_named_values
from .output import tell


def read_file(name: str, as_written: bool = False) -> dict[str, Any]:
    """Read names and their values from a file, or from stdin if the name is `-`."""
    if name == "-":
        return parse_named_values(name, sys.stdin.buffer.read(), as_written=as_written)
    return read_named_values(name, as_written=as_written)


def write_file(name: str, text: str, count: int, noun: str, output: str) -> None:
    """Write an export to stdout, or else to a file, and say how many of `noun` it holds."""
    if name == "-":
        click.echo(text)
        return
    try:
        with open(name, "w", encoding="utf-8", opener=_open_private) as file:
            print(text, file=file)
    except OSError as error:
        raise AirflowBadRequest(f"Cannot write {name}: {error.strerror}.") from None
    tell(f"Exported {counted(count, noun)} to {name}.", {"file": name, "count": count}, output)


def _open_private(path: str, flags: int) -> int:
    """Create a file that only its owner can read, since an export holds secrets."""
    return os.open(path, flags, 0o600)
