"""The files of `import` and `export`, in Airflow's formats."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any, cast

import click

from ..model.errors import AirflowBadRequest, counted
from .output import tell


def read_file(name: str) -> dict[str, Any]:
    """Names and their values, from JSON, YAML or .env as the file's name says; JSON by default."""
    import yaml

    kind = name.rpartition(".")[2].lower()
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        if kind == "env":
            content: Any = _read_env(data.decode("utf-8-sig"))
        elif kind in ("yaml", "yml"):
            content = json.loads(
                json.dumps(yaml.safe_load(data) or {}, default=str)
            )  # so that keys and dates are text
        else:
            content = json.loads(data, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise AirflowBadRequest(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeError:
        raise AirflowBadRequest(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a secret
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise AirflowBadRequest(
            f"{name}{where} is not valid YAML in UTF-8: {getattr(error, 'problem', '')}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise AirflowBadRequest(f"Cannot import {name}: {error}.") from None
    if not isinstance(content, dict):
        raise AirflowBadRequest(
            f"{name} must hold one object, with a name for each entry, not a {type(content).__name__}."
        )
    return cast("dict[str, Any]", content)


def _read_env(text: str) -> dict[str, Any]:
    pairs: list[tuple[str, str]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        key, equals, value = (part.strip() for part in line.strip().removeprefix("export ").partition("="))
        if not (key and equals) or "\0" in line:
            raise ValueError(f"line {number} is not NAME=value in UTF-8")
        quoted = re.fullmatch(r"""(['"])(.*?)\1(\s+#.*)?""", value)
        pairs.append((key, quoted[2] if quoted else re.sub(r"\s+#.*", "", value)))
    return _without_repeats(pairs)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} stands twice, with different values. Keep one")
    return found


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
