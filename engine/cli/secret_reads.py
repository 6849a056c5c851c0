"""Letting a command find a Variable or a connection where a task would."""

from collections.abc import Generator
from contextlib import contextmanager

from ..authoring.host import HOST, Host
from ..authoring.secret_backends import VARIABLE
from ..model.requests.base import Answer, Request, RequestHandler, handles
from ..model.requests.secrets import Entry, GetSecret
from ..model.settings import Settings, load_settings
from ..service.client import remote
from .leader import leader


class _ReadingHost(Host, RequestHandler):
    """Reads Variables and connections from the home. It is asked only for what is found nowhere else."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def ask(self, request: Request[Answer]) -> Answer:
        return self.answer(request) if self.can_answer(request) else super().ask(request)

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> Entry | None:
        key = request.key
        with leader() as client:
            if request.kind != VARIABLE:
                return client.call(remote.config.connections()).get(key)
            value = client.call(remote.config.variable(key))
        return None if value is None else {"value": value}


@contextmanager
def searching_home(settings: Settings | None = None) -> Generator[None]:
    token = HOST.set(_ReadingHost(settings or load_settings()))
    try:
        yield
    finally:
        HOST.reset(token)
