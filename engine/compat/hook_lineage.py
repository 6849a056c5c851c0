"""`airflow.lineage.hook`: where hooks note the data that they read and write, for OpenLineage to report."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..authoring.assets import Asset
from ..authoring.host import current_host
from ..imports.providers import ProvidersManager

_MOST_ASSETS = 100
_MOST_EXTRAS = 200


@dataclass
class AssetLineageInfo:
    asset: Asset
    count: int
    context: Any
    """The hook that used it."""


@dataclass
class ExtraLineageInfo:
    key: str
    value: Any
    count: int
    context: Any


@dataclass
class HookLineage:
    inputs: list[AssetLineageInfo] = field(default_factory=list[AssetLineageInfo])
    outputs: list[AssetLineageInfo] = field(default_factory=list[AssetLineageInfo])
    extra: list[ExtraLineageInfo] = field(default_factory=list[ExtraLineageInfo])


class HookLineageCollector:
    """Keeps each asset once for each hook, up to Airflow's limits."""

    def __init__(self) -> None:
        self._inputs: dict[object, AssetLineageInfo] = {}
        self._outputs: dict[object, AssetLineageInfo] = {}
        # common.compat takes a collector without an attribute of this name for an old one, and patches it.
        self._extra: dict[object, ExtraLineageInfo] = {}

    @property
    def collected_assets(self) -> HookLineage:
        return HookLineage([*self._inputs.values()], [*self._outputs.values()], [*self._extra.values()])

    @property
    def has_collected(self) -> bool:
        return bool(self._inputs or self._outputs or self._extra)

    def create_asset(
        self,
        *,
        scheme: str | None = None,
        uri: str | None = None,
        name: str | None = None,
        group: str | None = None,
        asset_kwargs: Mapping[str, Any] | None = None,
        asset_extra: Mapping[str, Any] | None = None,
    ) -> Asset | None:
        """Make an asset from its URI or name, or else with the provider that knows its scheme."""
        if uri or name:
            return Asset(name, uri, group=group, extra=asset_extra)
        factory = ProvidersManager().asset_factories.get(scheme or "")
        if factory is None:
            return None
        try:
            return factory(**asset_kwargs or {}, extra=asset_extra)
        except Exception:  # Lineage must not fail the hook's own work.
            return None

    def add_input_asset(self, context: Any, scheme: str | None = None, **described: Any) -> None:
        self._add(self._inputs, context, scheme, described)

    def add_output_asset(self, context: Any, scheme: str | None = None, **described: Any) -> None:
        self._add(self._outputs, context, scheme, described)

    def add_extra(self, context: Any, key: str, value: Any) -> None:
        if key and value and len(self._extra) < _MOST_EXTRAS:
            identity = key, json.dumps(value, default=str, skipkeys=True), id(context)
            self._extra.setdefault(identity, ExtraLineageInfo(key, value, 0, context)).count += 1

    def _add(
        self,
        known: dict[object, AssetLineageInfo],
        context: Any,
        scheme: str | None,
        described: dict[str, Any],
    ) -> None:
        arguments = {name.replace("dataset_", "asset_"): value for name, value in described.items()}
        asset = self.create_asset(scheme=scheme, **arguments) if len(known) < _MOST_ASSETS else None
        if asset is not None:
            known.setdefault((asset.uri, id(context)), AssetLineageInfo(asset, 0, context)).count += 1

    add_input_dataset = add_input_asset
    add_output_dataset = add_output_asset


class NoOpCollector(HookLineageCollector):
    """Keeps nothing, where nobody would read it."""

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    add_input_asset = add_output_asset = add_input_dataset = add_output_dataset = add_extra = _ignore  # pyright: ignore[reportAssignmentType]


class HookLineageReader:
    def retrieve_hook_lineage(self) -> HookLineage:
        return get_hook_lineage_collector().collected_assets


_collector = HookLineageCollector()


def get_hook_lineage_collector() -> HookLineageCollector:
    """Only an attempt whose own process has listeners collects. Any other process is shared, or has no reader."""
    is_read = getattr(current_host(), "observers", None) is not None
    return _collector if is_read else NoOpCollector()
