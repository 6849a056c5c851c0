"""Letting a command find a Variable or a connection where a task would."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ..authoring.host import HOST, Host
from ..authoring.secret_backends import VARIABLE
from ..model.settings import load_settings
from .leader import leader


class _ReadingHost(Host):
    """It turns to the home only for what no backend and no environment variable has."""

    def __init__(self) -> None:
        self.settings = load_settings()

    def ask(self, request: str, *arguments: Any) -> Any:
        if request != "secret":
            return super().ask(request, *arguments)
        kind, key = arguments
        with leader() as client:
            if kind != VARIABLE:
                return client.call("connections").get(key)
            value = client.call("variable", key=key)
        return None if value is None else {"value": value}


@contextmanager
def searching_home() -> Generator[None]:
    token = HOST.set(_ReadingHost())
    try:
        yield
    finally:
        HOST.reset(token)
