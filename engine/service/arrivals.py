"""Commands about the users who come from elsewhere: from an OpenID provider, or from Airflow's database."""

import re
from collections.abc import Mapping, Sequence

from ..model.accounts import ADMIN, Login, User, role_name
from ..model.errors import AirflowBadRequest, storable
from ..model.imported_history import Verdict
from ..store import accounts, writes
from ..store.accounts import Account
from .accounts import USER_NAME, AccountService
from .actor import Actor
from .audit import AuditService
from .audit_entries import PendingEntry
from .backend import Backend
from .commands import Service, command
from .roles import ROLE_NAME, checked_role

_NOT_IN_A_NAME = re.compile(r"[^\w.@+-]")


class ArrivalService(Service):
    def __init__(self, backend: Backend, users: AccountService, audit: AuditService) -> None:
        super().__init__(backend)
        self._users = users
        self._audit = audit

    @command
    async def admit(self, subject: str, name: str, roles: Sequence[str], address: str) -> User:
        """Find or create the user for whom an OpenID provider vouches, and give them these roles.

        The subject says who they are. Their name is only a label, and never leads to an account that is in use.
        """
        await self._users.wait_for_admin()
        roles = [checked_role(role) for role in roles]
        subject = storable(subject)
        async with self._users.one_at_a_time:
            everyone = accounts.accounts(self._backend.store)
            old = next((account.user for account in everyone if account.subject == subject), None)
            name = old.name if old else _NOT_IN_A_NAME.sub("_", name)[:64]
            if not roles:
                problem = f"No group of {name} has a role here. See the setting oidc_roles."
                if old:
                    await self._change(name, "delete_user", writes.DeleteAccount(name))
            elif old is None and self._is_taken(name, everyone):
                problem = f"The name {name} is another user's. Delete that user, or set oidc_username_claim."
            else:
                user = User.having(name, roles)
                if user != old:
                    event = "set_role" if old else "create_user"
                    await self._change(name, event, Account(user, None, subject).to_write(), role=roles)
                return user
        await self._audit.record(name, "sso", "login_failed", {"address": address})
        raise AirflowBadRequest(problem)

    @command
    async def adopt_users(self, users: Mapping[str, list[str]], dry_run: bool) -> dict[str, Verdict]:
        """Add Airflow's users, with these roles and no password. One that the home has is left as it is."""
        verdicts: dict[str, Verdict] = {}
        added: list[writes.Write] = []
        await self._users.wait_for_admin()
        async with self._users.one_at_a_time:
            for name, given in users.items():
                roles = list(dict.fromkeys(map(role_name, given)))
                if not (USER_NAME.fullmatch(name) and roles and all(map(ROLE_NAME.fullmatch, roles))):
                    verdicts[name] = Verdict.KEPT
                elif old := accounts.account(self._backend.store, name):
                    verdicts[name] = Verdict.UNCHANGED if set(old.user.roles) == set(roles) else Verdict.KEPT
                else:
                    verdicts[name] = Verdict.ADDED
                    added.append(Account(User.having(name, roles), None).to_write())
            if added and not dry_run:
                await self._backend.write(*added)
        return verdicts

    def _is_taken(self, name: str, everyone: list[Account]) -> bool:
        """Whether a newcomer would pass for another user. One from Airflow who has no way in yet is theirs to claim."""
        return name.casefold() == ADMIN or any(
            account.login is not Login.NONE_YET or accounts.api_tokens(self._backend.store, account.user.name)
            for account in everyone
            if account.user.name.casefold() == name.casefold()
        )

    async def _change(self, name: str, event: str, change: writes.Write, **facts: object) -> None:
        """Store what a sign-on changes about its user, with its audit entry. Their earlier sessions end."""
        entry = PendingEntry(Actor(name, "sso"), event, {"name": name, **facts})
        now = self._backend.clock.wall()
        await self._backend.write(change, writes.DeleteTokensOf(name), entry.to_write(now, {}))
