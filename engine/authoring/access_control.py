"""Reading a DAG's `access_control`, in both of Airflow's forms."""

from collections.abc import Collection, Mapping
from typing import cast

from ..model.access import ACTIONS, DAGS, granted_by
from ..model.accounts import role_name
from .arguments import Checker

_OLD_NAMES = {"can_dag_read": "can_read", "can_dag_edit": "can_edit"}


def grants_of(dag_id: str, access_control: object) -> dict[str, tuple[str, ...]]:
    """Check an `access_control`, and return the names of the rights that it gives each role."""
    if access_control is None:
        return {}
    check = Checker(f"The DAG {dag_id!r}")
    if not isinstance(access_control, Mapping):
        raise check.error("access_control", access_control, 'a dict such as {"analysts": {"can_read"}}')
    grants: dict[str, tuple[str, ...]] = {}
    for role, entry in cast("Mapping[object, object]", access_control).items():
        if not isinstance(role, str):
            raise check.error("a role in access_control", role, "the role's name")
        by_resource = cast("Mapping[str, object]", entry if isinstance(entry, Mapping) else {DAGS: entry})
        actions = {on: _actions(check, role, on, names) for on, names in by_resource.items()}
        names = {right.name for right in granted_by(actions)}
        grants[role_name(role)] = tuple(sorted(names.union(grants.get(role_name(role), ()))))
    return grants


def _actions(check: Checker, role: str, resource: str, given: object) -> list[str]:
    if resource not in ACTIONS:
        raise check.error(
            f"a resource in access_control[{role!r}]", resource, " or ".join(map(repr, ACTIONS))
        )
    known = ACTIONS[resource]
    if isinstance(given, Collection):
        names = [_OLD_NAMES.get(str(name), str(name)) for name in cast("Collection[object]", given)]
        if known.keys() >= set(names):
            return names
    wanted = f"a set of the actions on {resource}, which are {', '.join(known)}"
    raise check.error(f"access_control[{role!r}]", cast("object", given), wanted)
