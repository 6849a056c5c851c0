"""XCom: a key-value store of encoded values, under a run, a task and a key.

A value can be read as soon as it is put. Small values of active runs stay in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..model import values
from ..model.instants import Micros
from ..model.records import RETURN_KEY, TaskKey, TaskRow, XComRow, split_key, task_key
from .database import Database

SMALL = 2048


class XComs:
    def __init__(self, database: Database, on_put: Callable[[int, Iterable[str]], None]) -> None:
        self._on_put = on_put
        self._read = database.read
        self._value = database.value
        self._memory: dict[int, dict[TaskKey, dict[str, str]]] = {}
        self._items: dict[int, dict[str, list[Any]]] = {}
        """The results that tasks expand over, taken apart once for all their instances."""
        self._unsent: list[XComRow] = []

    def put(self, row: TaskRow, texts: dict[str, str]) -> None:
        run = row.run
        self._on_put(run, texts.values())
        if run in self._items:
            self._items[run].pop(row.task_id, None)
        kept = self._memory.setdefault(run, {}).setdefault(row.key, {})
        for key, text in texts.items():
            kept[key] = text
            self._unsent.append((run, row.task_id, row.map_index, key, text))

    def peek(self, run: int, task: TaskKey, key: str) -> str | None:
        """The value, if it is in memory."""
        try:
            return self._memory[run][task][key]
        except KeyError:
            return None

    def get(self, run: int, task: TaskKey, key: str) -> str | None:
        if (text := self.peek(run, task, key)) is not None:
            return text
        sql = "SELECT value FROM xcom WHERE run = ? AND task_id = ? AND map_index = ? AND key = ?"
        return self._value(sql, run, *split_key(task), key)

    def gather(self, run: int, task_id: str, key: str) -> list[str]:
        """The values of a mapped task's instances, in order. One that pushed nothing is left out."""
        sql = "SELECT map_index, value FROM xcom WHERE run = ? AND task_id = ? AND map_index >= 0 AND key = ?"
        found = dict(self._read(sql, run, task_id, key))
        for _, _, index, _, text in self._unsent_like(run, task_id, key):
            if index >= 0:
                found[index] = text
        return [found[index] for index in sorted(found)]

    def item(self, run: int, task_id: str, index: int, is_mapped: bool) -> tuple[int, str | None]:
        """How many items a task's result has, and the one at that index."""
        known = self._items.setdefault(run, {})
        if task_id not in known:
            if is_mapped:
                text = values.join(self.gather(run, task_id, RETURN_KEY))
            else:
                text = self.get(run, task_id, RETURN_KEY)
            known[task_id] = values.split(text or "[]")
        items = known[task_id]
        return len(items), values.encode_item(items[index]) if 0 <= index < len(items) else None

    def latest(self, run: int, task_id: str | None, key: str | None, index: int | None) -> str | None:
        """The value that was put last; None for the task, the key or the index stands for any."""
        for _, _, own_index, _, text in reversed(self._unsent_like(run, task_id, key)):
            if index in (None, own_index):
                return text
        return self._value(
            "SELECT value FROM xcom WHERE rowid = (SELECT max(rowid) FROM xcom"
            " WHERE run = ?1 AND (?2 IS NULL OR task_id = ?2) AND (?3 IS NULL OR key = ?3)"
            " AND (?4 IS NULL OR map_index = ?4))",
            *(run, task_id, key, index),
        )

    def names(self, run: int, key: str | None) -> list[tuple[str, int, str]]:
        """The task id, index and key of each value of a run, in the order in which they were last put."""
        sql = "SELECT task_id, map_index, key FROM xcom WHERE run = ?1 AND (?2 IS NULL OR key = ?2) ORDER BY rowid"
        unsent = [row[1:4] for row in self._unsent_like(run, None, key)]
        newest_first = dict.fromkeys(reversed([*self._read(sql, run, key), *unsent]))
        return list(reversed(newest_first))

    def _unsent_like(self, run: int, task_id: str | None, key: str | None) -> list[XComRow]:
        """The values that are not committed yet, oldest first. None stands for any task, or any key."""
        return [
            row
            for row in self._unsent
            if row[0] == run and task_id in (None, row[1]) and key in (None, row[3])
        ]

    def earlier(
        self, dag_id: str, before: Micros, task_id: str | None, key: str | None, index: int | None
    ) -> str | None:
        """The value from the latest earlier run that has one."""
        return self._value(
            "SELECT value FROM run CROSS JOIN xcom ON xcom.run = run.key WHERE dag_id = ?1 AND logical_date < ?2"
            " AND (?3 IS NULL OR task_id = ?3) AND (?4 IS NULL OR xcom.key = ?4) AND (?5 IS NULL OR map_index = ?5)"
            " ORDER BY logical_date DESC, xcom.rowid DESC LIMIT 1",
            *(dag_id, before, task_id, key, index),
        )

    def pending(self, superseded: list[TaskRow]) -> list[XComRow]:
        """What the next commit writes. The values of superseded tries are dropped; the commit deletes the rest."""
        if superseded:
            gone = {(row.run, row.task_id, row.map_index) for row in superseded}
            self._unsent = [row for row in self._unsent if row[:3] not in gone]
            for row in superseded:
                self._memory.get(row.run, {}).pop(row.key, None)
                self._items.get(row.run, {}).pop(row.task_id, None)
        return self._unsent[:]

    def committed(self, rows: Sequence[XComRow]) -> None:
        """Hear that what `pending` gave is stored. The large values leave memory."""
        del self._unsent[: len(rows)]
        for run, task_id, index, key, text in rows:
            if len(text) > SMALL and self.peek(run, task := task_key(task_id, index), key) is text:
                del self._memory[run][task][key]

    def forget_values(self, run: int, task_id: str, index: int | None, key: str | None) -> None:
        """Drop from memory what `DeleteXComs` deletes from the store."""
        self._items.get(run, {}).pop(task_id, None)
        for task, texts in self._memory.get(run, {}).items():
            own_id, own_index = split_key(task)
            if own_id != task_id or index not in (None, own_index):
                continue
            for name in list(texts) if key is None else [key]:
                texts.pop(name, None)

    def forget_run(self, run: int) -> None:
        self._memory.pop(run, None)
        self._items.pop(run, None)
