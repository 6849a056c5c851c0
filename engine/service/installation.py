"""Commands about the engine itself, and about what is amiss in the DAGs that it has loaded."""

import os
from collections.abc import Collection
from datetime import datetime
from typing import Any

from ..model.instants import SECOND, to_datetime
from ..model.summaries import DagWarning, Job
from . import details
from .commands import Service, command


class InstallationService(Service):
    @command
    async def job(self) -> Job:
        """Describe the process that leads the home. It does the work of all Airflow's jobs."""
        import psutil

        process = psutil.Process()
        started: datetime = to_datetime(int(process.create_time() * SECOND))
        folder = self._runtime.folder
        return Job(process.pid, os.uname().nodename, process.username(), started, folder and folder.path)

    @command
    async def dag_warnings(self, among: Collection[str] | None = None) -> list[DagWarning]:
        """List what is doubtful in the DAGs that load, or in those `among` some."""
        entries = await self._find.listed_dags()
        driver = self._runtime.driver
        pools = set(self._find.pool_names())
        found: list[DagWarning] = []
        for spec in (entry.dag.spec for entry in entries):
            if among is not None and spec.dag_id not in among:
                continue
            name = details.dag_name(driver.core, spec.dag_id)
            found += (DagWarning(spec.dag_id, name, driver.masker.mask(text)) for text in spec.warnings)
            if missing := sorted({task.pool for task in spec.tasks} - pools):
                message = f"Its tasks use pools that do not exist: {', '.join(missing)}."
                found.append(DagWarning(spec.dag_id, name, message, is_about_pools=True))
        return found

    @command
    async def masked(self, value: Any) -> Any:
        """Mask the secrets that the engine knows, in something that comes from another process."""
        return self._runtime.driver.masker.redact(value)
