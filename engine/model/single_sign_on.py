"""The settings of single sign-on, and how a provider's claims become a user's name and roles."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from .accounts import role_name
from .errors import TideloopError
from .settings import Settings

Claims = Mapping[str, Any]
START = "/login/sso"
CALLBACK = "/login/sso/callback"
_EVERYONE = "*"
_SAFE_ISSUER = re.compile(
    r"(?i)https://[^\s/@]+(/\S*)?|http://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/\S*)?"
)


class SignOnError(TideloopError):
    """Single sign-on does not work, for a reason that lies in its settings or with its provider."""


class Pending(NamedTuple):
    """What ties a provider's answer to the browser that began the login."""

    state: str
    nonce: str
    verifier: str
    wanted: str
    """The page to go on to."""


@dataclass(frozen=True)
class SingleSignOn:
    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    redirect_uri: str
    scopes: str
    username_claim: str
    groups_claim: str
    grants: list[tuple[str, str]]
    """Pairs of a group and a role that it gives."""

    @classmethod
    def of(cls, settings: Settings, client_secret: str | None) -> "SingleSignOn":
        """Check the settings. That is left until a login, so that a mistake in them stops nothing else."""
        if not _SAFE_ISSUER.fullmatch(settings.oidc_issuer):
            raise SignOnError(
                "The setting oidc_issuer must be an address that starts with https://, or with http:// on loopback."
            )
        if not settings.oidc_client_id:
            raise SignOnError("The setting oidc_client_id is missing. The provider gives one to each client.")
        scopes = ["openid", *settings.oidc_scopes.replace(",", " ").split()]
        return cls(
            issuer=settings.oidc_issuer,
            client_id=settings.oidc_client_id,
            client_secret=client_secret and client_secret.strip(),
            redirect_uri=settings.base_url.rstrip("/") + CALLBACK,
            scopes=" ".join(dict.fromkeys(scopes)),
            username_claim=settings.oidc_username_claim,
            groups_claim=settings.oidc_groups_claim,
            grants=_grants(settings.oidc_roles),
        )

    def lacks_claims(self, claims: Claims) -> bool:
        """Whether the name or the groups are missing, as when a provider keeps them for its userinfo."""
        return None in (_claim(claims, self.username_claim), _claim(claims, self.groups_claim))

    def subject(self, claims: Claims) -> str:
        """Identify a person. Unlike their name, this never changes, and they cannot choose it."""
        return f"{claims['iss']} {claims['sub']}"

    def username(self, claims: Claims) -> str:
        return str(_claim(claims, self.username_claim) or claims.get("email") or claims["sub"])

    def roles(self, claims: Claims) -> list[str]:
        claimed = _claim(claims, self.groups_claim)
        groups = cast("list[object]", claimed) if isinstance(claimed, list) else [claimed]
        return list(dict.fromkeys(role for group, role in self.grants if group in (_EVERYONE, *groups)))


def _claim(claims: Claims, name: str) -> Any:
    """Read a claim by its whole name, or else by a dotted path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    inner = claims.get(first)
    return _claim(cast("Claims", inner), rest) if isinstance(inner, Mapping) else None


def _grants(text: str) -> list[tuple[str, str]]:
    pairs = [entry.rpartition("=") for entry in re.split(r"[,\n]", text) if entry.strip()]
    grants = [(group.strip(), role_name(role)) for group, _, role in pairs]
    if not grants or not all(group and role for group, role in grants):
        raise SignOnError(
            'The setting oidc_roles must give groups their roles, as in "platform=admin, data=operator".'
        )
    return grants
