"""Secrets within values. They are encrypted with a key that lies among the home's own secrets.

So rotating the home's key rewrites no XCom, and a stored XCom can be shown to anyone.
The requests are imported where they are made, because every CLI call imports this module.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..errors import XComError
from ..lookup import by_name
from ..masking import MASK
from ..requests.secrets import PutSecret
from .tags import Packed, Packer, dumps, previewed

if TYPE_CHECKING:
    from ..requests.base import Answer, Request

_KIND = "XCom key"
_NEWEST = "newest"


class Secret:
    """Marks a part of what `serialize` returns, to be stored encrypted. `deserialize` gets the bare value."""

    def __init__(self, value: object) -> None:
        self.value = value


def pack_secret(secret: Secret, pack: Packer) -> Packed:
    from cryptography.fernet import Fernet

    from ..requests.secrets import GetSecret

    entry = _ask(GetSecret(_KIND, _NEWEST)) or _make_key()
    token = Fernet(entry["key"]).encrypt(dumps(pack(secret.value)).encode())
    return previewed("secret", [entry["name"], token.decode()], MASK)


def _make_key() -> dict[str, str]:
    """Each key is also kept under a name of its own, since two tasks may make the first at once."""
    from cryptography.fernet import Fernet

    entry = {"name": os.urandom(8).hex(), "key": Fernet.generate_key().decode()}
    _ask(PutSecret(_KIND, entry["name"], entry))
    _ask(PutSecret(_KIND, _NEWEST, entry))
    return entry


def decrypt(key_name: str, token: str) -> str:
    from cryptography.fernet import Fernet

    from ..requests.secrets import GetSecret

    entry = _ask(GetSecret(_KIND, key_name))
    if entry is None:
        raise XComError(
            "This value holds a secret, which only a task of the home that stored it can read. "
            "Read it in a task, or leave the secret out of the value."
        )
    return Fernet(entry["key"]).decrypt(token).decode()


def masked(value: Any) -> Any:
    """The value, which from now on is shown as *** if it is text."""
    from ..requests.secrets import Mask

    if isinstance(value, str):
        _ask(Mask([value]))
    return value


def _ask(request: Request[Answer]) -> Answer:
    """A secret can lie at any depth of any value, so the host is looked up here and not handed down."""
    return by_name("engine.authoring.host:current_host")().ask(request)
