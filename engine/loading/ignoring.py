"""`.airflowignore`, in both of its syntaxes. Paths here are relative to the DAG folder."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

Syntax = Literal["regexp", "glob"]


class Rule(NamedTuple):
    matches: Callable[[str, bool], object]
    """Takes a path, and whether that is a folder."""
    ignores: bool = True


def is_ignored(rules: list[Rule], path: str, is_folder: bool) -> bool:
    """Whether a path is ignored. The last rule that matches decides."""
    return next((rule.ignores for rule in reversed(rules) if rule.matches(path, is_folder)), False)


def read_rules(text: str, prefix: str, syntax: Syntax, is_guess: bool) -> list[Rule]:
    """`prefix` leads to the file's own folder. Airflow passes over a line that makes no sense, and so does this.

    But where nobody has said that the syntax is regexp, a line that cannot be one is tried as a glob.
    """
    rules: list[Rule | None] = []
    for line in filter(None, (line.partition("#")[0].strip() for line in text.splitlines())):
        rule = _regexp(line) if syntax == "regexp" else None
        rules.append(_glob(line, prefix) if rule is None and (syntax == "glob" or is_guess) else rule)
    return list(filter(None, rules))


def _regexp(line: str) -> Rule | None:
    """Read a rule that is a regular expression.

    It is searched for in the whole path, however deep its own file lies.
    """
    try:
        pattern = re.compile(line)
    except (re.error, OverflowError, RecursionError):
        return None

    def matches(path: str, _is_folder: bool) -> object:
        return pattern.search(path)

    return Rule(matches)


def _glob(line: str, prefix: str) -> Rule | None:
    from pathspec import GitIgnoreSpec

    try:
        [pattern] = GitIgnoreSpec.from_lines([line]).patterns
    except (ValueError, re.error):
        return None
    is_anchored = "/" in line.rstrip("/")

    def matches(path: str, is_folder: bool) -> object:
        if line.endswith("/") and not is_folder:
            return False
        name = path.removeprefix(prefix) if is_anchored else path.rpartition("/")[2]
        return pattern.match_file(name + "/" * is_folder)

    return None if pattern.include is None or line == "/" else Rule(matches, pattern.include)
