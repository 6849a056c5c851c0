"""Commands about API tokens, with which a program acts as a user until the token expires or is revoked."""

import re
import secrets
from datetime import timedelta

from ..model.accounts import API_TOKEN_PREFIX, ApiToken, NewApiToken, Refusal, User
from ..model.dates import When, moment_ahead
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, nearest, storable
from ..model.instants import SECOND, maybe_datetime, to_datetime
from ..store import accounts, writes
from .accounts import AccountService, digest_of
from .backend import Backend
from .commands import Service, command, command_once

MOST_PER_USER = 100
_NAME = re.compile(r"\w[\w .@+-]{0,63}")
_USE_PRECISION = 60 * SECOND
"""A token's last use is stored no more often than this, so that a read seldom costs a write."""


class TokenService(Service):
    def __init__(self, backend: Backend, users: AccountService) -> None:
        super().__init__(backend)
        self._users = users

    @command
    async def api_tokens(self, user: str | None = None) -> list[ApiToken]:
        """List the tokens of one user, or of all. Those that have expired stay listed until they are revoked."""
        if user is not None:
            self._users.require_account(user)
        await self._runtime.driver.committed()
        return self._stored(user)

    @command_once
    async def create_token(
        self, user: str, name: str, expires: When | timedelta | None = None
    ) -> NewApiToken:
        """Make a token, and return the only copy of its text. `expires` is a date, or a length such as "90d"."""
        name = name.strip()
        if not _NAME.fullmatch(name):
            raise AirflowBadRequest(
                "A token's name starts with a letter or a digit, and takes up to 64 of those, "
                f"spaces and _ . @ + -, not {name!r:.80}."
            )
        now = self._backend.clock.wall()
        zone = self._backend.settings.default_timezone
        expires_at = None if expires is None else moment_ahead(expires, now, zone)
        if expires_at is not None and expires_at <= now:
            raise AirflowBadRequest(f"The token's expiry, {expires}, has passed. Give a later one, or none.")
        end = maybe_datetime(expires_at)
        text = API_TOKEN_PREFIX + secrets.token_urlsafe(32)
        async with self._users.one_at_a_time:
            self._users.require_account(user)
            names = [token.name for token in self._stored(user)]
            if name in names:
                raise AlreadyExists(f"{user} has a token {name!r}. Revoke it, or choose another name.")
            if len(names) >= MOST_PER_USER:
                raise AirflowBadRequest(f"{user} has {MOST_PER_USER} tokens, which is the limit. Revoke one.")
            await self._backend.write(writes.SaveApiToken(digest_of(text), user, name, now, expires_at))
        return NewApiToken(user, name, to_datetime(now), end, None, text)

    @command_once
    async def revoke_token(self, user: str, name: str) -> None:
        """End a token. It is refused from the next request on."""
        async with self._users.one_at_a_time:
            self._users.require_account(user)
            names = [token.name for token in self._stored(user)]
            if name not in names:
                raise AirflowNotFoundException(f"{user} has no token {name!r:.80}.{nearest(name, names)}")
            await self._backend.write(writes.DeleteApiToken(user, name))

    @command
    async def identify_program(self, token: str) -> User | Refusal:
        """Find the user whose API token this is, and note its use."""
        digest = digest_of(token)
        found = accounts.api_token(self._backend.store, digest)
        if found is None:
            return Refusal.WRONG
        user, expires_at, used_at = found
        now = self._backend.clock.wall()
        if expires_at is not None and expires_at <= now:
            return Refusal.EXPIRED
        if used_at is None or abs(now - used_at) >= _USE_PRECISION:
            self._runtime.driver.write(writes.SaveApiTokenUse(digest, now))
        return user

    def _stored(self, user: str | None) -> list[ApiToken]:
        return accounts.api_tokens(self._backend.store, user and storable(user))
