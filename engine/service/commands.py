"""What all of the Engine's commands share. A command runs here if this engine leads, and else on the leader."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import cache, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_args, get_type_hints

import msgspec

from ..authoring.dag import unknown_task
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, EngineStopped, NotLeader, nearest
from ..model.records import RunRow, TaskRow
from ..model.settings import Settings
from ..model.specs import DEFAULT_POOL
from ..runtime import reads
from ..runtime.catalog import Entry
from ..runtime.runtime import Runtime
from ..store.batch import Statement
from ..store.database import Database
from . import follower
from .views import RunInfo

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")
RunRef = RunInfo | tuple[str, str]
"""A run, or its DAG id and run id."""

COMMANDS: dict[str, Callable[..., Any]] = {}
_PATIENCE = 5.0
"""Seconds for which a listing waits on a file that is slow to load."""
_RETRY_PAUSE = 0.01


def command(method: F, *, repeatable: bool = True) -> F:
    """A follower sends a repeatable command again if the leader dies before answering."""
    name = method.__name__
    COMMANDS[name] = method

    async def relay(self: Commands, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AsyncGenerator[Any]:
        arguments = named_arguments(method, args, kwargs)
        while self.is_following:
            try:
                async with aclosing(follower.call(self.settings.home, name, arguments)) as replies:
                    async for reply in replies:
                        yield msgspec.convert(reply, _reply_type(method))
                return
            except EngineStopped as error:
                if not (repeatable or isinstance(error, NotLeader)):
                    raise
            await asyncio.sleep(_RETRY_PAUSE)
        if not inspect.isasyncgenfunction(method):
            yield await method(self, *args, **kwargs)
            return
        async with aclosing(method(self, *args, **kwargs)) as items:
            async for item in items:
                yield item

    @wraps(method)
    async def call(self: Commands, *args: Any, **kwargs: Any) -> Any:
        if not self.is_following:
            return await method(self, *args, **kwargs)
        return [reply async for reply in relay(self, args, kwargs)][-1]

    @wraps(method)
    def stream(self: Commands, *args: Any, **kwargs: Any) -> Any:
        return relay(self, args, kwargs) if self.is_following else method(self, *args, **kwargs)

    return cast("F", stream if inspect.isasyncgenfunction(method) else call)


def command_once(method: F) -> F:
    """For a command that must not take effect twice."""
    return command(method, repeatable=False)


def named_arguments(
    method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    signature = inspect.signature(method)
    signature.bind(None, *args, **kwargs)
    named = dict(zip(list(signature.parameters)[1:], args, strict=False)) | kwargs
    return {
        key: (value.dag_id, value.run_id) if isinstance(value, RunInfo) else value
        for key, value in named.items()
    }


@cache
def _reply_type(method: Callable[..., Any]) -> Any:
    kind = get_type_hints(method)["return"]
    return get_args(kind)[0] if inspect.isasyncgenfunction(method) else kind


def _require_id(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise AirflowBadRequest(f"{name} must be the id as a string, not the object {value!r}.")


class Commands:
    settings: Settings
    is_following = False
    """Another engine leads the home, and this one passes its commands on."""
    _leading: Runtime | None = None
    _database: Database

    @property
    def is_leader(self) -> bool:
        return self._leading is not None

    @property
    def _runtime(self) -> Runtime:
        if self._leading is None:
            raise EngineStopped(
                "The engine is not running. Use it inside `async with Engine(...) as engine:`."
            )
        return self._leading

    @property
    def _store(self) -> Database:
        assert self._runtime  # which raises unless this engine leads
        return self._database

    async def _read(
        self, query: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a query off the loop's thread."""
        store = self._store
        return await self._runtime.shop.threads.run(lambda: query(store, *args, **kwargs))

    async def _write(self, *statements: Statement) -> None:
        self._runtime.driver.write(*statements)
        await self._runtime.driver.committed()

    def _file_errors(self) -> dict[str, str]:
        """What is wrong with each file, or with the timetable of a DAG in it."""
        runtime = self._runtime
        entries = runtime.catalog.entries.values()
        errors = {
            each.dag.spec.fileloc: each.plan.error for each in entries if each.plan.error and each.dag.loaded
        }
        return errors | (runtime.folder.errors() if runtime.folder else {})

    async def _load_folder(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE if self._runtime.scheduling else None):
                await self._runtime.load_folder()

    async def _listed_dags(self) -> list[Entry]:
        """In the order of their ids: those that load; or, with no code at hand, all that the store knows."""
        await self._load_folder()
        catalog, has_code = self._runtime.catalog, self._has_code()
        if not has_code:
            for dag_id in self._runtime.driver.history.dag_files():
                catalog.find(dag_id)
        return [entry for _, entry in sorted(catalog.entries.items()) if entry.dag.loaded or not has_code]

    async def _dag(self, dag_id: str, *, current: bool = True) -> Entry:
        """A DAG's entry. Unless it must be `current`, one that the store knows is not loaded again."""
        runtime = self._runtime
        _require_id("dag_id", dag_id)
        folder, entries = runtime.folder, runtime.catalog.entries
        if current or runtime.catalog.find(dag_id) is None:
            await runtime.load_dag(dag_id)
        entry = runtime.catalog.find(dag_id)
        if entry is not None and (entry.dag.loaded or not current or not self._has_code()):
            return entry
        errors = {} if folder is None else folder.errors()
        if entry is not None:
            cause = errors.get(path := entry.dag.spec.fileloc, "").partition("\n")[0]
            raise AirflowNotFoundException(
                f"The DAG {dag_id!r} does not load. {cause}"
                if cause
                else f"The DAG {dag_id!r}, once in {path}, is not among this engine's DAGs."
            )
        hint = nearest(dag_id, {*entries, *runtime.driver.history.dag_files()})
        if errors:
            first = next((error for error in errors.values() if dag_id in error), next(iter(errors.values())))
            hint += f" It may be in a file that does not load: {first.partition(chr(10))[0]}"
        elif not hint and not self._has_code():
            hint = " Set TIDELOOP_DAGS_FOLDER to the folder of your DAG files."
        raise AirflowNotFoundException(f"There is no DAG {dag_id!r}.{hint}")

    def _has_code(self) -> bool:
        """False in a CLI call on a home whose DAGs only an embedding program has."""
        return self._runtime.scheduling or self._runtime.folder is not None

    def _run(self, run: RunRef) -> RunRow:
        if isinstance(run, str):
            raise AirflowBadRequest(
                f"A run id alone names no run. Give the pair (dag_id, {run!r}), or a RunInfo."
            )
        dag_id, run_id = (run.dag_id, run.run_id) if isinstance(run, RunInfo) else run
        if (row := self._runtime.driver.history.run(dag_id, run_id)) is None:
            raise AirflowNotFoundException(
                f"The DAG {dag_id!r} has no run {run_id!r}. `tideloop dags list-runs {dag_id}` shows its runs."
            )
        return row

    def _require_task(self, run: RunRow, task_id: str) -> None:
        runtime = self._runtime
        _require_id("task_id", task_id)
        entry = runtime.catalog.find(run.dag_id)
        known = {} if entry is None else entry.dag.nodes
        if task_id not in known and not runtime.driver.history.states(run.key, task_id):
            raise unknown_task(run.dag_id, task_id, known)

    def _task(self, run: RunRow, task_id: str, map_index: int) -> TaskRow:
        self._require_task(run, task_id)
        driver = self._runtime.driver
        if (row := reads.task_row(driver, run.key, task_id, map_index)) is not None:
            return row
        if last := max((row.map_index + 1 for row in driver.history.instances(run.key, task_id)), default=0):
            raise AirflowNotFoundException(
                f"The task {task_id!r} is mapped. Give a map index from 0 to {last - 1}."
            )
        if map_index >= 0:
            raise AirflowNotFoundException(
                f"The task {task_id!r} is not expanded, so it has no map index {map_index}."
            )
        return TaskRow(run.key, task_id)

    def _pool_names(self) -> list[str]:
        return [DEFAULT_POOL, *(name for name, _, _ in self._runtime.driver.history.pools())]
