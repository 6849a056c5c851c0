"""Users, and the reasons for which a login is refused."""

from enum import StrEnum

from msgspec import Struct

ADMIN = "admin"
"""The name of the first user."""


class Role(StrEnum):
    ADMIN = "admin"
    VIEWER = "viewer"


class User(Struct, frozen=True):
    name: str
    role: Role = Role.VIEWER


class Refusal(StrEnum):
    WRONG = "wrong"
    EXPIRED = "expired"
    TOO_MANY = "too_many"
