"""Adding the routes of v1 at its first request, so that a daemon which is never asked does not pay for them."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...encoding import json_reply
from ...errors import message_of
from ..routing import V1


class _FirstRequest:
    """Stands for all the routes, until it has put them in its place."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self.route = Route(V1 + "/{_:path}", self, include_in_schema=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from . import config, dags, instances, runs, wording  # noqa: F401  # pyright: ignore[reportUnusedImport]

        router = self._app.router
        if self.route in router.routes:
            router.routes.remove(self.route)
            wording.routes.install(self._app, is_documented=False)
        await router({**scope, "path_params": {}}, receive, send)


def install(app: FastAPI) -> None:
    app.router.routes.append(_FirstRequest(app).route)


def error_reply(error: HTTPException) -> Response:
    """Word an error as Airflow 2 does, which has no status 422 and whose callers send a password."""
    status = HTTPStatus(400 if error.status_code == 422 else error.status_code)
    problem: dict[str, Any] = {"type": "about:blank", "title": status.phrase, "status": status.value}
    headers = dict(error.headers or {})
    if status is HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = 'Basic realm="Tideloop"'
    return json_reply(problem | {"detail": message_of(error)}, status, headers)
