"""`@asset`: a function that is at once an asset, and a DAG of one task that updates it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..model.requests.dags import GetAssetUri
from ..model.signatures import signature_of
from .assets import Asset, AssetAll, BaseAsset
from .dag import DAG, Airflow3DAG
from .decorators import TaskFactory
from .host import Context, current_host
from .keywords import CONTEXT_KEYS
from .placeholders import Placeholder

_OF_THE_ASSET = ("name", "uri", "group", "extra", "watchers")


class _WholeContext(Placeholder):
    def resolve(self, context: Context) -> Context:
        return context


class _Inlet(Placeholder):
    def __init__(self, name: str) -> None:
        self.name = name

    def resolve(self, context: Context) -> Asset:
        return Asset(self.name, current_host().ask(GetAssetUri(self.name)))


class AssetDecorator:
    def __init__(self, kind: type[DAG]) -> None:
        self._kind = kind

    def __call__(self, function: Callable[..., Any] | None = None, **options: Any) -> Any:
        if function is None:
            return partial(self, **options)
        own: dict[str, Any] = {"name": function.__name__}
        own |= {name: options.pop(name) for name in _OF_THE_ASSET if name in options}
        if own.get("uri") is not None:
            own["uri"] = str(own["uri"])
        made = Asset(**own)
        self._declare(function, made.name, made, [made], options)
        return made

    def multi(
        self, *, outlets: Iterable[BaseAsset], **options: Any
    ) -> Callable[[Callable[..., Any]], BaseAsset]:
        def decorate(function: Callable[..., Any]) -> BaseAsset:
            made = AssetAll(*outlets)
            self._declare(function, function.__name__, made, made.objects, options)
            return made

        return decorate

    def _declare(
        self,
        given: Callable[..., Any],
        name: str,
        made: BaseAsset,
        outlets: list[BaseAsset],
        options: dict[str, Any],
    ) -> None:
        factory = given if isinstance(given, TaskFactory) else TaskFactory(given, {}, "python")
        parameters = signature_of(factory.function).parameters.values()
        wanted = [
            p.name
            for p in parameters
            if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        inlets = {key: Asset.ref(name=key) for key in wanted if key not in ("self", "context", *CONTEXT_KEYS)}
        arguments: dict[str, Any] = {key: _Inlet(key) for key in inlets}
        arguments |= {
            key: value for key, value in (("self", made), ("context", _WholeContext())) if key in wanted
        }
        options = {"dag_id": name, "schedule": None} | options
        with self._kind(**options):
            factory.override(inlets=list(inlets.values()), outlets=outlets)(**arguments)


asset = AssetDecorator(DAG)
airflow3_asset = AssetDecorator(Airflow3DAG)
