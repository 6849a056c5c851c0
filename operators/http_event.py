"""A response as the event that a deferrable HttpOperator's `execute_complete` gets."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from io import BytesIO
from typing import Any

import requests

from ..engine.authoring.triggers import BaseTrigger, TriggerEvent
from ..engine.model.errors import AirflowException
from .http_errors import HttpErrorException

Event = dict[str, Any]
_PLAIN_FIELDS = ("status_code", "url", "reason", "encoding")


class KnownEvent(BaseTrigger):
    """Fires at once with an event that is already there."""

    def __init__(self, event: Event) -> None:
        super().__init__()
        self.event = event

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.KnownEvent", {"event": self.event}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(self.event)


def event_of(send: Callable[[], requests.Response]) -> Event:
    """Send a request, and describe its response or its failure."""
    try:
        return {"status": "success", "response": _as_data(send())}
    except HttpErrorException as error:
        return {"status": "error", "message": str(error), **vars(error)}
    except requests.RequestException as error:
        return {"status": "error", "message": str(error)}


def response_in(event: Event) -> requests.Response:
    """Give the event's response, or raise its failure."""
    if event["status"] == "success":
        return _as_response(event["response"])
    message = f"Unexpected error in the operation: {event['message']}"
    status = event.get("http_status_code")
    if status is None:
        raise AirflowException(message)
    raise HttpErrorException(message, http_status_code=status, retry_after=event.get("retry_after"))


def _as_data(response: requests.Response) -> dict[str, Any]:
    return {
        **{name: getattr(response, name) for name in _PLAIN_FIELDS},
        "headers": dict(response.headers),
        "content": b64encode(response.content).decode(),
        "cookies": response.cookies.get_dict(),
        "history": [_as_data(earlier) for earlier in response.history],
    }


def _as_response(data: Mapping[str, Any]) -> requests.Response:
    response = requests.Response()
    for name in _PLAIN_FIELDS:
        setattr(response, name, data.get(name))
    response.headers.update(data["headers"])
    response.raw = BytesIO(b64decode(data["content"]))
    response.content  # noqa: B018  (once it is read, the body can be used many times)
    response.cookies.update(data.get("cookies", {}))
    response.history = [_as_response(earlier) for earlier in data.get("history", ())]
    return response
