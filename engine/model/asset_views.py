"""What the commands about assets return."""

import json
from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from .assets import EventRow
from .instants import to_datetime
from .views import Fields


class AssetEventInfo(Struct, Fields, frozen=True):
    """An update of an asset. One that was added from outside has no DAG, run or task."""

    id: int
    uri: str
    name: str
    at: datetime
    extra: dict[str, Any]
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int

    @classmethod
    def of(cls, row: EventRow) -> Self:
        source = row.dag_id, row.run_id, row.task_id, row.map_index
        return cls(row.key, row.uri, row.name, to_datetime(row.at), json.loads(row.extra), *source)


class AssetInfo(Struct, Fields):
    uri: str
    name: str
    group: str = "asset"
    extra: dict[str, Any] = {}
    producers: list[tuple[str, str]] = []
    """The DAG and task ids of the tasks that have it as an outlet."""
    consumers: list[str] = []
    """The DAGs that are scheduled on it."""
    last_event: AssetEventInfo | None = None
