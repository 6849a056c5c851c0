"""The files of `import` and `export`, in Airflow's formats."""

import os
import sys
from typing import Any

import click

from ..model.errors import AirflowBadRequest, counted
from ..model.named_values import parse_named_values, read_named_values
from .output import tell


def read_file(name: str) -> dict[str, Any]:
    """Names and their values, from a file or from stdin."""
    return parse_named_values(name, sys.stdin.buffer.read()) if name == "-" else read_named_values(name)


def write_file(name: str, text: str, count: int, noun: str, output: str) -> None:
    if name == "-":
        click.echo(text)
        return
    try:
        with open(
            name, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            print(text, file=file)
    except OSError as error:
        raise AirflowBadRequest(f"Cannot write {name}: {error.strerror}.") from None
    tell(f"Exported {counted(count, noun)} to {name}.", {"file": name, "count": count}, output)
