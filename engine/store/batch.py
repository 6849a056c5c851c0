"""One commit's worth of changes: the scheduler's rows, and the rarer writes that go with them."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

from msgspec import field
from msgspec.structs import replace

from ..model.records import XComRow
from .rows import Statement as Statement
from .spread import EncodedRows, Tables, spread
from .statements import statements
from .writes import Write

T = TypeVar("T")

_LARGE = 1 << 20
"""XComs of more than this many bytes in all do not travel with the other rows."""
_LARGEST = 256 << 20
"""The most that one statement carries. SQLite takes no parameter of more than a thousand million bytes."""
_XCOMS_PER_PART = 1024
_LARGE_ROWS_PER_PART = 8


class Batch(Tables):
    """The driver fills in the rows and `add`s the writes. The two lists of statements are the store's own."""

    statements: list[Statement] = field(default_factory=list[Statement])
    """The writes, which go before the rows, in order."""
    afterwards: list[Statement] = field(default_factory=list[Statement])
    """The rows that are too large to travel together. `encode` moves them here."""

    def add(self, *writes: Write) -> None:
        """Take in writes. They are encoded at once, so that a bad value fails its sender and not the commit."""
        self.statements += [statement for write in writes for statement in statements(write)]

    @property
    def has_writes(self) -> bool:
        return bool(self.statements)

    def __bool__(self) -> bool:
        return bool(
            self.tasks
            or self.runs
            or self.xcoms
            or self.cursors
            or self.backfills
            or self.replaced
            or self.events
            or self.try_records
            or self.statements
        )

    def encode(self) -> EncodedRows:
        """Encode the rows as they stand now, for `Database.commit`. Call it once for each batch."""
        rest = self
        if sum([len(row[4]) for row in self.xcoms]) > _LARGE:
            self._send_xcoms_apart()
            rest = replace(self, xcoms=())
        rows = rest.rows()
        if sum(map(len, filter(None, rows))) <= _LARGEST:
            return rows
        # What makes these rows large is a conf, a deferral, an event's extra or rendered fields.
        self.afterwards += [spread(Tables(runs=part)) for part in _parts(self.runs)]
        self.afterwards += [spread(Tables(tasks=part)) for part in _parts(self.tasks)]
        self.afterwards += [spread(Tables(events=part)) for part in _parts(self.events)]
        self.afterwards += [spread(Tables(try_records=part)) for part in _parts(self.try_records)]
        return replace(rest, runs=(), tasks=(), events=(), try_records=()).rows()

    def _send_xcoms_apart(self) -> None:
        """Give each large value its own statement, in which it is neither escaped nor parsed. The order is kept."""
        for is_large, group in groupby(self.xcoms, _is_large):
            rows = list(group)
            if is_large:
                self.afterwards += [
                    ("INSERT OR REPLACE INTO xcom VALUES (?, ?, ?, ?, ?)", row) for row in rows
                ]
            else:
                self.afterwards += [spread(Tables(xcoms=part)) for part in _parts(rows, _XCOMS_PER_PART)]


def _is_large(row: XComRow) -> bool:
    *_, value = row
    return len(value) > _LARGE // 64


def _parts(rows: Sequence[T], size: int = _LARGE_ROWS_PER_PART) -> list[Sequence[T]]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]
