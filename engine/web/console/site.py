"""The console's routes, its static files and its error page."""

from collections import deque

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from ..encoding import json_reply
from ..errors import message_of
from . import (
    access,
    actions,
    admin,
    backfill_actions,
    dag_pages,
    editing,
    home,
    inbox,
    live,
    login,
    report,
    run_pages,
    version_pages,
)
from .view import STATIC, View

router = APIRouter()
_FILES = {file.name: file for file in STATIC.iterdir()}


def install(app: FastAPI) -> None:
    """Add the console's routes to an app."""
    app.include_router(router, include_in_schema=False)
    for module in (
        home,
        report,
        dag_pages,
        version_pages,
        inbox,
        run_pages,
        actions,
        backfill_actions,
        editing,
        admin,
        access,
        login,
        live,
    ):
        app.include_router(module.router, include_in_schema=False)
    app.state.sign_on_troubles = deque[str](maxlen=16)
    app.state.pace = live.Pace()
    app.add_middleware(live.Timed, app.state.pace)


def error_reply(request: Request, error: HTTPException) -> Response:
    """Answer a request that failed: with JSON for the page's script, the login page, or the error page."""
    view = View(request)
    message = message_of(error)
    if request.method != "GET" or "x-fragment" in request.headers:
        return json_reply({"detail": message}, error.status_code, error.headers)
    if error.status_code == 401 and request.app.state.has_login:
        wanted = view.to.here().removeprefix(view.to.prefix)
        return RedirectResponse(view.to("/login", next=None if wanted == "/" else wanted), 303)
    if message == "Not Found":
        message = "There is no page at this address."
    return view.page("error", error.status_code, status=error.status_code, message=message)


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers={"Cache-Control": "max-age=31536000, immutable"})
