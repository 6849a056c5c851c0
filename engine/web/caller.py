"""Who is making a request, and the services that answer it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, ParamSpec, TypeVar

from fastapi import Depends, Request

from ..model.access import Rights
from ..model.accounts import User
from ..service.actor import Actor, acting_as
from ..service.services import Services

P = ParamSpec("P")
T = TypeVar("T")
KEY = "tideloop.caller"
NOBODY = User("")
NO_RIGHTS = Rights()


@dataclass
class Caller:
    services: Services
    """Once the user is known, these refuse or narrow each call as `permissions` says."""
    via: str
    """The front end, as the audit log names it: api or console."""
    address: str
    is_head: bool
    """It asks only for the headers, as a mail scanner or a link preview does."""
    user: User = NOBODY
    rights: Rights = NO_RIGHTS
    has_api_token: bool = False

    async def do(self, command: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a command in this user's name, so that what it changes goes into the audit log."""
        with acting_as(Actor(self.user.name, self.via)):
            return await command(*args, **kwargs)


def caller_of(request: Request) -> Caller:
    return request.scope[KEY]


async def _caller(request: Request) -> Caller:  # FastAPI would run a plain function on a thread.
    return caller_of(request)


Who = Annotated[Caller, Depends(_caller)]
