"""Declaring the API's routes, and the types that their paths and bodies share.

Replies are msgspec structs and not FastAPI's response models. pydantic cannot write a lone surrogate or a deeply
nested value, and a conf or an XCom may hold either.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import wraps
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import FastAPI, Path, Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...model.errors import AirflowBadRequest
from ..encoding import json_reply

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
B = TypeVar("B", bound=BaseModel)
V1 = "/api/v1"
V2 = "/api/v2"
DAG = "/dags/{dag_id}"
RUN = DAG + "/dagRuns/{dag_run_id}"
TASK = RUN + "/taskInstances/{task_id}"
LARGEST = 2**31 - 1
Id = Annotated[int, Path(ge=0, le=2**53)]
Index = Annotated[int, Query(ge=-1, le=LARGEST)]
PathIndex = Annotated[int, Path(ge=-1, le=LARGEST)]
Note = Annotated[str | None, Field(max_length=1000)]
UpdateMask = Annotated[
    list[str] | None, Query(description="The fields of the body to apply; by default, all.")
]


def _refuse(value: object) -> object:
    if value:
        raise ValueError("Tideloop does not support this field. Leave it out")
    return value


def _in_range(moment: datetime) -> datetime:
    if not 1000 < moment.year < 9000:
        raise ValueError("The year is out of range")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_range)]
Before = Annotated[Moment | None, Query(description="Only the events that were queued before this time.")]
Unsupported = Annotated[
    Any, AfterValidator(_refuse), Field(description="Refused, unless it is null or false.")
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def as_body(self, kind: type[B], **more: object) -> B:
        """Make another route's body from the fields that were sent and that it has too."""
        sent = {name: getattr(self, name) for name in self.model_fields_set & kind.model_fields.keys()}
        return kind.model_validate(sent | more)

    def chosen(self, mask: Sequence[str] | None) -> dict[str, Any]:
        """Return the fields that were sent, or those among them that an `update_mask` names."""
        fields = self.model_dump(by_alias=True)
        names = [name.strip() for entry in mask or () for name in entry.split(",")]
        for name in set(names) - fields.keys():
            raise AirflowBadRequest(
                f"update_mask names {name!r:.80}, which is not one of {', '.join(fields)}."
            )
        sent = self.model_dump(by_alias=True, exclude_unset=True)
        return {name: value for name, value in sent.items() if not names or name in names}


class Route(NamedTuple):
    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]


class Routes:
    """A group of routes under one tag of the documentation. Calling it gives the decorator that adds a route."""

    def __init__(self, tag: str, prefix: str = V2) -> None:
        self.tag = tag
        self._prefix = prefix
        self.all: list[Route] = []

    def __call__(
        self, method: str, path: str, status: int = 200, prefix: str | None = None
    ) -> Callable[[F], F]:
        def add(handler: F) -> F:
            self.all.append(
                Route(method, (self._prefix if prefix is None else prefix) + path, status, handler)
            )
            return handler

        return add

    def install(self, app: FastAPI, is_documented: bool = True) -> None:
        for route in self.all:
            app.add_api_route(
                route.path,
                _replying(route),
                methods=[route.method],
                status_code=route.status,
                response_model=None,
                tags=[self.tag],
                include_in_schema=is_documented,
            )


def _replying(route: Route) -> Callable[..., Awaitable[Response]]:
    """Wrap a route's handler so that the struct which it returns is sent as JSON."""

    @wraps(route.handler)
    async def reply(**arguments: Any) -> Response:
        result = await route.handler(**arguments)
        if isinstance(result, Response):
            return result
        if route.status == 204:
            return Response(status_code=204)
        return json_reply(result, route.status)

    reply.__doc__ = inspect.getdoc(route.handler)
    return reply
