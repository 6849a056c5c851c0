"""`outlet_events`, `inlet_events` and `triggering_asset_events`, as a task's code sees them."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from ..authoring.assets import Asset, AssetAlias, AssetRef, BaseAsset, Metadata, as_json
from ..authoring.defaults import default_zone
from ..authoring.host import Context, Host
from ..model.assets import EventRow, Update
from ..model.dates import When, as_datetime
from ..model.errors import AirflowException
from ..model.instants import Micros, maybe_micros
from ..model.records import RunRow, TaskRow
from ..model.refusals import refuses
from ..model.requests.dags import CountAssetEvents, GetAssetUri, ListAssetEvents
from ..model.states import RunState, RunType
from .attributes import as_date
from .searches import as_run, run_named
from .stand_ins import current_dialect

if TYPE_CHECKING:
    from .instances import TaskInstance
    from .runs import DagRun
    from .task_record import TaskRecord

Key = BaseAsset | str
_PAGE = 1000


@refuses("AssetEvent")
class AssetEvent:
    partition_key = None

    def __init__(self, row: EventRow) -> None:
        self.row = row
        self.id = row.key
        self.uri = row.uri
        self.extra = json.loads(row.extra)
        self.timestamp = cast("datetime", as_date(row.at, current_dialect()))
        self.asset = self.dataset = Asset(row.name, row.uri)
        self.source_dag_id = row.dag_id
        self.source_run_id = row.run_id
        self.source_task_id = row.task_id
        self.source_map_index = row.map_index
        aliases = [term for term in row.terms if term.startswith("alias:")]
        self.source_aliases = [AssetAlias(term.removeprefix("alias:")) for term in aliases]

    @cached_property
    def source_dag_run(self) -> DagRun | None:
        """Of a run that has been deleted, the event still knows the id and the interval."""
        row = self.row
        if row.dag_id is None or row.run_id is None:
            return None
        start = row.interval_start
        end = row.interval_end
        deleted = RunRow(0, row.dag_id, row.run_id, RunType.MANUAL, start, start, end, row.at, row.at)
        deleted.state = RunState.SUCCESS
        return run_named(row.dag_id, row.run_id) or as_run(deleted)

    @cached_property
    def source_task_instance(self) -> TaskInstance | None:
        run = self.source_dag_run
        task_id = self.source_task_id
        if run is None or task_id is None:
            return None
        stored = run.get_task_instance(task_id, map_index=self.source_map_index)
        return stored or run.instance_of(TaskRow(run.row.key, task_id, self.source_map_index))

    def __repr__(self) -> str:
        return f"AssetEvent(uri={self.uri!r}, extra={self.extra!r}, timestamp={self.timestamp.isoformat()!r})"


def as_events(rows: list[EventRow]) -> list[AssetEvent]:
    return [AssetEvent(row) for row in rows]


def _term(key: Key) -> str:
    return str((Asset(key) if isinstance(key, str) else key).condition())


def _terms(subject: BaseAsset) -> set[str]:
    """Every term that names it."""
    return set(subject.describe().terms()) if isinstance(subject, Asset) else {_term(subject)}


class _ByAsset(Mapping[Any, Any]):
    """Takes an asset, an alias, a reference or a URI as its key."""

    def for_asset(self, *, name: str = "", uri: str = "") -> Any:
        return self[Asset.ref(name=name, uri=uri)]

    def for_asset_alias(self, *, name: str) -> Any:
        return self[AssetAlias(name)]


@refuses("triggering_asset_events")
class Triggers(_ByAsset, dict[Any, list[AssetEvent]]):  # pyright: ignore[reportIncompatibleMethodOverride]
    """The events that started the run. Airflow 2 lists them by URI, and 3 by asset and by alias."""

    def __init__(self, events: list[AssetEvent], airflow: int | None) -> None:
        super().__init__()
        self._events = events
        for event in events:
            aliases = event.source_aliases if airflow == 3 else []
            for key in (event.uri if airflow == 2 else event.asset, *aliases):
                self.setdefault(key, []).append(event)

    def __getitem__(self, key: Key) -> list[AssetEvent]:
        term = _term(key)
        return [event for event in self._events if term in event.row.terms]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, Key) and bool(self[key])

    def get(self, key: Key, default: Any = None) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self[key] or default

    __iter__ = dict[Any, Any].__iter__
    __len__ = dict[Any, Any].__len__


@refuses("inlet_events[asset]")
class PastEvents(Sequence[AssetEvent]):
    """An asset's events, oldest first. Only those that are asked for are fetched."""

    def __init__(self, host: Host, term: str) -> None:
        self._host = host
        self._term = term
        self._count = host.ask(CountAssetEvents(term))
        self._first = 0
        self._end = self._count
        self._is_ascending = True
        self._most: int | None = None

    def after(self, after: When) -> Self:
        self._first = bisect_left(range(self._count), _micros(after), key=self._time_of)
        return self

    def before(self, before: When) -> Self:
        self._end = bisect_right(range(self._count), _micros(before), key=self._time_of)
        return self

    def ascending(self, ascending: bool = True) -> Self:
        self._is_ascending = ascending
        return self

    def limit(self, limit: int) -> Self:
        self._most = limit
        return self

    def _places(self) -> range:
        places = range(self._first, self._end)
        return (places if self._is_ascending else places[::-1])[: self._most]

    def __len__(self) -> int:
        return len(self._places())

    def __getitem__(self, index: Any) -> Any:
        wanted = self._places()[cast("int | slice", index)]
        if isinstance(wanted, int):
            return self._fetch(wanted, 1)[0]
        first = min(wanted, default=0)
        found = self._fetch(first, max(wanted) + 1 - first) if wanted else []
        return [found[each - first] for each in wanted]

    def __iter__(self) -> Iterator[AssetEvent]:
        for first in range(0, len(self), _PAGE):
            yield from self[first : first + _PAGE]

    def _time_of(self, place: int) -> Micros:
        return self._fetch(place, 1)[0].row.at

    def _fetch(self, first: int, count: int) -> list[AssetEvent]:
        return as_events(self._host.ask(ListAssetEvents(self._term, count, first)))


def _micros(moment: When) -> Micros:
    return maybe_micros(as_datetime(moment, default_zone())) or 0


class Inlets(_ByAsset):
    def __init__(self, ti: TaskRecord) -> None:
        self._ti = ti

    def __getitem__(self, key: Key | int) -> PastEvents:
        subject = self._ti.task.inlets[key] if isinstance(key, int) else key
        return PastEvents(self._ti.dag_run.host, _term(subject))

    def __contains__(self, key: object) -> bool:
        inlets = [each for each in self if isinstance(each, BaseAsset)]
        return isinstance(key, Key) and any(_term(key) in _terms(each) for each in inlets)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ti.task.inlets)

    def __len__(self) -> int:
        return len(self._ti.task.inlets)


class AliasEvent(NamedTuple):
    """An asset that a task has added to an alias."""

    source_alias_name: str
    dest_asset_key: Asset
    extra: dict[str, Any]

    @property
    def dest_dataset_uri(self) -> str:
        return self.dest_asset_key.uri


@refuses("outlet_events[asset]")
class Outlet:
    def __init__(self, key: BaseAsset, host: Host) -> None:
        self.key = self.raw_key = key
        self.extra: dict[str, Any] = {}
        self.asset_alias_events: list[AliasEvent] = []
        self.dataset_alias_events = self.asset_alias_events
        self.partition_keys: set[str] = set()
        self._host = host

    def add(self, asset: Key = "", extra: dict[str, Any] | None = None, *, dataset: Key = "") -> None:
        """Airflow 2 calls the first argument `dataset`."""
        if not isinstance(self.key, AssetAlias):
            raise AirflowException(
                f"Only an alias among the task's outlets can be added to. Set the `extra` of {self.key!r} instead."
            )
        event = AliasEvent(self.key.name, self._as_asset(asset or dataset), extra or {})
        self.asset_alias_events.append(event)

    def _as_asset(self, given: Key) -> Asset:
        if not isinstance(given, AssetRef):
            return given if isinstance(given, Asset) else Asset(cast("str", given))
        kind, _, text = given.term.partition(":")
        return Asset(text, self._host.ask(GetAssetUri(text))) if kind == "name" else Asset(text)


class Outlets(_ByAsset):
    """As in Airflow, it lists the keys that have been asked for, and only the task's outlets make events.

    The outlets are read at each use, since a task may add to them as it runs.
    """

    def __init__(self, ti: TaskRecord) -> None:
        self._ti = ti
        self._asked: dict[BaseAsset, Outlet] = {}

    def _declared(self) -> list[Asset | AssetAlias]:
        return [each for each in self._ti.task.outlets if isinstance(each, Asset | AssetAlias)]

    def _subject(self, key: Key) -> BaseAsset:
        terms = {_term(key), f"alias:{key}"}
        declared = (each for each in self._declared() if terms & _terms(each))
        return next(declared, Asset(key) if isinstance(key, str) else key)

    def __getitem__(self, key: Key) -> Outlet:
        subject = self._subject(key)
        if subject not in self._asked:
            self._asked[subject] = Outlet(subject, self._ti.dag_run.host)
        return self._asked[subject]

    def __iter__(self) -> Iterator[Any]:
        if self._ti.dag_run.dag.tl_dialect.airflow == 2:
            return (_term(key).partition(":")[2] for key in list(self._asked))
        return iter(list(self._asked))

    def __len__(self) -> int:
        return len(self._asked)

    def take(self, metadata: Metadata) -> None:
        if metadata.alias is None:
            self[metadata.asset].extra.update(metadata.extra)
        else:
            self[metadata.alias].add(metadata.asset, metadata.extra)

    def updates(self) -> list[Update]:
        """An asset that is updated in several ways with the same extra has one event."""
        found: dict[tuple[Asset, str], list[str]] = {}
        for subject in dict.fromkeys(self._declared()):
            outlet = self._asked.get(subject) or Outlet(subject, self._ti.dag_run.host)
            if isinstance(subject, Asset):
                found.setdefault((subject, as_json(outlet.extra, subject)), [])
            for alias, asset, extra in outlet.asset_alias_events:
                found.setdefault((asset, as_json(extra, asset)), []).append(alias)
        return [
            Update(asset.uri, asset.name, extra, tuple(aliases)) for (asset, extra), aliases in found.items()
        ]


def drain(steps: Any, context: Context) -> Any:
    """Run the generator to its end, and give what it returns."""
    while True:
        try:
            step = next(steps)
        except StopIteration as end:
            return end.value
        if not isinstance(step, Metadata):
            raise AirflowException(
                f"A task's function can yield only Metadata, not {step!r:.80}. Return a list instead."
            )
        context["outlet_events"].take(step)
