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
        """List the DAGs that may have more runs due than room for them, with how many each has under way."""
        if not self.is_leader:
            return {}
        core = self._runtime.driver.core
        # When a run has just ended, its DAG has room until the planner's next turn.
        return {
            name: len(dag.running)
            for name, dag in core.dags.items()
            if dag.enabled and (dag in core.dags_with_room or (dag.running and not dag.room))
        }

    async def is_active(self, dag_id: str) -> bool:
        """Tell whether a DAG has runs under way. Once it has none, listeners have heard of every end."""
        driver = self._runtime.driver
        dag = driver.core.dags[dag_id]
        if not dag.has_due_runs:
            await driver.committed()  # The same turn creates the next runs, if any are due.
        return dag.enabled and (dag.has_due_runs or dag in driver.core.dags_with_room)
