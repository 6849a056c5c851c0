"""Files of names and values, in JSON, YAML or .env, as Variables and connections are kept in."""

import json
import re
from pathlib import Path
from typing import Any, cast

from .errors import AirflowBadRequest
from .files import ENCODING
from .masking import parse_container

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9]|\.0)?")
_CONSTANTS = {name: float(name) for name in ("NaN", "Infinity", "-Infinity")}
"""One object for each, since a NaN that stands twice is the same only if it is identical."""
_YAML_WORDS = {"true": "true", "false": "false", "null": "null", "~": "null", "": "null"}


class Unquoted(str):
    """A number, a boolean or a null, as it was written. Read as one, `012345` or `1.10` would become another."""

    as_json: str
    """How it is written inside a JSON object or array."""

    @classmethod
    def of(cls, text: str, as_json: str | None = None) -> "Unquoted":
        unquoted = cls(text)
        unquoted.as_json = as_json or text
        return unquoted


def text_of(value: Any, indent: int | None = None) -> str | None:
    """Give a value that was read `as_written` as its text, or as JSON if it has parts. A null gives None."""
    if value is None or (isinstance(value, Unquoted) and value.as_json == "null"):
        return None
    return str(value) if isinstance(value, str) else _as_json(value, indent, "\n")


def _as_json(value: Any, indent: int | None, margin: str) -> str:
    """Write JSON as `json.dumps` does, but with each number as it was written."""
    if not (value and isinstance(value, dict | list)):
        return value.as_json if isinstance(value, Unquoted) else json.dumps(value, default=str)
    inner = margin + " " * (indent or 0)
    if isinstance(value, dict):
        members = cast("dict[str, Any]", value).items()
        parts = [f"{json.dumps(str(key))}: {_as_json(item, indent, inner)}" for key, item in members]
    else:
        parts = [_as_json(item, indent, inner) for item in cast("list[Any]", value)]
    body = ", ".join(parts) if indent is None else inner + f",{inner}".join(parts) + margin
    return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"


def read_named_values(path: str, verbatim: bool = False, as_written: bool = False) -> dict[str, Any]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise AirflowBadRequest(f"Cannot read {path}: {error.strerror}.") from None
    return parse_named_values(path, data, verbatim, as_written)


def parse_named_values(
    name: str, data: bytes, verbatim: bool = False, as_written: bool = False
) -> dict[str, Any]:
    """The file's name says its format; JSON by default.

    With `verbatim`, a .env value keeps its quotes and `#`. With `as_written`, a number is an `Unquoted`.
    """
    kind = name.rpartition(".")[2].lower()
    try:
        if kind == "env":
            content: Any = _read_env(data.decode(ENCODING), verbatim)
        elif kind in ("yaml", "yml"):
            content = _read_yaml(name, data, as_written)
        else:
            number = Unquoted.of if as_written else None
            content = json.loads(
                data,
                object_pairs_hook=_without_repeats,
                parse_int=number,
                parse_float=number,
                parse_constant=Unquoted.of if as_written else _CONSTANTS.get,
            )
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


def _read_yaml(name: str, data: bytes, as_written: bool) -> Any:
    import yaml

    try:
        content: Any = yaml.load(data, _text_loader() if as_written else yaml.SafeLoader) or {}
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a secret
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise AirflowBadRequest(
            f"{name}{where} is not valid YAML in UTF-8: {getattr(error, 'problem', '')}."
        ) from None
    as_json = json.dumps(content, default=str)  # It makes keys and dates text, and refuses a loop of anchors.
    return content if as_written else json.loads(as_json)


def _text_loader() -> Any:
    """Make a YAML loader that takes no text for something else, and refuses a name that stands twice."""
    import yaml

    def unquoted(_: Any, node: Any) -> Unquoted:
        text: str = node.value
        word = _YAML_WORDS.get(text.lower())
        return Unquoted.of(text, word or (text if _JSON_NUMBER.fullmatch(text) else json.dumps(text)))

    def mapping(loader: Any, node: Any) -> dict[str, Any]:
        own = [(key.value, item) for key, item in node.value if isinstance(key, yaml.ScalarNode)]
        _without_repeats([(key, loader.construct_object(item, True)) for key, item in own if key != "<<"])
        return {str(key): item for key, item in loader.construct_mapping(node, True).items()}

    class TextLoader(yaml.SafeLoader):
        pass

    for tag in ("int", "float", "bool", "null", "timestamp", "value"):
        TextLoader.add_constructor(f"tag:yaml.org,2002:{tag}", unquoted)
    TextLoader.add_constructor("tag:yaml.org,2002:map", mapping)
    return TextLoader


def _read_env(text: str, verbatim: bool) -> dict[str, Any]:
    pairs: list[tuple[str, str]] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        key, equals, value = (part.strip() for part in line.strip().removeprefix("export ").partition("="))
        if not (key and equals) or "\0" in line:
            raise ValueError(f"line {number} is not NAME=value in UTF-8")
        pairs.append((key, value if verbatim else _without_quotes(value)))
    return _without_repeats(pairs)


def _without_quotes(value: str) -> str:
    if parse_container(value) is not None:  # A `#` in JSON starts no comment.
        return value
    quoted = re.fullmatch(r"""(['"])(.*?)\1(\s+#.*)?""", value)
    return quoted[2] if quoted else re.sub(r"\s+#.*", "", value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        first = found.setdefault(key, value)
        if first is not value and first != value:
            raise ValueError(f"{key!r} stands twice, with different values. Keep one")
    return found
