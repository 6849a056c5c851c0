"""What the commands that look after the store report."""

from msgspec import Struct

from .views import Fields


class Cleaned(Struct, Fields):
    """How many of each were deleted."""

    runs: int = 0
    logs: int = 0
    asset_events: int = 0
    backfills: int = 0
    audit_entries: int = 0


class Rotated(Struct, Fields):
    encrypted: int
    """The Variables, connections and deferred tasks that are now under the new key."""
    discarded: list[str]
