"""Commands about users and their logins."""

import asyncio
import hashlib
import re
import secrets
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from ..model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, nearest, storable
from ..model.instants import SECOND, span
from ..store import accounts
from . import passwords
from .audit import AuditCommands
from .commands import command, command_once

ADMIN = "admin"
LINK_LIFETIME = 900 * SECOND
_NAME = re.compile(r"[\w.@+-]{1,64}")
_TOKEN = re.compile(r"([0-9a-f]{1,16})\.[\w-]+")
_SHORTEST_PASSWORD, _LONGEST_PASSWORD = 8, 1024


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


class AccountCommands(AuditCommands):
    _admin_is_set: asyncio.Future[None] | None = None
    """Done once the password from the environment is in the store."""

    @command
    async def users(self) -> list[User]:
        await self._settled()
        return [User(name, Role(role)) for name, role in accounts.roles(self._store).items()]

    @command_once
    async def create_user(self, name: str, role: Role, password: str | None = None) -> str | None:
        """With no password, one is generated and returned."""
        if not _NAME.fullmatch(name):
            raise AirflowBadRequest(
                f"A user's name takes up to 64 letters, digits and _ . @ + -, not {name!r:.80}."
            )
        async with self._one_at_a_time:
            if accounts.account(self._store, name):
                raise AlreadyExists(f"The user {name!r} exists. See `tideloop users reset-password`.")
            return await self._store_password(name, Role(role), _checked(password))

    @command_once
    async def set_password(self, name: str, password: str | None = None) -> str | None:
        """It logs the user out everywhere. With no password, one is generated and returned."""
        async with self._one_at_a_time:
            return await self._store_password(name, self._account(name)[0], _checked(password))

    @command
    async def set_role(self, name: str, role: Role) -> None:
        async with self._one_at_a_time:
            await self._write(accounts.save_account(name, Role(role), self._account(name)[1]))

    @command_once
    async def delete_user(self, name: str) -> None:
        async with self._one_at_a_time:
            self._account(name)
            await self._write(accounts.delete_account(name), accounts.delete_tokens_of(name))

    @command
    async def login_link(self, name: str, base_url: str | None = None) -> str:
        """An address that logs this user in, once, within a quarter of an hour."""
        await self._settled()
        self._account(name)
        return f"{(base_url or self.settings.base_url).rstrip('/')}/login?code={await self._issue(name, is_link=True)}"

    @command_once
    async def first_admin(self) -> str | None:
        """If nobody could log in yet, create `admin` and return its generated password."""
        await self._settled()
        async with self._one_at_a_time:
            return (
                None if accounts.roles(self._store) else await self._store_password(ADMIN, Role.ADMIN, None)
            )

    @command
    async def check_password(self, name: str, password: str, address: str) -> User | Refusal:
        await self._settled()
        runtime, name = self._runtime, storable(name[:100])
        if (known := self._known_answer(name, password, address)) is not None:
            return known
        # One hash at a time: guesses cannot crowd out the scheduler, or slip past the limit side by side.
        async with self._one_at_a_time:
            if (known := self._known_answer(name, password, address)) is not None:
                return known
            account = accounts.account(self._store, name)
            if (
                await runtime.shop.threads.run(passwords.is_password, password, account and account[1])
                and account
            ):
                self._proofs.add(password, account[1])
                return User(name, Role(account[0]))
            self._failures.add(runtime.driver.clock.steady(), address, name)
        # A name that is no user's may be a password in the wrong box.
        await self.record(name if account else "(unknown)", "login", "login_failed", {"address": address})
        return Refusal.WRONG

    @command
    async def open_session(self, name: str, via: str, address: str) -> str:
        """A token for a user who has proved who they are."""
        token, _ = await asyncio.gather(
            self._issue(name, is_link=False), self.record(name, via, "login", {"address": address})
        )
        return token

    @command
    async def identify(self, token: str) -> User | Refusal:
        return self._bearer(token, is_link=False)

    @command_once
    async def redeem_link(self, code: str) -> User | Refusal:
        async with self._one_at_a_time:
            if isinstance(user := self._bearer(code, is_link=True), User):
                await self.close_session(code)
            return user

    @command
    async def close_session(self, token: str) -> None:
        await self._write(accounts.delete_token(_digest(token)))

    async def _set_admin_password(self, password: str) -> None:
        runtime = self._runtime
        async with self._one_at_a_time:
            account = accounts.account(self._store, ADMIN)
            # An unchanged password keeps its sessions.
            if not (account and await runtime.shop.threads.run(passwords.is_password, password, account[1])):
                await self._store_password(ADMIN, Role.ADMIN, password)

    async def _settled(self) -> None:
        if self._admin_is_set is not None:
            await asyncio.wait([self._admin_is_set])

    async def _store_password(self, name: str, role: Role, chosen: str | None) -> str | None:
        password = chosen or secrets.token_hex(12)
        rounds = passwords.CHOSEN if chosen else passwords.RANDOM
        stored = await self._runtime.shop.threads.run(passwords.hash_password, password, rounds)
        await self._write(accounts.save_account(name, role, stored), accounts.delete_tokens_of(name))
        self._proofs.add(password, stored)
        return None if chosen else password

    def _known_answer(self, name: str, password: str, address: str) -> User | Refusal | None:
        if self._failures.are_too_many(self._runtime.driver.clock.steady(), address, name):
            return Refusal.TOO_MANY
        account = accounts.account(self._store, name)
        return User(name, Role(account[0])) if account and self._proofs.has(password, account[1]) else None

    async def _issue(self, name: str, is_link: bool) -> str:
        now = self._runtime.driver.clock.wall()
        expires_at = now + (LINK_LIFETIME if is_link else span(self.settings.token_lifetime))
        # The token names its own end, so that it is known to have expired even after its row has gone.
        token = f"{expires_at:x}.{secrets.token_urlsafe(24)}"
        await self._write(
            accounts.delete_expired_tokens(now),
            accounts.save_token(_digest(token), name, is_link, expires_at),
        )
        return token

    def _bearer(self, token: str, is_link: bool) -> User | Refusal:
        runtime, parts = self._runtime, _TOKEN.fullmatch(token)
        if parts and int(parts[1], 16) <= runtime.driver.clock.wall():
            return Refusal.EXPIRED
        found = accounts.bearer(self._store, _digest(token), is_link)
        return User(found[0], Role(found[1])) if found else Refusal.WRONG

    def _account(self, name: str) -> tuple[Role, str]:
        database = self._store
        if (account := accounts.account(database, storable(name))) is None:
            hint = nearest(name, accounts.roles(database)) or " See `tideloop users list`."
            raise AirflowNotFoundException(f"There is no user {name!r}.{hint}")
        return Role(account[0]), account[1]

    @cached_property
    def _one_at_a_time(self) -> asyncio.Lock:
        return asyncio.Lock()

    @cached_property
    def _failures(self) -> passwords.Failures:
        return passwords.Failures()

    @cached_property
    def _proofs(self) -> passwords.Proofs:
        return passwords.Proofs()


def _checked(password: str | None) -> str | None:
    if password is not None and not _SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise AirflowBadRequest(
            f"A password takes {_SHORTEST_PASSWORD} to {_LONGEST_PASSWORD:,} characters, not {len(password):,}."
        )
    return password


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
