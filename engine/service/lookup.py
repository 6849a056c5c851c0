"""Finding the DAG, run, task or pool that a command names, or saying why there is none."""

import asyncio
from contextlib import suppress
from uuid import UUID

from ..authoring.dag import unknown_task
from ..core.state import Graph
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.records import RunRow, TaskRow
from ..model.specs import DEFAULT_POOL
from ..model.views import RunInfo
from ..runtime import instances
from ..runtime.catalog import Entry
from ..runtime.edits import graph_of
from ..runtime.runtime import Runtime
from .backend import Backend

RunId = str | int | UUID
"""A number or a UUID, such as an order's, stands for its text."""
RunRef = RunInfo | tuple[str, RunId]
"""A run, or its DAG id and run id."""

_LOAD_PATIENCE = 5.0
"""Seconds for which a listing waits on a file that is slow to load."""


class Lookup:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def _runtime(self) -> Runtime:
        return self._backend.runtime

    def file_errors(self) -> dict[str, str]:
        """Tell what is wrong with each file, or with the timetable of a DAG in it."""
        errors = {
            entry.dag.spec.fileloc: entry.plan.error
            for entry in self._runtime.catalog.entries.values()
            if entry.plan.error and entry.dag.loaded
        }
        return errors | self._load_errors()

    async def load_folder(self) -> None:
        """Bring the DAG folder up to date. A daemon does not wait long for it."""
        patience = _LOAD_PATIENCE if self._runtime.scheduling else None
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._runtime.load_folder()

    async def listed_dags(self) -> list[Entry]:
        """List the DAGs that load, by id; or, with no code at hand, all that the store knows."""
        await self.load_folder()
        catalog = self._runtime.catalog
        has_code = self._has_code()
        if not has_code:
            for dag_id in self._runtime.driver.history.dag_files():
                catalog.find(dag_id)
        return [entry for _, entry in sorted(catalog.entries.items()) if entry.is_present or not has_code]

    async def dag(self, dag_id: str, *, current: bool = True) -> Entry:
        """Find a DAG's entry. Unless it must be `current`, one that the store knows is not loaded again."""
        runtime = self._runtime
        _require_id("dag_id", dag_id)
        if current or runtime.catalog.find(dag_id) is None:
            await runtime.load_dag(dag_id)
        entry = runtime.catalog.find(dag_id)
        if entry is None:
            raise AirflowNotFoundException(f"There is no DAG {dag_id!r}.{self._hint(dag_id)}")
        if entry.is_present or not current or not self._has_code():
            return entry
        path = entry.dag.spec.fileloc
        if cause := _first_line(self._load_errors().get(path, "")):
            raise AirflowNotFoundException(f"The DAG {dag_id!r} does not load. {cause}")
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r}, once in {path}, is not among this engine's DAGs."
        )

    def run(self, run: RunRef) -> RunRow:
        dag_id, run_id = ids_of(run)
        row = self._runtime.driver.history.run(dag_id, run_id)
        if row is None:
            raise AirflowNotFoundException(
                f"The DAG {dag_id!r} has no run {run_id!r}. `tideloop dags list-runs {dag_id}` shows its runs."
            )
        return row

    def graph(self, run: RunRow) -> Graph:
        """Find the version of its DAG that a run goes on with. The DAG must have been found."""
        return graph_of(self._runtime.driver, self._runtime.catalog.entries[run.dag_id].dag, run)

    def require_task(self, run: RunRow, task_id: str) -> None:
        """Raise unless the task is in the run's DAG, or once was in the run."""
        runtime = self._runtime
        _require_id("task_id", task_id)
        known = {} if runtime.catalog.find(run.dag_id) is None else self.graph(run).nodes
        if task_id not in known and not runtime.driver.history.states(run.key, task_id):
            raise unknown_task(run.dag_id, task_id, known)

    def task(self, run: RunRow, task_id: str, map_index: int) -> TaskRow:
        """Find a task instance's row. One that has none yet gets an empty row."""
        self.require_task(run, task_id)
        driver = self._runtime.driver
        row = instances.task_row(driver, run.key, task_id, map_index)
        if row is not None:
            return row
        last = max((each.map_index for each in driver.history.instances(run.key, task_id)), default=-1)
        if last >= 0:
            raise AirflowNotFoundException(
                f"The task {task_id!r} is mapped. Give a map index from 0 to {last}."
            )
        if map_index >= 0:
            raise AirflowNotFoundException(
                f"The task {task_id!r} is not expanded, so it has no map index {map_index}."
            )
        return TaskRow(run.key, task_id)

    def pool_names(self) -> list[str]:
        return [DEFAULT_POOL, *self._runtime.driver.history.pools()]

    def _has_code(self) -> bool:
        """False in a CLI call on a home whose DAGs only an embedding program has."""
        return self._runtime.scheduling or self._runtime.folder is not None

    def _load_errors(self) -> dict[str, str]:
        folder = self._runtime.folder
        return {} if folder is None else folder.errors()

    def _hint(self, dag_id: str) -> str:
        """Suggest where an unknown DAG may be."""
        runtime = self._runtime
        hint = nearest(dag_id, {*runtime.catalog.entries, *runtime.driver.history.dag_files()})
        if errors := list(self._load_errors().values()):
            likeliest = next((error for error in errors if dag_id in error), errors[0])
            return f"{hint} It may be in a file that does not load: {_first_line(likeliest)}"
        if not hint and not self._has_code():
            return " Set TIDELOOP_DAGS_FOLDER to the folder of your DAG files."
        return hint


def ids_of(run: RunRef) -> tuple[str, str]:
    """Return a run's DAG id and run id."""
    if isinstance(run, RunInfo):
        return run.dag_id, run.run_id
    if isinstance(run, RunId):
        raise AirflowBadRequest(
            f"A run id alone names no run. Give the pair (dag_id, {run!r}), or a RunInfo."
        )
    dag_id, run_id = run
    return dag_id, str(run_id)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _require_id(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise AirflowBadRequest(f"{name} must be the id as a string, not the object {value!r}.")
