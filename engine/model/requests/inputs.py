"""Requests of a task that waits for something from outside."""

from ..inputs import InputRow, Question
from ..states import InputKind
from .base import Request, Write


class AskQuestion(Write):
    """Put a question where people can answer it. The task goes on to raise `TaskAwaitingInput`."""

    question: Question


class TakeInput(Request[InputRow | None]):
    """What has come for the caller's task. With `is_over`, a question that has no answer gets its defaults."""

    kind: InputKind
    is_over: bool = False
