"""What the forms share: errors that belong to a field, and the changes that a browser makes to text."""

import re
from collections.abc import Mapping

from fastapi import Response

from ..encoding import json_reply

_LINE_BREAK = re.compile(r"\r\n?|\n")


def refusal(errors: Mapping[str, str]) -> Response:
    """Answer a form with an error for each of these fields, by the name of its control."""
    return json_reply({"detail": " ".join(errors.values()), "fields": errors}, 400)


def as_sent(text: str) -> str:
    """Return what a browser sends back for a control that was given this text, and was not touched."""
    sendable = text.encode(errors="backslashreplace").decode().replace("\0", "\ufffd")
    return _LINE_BREAK.sub("\n", sendable)


def edited(shown: str, sent: str) -> str:
    """Apply what was typed in a control to the text that it showed. Untouched lines keep their own endings."""
    old = _lines(shown)
    before = [as_sent(line) for line in old]
    after = _lines(as_sent(sent))
    head = _alike(before, after)
    tail = _alike(before[head:][::-1], after[head:][::-1])
    ending = "\r\n" if 2 * shown.count("\r\n") > shown.count("\n") else "\n"
    typed = "".join(after[head : len(after) - tail]).replace("\n", ending)
    return "".join([*old[:head], typed, *old[len(old) - tail :]])


def _alike(first: list[str], second: list[str]) -> int:
    """Count the lines with which both start."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((number for number, (one, other) in pairs if one != other), min(len(first), len(second)))


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
