"""Files of names and values, in JSON, YAML or .env, as Variables and connections are kept in."""

import json
import re
from pathlib import Path
from typing import Any, cast

from .errors import AirflowBadRequest
from .files import ENCODING


def read_named_values(path: str, verbatim: bool = False) -> dict[str, Any]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise AirflowBadRequest(f"Cannot read {path}: {error.strerror}.") from None
    return parse_named_values(path, data, verbatim)


def parse_named_values(name: str, data: bytes, verbatim: bool = False) -> dict[str, Any]:
    """The file's name says its format; JSON by default. With `verbatim`, a .env value keeps its quotes and `#`."""
    kind = name.rpartition(".")[2].lower()
    try:
        if kind == "env":
            content: Any = _read_env(data.decode(ENCODING), verbatim)
        elif kind in ("yaml", "yml"):
            content = _read_yaml(name, data)
        else:
            content = json.loads(data, object_pairs_hook=_without_repeats)
    except UnicodeError:
        raise AirflowBadRequest(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except AirflowBadRequest:
        raise
    except (ValueError, RecursionError) as error:
        raise AirflowBadRequest(f"Cannot read {name}: {error}.") from None
    if not isinstance(content, dict):
        raise AirflowBadRequest(
            f"{name} must hold one object, with a name for each entry, not a {type(content).__name__}."
        )
    return cast("dict[str, Any]", content)


def _read_yaml(name: str, data: bytes) -> Any:
    import yaml

    try:
        content: Any = yaml.safe_load(data) or {}
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a secret
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise AirflowBadRequest(
            f"{name}{where} is not valid YAML in UTF-8: {getattr(error, 'problem', '')}."
        ) from None
    return json.loads(json.dumps(content, default=str))  # so that keys and dates are text


def _read_env(text: str, verbatim: bool) -> dict[str, Any]:
    pairs: list[tuple[str, str]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        key, equals, value = (part.strip() for part in line.strip().removeprefix("export ").partition("="))
        if not (key and equals) or "\0" in line:
            raise ValueError(f"line {number} is not NAME=value in UTF-8")
        pairs.append((key, value if verbatim else _unquoted(value)))
    return _without_repeats(pairs)


def _unquoted(value: str) -> str:
    quoted = re.fullmatch(r"""(['"])(.*?)\1(\s+#.*)?""", value)
    return quoted[2] if quoted else re.sub(r"\s+#.*", "", value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} stands twice, with different values. Keep one")
    return found
