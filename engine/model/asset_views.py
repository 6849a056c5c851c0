"""What the commands about assets return."""

import json
from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from .assets import EventRow
from .errors import AirflowNotFoundException, AlreadyExists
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

    def only_producer(self) -> str:
        """Name the DAG whose run materializes the asset. There must be just one."""
        dag_ids = sorted({dag_id for dag_id, _ in self.producers})
        if not dag_ids:
            raise AirflowNotFoundException(f"No DAG has the asset {self.name!r} as an outlet.")
        if len(dag_ids) > 1:
            raise AlreadyExists(
                f"Several DAGs update the asset {self.name!r}: {', '.join(dag_ids)}. Trigger one of them."
            )
        return dag_ids[0]


class QueuedEvent(Struct, frozen=True):
    """An asset that has been updated for a DAG which still waits for others."""

    dag_id: str
    dag_name: str
    uri: str
    at: datetime
    """When the DAG first heard of it."""
