"""The console's routes, its login and its error page."""

import re
from typing import Annotated

import fastapi
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from ...service.accounts import User
from ..encoding import json_reply
from ..faults import sentence
from ..gate import check_password, cookie_name
from . import actions, admin, dag_pages, home, live, run_pages
from .view import STATIC, Still, View

router = APIRouter()
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")
_FILES = {file.name: file for file in STATIC.iterdir()}


def install(app: FastAPI) -> None:
    for part in (router, *(each.router for each in (home, dag_pages, run_pages, actions, admin, live))):
        app.include_router(part, include_in_schema=False)
    app.state.pace = pace = live.Pace()
    app.add_middleware(live.Timed, pace)


def refusal(request: Request, fault: HTTPException) -> Response:
    view, message = View(request), sentence(fault)
    if request.method != "GET" or "x-fragment" in request.headers:
        return json_reply({"detail": message}, fault.status_code, fault.headers)
    if fault.status_code == 401 and request.app.state.has_login:
        wanted = view.to.here().removeprefix(view.to.prefix)
        return RedirectResponse(view.to("/login", next=None if wanted == "/" else wanted), 303)
    if message == "Not Found":
        message = "There is no page at this address."
    return view.page("error", fault.status_code, status=fault.status_code, message=message)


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
    if not code:
        return view.page("login", wanted=wanted, problem=None, username="")
    if isinstance(user := await view.engine.redeem_link(code), User):
        return await _log_in(view, user, wanted)
    problem = "This link has been used, or has expired. Log in, or print another with `tideloop users link`."
    return view.page("login", 401, wanted=wanted, problem=problem, username="")


@router.post("/login")
async def log_in(view: Still) -> Response:
    _require_own_login(view)
    form = await view.fields()
    name, wanted = form.get("username", "").strip(), form.get("next", "")
    try:
        user = await check_password(view.who, name, form.get("password", ""))
    except HTTPException as fault:
        return view.page("login", fault.status_code, wanted=wanted, problem=fault.detail, username=name)
    return await _log_in(view, user, wanted)


@router.post("/logout")
async def log_out(view: Still) -> Response:
    _require_own_login(view)
    if session := view.request.cookies.get(name := cookie_name(view.engine)):
        await view.engine.close_session(session)
    response = RedirectResponse(view.to("/login"), 303)
    response.delete_cookie(name, view.to.prefix or "/")
    return response


async def _log_in(view: View, user: User, wanted: str) -> Response:
    settings = view.engine.settings
    response = RedirectResponse(view.to(wanted if _OWN_PATH.fullmatch(wanted) else "/"), 303)
    response.set_cookie(
        cookie_name(view.engine),
        await view.engine.open_session(user.name, view.who.via, view.who.address),
        max_age=round(settings.token_lifetime),
        path=view.to.prefix or "/",
        secure=view.request.url.scheme == "https"
        or view.request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="lax",  # a link in an alert must open logged in
    )
    return response


def _require_own_login(view: View) -> None:
    if not view.request.app.state.has_login:
        raise HTTPException(404, "The service that this console is part of has its own login.")
