"""Requests about Variables, connections and the masking of secrets. A file may make them while it loads."""

from typing import Any

from ..masking import Masker
from .base import Request, RequestHandler, Write, handles

Entry = dict[str, Any]
"""The fields of a stored Variable or connection."""


class GetSecret(Request[Entry | None]):
    kind: str
    key: str


class ListSecrets(Request[list[str]]):
    """The keys of the stored secrets of one kind."""

    kind: str


class PutSecret(Write):
    kind: str
    key: str
    entry: Entry | None
    """None deletes the secret."""


class Mask(Request[None]):
    """Show these texts as *** in logs and errors from now on."""

    secrets: list[str]


class Redact(Request[str]):
    """The text with every known secret masked."""

    text: str


class MaskingHandler(RequestHandler):
    """Answers the requests about masking, in the engine and wherever a task runs without one."""

    masker: Masker

    @handles(Mask)
    def _mask(self, request: Mask) -> None:
        self.masker.add(request.secrets, self)

    @handles(Redact)
    def _redact(self, request: Redact) -> str:
        return self.masker.mask(request.text)
