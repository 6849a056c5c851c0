"""Reading the versions of DAGs, and what is on record about each try beyond its row."""

import zlib
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from ..model.instants import Micros
from ..model.records import TaskRow
from ..model.specs import DagSpec, TaskSpec
from ..model.versions import VersionRow
from .database import Database
from .query_sql import columns_of, gather
from .rows import EACH, as_json

_TASK_TABLES = ("task", "past_try")
_TRY = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(4))


class TryFacts(NamedTuple):
    """Where a try ran, and with what. A part that is not on record is None."""

    hostname: str | None
    pid: int | None
    fields: str | None
    """`RenderedFields` as JSON."""
    leader_hostname: str | None
    leader_pid: int | None


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.spec = lru_cache(8)(self._spec)
        """Read the spec that has this digest."""
        self.tasks = lru_cache(8)(self._tasks)
        """Read the tasks of that spec, by id."""

    def latest(self, dag_id: str) -> VersionRow | None:
        return self._first("dag_id = ? ORDER BY number DESC LIMIT 1", dag_id)

    def find(self, dag_id: str, number: int | None) -> VersionRow | None:
        return self._first("dag_id = ? AND number = ?", dag_id, number)

    def numbered(self, dag_id: str, number: int | None) -> DagSpec | None:
        """Read the spec of the version with this number, if that is stored."""
        row = self.find(dag_id, number)
        return row and self.spec(row.spec)

    def of_dag(self, dag_id: str | None) -> list[VersionRow]:
        """Read the versions of one DAG, or of all, oldest first."""
        where = "?1 IS NULL" if dag_id is None else "dag_id = ?1"
        source = f"(SELECT * FROM dag_version WHERE {where} ORDER BY dag_id, number) v"
        return gather(self._database, VersionRow, columns_of(VersionRow, "v"), source, dag_id)

    def source(self, digest: str) -> str:
        return self._content(digest).decode()

    def of_tries(self, run: int) -> set[int]:
        """Read the numbers of the versions that any try of this run was made with."""
        selects = [
            f"SELECT version FROM {table} WHERE run = ?1 AND version NOT NULL" for table in _TASK_TABLES
        ]
        return {number for (number,) in self._database.read(" UNION ".join(selects), run)}

    def task_ids(self, runs: Sequence[int]) -> set[str]:
        """Read the ids of the tasks that have a row in any of these runs."""
        source = f"(SELECT DISTINCT task_id FROM task WHERE run IN {EACH})"
        return {name for (name,) in gather(self._database, tuple[str], "task_id", source, as_json(runs))}

    def try_facts(self, tries: Sequence[TaskRow], with_fields: bool = True) -> list[TryFacts]:
        names = [(row.run, row.task_id, row.map_index, row.try_number, row.leader) for row in tries]
        source = (
            f"json_each(?) LEFT JOIN try_record t ON (run, task_id, map_index, try_number) = ({_TRY})"
            " LEFT JOIN leader l ON l.key = json_extract(value, '$[4]')"
        )
        columns = f"t.hostname, t.pid, {'t.fields' if with_fields else 'NULL'}, l.hostname, l.pid"
        return gather(self._database, TryFacts, columns, source, as_json(names))

    def last_leader(self) -> int:
        return self._database.value("SELECT max(key) FROM leader") or 0

    def _spec(self, digest: str) -> DagSpec:
        return msgspec.json.decode(self._content(digest), type=DagSpec)

    def _tasks(self, digest: str) -> dict[str, TaskSpec]:
        return {task.task_id: task for task in self.spec(digest).tasks}

    def _content(self, digest: str) -> bytes:
        return zlib.decompress(self._database.value("SELECT data FROM content WHERE digest = ?", digest))

    def _first(self, where: str, *parameters: object) -> VersionRow | None:
        rows = self._database.read(f"SELECT * FROM dag_version WHERE {where}", *parameters)
        return VersionRow(*rows[0]) if rows else None


def unused_versions(
    database: Database, before: Micros, dag_id: str | None, gone: Container[int]
) -> list[tuple[str, int]]:
    """Find the versions that a newer one replaced before this time, and that no run has used.

    `gone` are runs to count as deleted. Only the tries of a run that spans several versions need to be read.
    """
    replaced = database.read(
        "SELECT dag_id, number FROM dag_version v WHERE (?2 IS NULL OR dag_id = ?2) AND"
        " (SELECT created_at FROM dag_version WHERE dag_id = v.dag_id AND number > v.number"
        " ORDER BY number LIMIT 1) < ?1",
        before,
        dag_id,
    )
    used: set[tuple[str, int | None]] = set()
    versions = Versions(database)
    for owner in {owner for owner, _ in replaced}:
        source = "run WHERE dag_id = ? AND version NOT NULL"
        runs = gather(database, tuple[int, int | None, int], "key, first_version, version", source, owner)
        for key, first, last in runs:
            if key not in gone:
                between = () if first == last else versions.of_tries(key)
                used.update((owner, number) for number in (first, last, *between))
    return [version for version in replaced if version not in used]


def unused_leaders(database: Database, before: Micros) -> list[int]:
    """Find the engines that led before this time, and of whose tries none is left. The last stays, for its key."""
    old = database.read(
        "SELECT key FROM leader WHERE key < (SELECT max(key) FROM leader WHERE since < ?)", before
    )
    if not old:
        return []
    used = database.read(" UNION ".join(f"SELECT DISTINCT leader FROM {table}" for table in _TASK_TABLES))
    return [key for (key,) in set(old) - set(used)]
