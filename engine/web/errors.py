"""Turning errors into HTTP status codes and messages."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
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
    (errors.AlreadyExists | errors.PlanChanged | errors.RunHasEnded, 409),
    (errors.NotAssigned, 403),
    (errors.ChangedMeanwhile, 412),
    (errors.AirflowNotFoundException | errors.VariableNotFound, 404),
    (errors.EngineStopped | errors.HomeError, 503),
)


def as_http_error(error: Exception) -> HTTPException:
    """Give an error its status code. The detail is a sentence, or for 422 a list of problems, as from Airflow."""
    match error:
        case AnyHTTPException():
            return HTTPException(error.status_code, error.detail, dict(error.headers or {}))
        case RequestValidationError():
            # The input is left out, since it may be a password.
            problems = [{key: each[key] for key in ("type", "loc", "msg")} for each in error.errors()[:20]]
            return HTTPException(422, problems)
        case UnicodeError():
            return HTTPException(400, "The request has text that is not valid Unicode. Send it as UTF-8.")
        case OverflowError():
            return HTTPException(400, f"A number or a date in the request is out of range: {error}.")
        case _:
            status = next((code for kind, code in _STATUS if isinstance(error, kind)), 400)
            return HTTPException(status, str(error))


def message_of(error: HTTPException) -> str:
    """Put an error's detail into sentences for a person."""
    detail: Any = error.detail
    if isinstance(detail, str):
        return detail
    return " ".join(f"{problem['loc'][-1]}: {problem['msg']}." for problem in detail)


def invalid(place: str, name: str, message: str) -> RequestValidationError:
    """Make the error for one bad field of the `place`, which is the query or the body."""
    return RequestValidationError([{"type": "value_error", "loc": (place, name), "msg": message}])


def invalid_at(error: ValidationError, *place: str) -> RequestValidationError:
    """Make the error for a part of the body that a route has validated itself."""
    return RequestValidationError([each | {"loc": (*place, *each["loc"])} for each in error.errors()])


@contextmanager
def if_it_exists(message: str) -> Generator[None]:
    """Reword the service's "exists already", since the way out differs from one front end to the next."""
    try:
        yield
    except errors.AlreadyExists:
        raise errors.AlreadyExists(message) from None


async def until_stopped(stream: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Pass a stream on, and end it quietly if its engine stops or its run is deleted.

    The status has been sent by then, so an error cannot be reported.
    """
    with suppress(errors.TideloopError):
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk
