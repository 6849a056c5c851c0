"""Who is asking, and the engine that they ask. Whatever they change goes into the audit log."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, ParamSpec, TypeVar

from fastapi import Depends, Request

from ..service.accounts import Role, User
from ..service.audit import account_of
from ..service.commands import COMMANDS, named_arguments
from ..service.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")
KEY = "tideloop.caller"
NOBODY = User("")


@dataclass
class Caller:
    engine: Engine
    via: str
    address: str
    user: User = NOBODY

    @property
    def is_admin(self) -> bool:
        return self.user.role == Role.ADMIN

    async def do(self, command: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        name, result = command.__name__, await command(*args, **kwargs)
        if account := account_of(name, named_arguments(COMMANDS[name], args, kwargs), result):
            await self.engine.record(self.user.name, self.via, *account)
        return result


def caller_of(request: Request) -> Caller:
    return request.scope[KEY]


async def _caller(request: Request) -> Caller:  # FastAPI would give a plain function a thread
    return caller_of(request)


Who = Annotated[Caller, Depends(_caller)]
