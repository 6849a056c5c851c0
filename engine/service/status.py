"""How this engine is doing, for the process that holds it. Nothing here is passed on to a leader."""

from collections.abc import Callable

from ..model.records import RunRow
from .backend import Backend
from .commands import Service


class StatusService(Service):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.run_listeners: list[Callable[[RunRow], None]] = []

    @property
    def is_leader(self) -> bool:
        return self._backend.is_leader

    @property
    def folder(self) -> str | None:
        """The DAG folder in use."""
        return self._runtime.folder and self._runtime.folder.path

    def on_run_ended(self, listener: Callable[[RunRow], None]) -> None:
        """Have the listener told of each run that ends here. Call this before the engine starts."""
        self.run_listeners.append(listener)

    def behind(self) -> dict[str, int]:
        """List the DAGs that have no room for another run, with how many runs each has under way."""
        if not self.is_leader:
            return {}
        return {
            name: len(dag.running)
            for name, dag in self._runtime.driver.core.dags.items()
            if dag.enabled and dag.running and not dag.room
        }

    def is_active(self, dag_id: str) -> bool:
        """Tell whether a DAG is unpaused and has a run that is queued or running."""
        dag = self._runtime.catalog.entries[dag_id].dag
        return dag.enabled and bool(dag.running or dag.queued)
