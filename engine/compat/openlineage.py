"""What the OpenLineage provider takes from Airflow's own services. Each function amends one of its modules."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ..authoring.host import mask_known_secrets
from ..execution.instances import DagRun
from ..imports.providers import ProvidersManager
from ..model.masking import is_sensitive

T = TypeVar("T")


class _AtOnce(Executor):
    """Stands in for a pool of processes that spares Airflow's scheduler. Here a plugin has its own process already."""

    def __init__(self, **_: object) -> None:
        pass

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = Future[T]()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _RowWithoutCode:
    """Airflow's TaskInstance, of which the listener reports less. Every task instance here has its task."""


class _RunQueries:
    @staticmethod
    def _get_partial_task_ids(dag: object) -> None:
        """None stands for all of a run's tasks."""


def listener(module: Any) -> None:
    module.ProcessPoolExecutor = _AtOnce
    module.TaskInstance = _RowWithoutCode
    module.DagRun = _RunQueries


def utils(module: Any) -> None:
    def is_asset_triggered(run: DagRun) -> bool:
        return bool(run.consumed_asset_events)

    def consumed_events(dag_id: str, dag_run_id: str) -> list[Any]:
        events: list[Any] = [
            event for run in DagRun.find(dag_id, dag_run_id) for event in run.consumed_asset_events
        ]
        for event in events:
            event.asset_id = None  # An asset has no number here.
        return events

    module._get_providers_manager_instance = ProvidersManager
    module.is_dag_run_asset_triggered = is_asset_triggered
    module._get_eagerly_loaded_dagrun_consumed_asset_events = consumed_events


def scheme_of(uri: str) -> str:
    return urlsplit(uri).scheme.lower()


class SecretsMasker:
    """Airflow's masker, as far as the provider builds on it. The secrets are the engine's."""

    MAX_RECURSION_DEPTH = 5
    patterns: frozenset[str] = frozenset()
    replacer = None

    def should_hide_value_for_key(self, name: object) -> bool:
        return isinstance(name, str) and is_sensitive(name)

    def redact(self, item: Any, name: str | None = None, max_depth: int | None = None, **_: Any) -> Any:
        return self._redact(item, name, 0, max_depth or self.MAX_RECURSION_DEPTH)

    def _redact(self, item: Any, name: str | None, depth: int, max_depth: int, **_: Any) -> Any:
        if self.should_hide_value_for_key(name):
            return self._redact_all(item, depth, max_depth)
        if isinstance(item, str):
            masked = mask_known_secrets(str(item))
            return item if masked == str(item) else masked
        return _each(item, lambda value, key: self._redact(value, key, depth + 1, max_depth))

    def _redact_all(self, item: Any, depth: int, max_depth: int, **_: Any) -> Any:
        if isinstance(item, str) or depth > max_depth:
            return "***"
        return _each(item, lambda value, _key: self._redact_all(value, depth + 1, max_depth))


def _each(item: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Apply `change` to each value of a container, with its key if it has one."""
    kind: Any = item.__class__
    if issubclass(kind, dict):
        return {key: change(value, key) for key, value in item.items()}
    if issubclass(kind, list | tuple | set):
        return [change(value, None) for value in item]
    return item
