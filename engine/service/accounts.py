"""Commands about users and their logins."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager

from ..model.accounts import ADMIN, Login, Refusal, Role, User
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, nearest, storable
from ..model.instants import SECOND, span
from ..store import accounts, writes
from ..store.accounts import Account
from . import passwords
from .audit import AuditService
from .backend import Backend
from .commands import Service, command, command_once
from .roles import RoleService

LINK_LIFETIME = 900 * SECOND
USER_NAME = re.compile(r"[\w.@+-]{1,64}")
_TOKEN = re.compile(r"([0-9a-f]{1,16})\.[\w-]+")
_SHORTEST_PASSWORD = 8
_LONGEST_PASSWORD = 1024


class AccountService(Service):
    def __init__(self, backend: Backend, audit: AuditService, roles: RoleService) -> None:
        super().__init__(backend)
        self._audit = audit
        self._roles = roles
        self.one_at_a_time = asyncio.Lock()
        self._failures = passwords.Failures()
        self._proofs = passwords.Proofs()
        self._admin_is_set: asyncio.Future[None] | None = None
        """Done once the password from the environment is in the store."""
        self.client_secret: str | None = None
        """That of single sign-on."""

    @command
    async def users(self) -> list[User]:
        await self.wait_for_admin()
        return [account.user for account in accounts.accounts(self._backend.store)]

    @command
    async def user(self, name: str) -> User:
        return self.require_account(name).user

    @command
    async def logins(self) -> dict[str, Login]:
        """Tell how each user gets in."""
        return {account.user.name: account.login for account in accounts.accounts(self._backend.store)}

    @command_once
    async def create_user(
        self, name: str, role: str | Sequence[str], password: str | None = None
    ) -> str | None:
        """Create a user, with one role or several. With no password, one is generated and returned."""
        if not USER_NAME.fullmatch(name):
            raise AirflowBadRequest(
                f"A user's name takes up to 64 letters, digits and _ . @ + -, not {name!r:.80}."
            )
        user = User.having(name, await self._roles.existing_roles(role))
        async with self.one_at_a_time:
            if self._account(name) is not None:
                raise AlreadyExists(f"The user {name!r} exists. See `tideloop users reset-password`.")
            return await self._store_password(user, _checked(password))

    @command_once
    async def set_password(self, name: str, password: str | None = None) -> str | None:
        """Change a password, which logs the user out everywhere. With no password, one is generated and returned."""
        async with self.one_at_a_time:
            return await self._store_password(self._own_account(name).user, _checked(password))

    @command
    async def set_role(self, name: str, role: str | Sequence[str]) -> None:
        """Give a user this role, or these, in place of those that they have."""
        user = User.having(name, await self._roles.existing_roles(role))
        async with self.one_at_a_time:
            await self._backend.write(self._own_account(name)._replace(user=user).to_write())

    @command_once
    async def delete_user(self, name: str) -> None:
        async with self.one_at_a_time:
            self.require_account(name)
            await self._backend.write(writes.DeleteAccount(name), writes.DeleteTokensOf(name))

    @command
    async def login_link(self, name: str, base_url: str | None = None) -> str:
        """Make an address that logs this user in, once, within a quarter of an hour."""
        await self.wait_for_admin()
        self.require_account(name)
        base_url = (base_url or self._backend.settings.base_url).rstrip("/")
        code = await self._issue(name, is_link=True)
        return f"{base_url}/login?code={code}"

    @command_once
    async def first_admin(self) -> str | None:
        """If nobody could log in yet, create `admin` and return its generated password."""
        await self.wait_for_admin()
        async with self.one_at_a_time:
            if any(each.login is not Login.NONE_YET for each in accounts.accounts(self._backend.store)):
                return None
            return await self._store_password(User(ADMIN, Role.ADMIN), None)

    @command
    async def check_password(self, name: str, password: str, address: str) -> User | Refusal:
        """Check a login from this address. A wrong one is audited, and counts towards the limit on guesses."""
        await self.wait_for_admin()
        name = storable(name[:100])
        if (known := self._known_answer(name, password, address)) is not None:
            return known
        # One hash at a time: guesses cannot crowd out the scheduler, or slip past the limit side by side.
        async with self.one_at_a_time:
            if (known := self._known_answer(name, password, address)) is not None:
                return known
            account = self._account(name)
            is_right = await self._is_password(password, account)
            if is_right and account and account.password_hash:
                self._proofs.add(password, account.password_hash)
                return account.user
            self._failures.add(self._backend.clock.steady(), address, name)
        # A name that is no user's may be a password in the wrong box.
        owner = "(unknown)" if account is None else name
        await self._audit.record(owner, "login", "login_failed", {"address": address})
        return Refusal.WRONG

    @command
    async def open_session(self, name: str, via: str, address: str) -> str:
        """Issue a token to a user who has proved who they are."""
        token, _ = await asyncio.gather(
            self._issue(name, is_link=False), self._audit.record(name, via, "login", {"address": address})
        )
        return token

    @command
    async def identify(self, token: str) -> User | Refusal:
        """Find the user whose session this token is."""
        return self._bearer(token, is_link=False)

    @command_once
    async def redeem_link(self, code: str) -> User | Refusal:
        """Find the user of a login link, and use the link up."""
        async with self.one_at_a_time:
            user = self._bearer(code, is_link=True)
            if isinstance(user, User):
                await self.close_session(code)
            return user

    @command
    async def close_session(self, token: str) -> None:
        await self._backend.write(writes.DeleteToken(digest_of(token)))

    @asynccontextmanager
    async def setting_admin_password(self, password: str) -> AsyncGenerator[None]:
        """Give `admin` this password while the block runs. The engine starts without waiting; logins wait."""
        work = asyncio.ensure_future(self._set_admin_password(password))
        self._admin_is_set = work
        try:
            yield
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _set_admin_password(self, password: str) -> None:
        async with self.one_at_a_time:
            account = self._account(ADMIN)
            # An unchanged password keeps its sessions.
            if account is None or not await self._is_password(password, account):
                await self._store_password(User(ADMIN, Role.ADMIN), password)

    async def _is_password(self, password: str, account: Account | None) -> bool:
        """Hash a password off the loop. That takes as long with no account, so as not to tell who exists."""
        stored = None if account is None else account.password_hash
        return await self._runtime.infra.threads.run(passwords.is_password, password, stored)

    async def wait_for_admin(self) -> None:
        if self._admin_is_set is not None:
            await asyncio.wait([self._admin_is_set])

    async def _store_password(self, user: User, chosen: str | None) -> str | None:
        password = chosen or secrets.token_hex(12)
        cost = passwords.CHOSEN if chosen else passwords.RANDOM
        stored = await self._runtime.infra.threads.run(passwords.hash_password, password, cost)
        await self._backend.write(Account(user, stored).to_write(), writes.DeleteTokensOf(user.name))
        self._proofs.add(password, stored)
        return None if chosen else password

    def _known_answer(self, name: str, password: str, address: str) -> User | Refusal | None:
        """Answer a login that needs no hash: one over the limit on guesses, or one that was right before."""
        if self._failures.are_too_many(self._backend.clock.steady(), address, name):
            return Refusal.TOO_MANY
        account = self._account(name)
        if account and account.password_hash and self._proofs.has(password, account.password_hash):
            return account.user
        return None

    async def _issue(self, name: str, is_link: bool) -> str:
        now = self._runtime.driver.clock.wall()
        expires_at = now + (LINK_LIFETIME if is_link else span(self._backend.settings.token_lifetime))
        # The token names its own end, so that it is known to have expired even after its row has gone.
        token = f"{expires_at:x}.{secrets.token_urlsafe(24)}"
        await self._backend.write(
            writes.DeleteExpiredTokens(now),
            writes.SaveToken(digest_of(token), name, is_link, expires_at),
        )
        return token

    def _bearer(self, token: str, is_link: bool) -> User | Refusal:
        runtime = self._runtime
        parts = _TOKEN.fullmatch(token)
        if parts and int(parts[1], 16) <= runtime.driver.clock.wall():
            return Refusal.EXPIRED
        return accounts.bearer(self._backend.store, digest_of(token), is_link) or Refusal.WRONG

    def _account(self, name: str) -> Account | None:
        return accounts.account(self._backend.store, storable(name))

    def _own_account(self, name: str) -> Account:
        """Find a user whose password and roles are kept here."""
        account = self.require_account(name)
        if account.subject is not None:
            raise AirflowBadRequest(
                f"{name} comes by single sign-on. Change their password or their groups at the provider."
            )
        return account

    def require_account(self, name: str) -> Account:
        account = self._account(name)
        if account is None:
            names = [each.user.name for each in accounts.accounts(self._backend.store)]
            hint = nearest(name, names) or " See `tideloop users list`."
            raise AirflowNotFoundException(f"There is no user {name!r}.{hint}")
        return account


def _checked(password: str | None) -> str | None:
    if password is not None and not _SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise AirflowBadRequest(
            f"A password takes {_SHORTEST_PASSWORD} to {_LONGEST_PASSWORD:,} characters, not {len(password):,}."
        )
    return password


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
