"""Users, and the reasons for which a login is refused."""

from enum import StrEnum

from msgspec import Struct

ADMIN = "admin"
"""The name of the first user."""


class Role(StrEnum):
    """The built-in roles. Any other name is a custom role, which has only what `access_control` grants it."""

    ADMIN = "admin"
    OPERATOR = "operator"
    VIEWER = "viewer"


_AIRFLOWS_ROLES = {"op": Role.OPERATOR.value, "user": Role.OPERATOR.value}


def role_name(text: str) -> str:
    """Spell a role as it is stored: in lower case, and with Airflow's Op and User as `operator`."""
    name = text.strip().lower()
    return _AIRFLOWS_ROLES.get(name, name)


class User(Struct, frozen=True):
    name: str
    role: str = Role.VIEWER
    other_roles: tuple[str, ...] = ()

    @property
    def roles(self) -> list[str]:
        return [role_name(role) for role in (self.role, *self.other_roles)]


class Refusal(StrEnum):
    WRONG = "wrong"
    EXPIRED = "expired"
    TOO_MANY = "too_many"
