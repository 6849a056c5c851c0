"""The single statement that stores the scheduler's rows, in any number of tables.

SQLite's thread needs the GIL back after every statement and row, which a busy loop makes slow.
So the rows travel as one JSON array for each table, and triggers spread them over the tables.
"""

from collections.abc import Sequence

import msgspec

from ..model.assets import EventRow
from ..model.records import BackfillRow, CursorRow, RunRow, TaskRow, TryRecord, XComRow
from .rows import Statement

EncodedRows = tuple[str | None, ...]
"""The parameters of APPLY: for each table a JSON array, or None if it has no rows."""

_encode = msgspec.json.Encoder().encode


class Tables(msgspec.Struct):
    """Rows for each table."""

    runs: Sequence[RunRow] = ()
    tasks: Sequence[TaskRow] = ()
    past_tries: Sequence[TaskRow] = ()
    """Tries that a new one replaces. Their XComs are deleted."""
    xcoms: Sequence[XComRow] = ()
    backfills: Sequence[BackfillRow] = ()
    replaced: Sequence[tuple[int, str]] = ()
    """The runs and ids of the mapped tasks whose unexpanded row is deleted."""
    events: Sequence[EventRow] = ()
    cursors: list[CursorRow] = []
    try_records: Sequence[TryRecord] = ()

    def rows(self) -> EncodedRows:
        tables = (
            self.runs,
            self.tasks,
            self.past_tries,
            self.xcoms,
            self.cursors,
            self.backfills,
            self.replaced,
            self.events,
            self.try_records,
        )
        return tuple([_encode(rows).decode() if rows else None for rows in tables])


def spread(tables: Tables) -> Statement:
    return APPLY, tables.rows()


def _columns(count: int) -> str:
    return ", ".join(f"json_extract(value, '$[{index}]')" for index in range(count))


def _rows(table: str) -> str:
    """Select a table's rows. Without an OFFSET, SQLite would write out a row's JSON anew for each of its columns."""
    return f"(SELECT value FROM json_each(NEW.{table}) LIMIT -1 OFFSET 0)"


_RUN_FIELDS = RunRow.__struct_fields__
_TASK_FIELDS = TaskRow.__struct_fields__
_RUN_UPDATES = ", ".join(f"{name} = excluded.{name}" for name in _RUN_FIELDS[_RUN_FIELDS.index("conf") :])

APPLY = "INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
PREPARE = f"""
CREATE TEMP VIEW batch (runs, tasks, past_tries, xcoms, cursors, backfills, replaced, events, try_records)
    AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER spread INSTEAD OF INSERT ON batch BEGIN
    INSERT INTO run SELECT {_columns(len(_RUN_FIELDS))} FROM {_rows("runs")} WHERE true
        ON CONFLICT (key) DO UPDATE SET {_RUN_UPDATES};
    DELETE FROM task WHERE NEW.replaced IS NOT NULL
        AND (run, task_id, map_index) IN (SELECT {_columns(2)}, -1 FROM json_each(NEW.replaced));
    INSERT OR REPLACE INTO task SELECT {_columns(len(_TASK_FIELDS))} FROM {_rows("tasks")};
    INSERT OR REPLACE INTO xcom SELECT {_columns(5)} FROM {_rows("xcoms")};
    INSERT INTO dag SELECT json_extract(value, '$[0]'), NULL, json_extract(value, '$[1]'), json_extract(value, '$[2]')
        FROM json_each(NEW.cursors) WHERE true
        ON CONFLICT (dag_id) DO UPDATE SET cursor_start = excluded.cursor_start, cursor_end = excluded.cursor_end;
END;
CREATE TEMP TRIGGER advance INSTEAD OF INSERT ON batch WHEN NEW.backfills IS NOT NULL BEGIN
    INSERT OR REPLACE INTO backfill SELECT {_columns(len(BackfillRow.__struct_fields__))} FROM {_rows("backfills")};
END;
CREATE TEMP TRIGGER announce INSTEAD OF INSERT ON batch WHEN NEW.events IS NOT NULL BEGIN
    INSERT INTO asset_event SELECT {_columns(len(EventRow.__struct_fields__))} FROM {_rows("events")};
    INSERT OR IGNORE INTO asset_term SELECT term.value, json_extract(event.value, '$[0]')
        FROM json_each(NEW.events) AS event, json_each(event.value, '$[5]') AS term;
END;
CREATE TEMP TRIGGER record INSTEAD OF INSERT ON batch WHEN NEW.try_records IS NOT NULL BEGIN
    INSERT INTO try_record SELECT {_columns(7)} FROM {_rows("try_records")} AS report
        WHERE EXISTS (SELECT 1 FROM run WHERE run.key = json_extract(report.value, '$[0]'))
        ON CONFLICT (run, task_id, map_index, try_number) DO UPDATE
        SET hostname = excluded.hostname, pid = excluded.pid, fields = coalesce(excluded.fields, fields);
END;
CREATE TEMP TRIGGER archive INSTEAD OF INSERT ON batch WHEN NEW.past_tries IS NOT NULL BEGIN
    INSERT OR IGNORE INTO past_try SELECT {_columns(len(_TASK_FIELDS))} FROM {_rows("past_tries")};
    DELETE FROM xcom WHERE (run, task_id, map_index) IN (SELECT {_columns(3)} FROM json_each(NEW.past_tries));
END;
"""
"""Creates the view and triggers behind APPLY. They last as long as the connection."""
