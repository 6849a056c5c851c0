"""Assets, which Airflow 2 calls datasets: what tasks update, and what DAGs can be scheduled on."""

from __future__ import annotations

import json
import os
from abc import ABCMeta
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from ..model import values
from ..model.assets import Condition, Term, Update, WatcherSpec
from ..model.errors import ArgumentError, DefinitionError, storable
from ..model.refusals import refuses
from ..timetables.base import Timetable
from .arguments import Checker
from .triggers import BaseEventTrigger

_LONGEST_ARGUMENTS = 1 << 20
_REFUSED = {
    "access_control": "Remove it: any DAG of a home can update any asset.",
}


@refuses("Asset")
class BaseAsset:
    def condition(self) -> Term | Condition:
        raise NotImplementedError

    def assets(self) -> Iterator[Asset]:
        yield from ()

    def iter_datasets(self) -> Iterator[tuple[str, Asset]]:
        return iter({asset.uri: asset for asset in self.assets()}.items())

    def evaluate(self, statuses: Mapping[str, bool]) -> bool:
        """Whether updates to the URIs that are true here would satisfy it."""
        return any(statuses.get(asset.uri, False) for asset in self.assets())

    def as_expression(self) -> Any:
        return str(self.condition())

    def __and__(self, other: BaseAsset) -> BaseAsset:
        return AssetAll(self, other)

    def __or__(self, other: BaseAsset) -> BaseAsset:
        return AssetAny(self, other)


class Asset(BaseAsset, os.PathLike[str]):
    """Data that tasks update and DAGs wait for. Two assets with one URI are the same asset."""

    asset_type: ClassVar[str] = "asset"

    def __init__(
        self,
        name: str | None = None,
        uri: str | None = None,
        *,
        group: str | None = None,
        extra: Mapping[str, Any] | None = None,
        watchers: Iterable[AssetWatcher] | None = None,
        access_control: object = None,
        **others: Any,
    ) -> None:
        check = Checker(f"The asset {name or uri!r}")
        check.refuse({"access_control": access_control}, _REFUSED)
        check.refuse_unknown(others, Asset)
        self.watchers = list(watchers or ())
        if not all(isinstance(each, AssetWatcher) for each in cast("list[object]", self.watchers)):
            raise check.error("watchers", self.watchers, "a list of AssetWatcher")
        self.access_control = access_control
        self.uri = _normal(_checked("uri", name if uri is None else uri))
        self.name = self.uri if name is None else _checked("name", name)
        self.group = group or self.asset_type
        self.extra = dict(extra or {})

    @staticmethod
    def ref(*, name: str = "", uri: str = "") -> AssetRef:
        return AssetRef(f"name:{name}" if name else f"uri:{_normal(_checked('uri', uri))}")

    def condition(self) -> Term:
        return f"uri:{self.uri}"

    def assets(self) -> Iterator[Asset]:
        yield self

    def as_expression(self) -> Any:
        return self.uri

    @property
    def normalized_uri(self) -> str:
        return self.uri

    def serialize(self) -> dict[str, Any]:
        """With `deserialize`, this lets a task return an asset."""
        return {"name": self.name, "uri": self.uri, "group": self.group, "extra": self.extra}

    @classmethod
    def deserialize(cls, data: dict[str, Any], version: int) -> Self:
        return cls(**data)

    def describe(self) -> Update:
        return Update(self.uri, self.name, as_json(self.extra, self), group=str(self.group))

    def __fspath__(self) -> str:
        return self.uri

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Asset) and other.uri == self.uri

    def __hash__(self) -> int:
        return hash(self.uri)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, uri={self.uri!r})"


class _AnyAsset(ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        """Count an asset as a dataset.

        A file may use both Airflows' names, and a library that looks for datasets must then find its assets.
        """
        return isinstance(instance, Asset) if cls is Dataset else super().__instancecheck__(instance)


class Dataset(Asset, metaclass=_AnyAsset):
    asset_type = "dataset"

    def __init__(self, uri: str | None = None, extra: Mapping[str, Any] | None = None, **others: Any) -> None:
        super().__init__(uri=uri, extra=extra, **others)


class Model(Asset):
    asset_type = "model"


@dataclass(frozen=True)
class AssetRef(BaseAsset):
    term: Term

    def condition(self) -> Term:
        return self.term


@dataclass(frozen=True)
class AssetAlias(BaseAsset):
    """Stands for the assets that a task names only as it runs."""

    name: str
    group: str = "asset"

    def condition(self) -> Term:
        return f"alias:{_checked('name', self.name)}"


class AssetAll(BaseAsset):
    needs_all = True

    def __init__(self, *objects: BaseAsset) -> None:
        if not objects or not all(isinstance(each, BaseAsset) for each in cast("Any", objects)):
            raise DefinitionError(
                f"A schedule of assets needs one or more, and nothing else. It has {objects!r}."
            )
        self.objects: list[BaseAsset] = []
        for each in objects:
            if isinstance(each, AssetAll) and type(each) is type(self):  # (a & b) & c is a & b & c
                self.objects += each.objects
            else:
                self.objects.append(each)

    def condition(self) -> Condition:
        return Condition(self.needs_all, tuple(each.condition() for each in self.objects))

    def assets(self) -> Iterator[Asset]:
        for each in self.objects:
            yield from each.assets()

    def evaluate(self, statuses: Mapping[str, bool]) -> bool:
        return (all if self.needs_all else any)(each.evaluate(statuses) for each in self.objects)

    def as_expression(self) -> Any:
        return {"all" if self.needs_all else "any": [each.as_expression() for each in self.objects]}


class AssetAny(AssetAll):
    needs_all = False


@dataclass
class Metadata:
    """More about an outlet's update. A task's function yields it."""

    asset: Asset | str
    extra: dict[str, Any] = field(default_factory=dict[str, Any])
    alias: AssetAlias | str | None = None


class AssetOrTimeSchedule:
    def __init__(self, *, timetable: Timetable, assets: Any = None, datasets: Any = None) -> None:
        self.timetable = timetable
        self.asset_condition = combined(datasets if assets is None else assets)


def combined(schedule: Any) -> AssetAll:
    if isinstance(schedule, AssetAll):
        return schedule
    return AssetAll(*cast("Iterable[BaseAsset]", schedule if isinstance(schedule, Iterable) else [schedule]))


def as_json(extra: Any, asset: object) -> str:
    try:
        return json.dumps(dict(extra), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The extra of {asset!r} must be a dict of JSON data: {error}.") from None


def _checked(kind: str, value: object) -> str:
    text = str(cast(object, value)) if isinstance(value, os.PathLike) else value
    if not (isinstance(text, str) and text.strip() and len(text) <= 3000 and storable(text) == text):
        raise Checker("An asset").error(kind, text, "text of 1 to 3,000 characters")
    return text


def _normal(uri: str) -> str:
    """Put a URI in its normal form.

    As in Airflow, a URI's password, last slash, fragment, scheme's case and order of parameters do not count.
    """
    parts = urlsplit(uri)
    if not parts.scheme or parts.scheme.startswith("x-"):
        return uri
    user, at, address = parts.netloc.rpartition("@")
    query = urlencode(sorted(parse_qsl(parts.query)))
    return urlunsplit(
        (parts.scheme, user.partition(":")[0] + at + address, parts.path.rstrip("/") or "/", query, "")
    )


class AssetWatcher:
    """Has each event of a trigger update the asset that lists it among its `watchers`."""

    def __init__(self, name: str, trigger: BaseEventTrigger) -> None:
        if not isinstance(cast(object, trigger), BaseEventTrigger):
            raise DefinitionError(
                f"The trigger of the watcher {name!r} must be a BaseEventTrigger, not a {type(trigger).__name__}."
            )
        if hasattr(trigger, "create_shared_stream_producer"):
            raise DefinitionError(
                f"The trigger of the watcher {name!r} has create_shared_stream_producer, which Tideloop does not "
                "support. Acknowledge a message after the `yield` in run(), when its event is durable."
            )
        self.name = name
        self.trigger = trigger

    def describe(self, asset: Asset) -> WatcherSpec:
        path, arguments = self.trigger.serialize()
        text = values.encode(dict(sorted(arguments.items())), _LONGEST_ARGUMENTS)
        return WatcherSpec(storable(str(self.name)), asset.describe(), path, text)
