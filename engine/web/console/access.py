"""The pages for users, roles and API tokens."""

from fastapi import APIRouter, Response

from ...model.accounts import Login, NewApiToken, Role
from ...model.errors import AirflowBadRequest, AirflowNotFoundException
from ...model.query import select
from ..api import tokens
from ..errors import as_http_error, if_it_exists
from ..gate import OWN_LOGIN
from .tables import Asked, Columns
from .view import Live, Still, View

router = APIRouter(dependencies=[OWN_LOGIN])
_USERS = Columns("text", {"User": "name", "Roles": "role"}, "name")


@router.get("/users")
async def user_list(view: Live, asked: Asked) -> Response:
    table = asked.of(_USERS)
    users = await view.services.accounts.users()
    found, total = select(users, table.query, {"text": lambda user: (user.name, *user.roles)})
    logins = await view.services.accounts.logins()
    external = [name for name, login in logins.items() if login is Login.SINGLE_SIGN_ON]
    return view.page("users", found=found, total=total, table=table, logins=logins, external=external)


@router.get("/users/edit")
async def user_dialog(view: Still, key: str | None = None) -> Response:
    old = None if key is None else await view.services.accounts.user(key)
    return view.page("dialogs/user", old=old, roles=await view.services.roles.roles())


@router.post("/users/edit")
async def save_user(view: Still, key: str | None = None) -> Response:
    accounts = view.services.accounts
    form = await view.fields()
    roles = form.getlist("role")
    password = form.get("password", "")
    if key is None:
        name = form.get("key", "").strip()
        with if_it_exists(f"The user {name!r} exists. Edit that one, or choose another name."):
            await view.who.do(accounts.create_user, name, roles, password)
        return view.done(f"The user {name} is added.")
    if key == view.who.user.name and Role.ADMIN not in roles:
        raise AirflowBadRequest("You cannot give up the role admin yourself. Another admin can take it.")
    roles = await view.services.roles.existing_roles(roles)
    if password:
        await view.who.do(accounts.set_password, key, password)
    if set(roles) != set((await accounts.user(key)).roles):
        await view.who.do(accounts.set_role, key, roles)
    return view.done(f"The user {key} is saved.")


@router.api_route("/users/delete", methods=["GET", "POST"])
async def delete_user(view: Still, key: str) -> Response:
    if key == view.who.user.name:
        raise AirflowBadRequest("You cannot delete yourself. Another admin can.")
    return await view.delete(
        "user", key, view.services.accounts.delete_user, "Their sessions and API tokens end at once."
    )


@router.get("/users/roles")
async def role_list(view: Live) -> Response:
    return view.page("roles", found=await view.services.roles.roles())


@router.api_route("/users/roles/add", methods=["GET", "POST"])
async def add_role(view: Still) -> Response:
    if view.request.method == "GET":
        return view.page("dialogs/role")
    name = (await view.fields()).get("key", "").strip()
    await view.who.do(view.services.roles.create_role, name)
    return view.done(f"The role {name} is added.")


@router.api_route("/users/roles/delete", methods=["GET", "POST"])
async def delete_role(view: Still, key: str) -> Response:
    return await view.delete("role", key, view.services.roles.delete_role, "No user has it.")


@router.get("/tokens")
async def token_list(view: Still) -> Response:
    return await _token_page(view)


@router.post("/tokens")
async def create_token(view: Still) -> Response:
    """Answer with the page itself, so that the token is in no address and in nothing that the browser keeps."""
    form = await view.fields()
    try:
        made = await tokens.make_token(
            view.who, form.get("user"), form.get("name", ""), form.get("expires") or None
        )
    except (AirflowBadRequest, AirflowNotFoundException) as error:
        return await _token_page(view, as_http_error(error).status_code, problem=str(error))
    return await _token_page(view, made=made)


@router.api_route("/tokens/revoke", methods=["GET", "POST"])
async def revoke_token(view: Still, user: str, name: str) -> Response:
    if view.request.method == "GET":
        return view.page("dialogs/revoke", user=user, name=name)
    await view.who.do(view.services.tokens.revoke_token, user, name)
    return view.done(f"The token {name} is revoked.")


async def _token_page(
    view: View, status: int = 200, made: NewApiToken | None = None, problem: str | None = None
) -> Response:
    found = await tokens.get_api_tokens(view.who)
    users = await view.services.accounts.users() if Role.ADMIN in view.who.user.roles else []
    now = view.services.clock.now()
    return view.page("tokens", status, found=found.tokens, users=users, made=made, problem=problem, now=now)
