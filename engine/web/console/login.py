"""Logging in and out: with a password, a link or single sign-on."""

import logging
import re
import secrets
from collections import deque
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

import fastapi
from anyio import to_thread
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import RedirectResponse

from ...model.accounts import User
from ...model.engine_log import log_event
from ...model.errors import AirflowBadRequest
from ...model.single_sign_on import CALLBACK, START, Pending, SignOnError, SingleSignOn
from ..gate import OWN_LOGIN, check_password, cookie_name
from .view import Still, View

router = APIRouter(dependencies=[OWN_LOGIN])
Wanted = Annotated[str, fastapi.Query(alias="next")]
_OWN_PATH = re.compile(r"/(?![/\\])[!-\[\]-~]*")
_LONGEST_WANTED = 1000
_PENDING_LIFETIME = 900


@router.get("/login")
async def login_page(view: Still, code: str = "", wanted: Wanted = "") -> Response:
    if not code or view.who.is_head:
        return _page(view, wanted)
    user = await view.services.accounts.redeem_link(code)
    if isinstance(user, User):
        return await _log_in(view, user, wanted)
    problem = "This link has been used, or has expired. Log in, or print another with `tideloop users link`."
    return _page(view, wanted, 401, problem)


@router.post("/login")
async def log_in(view: Still) -> Response:
    form = await view.fields()
    name = form.get("username", "").strip()
    wanted = form.get("next", "")
    try:
        user = await check_password(view.who, name, form.get("password", ""))
    except HTTPException as error:
        return _page(view, wanted, error.status_code, error.detail, name)
    return await _log_in(view, user, wanted)


@router.post("/logout")
async def log_out(view: Still) -> Response:
    name = cookie_name(view.services)
    if session := view.request.cookies.get(name):
        await view.services.accounts.close_session(session)
    response = RedirectResponse(view.to("/login"), 303)
    response.delete_cookie(name, view.to.prefix or "/")
    return response


@router.get(START)
async def begin_sign_on(view: Still, wanted: Wanted = "") -> Response:
    """Send the browser to the provider. What must come back with it is kept in a cookie, so any worker can go on."""
    try:
        sso = await _single_sign_on(view)
        from .. import oidc

        address, pending = await oidc.begin(sso, wanted if len(wanted) <= _LONGEST_WANTED else "")
    except SignOnError as error:
        return _trouble(view, wanted, error)
    response = RedirectResponse(address, 303)
    _set_cookie(view, response, _pending_cookie(view), urlencode(pending._asdict()), _PENDING_LIFETIME)
    return response


@router.get(CALLBACK)
async def finish_sign_on(
    view: Still, state: str = "", code: str = "", error: str = "", error_description: str = ""
) -> Response:
    kept = dict(parse_qsl(view.request.cookies.get(_pending_cookie(view), "")))
    pending = Pending(*(kept.get(name, "") for name in Pending._fields))
    is_whole = pending.state and pending.nonce and pending.verifier
    if not (is_whole and secrets.compare_digest(pending.state.encode(), state.encode())):
        return _page(view, "", 400, "This sign-on has expired, or was begun elsewhere. Try again.")
    if error or not code:
        problem = f"The provider did not sign you on: {error_description or error or 'no reason':.300}"
        response = _page(view, pending.wanted, 401, problem)
    else:
        response = await _sign_on(view, pending, code)
    response.delete_cookie(_pending_cookie(view), view.to.prefix or "/")
    return response


async def _sign_on(view: View, pending: Pending, code: str) -> Response:
    try:
        sso = await _single_sign_on(view)
        from .. import oidc

        claims = await oidc.finish(sso, pending, code)
        view.request.app.state.sign_on_troubles.clear()
        user = await view.services.arrivals.admit(
            sso.subject(claims), sso.username(claims), sso.roles(claims), view.who.address
        )
    except SignOnError as error:
        return _trouble(view, pending.wanted, error)
    except AirflowBadRequest as error:
        return _page(view, pending.wanted, 403, str(error))
    return await _log_in(view, user, pending.wanted)


async def _single_sign_on(view: View) -> SingleSignOn:
    """Check that single sign-on can work, and import its libraries without holding up the loop."""
    settings = view.services.settings
    if not settings.oidc_issuer:
        raise HTTPException(404, "Single sign-on is not set up. See the setting oidc_issuer.")

    def load() -> object:
        from .. import oidc

        return oidc

    try:
        await to_thread.run_sync(load)
    except ImportError:
        raise SignOnError("Single sign-on needs its libraries: pip install 'tideloop[oidc]'.") from None
    return SingleSignOn.of(settings, view.services.accounts.client_secret)


def _trouble(view: View, wanted: str, error: SignOnError) -> Response:
    """Show why single sign-on does not work. The log hears of each reason once, until it has worked again."""
    told: deque[str] = view.request.app.state.sign_on_troubles
    if str(error) not in told:
        told.append(str(error))
        log_event(logging.WARNING, "sign_on_failed", detail=str(error))
    return _page(view, wanted, 502, str(error))


def _page(view: View, wanted: str, status: int = 200, problem: str | None = None, name: str = "") -> Response:
    settings = view.services.settings
    # The sign-on must begin at the address at which it will end, or the browser would not bring its cookie back.
    sign_on = settings.oidc_issuer and f"{settings.base_url.rstrip('/')}{START}?{urlencode({'next': wanted})}"
    return view.page("login", status, wanted=wanted, problem=problem, username=name, sign_on=sign_on)


async def _log_in(view: View, user: User, wanted: str) -> Response:
    """Set the login cookie, and go on to the page that was wanted if it is one of ours."""
    response = RedirectResponse(view.to(wanted if _OWN_PATH.fullmatch(wanted) else "/"), 303)
    session = await view.services.accounts.open_session(user.name, view.who.via, view.who.address)
    _set_cookie(view, response, cookie_name(view.services), session, view.services.settings.token_lifetime)
    return response


def _set_cookie(view: View, response: Response, name: str, value: str, seconds: float) -> None:
    request = view.request
    base_url = view.services.settings.base_url.lower()
    is_https = (
        request.url.scheme == "https"
        or request.headers.get("origin", "").startswith("https:")
        or f"{base_url}/".startswith(f"https://{request.url.netloc}/")
    )
    response.set_cookie(
        name,
        value,
        max_age=round(seconds),
        path=view.to.prefix or "/",
        secure=is_https,
        httponly=True,
        samesite="lax",  # a link in an alert must open logged in
    )


def _pending_cookie(view: View) -> str:
    return f"{cookie_name(view.services)}_sso"
