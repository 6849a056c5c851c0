"""Making the views of runs and tries, from what the store has found and what was kept of their DAGs."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec

from ..core.scheduler import Scheduler
from ..model.instants import maybe_datetime, to_datetime
from ..model.records import RunRow, TaskRow
from ..model.rendered import RenderedFields
from ..model.results import RunDetails, TaskDetails
from ..model.specs import TaskSpec
from ..model.states import FORKED, RUN_ENDED, TaskState
from ..model.versions import VersionInfo
from ..model.views import TaskInfo
from ..runtime.driver import Driver
from ..runtime.instances import shown_state
from ..store.search import RunMatch, TaskMatch
from ..store.versions import TryFacts

_decode_fields = msgspec.json.Decoder(RenderedFields).decode


class Details:
    """Serves one answer, and reads each version once for it. A thread may use it."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._core = driver.core
        self._version = cache(driver.versions.find)

    def of_run(self, match: RunMatch) -> RunDetails:
        row = match.row
        numbers = {row.first_version, row.version}
        if len(numbers) > 1:
            numbers |= self._driver.versions.of_tries(row.key)
        elif row.started_at is None:
            numbers = {self._present_version(row)}
        versions = [self._version_info(row, number) for number in sorted(filter(None, numbers))]
        return RunDetails.of(
            row,
            key=row.key,
            dag_name=dag_name(self._core, row.dag_id),
            conf_text=match.conf_text,
            note=match.note,
            triggered_by=match.triggered_by,
            versions=tuple(filter(None, versions)),
        )

    def of_tasks(self, matches: Sequence[TaskMatch]) -> list[TaskDetails]:
        facts = self._driver.versions.try_facts([match.row for match in matches])
        return [self._of_task(match, each) for match, each in zip(matches, facts, strict=True)]

    def infos(self, run: RunRow, rows: Sequence[TaskRow]) -> list[TaskInfo]:
        """Make the plain views of task instances of one run, or of their tries."""
        facts = self._driver.versions.try_facts(rows, with_fields=False)
        return [
            TaskInfo.of(row, **_place(row, self._spec(run, row), each))
            for row, each in zip(rows, facts, strict=True)
        ]

    def fields(self, row: TaskRow) -> RenderedFields:
        """Read the fields that a try ran with."""
        [facts] = self._driver.versions.try_facts([row])
        return self._fields(row, facts)

    def _of_task(self, match: TaskMatch, facts: TryFacts) -> TaskDetails:
        run, row, note = match
        row.state = shown_state(self._core.runs.get(run.key), row.key, row.state)
        spec = self._spec(run, row)
        return TaskDetails.of(
            row,
            **_place(row, spec, facts),
            run=run.key,
            dag_id=run.dag_id,
            dag_name=dag_name(self._core, run.dag_id),
            run_id=run.run_id,
            logical_date=maybe_datetime(run.logical_date),
            run_after=to_datetime(run.run_after),
            tries_forgiven=row.tries_forgiven,
            note=note,
            spec=spec,
            version=self._version_info(run, self._number(run, row)),
            rendered_fields={} if row.leader is None else self._fields(row, facts).fields,
        )

    def _fields(self, row: TaskRow, facts: TryFacts) -> RenderedFields:
        if facts.fields is None:
            # A success is committed after all that its try reported, so this one had nothing to report.
            is_kept = row.leader is not None and row.state is TaskState.SUCCESS
            return RenderedFields(try_number=row.try_number, is_kept=is_kept)
        stored = _decode_fields(facts.fields)
        # The task may have declared a secret only after its fields were stored.
        fields = self._driver.masker.redact(stored.fields)
        return msgspec.structs.replace(stored, fields=fields, try_number=row.try_number)

    def _number(self, run: RunRow, row: TaskRow) -> int | None:
        """Tell which version a task instance belongs to: that of its try, or with no try that of its run."""
        if row.version is not None:
            return row.version
        if row.started_at is not None and run.first_version is None:  # It is older than versions.
            return None
        return run.version if run.state in RUN_ENDED else self._present_version(run)

    def _present_version(self, run: RunRow) -> int | None:
        dag = self._core.dags.get(run.dag_id)
        return None if dag is None else dag.version

    def _spec(self, run: RunRow, row: TaskRow) -> TaskSpec:
        """Return a task's spec as its version has it. Docs are not kept, so they are today's."""
        today = task_spec(self._core, run.dag_id, row.task_id)
        number = self._number(run, row)
        if today.operator and number == self._present_version(run):
            return today
        for candidate in filter(None, (number, run.first_version)):
            version = self._version(run.dag_id, candidate)
            if version and (spec := self._driver.versions.tasks(version.spec).get(row.task_id)):
                return msgspec.structs.replace(spec, doc_md=today.doc_md)
        return today

    def _version_info(self, run: RunRow, number: int | None) -> VersionInfo | None:
        version = None if number is None else self._version(run.dag_id, number)
        return version and VersionInfo.of(version)


def _place(row: TaskRow, spec: TaskSpec, facts: TryFacts) -> dict[str, Any]:
    """Tell where a try ran. One that has reported no process, and needs none, ran in its engine's."""
    if row.leader is None:
        return {}
    if facts.pid is None and spec.executor not in FORKED:
        return {"hostname": facts.leader_hostname, "pid": facts.leader_pid}
    return {"hostname": facts.hostname, "pid": facts.pid}


def dag_name(core: Scheduler, dag_id: str) -> str:
    """Return a DAG's display name, or else its id."""
    dag = core.dags.get(dag_id)
    return (dag and dag.spec.display_name) or dag_id


def task_spec(core: Scheduler, dag_id: str, task_id: str) -> TaskSpec:
    """Return a task's spec. One that is no longer in its DAG has the defaults."""
    dag = core.dags.get(dag_id)
    node = dag and dag.nodes.get(task_id)
    return node.spec if node else TaskSpec(task_id)
