"""The versions of DAGs: listing and comparing them, and the graph that a run is drawn with."""

import difflib
from collections.abc import Sequence

from ..model.errors import AirflowNotFoundException
from ..model.records import RunRow
from ..model.specs import DagSpec
from ..model.states import RUN_ENDED
from ..model.versions import VersionChanges, VersionInfo, VersionRow, compare, joined
from .commands import Service, command

_MOST_COMPARED_LINES = 2000
"""Finding the smallest difference can take quadratic time, so a longer changed part is shown as replaced whole."""


class VersionService(Service):
    @command
    async def dag_versions(self, dag_id: str | None = None) -> list[VersionInfo]:
        """List the versions of a DAG that are kept, or those of all DAGs, oldest first."""
        if dag_id is not None:
            await self._find.dag(dag_id, current=False)
        driver = self._runtime.driver
        await driver.committed()
        rows = await self._runtime.infra.threads.run(driver.versions.of_dag, dag_id)
        return [VersionInfo.of(row) for row in rows]

    @command
    async def dag_version(self, dag_id: str, number: int) -> VersionInfo:
        return VersionInfo.of(await self._version(dag_id, number))

    @command
    async def latest_version(self, dag_id: str) -> VersionInfo | None:
        """Read a DAG's newest version. It has none if it has not loaded since versions have been kept."""
        await self._find.dag(dag_id, current=False)
        await self._runtime.driver.committed()
        latest = self._runtime.driver.versions.latest(dag_id)
        return latest and VersionInfo.of(latest)

    @command
    async def version_source(self, dag_id: str, number: int) -> str:
        """Read the text that a DAG's file had in one version, with known secrets masked."""
        version = await self._version(dag_id, number)
        text = await self._runtime.infra.threads.run(self._source, version)
        if text is None:
            raise AirflowNotFoundException(
                f"The code of version {number} of the DAG {dag_id!r} was not kept. "
                "Its file could not be read, was too large, or changed as it was loaded."
            )
        return text

    @command
    async def version_changes(self, dag_id: str, old: int, new: int) -> VersionChanges:
        """Tell which tasks, edges, settings and lines differ between two versions of a DAG."""
        before = await self._version(dag_id, old)
        after = await self._version(dag_id, new)
        spec = self._runtime.driver.versions.spec

        def work() -> VersionChanges:
            old_text, new_text = self._source(before), self._source(after)
            diff = None if old_text is None or new_text is None else _diff(old_text, new_text)
            return compare(spec(before.spec), spec(after.spec), diff)

        return await self._runtime.infra.threads.run(work)

    @command
    async def graph_of_run(self, run: tuple[str, str]) -> DagSpec:
        """Return the graph that a run was last worked on with, and any other task that it has a row for.

        One that has not ended goes on with today's graph, and one that has no version can only be given that.
        """
        await self._find.dag(run[0], current=False)
        row = self._find.run(run)
        today = self._find.graph(row).spec

        def work() -> DagSpec:
            versions = self._runtime.driver.versions
            own = self._specs(row.dag_id, {row.version, row.first_version, *versions.of_tries(row.key)})
            specs = [*own, today] if row.state in RUN_ENDED else [today, *own]
            return joined(specs, versions.task_ids([row.key]))

        return await self._runtime.infra.threads.run(work)

    @command
    async def graph_of_runs(self, dag_id: str, runs: Sequence[int]) -> DagSpec:
        """Return today's graph, with each task that only some of the runs with these keys have."""
        today = (await self._find.dag(dag_id, current=False)).dag.spec
        history = self._runtime.driver.history
        return await self._runtime.infra.threads.run(
            lambda: self._with_tasks_of(today, list(filter(None, map(history.run_by_key, runs))))
        )

    def _with_tasks_of(self, spec: DagSpec, runs: list[RunRow]) -> DagSpec:
        """Add the tasks of these runs to a spec. The rows of a run that had one version throughout are not read."""
        versions = self._runtime.driver.versions
        uniform = {run.version for run in runs if run.version == run.first_version}
        mixed = [run for run in runs if run.version is None or run.version != run.first_version]
        task_ids = {task.task_id for each in self._specs(spec.dag_id, uniform) for task in each.tasks}
        task_ids |= versions.task_ids([run.key for run in mixed])
        numbers = set(uniform)
        for run in mixed:
            if run.version is not None:
                numbers |= {run.first_version, run.version, *versions.of_tries(run.key)}
        return joined([spec, *self._specs(spec.dag_id, numbers)], task_ids)

    def _specs(self, dag_id: str, numbers: set[int | None]) -> list[DagSpec]:
        """Read the specs of these versions, newest first."""
        versions = self._runtime.driver.versions
        rows = [versions.find(dag_id, number) for number in sorted(filter(None, numbers), reverse=True)]
        return [versions.spec(digest) for digest in dict.fromkeys(row.spec for row in rows if row)]

    def _source(self, version: VersionRow) -> str | None:
        driver = self._runtime.driver
        return None if version.source is None else driver.masker.mask(driver.versions.source(version.source))

    async def _version(self, dag_id: str, number: int) -> VersionRow:
        await self._find.dag(dag_id, current=False)
        driver = self._runtime.driver
        await driver.committed()
        version = driver.versions.find(dag_id, number) if 0 < number < 2**63 else None
        if version is None:
            raise AirflowNotFoundException(
                f"The DAG {dag_id!r} has no version {number}. `tideloop dags versions {dag_id}` lists them."
            )
        return version


def _diff(old: str, new: str) -> str:
    """Make a unified diff, without the two lines that would name the files."""
    before, after = old.splitlines(), new.splitlines()
    gone, come = set(before) - set(after), set(after) - set(before)
    if min(len(gone), len(come)) > _MOST_COMPARED_LINES:
        whole = [f"-{line}" for line in before] + [f"+{line}" for line in after]
        return "\n".join([f"@@ -1,{len(before)} +1,{len(after)} @@", *whole])
    return "\n".join(list(difflib.unified_diff(before, after, lineterm=""))[2:])
