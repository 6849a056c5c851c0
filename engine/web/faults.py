"""Errors as status codes and sentences."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from ..model import errors

EXPECTED = (
    AnyHTTPException,
    RequestValidationError,
    errors.TideloopError,
    UnicodeError,
    OverflowError,
    ClientDisconnect,
)
_STATUS = (
    (errors.AlreadyExists, 409),
    (errors.AirflowNotFoundException | errors.VariableNotFound, 404),
    (errors.EngineStopped | errors.HomeError, 503),
)


def explain(error: Exception) -> HTTPException:
    """The detail is a sentence, or for 422 a list of faults, as from Airflow."""
    match error:
        case AnyHTTPException():
            return HTTPException(error.status_code, error.detail, dict(error.headers or {}))
        case RequestValidationError():
            # The input is left out, since it may be a password.
            return HTTPException(
                422, [{key: each[key] for key in ("type", "loc", "msg")} for each in error.errors()[:20]]
            )
        case UnicodeError():
            return HTTPException(400, "The request has text that is not valid Unicode. Send it as UTF-8.")
        case OverflowError():
            return HTTPException(400, f"A number or a date in the request is out of range: {error}.")
        case _:
            return HTTPException(
                next((code for kind, code in _STATUS if isinstance(error, kind)), 400), str(error)
            )


def sentence(fault: HTTPException) -> str:
    detail: Any = fault.detail
    return (
        detail
        if isinstance(detail, str)
        else " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in detail)
    )


def invalid(place: str, name: str, message: str) -> RequestValidationError:
    return RequestValidationError([{"type": "value_error", "loc": (place, name), "msg": message}])


async def until_stopped(stream: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """A stream's status has been sent, so when its engine stops or its run is deleted, it can only end."""
    with suppress(errors.TideloopError):
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk
