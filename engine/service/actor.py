"""Who a command is carried out for. What it changes goes into the audit log under that name."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct


class Actor(Struct, frozen=True, array_like=True):
    name: str
    via: str
    """The front end that the call came through, such as "cli" or "task"."""


_ACTOR: ContextVar[Actor | None] = ContextVar("tideloop_actor", default=None)


def current_actor() -> Actor | None:
    return _ACTOR.get()


@contextmanager
def acting_as(actor: Actor | None) -> Generator[None]:
    """Audit the commands that are called in this block as the actor's. With None, they are not audited."""
    token = _ACTOR.set(actor)
    try:
        yield
    finally:
        _ACTOR.reset(token)
