"""The report: what failed, was late, slow or tried again since some time, and what repairs it."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import cache, partial

from ..model.dates import When, moment_ago
from ..model.incidents import MARGIN, Incident, Kind, Report, Trouble, brief, by_cause, summarize
from ..model.incidents import command as command_line
from ..model.instants import Micros, to_datetime
from ..model.records import RunRow
from ..model.specs import DagSpec
from ..model.states import CANCELLED, RunState, RunType, explain_run
from ..store import incidents
from ..store.database import Database
from .commands import Service, command


class ReportService(Service):
    @command
    async def report(self, since: When | timedelta = "12h", among: Collection[str] | None = None) -> Report:
        """Group by cause what has gone wrong since a time, or within a length of time such as "12h".

        `among` confines it to these DAG ids and paths of files.
        """
        settings = self._backend.settings
        now = self._backend.clock.wall()
        start = moment_ago(since, now, settings.default_timezone)
        await self._runtime.load_folder()
        mask = self._runtime.driver.masker.mask
        specs = {name: entry.dag.spec for name, entry in self._runtime.catalog.entries.items()}
        found = [
            Incident(Kind.FILE_BROKEN, now, path, cause=error)
            for path, error in self._find.file_errors().items()
        ]
        found += await self._backend.read(_incidents, start, now)
        if among is not None:
            subjects = set(among)
            found = [incident for incident in found if incident.subject in subjects]
            specs = {name: spec for name, spec in specs.items() if name in subjects}
        for incident in found:
            incident.cause = brief(mask(incident.cause))
        troubles = await self._backend.read(troubles_of, found, specs, settings.base_url)
        ended = await self._backend.read(incidents.ended_runs, start, among)
        return Report(
            since=to_datetime(start),
            until=to_datetime(now),
            succeeded_runs=ended.get(RunState.SUCCESS, 0),
            failed_runs=ended.get(RunState.FAILED, 0),
            troubles=troubles,
        )

    @command
    async def last_successes(self) -> list[tuple[str, Micros, Micros]]:
        """List each DAG with the end and the duration of its latest successful run."""
        found = await self._backend.read(incidents.last_successes, list(self._runtime.catalog.entries))
        return list(found)


class Timeliness:
    """Judges runs against what is usual for their DAG, which it reads once."""

    def __init__(self, database: Database) -> None:
        self._usual = cache(partial(incidents.usual, database))
        self._first_queued_at = cache(partial(incidents.first_queued_at, database))

    def incidents(self, run: RunRow, now: Micros) -> Iterator[Incident]:
        """Yield that a run began late, and that it is slow, as far as either is so."""
        dag_id = run.dag_id
        delay = run.queued_at - run.run_after
        may_be_late = run.run_type is RunType.SCHEDULED and delay > MARGIN
        if may_be_late and run.run_after > self._first_queued_at(dag_id):
            cause = self._usual(dag_id).lateness(delay)
            if cause is not None:
                yield Incident(Kind.LATE, run.queued_at, dag_id, run.run_id, cause=cause)
        if run.started_at is not None and (duration := (run.ended_at or now) - run.started_at) > MARGIN:
            cause = self._usual(dag_id).slowness(duration)
            if cause is not None:
                yield Incident(Kind.SLOW, run.started_at, dag_id, run.run_id, cause=cause)


def failure_of_run(run: RunRow) -> Incident:
    """Describe a run that failed though none of its tasks did."""
    cause = f"The run failed because {explain_run(run.reason)}."
    return Incident(Kind.FAILED, run.ended_at or 0, run.dag_id, run.run_id, cause=cause)


def _incidents(database: Database, since: Micros, now: Micros) -> list[Incident]:
    found = incidents.failed_tries(database, since) + incidents.outside_runs(database, since)
    explained = {(each.subject, each.run_id) for each in found if each.kind is Kind.FAILED}
    timeliness = Timeliness(database)
    for run in incidents.runs_to_judge(database, since, now):
        found += timeliness.incidents(run, now)
        has_failed = run.state is RunState.FAILED and run.reason != CANCELLED
        if has_failed and (run.dag_id, run.run_id) not in explained:
            found.append(failure_of_run(run))
    return found


def troubles_of(
    database: Database, found: Sequence[Incident], specs: dict[str, DagSpec], base_url: str
) -> list[Trouble]:
    """Group incidents by cause, and add to each group what it blocked and what repairs it."""
    troubles: list[Trouble] = []
    for group in by_cause(found):
        trouble = summarize(group, base_url)
        if trouble.kind is Kind.FAILED:
            _add_consequences(database, trouble, group, specs)
        elif trouble.kind is Kind.FILE_BROKEN:
            trouble.commands = [command_line("check", path) for path in trouble.subjects]
        elif trouble.kind in (Kind.LATE, Kind.SLOW):
            trouble.commands = [command_line("dags", "why", dag_id) for dag_id in trouble.subjects]
        troubles.append(trouble)
    return troubles


def _add_consequences(
    database: Database, trouble: Trouble, group: list[Incident], specs: dict[str, DagSpec]
) -> None:
    runs = list(dict.fromkeys((each.subject, each.run_id) for each in group))
    blocked = incidents.blocked_tasks(database, runs)
    trouble.blocked_tasks = sum(count for *_, count in blocked)
    undone = {(each.subject, each.task_id) for each in group} | {(dag, task) for dag, task, _ in blocked}
    trouble.blocked_dags = _waiting_dags(undone, specs)
    of_dag: dict[str, list[Incident]] = {}
    for incident in group:
        of_dag.setdefault(incident.subject, []).append(incident)
    for dag_id, first, last in incidents.run_dates(database, runs):
        # A range of dates would also set a cancelled run going again.
        dates = None if incidents.has_cancelled_run(database, dag_id, first, last) else (first, last)
        trouble.commands += _repairs(dag_id, of_dag[dag_id], dates)


def _waiting_dags(undone: set[tuple[str, str]], specs: dict[str, DagSpec]) -> list[str]:
    """Find the DAGs that are scheduled on an asset which one of these tasks updates."""
    terms = {
        term
        for dag_id in specs.keys() & {dag_id for dag_id, _ in undone}
        for task in specs[dag_id].tasks
        if (dag_id, task.task_id) in undone
        for outlet in task.outlets
        for term in outlet.terms()
    }
    if not terms:
        return []
    conditions = {dag_id: spec.schedule.assets for dag_id, spec in specs.items()}
    return sorted(name for name, each in conditions.items() if each and not terms.isdisjoint(each.terms()))


def _repairs(dag_id: str, failures: list[Incident], dates: tuple[Micros, Micros] | None) -> list[str]:
    """Write the commands that run a DAG's failed tasks again, with what they blocked: by `dates`, or else by run."""
    clear = ("tasks", "clear", dag_id)
    whole_runs = [command_line(*clear, "--run", each.run_id) for each in failures if not each.task_id]
    task_ids = sorted({each.task_id for each in failures if each.task_id})
    if not task_ids:
        return whole_runs
    run_ids = dict.fromkeys(each.run_id for each in failures if each.task_id)
    if dates is None or len(run_ids) == 1:
        choices = [("--run", run_id) for run_id in run_ids]
    else:
        choices = [("-s", to_datetime(dates[0]).isoformat(), "-e", to_datetime(dates[1]).isoformat())]
    pattern = f"^({'|'.join(map(re.escape, task_ids))})$"
    tasks = ("-t", pattern, "--downstream", "--only-failed")
    return whole_runs + [command_line(*clear, *runs, *tasks) for runs in choices]
