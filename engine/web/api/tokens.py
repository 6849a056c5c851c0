"""API tokens. Each user manages their own, and an admin everyone's."""

from datetime import timedelta
from typing import Annotated

from fastapi import HTTPException
from msgspec import Struct
from pydantic import Field

from ...model.access import Right
from ...model.accounts import ApiToken, NewApiToken
from ...model.dates import When
from ..caller import Caller
from ..gate import WhoHere
from .routing import Body, Routes

routes = Routes("API tokens")


class ApiTokens(Struct):
    tokens: list[ApiToken]
    total_entries: int


class TokenBody(Body):
    name: str
    expires: Annotated[
        str | None, Field(max_length=100, description="A date, or a length of time such as 90d.")
    ] = None
    user: Annotated[str | None, Field(description="Whose rights it has. By default, the caller's.")] = None


@routes("GET", "/tokens")
async def get_api_tokens(who: WhoHere, user: str | None = None) -> ApiTokens:
    """The caller's own tokens; or for an admin, everyone's. `last_used_at` is right to a minute."""
    if user is None and not who.rights.allow(Right.ADMINISTER):
        user = who.user.name
    found = await who.services.tokens.api_tokens(user)
    return ApiTokens(found, len(found))


@routes("POST", "/tokens", 201)
async def create_api_token(who: WhoHere, body: TokenBody) -> NewApiToken:
    """This reply has the only copy of `token`. Send it as `Authorization: Bearer <token>`."""
    return await make_token(who, body.user, body.name, body.expires)


@routes("DELETE", "/tokens/{name}", 204)
async def revoke_api_token(who: WhoHere, name: str, user: str | None = None) -> None:
    """End a token at once. `user` is its owner, by default the caller."""
    await who.do(who.services.tokens.revoke_token, user or who.user.name, name)


async def make_token(
    who: Caller, user: str | None, name: str, expires: When | timedelta | None
) -> NewApiToken:
    """Make a token for a caller who has logged in. One made with another token would outlive its revocation."""
    if who.has_api_token:
        raise HTTPException(403, "An API token cannot make another. Log in with POST /auth/token first.")
    return await who.do(who.services.tokens.create_token, user or who.user.name, name, expires)
