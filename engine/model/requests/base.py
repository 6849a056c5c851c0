"""The kinds of request, the handlers that answer them, and their way between processes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from ..errors import AirflowException

Answer = TypeVar("Answer")
Method = Callable[[Any, Any], Answer | Awaitable[Answer]]
"""A handler's method. It takes the handler and the request."""

_BY_NAME: dict[str, type[Request[Any]]] = {}


class Request(Struct, Generic[Answer], array_like=True):
    """A request that the engine answers at once, so that even code on its loop can ask without awaiting."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _BY_NAME[cls.__name__] = cls


class SlowRequest(Request[Answer]):
    """A request whose answer takes time. Code on the engine's loop has to await it."""


class Write(Request[None]):
    """A change that is visible at once, and is answered when it is durable.

    Code on the engine's loop need not wait for that: the change is durable before its task's result is.
    """


class ServiceRequest(SlowRequest[Answer]):
    """A request that the services answer, by the same code that serves the CLI, the REST API and the console."""

    @property
    def is_change(self) -> bool:
        return False


class ServiceChange(ServiceRequest[Answer]):
    """A change by the services. It goes into the audit log, and an attempt that has been stopped cannot make it."""

    @property
    def is_change(self) -> bool:
        return True


def handles(kind: type[Request[Answer]]) -> Callable[[Method[Answer]], Method[Answer]]:
    """Register a method of a `RequestHandler` as the one that answers this type of request."""

    def register(method: Method[Answer]) -> Method[Answer]:
        vars(method).setdefault("request_types", []).append(kind)
        return method

    return register


class RequestHandler:
    """Answers each request with the method that `handles` its type. A subclass's method takes precedence."""

    _methods: ClassVar[dict[type, Method[Any]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._methods = {
            kind: member
            for base in reversed(cls.__mro__)
            for member in vars(base).values()
            for kind in getattr(member, "request_types", ())
        }

    @classmethod
    def can_answer(cls, request: Request[Any]) -> bool:
        return request.__class__ in cls._methods

    def answer(self, request: Request[Any]) -> Any:
        """Return the answer. In the engine, one that takes time comes as an `asyncio.Future`."""
        method = self._methods.get(request.__class__)
        if method is None:
            return self.answer_other(request)
        return method(self, request)

    def answer_other(self, request: Request[Any]) -> Any:
        """Deal with a request for which no method has registered."""
        raise AirflowException("This works only inside a running task, not while its file is being loaded.")


def pack_request(request: Request[Any]) -> tuple[str, Request[Any]]:
    """A request as it is sent to another process: its type's name, then its fields."""
    return request.__class__.__name__, request


def unpack_request(name: str, fields: Sequence[Any]) -> Request[Any]:
    """Rebuild a request from what `pack_request` gave, once that has been encoded and decoded.

    Only records and enums are converted. The other fields hold whatever user code passed, and are
    not validated, so that a task gets the same answer in its own process as in the engine's.
    """
    kind = _BY_NAME[name]
    arguments = list(fields)
    for position, field_type in _record_fields(kind):
        arguments[position] = msgspec.convert(arguments[position], field_type)
    return kind(*arguments)


def unpack_answer(request: Request[Answer], decoded: object) -> Answer:
    """Give an answer that has come from another process the type that its request promises."""
    return msgspec.convert(decoded, _answer_type(request.__class__))


@cache
def _record_fields(kind: type[Request[Any]]) -> list[tuple[int, type]]:
    fields = enumerate(msgspec.structs.fields(kind))
    return [(position, field.type) for position, field in fields if _is_record(field.type)]


def _is_record(annotation: Any) -> bool:
    if isinstance(annotation, UnionType):
        return all(part is NoneType or _is_record(part) for part in get_args(annotation))
    kind = get_origin(annotation) or annotation
    if hasattr(kind, "__dataclass_fields__"):
        return True
    return isinstance(kind, type) and issubclass(kind, Struct | Enum)


@cache
def _answer_type(kind: Any) -> Any:
    """The `X` of `Request[X]` in the class's definition."""
    return get_args(kind.__orig_bases__[0])[0]
