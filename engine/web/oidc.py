"""Asking an OpenID provider who someone is, by the code flow with PKCE. It needs the extra `oidc`.

Nothing is kept between requests, so a provider that was down, or has changed its keys, is simply asked again.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from ..model.errors import describe
from ..model.single_sign_on import Claims, Pending, SignOnError, SingleSignOn

PATIENCE = 10.0
"""Seconds that the provider has for each half of a login."""
_TRUST = httpx2.create_ssl_context()


async def begin(sso: SingleSignOn, wanted: str) -> tuple[str, Pending]:
    """Return the address to send the browser to, and what the browser must bring back."""
    async with _provider(sso) as provider:
        made = await provider.create_authorization_url(sso.redirect_uri)
    return made["url"], Pending(made["state"], made["nonce"], made["code_verifier"], wanted)


async def finish(sso: SingleSignOn, pending: Pending, code: str) -> Claims:
    """Trade a code for an ID token, check that, and return what it says of the user."""
    async with _provider(sso) as provider:
        token = await provider.fetch_access_token(sso.redirect_uri, code=code, code_verifier=pending.verifier)
        claims = await provider.parse_id_token(token, pending.nonce)
        if claims is None:
            raise SignOnError(
                f"The provider {sso.issuer} sent no ID token. Allow this client the scope openid."
            )
        if sso.lacks_claims(claims) and "userinfo_endpoint" in provider.server_metadata:
            token["userinfo"] = claims  # which has the two subjects compared
            return {**await provider.userinfo(token=token), **claims}
        return claims


@asynccontextmanager
async def _provider(sso: SingleSignOn) -> AsyncGenerator[Any]:
    """Discover the provider, and turn whatever goes wrong with it into one sentence."""
    options = {"scope": sso.scopes, "code_challenge_method": "S256", "verify": _TRUST, "timeout": PATIENCE}
    registry: Any = OAuth()
    provider = registry.register(
        "provider",
        client_id=sso.client_id,
        client_secret=sso.client_secret,
        server_metadata_url=f"{sso.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs=options,
    )
    try:
        async with asyncio.timeout(PATIENCE):
            methods = (await provider.load_server_metadata()).get("token_endpoint_auth_methods_supported")
            if sso.client_secret and methods and "client_secret_basic" not in methods:
                provider.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
            yield provider
    except SignOnError:
        raise
    except Exception as error:  # A server that is no provider can answer anything.
        message = f"The provider {sso.issuer} {_complaint(error)}"
        raise SignOnError(message.replace(sso.client_secret or "***", "***")) from None


def _complaint(error: Exception) -> str:
    match error:
        case TimeoutError() | httpx2.TimeoutException():
            return f"did not answer within {PATIENCE:g} s. Try again, or check the setting oidc_issuer."
        case httpx2.TransportError():
            return f"cannot be reached ({describe(error)}). Try again, or check the setting oidc_issuer."
        case httpx2.HTTPStatusError():
            status = error.response.status_code
            return (
                f"answered {status} at {error.request.url.path}. Try again, or check the setting oidc_issuer."
            )
        case AuthlibBaseError(error="mismatching_issuer"):
            return "calls itself by another address. Set oidc_issuer to the `issuer` that it publishes."
        case AuthlibBaseError(error="invalid_client" | "unauthorized_client"):
            return "does not accept this client. Check oidc_client_id and TIDELOOP_OIDC_CLIENT_SECRET."
        case AuthlibBaseError() | JoseError():
            return f"gave no valid login ({error!s:.300}). Try again."
        case _:
            return f"does not answer as an OpenID provider ({describe(error):.200}). Check the setting oidc_issuer."
