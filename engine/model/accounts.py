"""Users, their roles and API tokens, and the reasons for which a login is refused."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

ADMIN = "admin"
"""The name of the first user."""
API_TOKEN_PREFIX = "tideloop_"
"""It tells an API token from a session, also to a scanner of leaked secrets."""


class Role(StrEnum):
    """The built-in roles. Any other name is a custom role, which has only what `access_control` grants it."""

    ADMIN = "admin"
    OPERATOR = "operator"
    VIEWER = "viewer"


_MEANINGS: dict[str, str] = {
    Role.ADMIN: "does everything",
    Role.OPERATOR: "triggers, clears, marks, pauses, backfills and approves",
    Role.VIEWER: "sees every DAG, and changes nothing",
}
_AIRFLOWS_ROLES = {"op": Role.OPERATOR.value, "user": Role.OPERATOR.value}


def role_name(text: str) -> str:
    """Spell a role as it is stored: in lower case, and with Airflow's Op and User as `operator`."""
    name = text.strip().lower()
    return _AIRFLOWS_ROLES.get(name, name)


class User(Struct, frozen=True):
    name: str
    role: str = Role.VIEWER
    other_roles: tuple[str, ...] = ()

    @classmethod
    def having(cls, name: str, roles: Sequence[str]) -> "User":
        return cls(name, roles[0], tuple(roles[1:]))

    @property
    def roles(self) -> list[str]:
        return [role_name(role) for role in (self.role, *self.other_roles)]


class Login(StrEnum):
    """How a user gets in."""

    PASSWORD = "a password"
    SINGLE_SIGN_ON = "single sign-on"
    NONE_YET = "nothing yet"
    """They came from Airflow."""


class RoleInfo(Struct):
    name: str
    users: list[str] = []
    dags: list[str] = []
    """The DAGs whose `access_control` names it."""

    @property
    def is_built_in(self) -> bool:
        return self.name in _MEANINGS

    @property
    def meaning(self) -> str:
        return _MEANINGS.get(self.name, "does what DAGs grant it")


class ApiToken(Struct):
    user: str
    name: str
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None


class NewApiToken(ApiToken):
    token: str


class Refusal(StrEnum):
    WRONG = "wrong"
    EXPIRED = "expired"
    TOO_MANY = "too_many"
