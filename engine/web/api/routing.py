"""Routes whose replies are msgspec structs, and the OpenAPI document that describes them."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property, wraps
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_type_hints

import msgspec
from fastapi import FastAPI, Path, Query, Response
from fastapi.openapi.utils import get_openapi
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...model.errors import AirflowBadRequest
from ..encoding import json_reply
from .listing import Listing

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
PREFIX = "/api/v2"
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


def _refuse(value: Any) -> Any:
    if value:
        raise ValueError("Tideloop does not support this field. Leave it out")
    return value


def _in_range(moment: datetime) -> datetime:
    if not 1000 < moment.year < 9000:
        raise ValueError("The year is out of range")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_range)]
Unsupported = Annotated[
    Any, AfterValidator(_refuse), Field(description="Refused, unless it is null or false.")
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def chosen(self, mask: Sequence[str] | None) -> dict[str, Any]:
        """The fields that were sent, or those among them that an `update_mask` names."""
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
    def __init__(self, tag: str) -> None:
        self.tag, self.all = tag, list[Route]()

    def __call__(self, method: str, path: str, status: int = 200, prefix: str = PREFIX) -> Callable[[F], F]:
        def add(handler: F) -> F:
            self.all.append(Route(method, prefix + path, status, handler))
            return handler

        return add


class Api:
    def __init__(self, groups: list[Routes]) -> None:
        self._groups = groups

    def install(self, app: FastAPI) -> None:
        self._app = app
        for group in self._groups:
            for route in group.all:
                app.add_api_route(
                    route.path,
                    _replying(route),
                    methods=[route.method],
                    status_code=route.status,
                    response_model=None,
                    tags=[group.tag],
                )

    @cached_property
    def document(self) -> dict[str, Any]:
        """FastAPI describes the paths and the bodies. The filters and the replies are added here."""
        document = get_openapi(title="Tideloop", version=version("tideloop"), routes=self._app.routes)
        routes = [route for group in self._groups for route in group.all]
        hints = [get_type_hints(route.handler, include_extras=True) for route in routes]
        replies = [
            [kind for kind in get_args(each["return"]) or [each["return"]] if kind is not Response]
            for each in hints
        ]
        kinds = list({kind: None for reply in replies for kind in reply})
        found, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
        schemas = dict(zip(kinds, found, strict=True))
        for route, hint, reply in zip(routes, hints, replies, strict=True):
            schema = (
                {"anyOf": [schemas[kind] for kind in reply]}
                if len(reply) > 1
                else schemas[reply[0]]
                if reply
                else {}
            )
            operation = document["paths"][route.path.replace(":path}", "}")][route.method.lower()]
            if route.status != 204:
                operation["responses"][str(route.status)]["content"] = {
                    "application/json": {"schema": schema}
                }
            for mark in (mark for each in hint.values() for mark in get_args(each)):
                if isinstance(listing := getattr(mark, "dependency", None), Listing):
                    operation.setdefault("parameters", []).extend(listing.parameters())
        document["components"]["schemas"] |= components
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}


def _replying(route: Route) -> Callable[..., Awaitable[Response]]:
    @wraps(route.handler)
    async def reply(**arguments: Any) -> Response:
        result = await route.handler(**arguments)
        if isinstance(result, Response):
            return result
        return Response(status_code=204) if route.status == 204 else json_reply(result, route.status)

    reply.__doc__ = inspect.getdoc(route.handler)
    return reply
