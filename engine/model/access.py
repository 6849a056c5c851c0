"""Rights, and the roles that have them: in the whole home, or on the DAGs whose `access_control` says so."""

from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

from .accounts import Role
from .specs import DagSpec


class Right(StrEnum):
    """Something that a user may do. Its value completes "may not ..." in a refusal."""

    LOG_IN = "log in"
    READ = "see"
    READ_CODE = "read the file of"
    EDIT = "change"
    TRIGGER = "trigger"
    DELETE_RUN = "delete runs of"
    DELETE = "delete"
    OVERSEE = "see the pools and the metrics"
    OPERATE = "add asset events or reload files"
    ADMINISTER = "do what is for admins"


ON_A_DAG = frozenset({Right.READ, Right.READ_CODE, Right.EDIT, Right.TRIGGER, Right.DELETE_RUN, Right.DELETE})
"""The rights that `access_control` can grant."""
_VIEWING = frozenset({Right.READ, Right.READ_CODE, Right.OVERSEE})
_BUILT_IN: dict[str, frozenset[Right]] = {
    Role.ADMIN: frozenset(Right),
    Role.OPERATOR: _VIEWING | {Right.EDIT, Right.TRIGGER, Right.OPERATE},
    Role.VIEWER: _VIEWING,
}

DAGS = "DAGs"
DAG_RUNS = "DAG Runs"
ACTIONS: dict[str, dict[str, set[Right]]] = {
    DAGS: {
        "can_read": {Right.READ},
        "can_edit": {Right.READ, Right.EDIT},
        "can_delete": {Right.READ, Right.DELETE},
    },
    DAG_RUNS: {
        "can_read": set(),
        "can_create": {Right.TRIGGER},
        "can_delete": {Right.DELETE_RUN},
        "menu_access": set(),
    },
}
"""What each of Airflow's actions grants, on each of its resources."""
_ON_RUNS = {Right.TRIGGER, Right.DELETE_RUN}


class Rights(Struct, frozen=True):
    """All that one user may do."""

    everywhere: frozenset[Right] = frozenset()
    on_dags: dict[str, frozenset[Right]] = {}
    files: frozenset[str] = frozenset()
    """The files in which the user has been granted every DAG."""

    def allow(self, right: Right, dag_id: str | None = None) -> bool:
        """Whether the user has a right on this DAG, or with none given, in the whole home."""
        return right in self.everywhere or (dag_id is not None and right in self.on_dags.get(dag_id, ()))

    def allow_somewhere(self, right: Right) -> bool:
        return right in self.everywhere or any(right in each for each in self.on_dags.values())


def granted_by(actions: Mapping[str, Collection[str]]) -> set[Right]:
    """Work out what one role's entry in an `access_control` grants.

    In Airflow, an entry that is silent about runs leaves them to the role's other permissions. A role has no
    others here, so its rights on the runs then follow those on the DAG.
    """
    rights = {right for on, names in actions.items() for name in names for right in ACTIONS[on][name]}
    if DAG_RUNS not in actions:
        follows = {Right.EDIT: Right.TRIGGER, Right.DELETE: Right.DELETE_RUN}
        rights |= {follows[right] for right in rights & follows.keys()}
    return rights


def rights_of(roles: Collection[str], specs: Mapping[str, DagSpec]) -> Rights:
    """Add up what these roles may do, among these DAGs."""
    everywhere = frozenset({Right.LOG_IN}).union(*(_BUILT_IN.get(role, ()) for role in roles))
    granted: dict[str, set[Right]] = {}
    for dag_id, spec in specs.items():
        grants = _root(spec, specs).grants
        rights = {Right[name] for role in roles for name in grants.get(role, ())} if grants else None
        if rights and Right.EDIT not in rights | everywhere:
            rights -= _ON_RUNS  # As in Airflow, a change to a run takes `can_edit` on its DAG too.
        if rights:
            granted[dag_id] = rights
    files = _files(specs[dag_id] for dag_id in granted)
    files -= _files(spec for dag_id, spec in specs.items() if dag_id not in granted)
    for dag_id, rights in granted.items():
        if specs[dag_id].fileloc in files:
            rights.add(Right.READ_CODE)
    return Rights(everywhere, {dag_id: frozenset(rights) for dag_id, rights in granted.items()}, files)


def _root(spec: DagSpec, specs: Mapping[str, DagSpec]) -> DagSpec:
    """Find the DAG whose `access_control` counts: a SubDAG goes by that of its outermost parent."""
    parent = specs.get(spec.parent or "")
    return _root(parent, specs) if parent and spec.dag_id.startswith(f"{parent.dag_id}.") else spec


def _files(specs: Iterable[DagSpec]) -> frozenset[str]:
    return frozenset(spec.fileloc for spec in specs)
