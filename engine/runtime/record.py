"""Keeping what ran: the version of each DAG, and the process and rendered fields of each try."""

import asyncio
import os
from contextlib import suppress
from functools import lru_cache

import msgspec

from ..core.state import Dag, Graph
from ..dagfiles.sources import digest_of, git_commit, loaded_source
from ..model.files import Signature
from ..model.records import TaskRow, TryRecord
from ..model.rendered import as_stored
from ..model.requests.inspecting import ReportFields
from ..model.specs import DagSpec
from ..model.versions import VersionRow, in_order, versioned
from ..store import writes
from ..store.batch import Batch
from .driver import Driver

_LONGEST_UNSTORED = 0.5
"""Seconds for which a try's record waits for a commit that happens anyway."""


class TryRecorder:
    """Takes what attempts report about themselves, and has it join the next commit without causing one."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._reports: list[tuple[TaskRow, ReportFields]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._taken_in_cycle = -1
        self._is_leader_stored = False
        self._leader = driver.versions.last_leader() + 1
        driver.core.tasks.leader = self._leader
        driver.complete_batch = self._complete

    def add(self, row: TaskRow, report: ReportFields) -> None:
        self._reports.append((row, report))
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_UNSTORED, self._wait_no_longer)

    def _wait_no_longer(self) -> None:
        self._timer = None
        if self._reports:
            self._driver.wake()

    async def stored(self) -> None:
        """Wait until readers can see all that has been reported. While the store cannot be written, they go without."""
        driver = self._driver
        if (self._reports or driver.cycle == self._taken_in_cycle) and driver.trouble is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(driver.committed(), _LONGEST_UNSTORED)

    def _complete(self, batch: Batch) -> None:
        """Add the waiting records to a commit, and this engine's own with its first tasks."""
        driver = self._driver
        if not self._is_leader_stored and batch.tasks:
            self._is_leader_stored = True
            batch.add(writes.SaveLeader(self._leader, driver.clock.wall(), os.uname().nodename, os.getpid()))
        if self._reports:
            batch.try_records = [self._record(row, report) for row, report in self._reports]
            self._reports = []
            self._taken_in_cycle = driver.cycle

    def _record(self, row: TaskRow, report: ReportFields) -> TryRecord:
        driver = self._driver
        limit = driver.settings.airflow.max_templated_field_length
        fields = report.captured and as_stored(report.captured, driver.masker, limit)
        return row.run, row.task_id, row.map_index, row.try_number, report.hostname, report.pid, fields


class VersionRecorder:
    """Gives a DAG a new version whenever a load gives another graph, or comes from another text."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._latest: dict[str, VersionRow | None] = {}
        self._made_for: dict[str, int] = {}
        """The `version=` of each DAG's latest, if this engine made that."""
        self._seen: dict[str, dict[int, tuple[DagSpec, Signature]]] = {}
        self._source = lru_cache(4)(loaded_source)  # One file may have hundreds of DAGs.

    def note(self, graph: Graph, spec: DagSpec, loaded: Signature) -> None:
        """Set a graph's version, from the spec that its file gave when it had the signature `loaded`.

        Note a DAG's other graphs before the DAG itself, so that the latest version is the one that new runs take.
        """
        dag_id = spec.dag_id
        driver = self._driver
        if dag_id not in self._latest:
            self._latest[dag_id] = driver.versions.latest(dag_id)
        latest = self._latest[dag_id]
        is_other = not isinstance(graph, Dag)
        seen = self._seen.setdefault(dag_id, {})
        is_in_place = is_other or (latest is not None and latest.number == graph.version)
        if is_in_place and seen.get(spec.version) == (spec, loaded):
            return
        seen[spec.version] = spec, loaded
        kept = versioned(spec)
        digest = digest_of(msgspec.json.encode(in_order(kept), order="deterministic"))
        source = self._source(spec.fileloc, loaded)
        source_digest = source and source.digest
        known = [*(driver.versions.of_dag(dag_id) if is_other else ()), *filter(None, [latest])]
        for row in reversed(known):
            if (row.spec, row.source) == (digest, source_digest):
                graph.version = row.number
                return
        is_own = (
            self._made_for.get(dag_id) == spec.version
            and latest is not None
            and latest.number == graph.version
        )
        number = _next_number(latest, source_digest, is_unused=is_own and graph.used_version != graph.version)
        latest = VersionRow(
            dag_id, number, driver.clock.wall(), digest, source_digest, git_commit(spec.fileloc)
        )
        # A secret that is changed later would no longer be masked when the text is shown.
        driver.write(writes.SaveVersion(latest, kept, source and driver.masker.mask(source.text)))
        if number == graph.version:
            driver.write(writes.DeleteUnusedContent())
        self._latest[dag_id] = latest
        self._made_for[dag_id] = spec.version
        graph.version = number

    def start_afresh(self, dag: Dag, has_code: bool) -> None:
        """Forget the versions of a DAG that is being deleted. One whose code is still here begins again at 1."""
        self._latest[dag.spec.dag_id] = None
        seen = self._seen.pop(dag.spec.dag_id, {})
        for graph in (*dag.others.values(), dag):
            graph.version = None
            graph.used_version = None
            if has_code and (graph is dag or graph.loaded) and graph.spec.version in seen:
                self.note(graph, *seen[graph.spec.version])


def _next_number(latest: VersionRow | None, source: str | None, is_unused: bool) -> int:
    """Number a new version.

    It takes the place of the latest if no run has used that, and its text is the same or was never read.
    Otherwise a file that gives another graph at each load would make thousands of versions a day.
    """
    if latest is None:
        return 1
    is_replaced = is_unused and latest.source in (source, None)
    return latest.number if is_replaced else latest.number + 1
