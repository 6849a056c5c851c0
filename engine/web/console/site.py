"""The console's routes, its login and its error page."""

import re
from typing import Annotated

import fastapi
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from ...model.accounts import User
from ..encoding import json_reply
from ..errors import message_of
from ..gate import check_password, cookie_name
from . import (
    actions,
    admin,
    backfill_actions,
    dag_pages,
    editing,
    home,
    live,
    report,
    run_pages,
    version_pages,
)
from .view import STATIC, Still, View

router = APIRouter()
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")
_FILES = {file.name: file for file in STATIC.iterdir()}


def install(app: FastAPI) -> None:
    """Add the console's routes to an app."""
    app.include_router(router, include_in_schema=False)
    for module in (
        home,
        report,
        dag_pages,
        version_pages,
        run_pages,
        actions,
        backfill_actions,
        editing,
        admin,
        live,
    ):
        app.include_router(module.router, include_in_schema=False)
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


@router.get("/login")
async def login_page(
    view: Still, code: str = "", wanted: Annotated[str, fastapi.Query(alias="next")] = ""
) -> Response:
    _require_own_login(view)
    if not code or view.who.is_head:
        return view.page("login", wanted=wanted, problem=None, username="")
    user = await view.services.accounts.redeem_link(code)
    if isinstance(user, User):
        return await _log_in(view, user, wanted)
    problem = "This link has been used, or has expired. Log in, or print another with `tideloop users link`."
    return view.page("login", 401, wanted=wanted, problem=problem, username="")


@router.post("/login")
async def log_in(view: Still) -> Response:
    _require_own_login(view)
    form = await view.fields()
    name = form.get("username", "").strip()
    wanted = form.get("next", "")
    try:
        user = await check_password(view.who, name, form.get("password", ""))
    except HTTPException as error:
        return view.page("login", error.status_code, wanted=wanted, problem=error.detail, username=name)
    return await _log_in(view, user, wanted)


@router.post("/logout")
async def log_out(view: Still) -> Response:
    _require_own_login(view)
    name = cookie_name(view.services)
    if session := view.request.cookies.get(name):
        await view.services.accounts.close_session(session)
    response = RedirectResponse(view.to("/login"), 303)
    response.delete_cookie(name, view.to.prefix or "/")
    return response


async def _log_in(view: View, user: User, wanted: str) -> Response:
    """Set the login cookie, and go on to the page that was wanted if it is one of ours."""
    settings = view.services.settings
    origin = view.request.headers.get("origin", "")
    is_https = view.request.url.scheme == "https" or origin.startswith("https:")
    response = RedirectResponse(view.to(wanted if _OWN_PATH.fullmatch(wanted) else "/"), 303)
    response.set_cookie(
        cookie_name(view.services),
        await view.services.accounts.open_session(user.name, view.who.via, view.who.address),
        max_age=round(settings.token_lifetime),
        path=view.to.prefix or "/",
        secure=is_https,
        httponly=True,
        samesite="lax",  # a link in an alert must open logged in
    )
    return response


def _require_own_login(view: View) -> None:
    if not view.request.app.state.has_login:
        raise HTTPException(404, "The service that this console is part of has its own login.")
