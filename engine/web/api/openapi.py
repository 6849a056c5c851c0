"""The API's OpenAPI document."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, get_args, get_type_hints

import msgspec
from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from .listing import Listing
from .routing import Route, Routes

Schema = dict[str, Any]


def describe_api(app: FastAPI, groups: list[Routes]) -> Schema:
    """Build the document. FastAPI describes the paths and the bodies, and this adds the filters and the replies."""
    document = get_openapi(title="Tideloop", version=version("tideloop"), routes=app.routes)
    routes = [route for group in groups for route in group.all]
    replies = {route: _reply_types(route) for route in routes}
    kinds = list(dict.fromkeys(kind for reply in replies.values() for kind in reply))
    found, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, found, strict=True))

    for route in routes:
        path = route.path.replace(":path}", "}")
        operation = document["paths"][path][route.method.lower()]
        if route.status != 204:
            schema = _any_of([schemas[kind] for kind in replies[route]])
            operation["responses"][str(route.status)]["content"] = {"application/json": {"schema": schema}}
        for listing in _listings(route):
            operation.setdefault("parameters", []).extend(listing.parameters())

    document["components"]["schemas"] |= components
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return document


def _reply_types(route: Route) -> list[type]:
    """List the types that a route can reply with, leaving out a response that it builds itself."""
    returned = get_type_hints(route.handler)["return"]
    kinds = get_args(returned) or [returned]
    return [kind for kind in kinds if kind is not Response]


def _listings(route: Route) -> Iterator[Listing]:
    """Find the listings that a route's parameters depend on."""
    for hint in get_type_hints(route.handler, include_extras=True).values():
        for annotation in get_args(hint):
            dependency = getattr(annotation, "dependency", None)
            if isinstance(dependency, Listing):
                yield dependency


def _any_of(schemas: list[Schema]) -> Schema:
    if len(schemas) > 1:
        return {"anyOf": schemas}
    return schemas[0] if schemas else {}
