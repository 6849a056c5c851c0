"""`outlet_events`, `inlet_events` and `triggering_asset_events`, as a task's code sees them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, cast

import msgspec

from ..authoring.assets import Asset, AssetAlias, BaseAsset, Metadata, as_json
from ..authoring.host import Host
from ..authoring.operator import BaseOperator
from ..model.assets import EventRow, Update
from ..model.errors import AirflowException
from ..model.instants import maybe_pendulum, to_pendulum

_PAGE = 1000


class AssetEvent:
    def __init__(self, row: EventRow) -> None:
        self.id, self.uri, self.extra, self.timestamp = (
            row.key,
            row.uri,
            json.loads(row.extra),
            to_pendulum(row.at),
        )
        self.asset = self.dataset = Asset(row.name, row.uri)
        self.source_dag_id, self.source_run_id = row.dag_id, row.run_id
        self.source_task_id, self.source_map_index = row.task_id, row.map_index
        self.source_aliases = [AssetAlias(term[6:]) for term in row.terms if term.startswith("alias:")]
        self.source_dag_run = row.dag_id and SimpleNamespace(
            dag_id=row.dag_id,
            run_id=row.run_id,
            data_interval_start=maybe_pendulum(row.interval_start),
            data_interval_end=maybe_pendulum(row.interval_end),
        )

    def __repr__(self) -> str:
        return f"AssetEvent(uri={self.uri!r}, extra={self.extra!r}, timestamp={self.timestamp.isoformat()!r})"


class _ByAsset:
    """Takes an asset, an alias, a reference or a URI as its key."""

    def __getitem__(self, key: BaseAsset | str) -> Any:
        raise NotImplementedError

    def for_asset(self, *, name: str = "", uri: str = "") -> Any:
        return self[Asset.ref(name=name, uri=uri)]

    def for_asset_alias(self, *, name: str) -> Any:
        return self[AssetAlias(name)]


def _term(key: BaseAsset | str) -> str:
    return str((Asset(key) if isinstance(key, str) else key).condition())


class Triggers(_ByAsset, dict[Any, list[AssetEvent]]):  # pyright: ignore[reportIncompatibleMethodOverride]
    """The events that started the run. Airflow 2 lists them by URI, and 3 by asset."""

    def __init__(self, rows: Any, by_uri: bool) -> None:
        super().__init__()
        self._by_term = defaultdict[str, list[AssetEvent]](list)
        for row in msgspec.convert(rows, list[EventRow]):
            event = AssetEvent(row)
            self.setdefault(event.uri if by_uri else event.asset, []).append(event)
            for term in row.terms:
                self._by_term[term].append(event)

    def __getitem__(self, key: BaseAsset | str) -> list[AssetEvent]:
        return self._by_term[_term(key)]


class _Past(Sequence[AssetEvent]):
    """All of an asset's events, oldest first. Only those that are asked for are fetched."""

    def __init__(self, host: Host, term: str) -> None:
        self._host, self._term, self._length = host, term, host.ask("asset_event_count", term)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        wanted = range(self._length)[cast("int | slice", index)]
        if isinstance(wanted, int):
            return self._fetch(wanted, 1)[0]
        first = min(wanted, default=0)
        found = self._fetch(first, max(wanted) + 1 - first) if wanted else []
        return [found[each - first] for each in wanted]

    def __iter__(self) -> Iterator[AssetEvent]:
        for first in range(0, self._length, _PAGE):
            yield from self[first : first + _PAGE]

    def _fetch(self, first: int, count: int) -> list[AssetEvent]:
        rows = self._host.ask("asset_events", self._term, count, first)
        return [AssetEvent(row) for row in msgspec.convert(rows, list[EventRow])]


class Inlets(_ByAsset):
    def __init__(self, task: BaseOperator, host: Host) -> None:
        self._task, self._host = task, host

    def __getitem__(self, key: BaseAsset | str | int) -> _Past:
        return _Past(self._host, _term(self._task.inlets[key] if isinstance(key, int) else key))


class _Outlet:
    def __init__(self, subject: BaseAsset) -> None:
        self.subject, self.extra = subject, dict[str, Any]()
        self.added: list[tuple[Asset, Any]] = []

    def add(self, asset: Asset | str, extra: dict[str, Any] | None = None) -> None:
        if not isinstance(self.subject, AssetAlias):
            raise AirflowException(
                f"Only an alias can be added to. Set the `extra` of {self.subject!r} instead."
            )
        self.added.append((Asset(asset) if isinstance(asset, str) else asset, extra or {}))


class Outlets(_ByAsset):
    def __init__(self, task: BaseOperator) -> None:
        self._outlets = [_Outlet(each) for each in task.outlets if isinstance(each, Asset | AssetAlias)]

    def __getitem__(self, key: BaseAsset | str) -> _Outlet:
        terms = {_term(key), f"alias:{key}"}
        for outlet in self._outlets:
            subject = outlet.subject
            if terms.intersection(
                subject.describe().terms() if isinstance(subject, Asset) else [_term(subject)]
            ):
                return outlet
        return _Outlet(Asset(key) if isinstance(key, str) else key)  # as in Airflow, only outlets make events

    def take(self, metadata: Metadata) -> None:
        if metadata.alias is None:
            self[metadata.asset].extra.update(metadata.extra)
        else:
            self[metadata.alias].add(metadata.asset, metadata.extra)

    def updates(self) -> list[Update]:
        """An asset that is updated in several ways with the same extra has one event."""
        found: dict[tuple[Asset, str], list[str]] = {}
        for outlet in self._outlets:
            if isinstance(subject := outlet.subject, Asset):
                found.setdefault((subject, as_json(outlet.extra, subject)), [])
            elif isinstance(subject, AssetAlias):
                for asset, extra in outlet.added:
                    found.setdefault((asset, as_json(extra, asset)), []).append(subject.name)
        return [
            Update(asset.uri, asset.name, extra, tuple(aliases)) for (asset, extra), aliases in found.items()
        ]
