"""Enforcing `permissions`: on the route that a request has reached, and on each command that its handler calls."""

import inspect
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, cast

from fastapi import Request

from ..model.access import Right, Rights
from ..model.accounts import User
from ..service.commands import Service
from ..service.services import Services
from .caller import caller_of
from .permissions import COMMANDS, OPEN_PATHS, ROUTES
from .rules import Call, refusal

_RULES = {command: rule for rule, commands in COMMANDS.items() for command in commands}
_signature = cache(inspect.signature)


def is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith("/static/")


@cache
def rights_for(method: str, path: str) -> list[Right]:
    """List the rights that open a route. Any one of them is enough."""

    def fits(listed: list[str]) -> bool:
        pairs = zip(listed[::2], listed[1::2], strict=True)
        return any(verb in (method, "*") and fnmatchcase(path, pattern) for verb, pattern in pairs)

    return [right for right, routes in ROUTES.items() if fits(routes.split())] or [Right.ADMINISTER]


async def check_route(request: Request) -> None:
    """Refuse a request whose user has none of its route's rights. Every route of the app depends on this."""
    path = request.scope["route"].path
    if is_open(path):
        return
    who = caller_of(request)
    wanted = rights_for(request.method, path)
    dag_id = request.path_params.get("dag_id") or request.query_params.get("dag_id")
    if dag_id in (None, "~"):
        is_allowed = Right.READ in wanted or any(map(who.rights.allow_somewhere, wanted))
        dag_id = None
    else:
        is_allowed = any(who.rights.allow(right, dag_id) for right in wanted)
    if not is_allowed:
        raise refusal(who.user, wanted[0], dag_id)


def guarded(services: Services, user: User, rights: Rights) -> Services:
    """Return the services as a user may call them."""
    if rights.allow(Right.ADMINISTER):
        return services

    def judged(method: Callable[..., Any], bound: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        def call(*args: object, **kwargs: object) -> Awaitable[Any]:
            if method not in _RULES:
                raise refusal(user, Right.ADMINISTER)
            names = list(_signature(method).parameters)[1:]
            arguments = dict(zip(names, args, strict=False)) | kwargs
            return _RULES[method](Call(user, rights, services, bound, arguments))

        return call

    return cast("Services", _Guarded(services, judged))


class _Guarded:
    """Stands for the services, or for one of them, and has each of their methods judged."""

    def __init__(self, target: object, judged: Callable[[Any, Any], object]) -> None:
        self._target = target
        self._judged = judged

    def __getattr__(self, name: str) -> object:
        found = getattr(self._target, name)
        if isinstance(found, Service):
            return _Guarded(found, self._judged)
        return self._judged(found.__func__, found) if inspect.ismethod(found) else found
