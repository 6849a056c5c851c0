"""Writing JSON replies and reading forms."""

import json
from collections.abc import Mapping
from urllib.parse import parse_qsl

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.datastructures import ImmutableMultiDict

_MOST_FIELDS = 2000


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate, which only an escape can carry
        return json.dumps(msgspec.to_builtins(value)).encode()


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


async def read_form(request: Request) -> ImmutableMultiDict[str, str]:
    text = (await request.body()).decode()
    try:
        return ImmutableMultiDict(parse_qsl(text, keep_blank_values=True, max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise HTTPException(400, f"A form can have up to {_MOST_FIELDS:,} fields.") from None
