"""Commands about roles. A custom role is only a name: its rights are those that DAGs grant it."""

import re
from collections.abc import Sequence

from ..model.accounts import Role, RoleInfo, role_name
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..store import accounts, writes
from .commands import Service, command

ROLE_NAME = re.compile(r"[^\x00-\x1f,=]{1,64}")
_BUILT_IN = [role.value for role in Role]


class RoleService(Service):
    @command
    async def roles(self) -> list[RoleInfo]:
        """List the built-in roles, and then those that were created, that a user has or that a DAG names."""
        dags = await self._find.listed_dags()
        found = self._stored()
        for entry in dags:
            for name in entry.dag.spec.grants:
                found.setdefault(name, RoleInfo(name)).dags.append(entry.dag.spec.dag_id)
        return [found[name] for name in dict.fromkeys([*_BUILT_IN, *sorted(found)])]

    @command
    async def create_role(self, name: str) -> None:
        """Add a custom role, so that users can have it before any DAG names it. One that exists is left as it is."""
        await self._backend.write(writes.SaveRole(checked_role(name)))

    @command
    async def delete_role(self, name: str) -> None:
        """Delete a custom role that nothing uses."""
        known = {role.name: role for role in await self.roles()}
        role = known.get(role_name(name))
        if role is None:
            raise AirflowNotFoundException(f"There is no role {name!r:.80}.{nearest(name, known)}")
        if role.is_built_in:
            raise AirflowBadRequest(f"The role {role.name} is built in, and cannot be deleted.")
        if role.users:
            raise AirflowBadRequest(f"{role.users[0]} has the role {role.name}. Change their roles first.")
        if role.dags:
            raise AirflowBadRequest(
                f"The DAG {role.dags[0]!r} names the role {role.name}. Take it out of its access_control first."
            )
        await self._backend.write(writes.DeleteRole(role.name))

    async def existing_roles(self, given: str | Sequence[str]) -> list[str]:
        """Spell the roles that a user is to have. One that does not exist is refused, since it is likely a typo."""
        names = list(dict.fromkeys(map(checked_role, [given] if isinstance(given, str) else given)))
        if not names:
            raise AirflowBadRequest("A user needs at least one role.")
        known = set(self._stored())
        if not known.issuperset(names):  # Only then are the DAGs loaded.
            known = {role.name for role in await self.roles()}
        for name in sorted(set(names) - known):
            raise AirflowBadRequest(
                f"There is no role {name!r}.{nearest(name, known)} To add it, run `tideloop roles create`."
            )
        return names

    def _stored(self) -> dict[str, RoleInfo]:
        store = self._backend.store
        found = {name: RoleInfo(name) for name in (*_BUILT_IN, *accounts.custom_roles(store))}
        for account in accounts.accounts(store):
            for name in account.user.roles:
                found.setdefault(name, RoleInfo(name)).users.append(account.user.name)
        return found


def checked_role(text: str) -> str:
    name = role_name(text)
    if not ROLE_NAME.fullmatch(name):
        raise AirflowBadRequest(
            f"A role's name takes up to 64 characters, with no comma or equals sign, not {text!r:.80}."
        )
    return name
