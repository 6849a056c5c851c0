"""One commit's worth of writes, and the single statement that applies them.

SQLite's thread needs the GIL back after every statement and row, which a busy loop makes slow.
So the rows travel as one JSON array for each table, and a trigger spreads them.
"""

from itertools import groupby
from typing import Any

import msgspec

from ..model.assets import EventRow
from ..model.records import BackfillRow, RunRow, TaskRow

Statement = tuple[str, tuple[Any, ...]]
_encode = msgspec.json.Encoder().encode
_LARGE, _LARGEST = 1 << 20, 256 << 20


class Batch(msgspec.Struct):
    statements: list[Statement] = []
    """The rare writes. They go first, in order."""
    runs: list[RunRow] = []
    tasks: list[TaskRow] = []
    past_tries: list[TaskRow] = []
    replaced: list[tuple[int, str]] = []
    xcoms: list[tuple[int, str, int, str, str]] = []
    cursors: list[tuple[str, int, int]] = []
    backfills: list[BackfillRow] = []
    events: list[EventRow] = []
    afterwards: list[Statement] = []
    """The rows that are too large to travel together. `encode` moves them here."""

    def __bool__(self) -> bool:
        return bool(
            self.tasks
            or self.runs
            or self.xcoms
            or self.cursors
            or self.backfills
            or self.replaced
            or self.events
            or self.statements
        )

    def rows(self) -> tuple[str | None, ...]:
        """The parameters of APPLY."""
        tables = (
            self.runs,
            self.tasks,
            self.past_tries,
            self.xcoms,
            self.cursors,
            self.backfills,
            self.replaced,
            self.events,
        )
        return tuple([_encode(rows).decode() if rows else None for rows in tables])

    def encode(self) -> tuple[str | None, ...]:
        """`rows`, for a batch of any size: SQLite takes no parameter of more than a thousand million bytes."""
        rest = self
        if sum([len(row[4]) for row in self.xcoms]) > _LARGE:
            # Bound as it is, a large value is neither escaped on the loop nor parsed again by SQLite.
            for is_large, rows in groupby(self.xcoms, lambda row: len(row[4]) > _LARGE // 64):
                if is_large:
                    self.afterwards += [
                        ("INSERT OR REPLACE INTO xcom VALUES (?, ?, ?, ?, ?)", row) for row in rows
                    ]
                else:
                    self.afterwards += _in_parts("xcoms", list(rows), 1024)
            rest = msgspec.structs.replace(self, xcoms=[])
        texts = list(rest.rows())
        if sum(map(len, filter(None, texts))) > _LARGEST:
            for name, place in (("runs", 0), ("tasks", 1), ("events", 7)):  # a conf, a deferral, an extra
                self.afterwards += _in_parts(name, getattr(self, name), 8)
                texts[place] = None
        return tuple(texts)


def _in_parts(table: str, rows: list[Any], size: int) -> list[Statement]:
    parts: list[Any] = [{table: rows[first : first + size]} for first in range(0, len(rows), size)]
    return [(APPLY, Batch(**part).rows()) for part in parts]


def _columns(count: int) -> str:
    return ", ".join(f"json_extract(value, '$[{index}]')" for index in range(count))


_RUN_FIELDS, _TASK_FIELDS = RunRow.__struct_fields__, TaskRow.__struct_fields__
_RUN_UPDATES = ", ".join(f"{name} = excluded.{name}" for name in _RUN_FIELDS[_RUN_FIELDS.index("conf") :])

APPLY = "INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
PREPARE = f"""
CREATE TEMP VIEW batch (runs, tasks, past_tries, xcoms, cursors, backfills, replaced, events)
    AS SELECT 0, 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER spread INSTEAD OF INSERT ON batch BEGIN
    INSERT INTO run SELECT {_columns(len(_RUN_FIELDS))} FROM json_each(NEW.runs) WHERE true
        ON CONFLICT (key) DO UPDATE SET {_RUN_UPDATES};
    DELETE FROM task WHERE NEW.replaced IS NOT NULL
        AND (run, task_id, map_index) IN (SELECT {_columns(2)}, -1 FROM json_each(NEW.replaced));
    INSERT OR REPLACE INTO task SELECT {_columns(len(_TASK_FIELDS))} FROM json_each(NEW.tasks);
    INSERT OR REPLACE INTO xcom SELECT {_columns(5)} FROM json_each(NEW.xcoms);
    INSERT INTO dag SELECT json_extract(value, '$[0]'), NULL, json_extract(value, '$[1]'), json_extract(value, '$[2]')
        FROM json_each(NEW.cursors) WHERE true
        ON CONFLICT (dag_id) DO UPDATE SET cursor_start = excluded.cursor_start, cursor_end = excluded.cursor_end;
END;
CREATE TEMP TRIGGER advance INSTEAD OF INSERT ON batch WHEN NEW.backfills IS NOT NULL BEGIN
    INSERT OR REPLACE INTO backfill SELECT {_columns(len(BackfillRow.__struct_fields__))} FROM json_each(NEW.backfills);
END;
CREATE TEMP TRIGGER announce INSTEAD OF INSERT ON batch WHEN NEW.events IS NOT NULL BEGIN
    INSERT INTO asset_event SELECT {_columns(len(EventRow.__struct_fields__))} FROM json_each(NEW.events);
    INSERT OR IGNORE INTO asset_term SELECT term.value, json_extract(event.value, '$[0]')
        FROM json_each(NEW.events) AS event, json_each(event.value, '$[5]') AS term;
END;
CREATE TEMP TRIGGER archive INSTEAD OF INSERT ON batch WHEN NEW.past_tries IS NOT NULL BEGIN
    INSERT OR IGNORE INTO past_try SELECT {_columns(len(_TASK_FIELDS))} FROM json_each(NEW.past_tries);
    DELETE FROM xcom WHERE (run, task_id, map_index) IN (SELECT {_columns(3)} FROM json_each(NEW.past_tries));
END;
"""
