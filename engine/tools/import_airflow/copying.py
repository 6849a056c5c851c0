"""Copying Airflow's database into a home. This runs in the caller's process, and the leader only stores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from ...authoring.connections import CONNECTION
from ...authoring.variables import VARIABLE
from ...model.errors import storable
from ...model.imported_history import TAKEN, Offer, Verdict, digest
from ...model.records import RETURN_KEY, RunRow, TaskRow
from ...model.settings import Settings
from ...model.states import RUN_ENDED
from ...service.client import Client, remote
from ...service.imported_history import PAUSE_FLAG, POOL
from ...store.writes import SaveRows, XComRow
from .annexes import Annexes
from .logs import LogCopier
from .tables import ABANDONED, LOST_CONF, AirflowTables, Page
from .values import Keys, read_xcom

T = TypeVar("T")
RUN = "run"
TASK = "task instance"
XCOM = "XCom"
LOG = "log"
NOTE = "note"
ASSET_EVENT = "asset event"
USER = "user"
_ROWS_PER_COMMIT = 1000
_BYTES_PER_COMMIT = 1 << 20
_NAMES_PER_COMMIT = 100
_BRANCH_KEY = "skipmixin_key"
_KEPT_RUNS = "The home has its own run with this id or date, or has changed the imported one, and keeps it"
_UNFINISHED = "These runs had not finished. They go on here once their DAG is unpaused, so stop Airflow first"
_UNREADABLE = (
    "These XComs were left out: each is a pickle, an object with no plain form, or over max_xcom_bytes"
)
_REASONS = {
    LOST_CONF: "These runs came without their conf, which is more than plain data, and as failed if unfinished",
    ABANDONED: "These runs belong to a backfill that had not finished, and came as failed",
}
_KEPT_USERS = "These users were left out: the home has them with other roles, or cannot take their names"
_DEFERRED = "These pools have include_deferred, but here a deferred task holds no slot"

_Instances = dict[tuple[int, str, int], TaskRow]
"""Task instances, by Airflow's id for the run, the task's id and the map index."""


class Import:
    """One import from Airflow.

    Making one reads and decrypts the settings, so that a wrong key is found before anything changes.
    """

    def __init__(
        self,
        source: AirflowTables,
        keys: Keys | None,
        settings: Settings,
        *,
        dry_run: bool,
        overwrite: bool,
        paused: bool,
        logs: str | None = None,
    ) -> None:
        self.counts: dict[str, Counter[Verdict]] = {
            kind: Counter()
            for kind in (
                RUN,
                TASK,
                XCOM,
                LOG,
                NOTE,
                ASSET_EVENT,
                PAUSE_FLAG,
                VARIABLE,
                CONNECTION,
                POOL,
                USER,
            )
        }
        self.notes = Notes()
        self._source = source
        self._annexes = Annexes(source)
        self._logs = None if logs is None else LogCopier(logs, settings, dry_run)
        self._max_xcom_bytes = settings.max_xcom_bytes
        self._dry_run = dry_run
        self._overwrite = overwrite
        self._client: Client | None = None

        pools, pools_counting_deferred = source.pools()
        self._settings = {POOL: pools}
        if keys is not None:
            self._settings[VARIABLE] = source.variables(keys)
            self._settings[CONNECTION] = source.connections(keys)
        self._dags, flags = source.dags()
        self._flags = dict.fromkeys(flags, True) if paused else flags
        source.release()
        for name in pools_counting_deferred:
            self.notes.add(_DEFERRED, name)

    def run(self, client: Client | None, on_progress: Callable[[int], None]) -> None:
        """Copy everything. `client` is None in a dry run on a home that does not exist.

        The order makes it safe to stop anywhere. The schedules move on first, so that no past is run again;
        and DAGs are unpaused last, when their history is whole.
        """
        self._client = client
        if self._writer is not None:
            for dags in _chunks(self._dags, _NAMES_PER_COMMIT):
                self._writer.call(remote.imports.adopt_dags(_encoded(dags)))
        self._copy_pause_flags(is_paused=True)
        for kind, entries in self._settings.items():
            self._copy_settings(kind, entries)
        for page in self._source.pages():
            on_progress(self._copy_runs(page))
        self._copy_assets()
        self._copy_users()
        self._copy_pause_flags(is_paused=False)

    @property
    def _writer(self) -> Client | None:
        """The client, unless nothing may be changed."""
        return None if self._dry_run else self._client

    def _copy_pause_flags(self, is_paused: bool) -> None:
        """Copy the flags that have this value."""
        flags = {dag_id: {"is_paused": flag} for dag_id, flag in self._flags.items() if flag is is_paused}
        self._copy_settings(PAUSE_FLAG, flags)

    def _copy_settings(self, kind: str, entries: dict[str, Any]) -> None:
        for chunk in map(dict, _chunks(list(entries.items()), _NAMES_PER_COMMIT)):
            verdicts = dict.fromkeys(chunk, Verdict.ADDED)
            if self._client is not None:
                verdicts = self._client.call(
                    remote.imports.adopt_settings(kind, chunk, self._overwrite, self._dry_run)
                )
            for name, verdict in verdicts.items():
                self.counts[kind][verdict] += 1
                if verdict is Verdict.KEPT:
                    self.notes.add(f"The home keeps its own {kind}, unless you pass --overwrite, for", name)

    def _copy_runs(self, page: Page) -> int:
        """Copy a page of runs with all that belongs to them, and return how many runs it has."""
        runs = self._source.runs(page)
        tasks, cut_off = self._source.tasks(page)
        tasks_of: defaultdict[int, list[TaskRow]] = defaultdict(list)
        for task in tasks:
            tasks_of[task.run].append(task)
        offers = {run.key: Offer(run, digest(run, tasks_of[run.key])) for run in runs}
        verdicts = self._offer(offers)

        wanted = {run_id: offer for run_id, offer in offers.items() if verdicts[run_id] in TAKEN}
        xcom_counts: Counter[int] = Counter()
        if wanted:
            xcom_counts = self._stage(page, wanted, [task for task in tasks if task.run in wanted], cut_off)
            if self._writer is not None:
                final = self._writer.call(remote.imports.adopt_runs(_encoded(list(wanted.values()))))
                verdicts.update(zip(wanted, final, strict=True))

        for run_id, verdict in verdicts.items():
            self.counts[RUN][verdict] += 1
            self.counts[TASK][verdict] += len(tasks_of[run_id])
            self.counts[XCOM][verdict] += xcom_counts[run_id]
            run = offers[run_id].run
            if verdict is Verdict.KEPT:
                self.notes.add(_KEPT_RUNS, f"{run.dag_id} {run.run_id}")
            elif verdict in TAKEN and (run.reason or run.state not in RUN_ENDED):
                self.notes.add(_REASONS.get(run.reason or "", _UNFINISHED), f"{run.dag_id} {run.run_id}")
        theirs = {
            run_id: offers[run_id].run for run_id, verdict in verdicts.items() if verdict is not Verdict.KEPT
        }
        self._copy_notes(theirs.values())
        if self._logs is not None:
            self._copy_logs(self._logs, page, theirs, tasks_of)
        return len(runs)

    def _copy_notes(self, runs: Iterable[RunRow]) -> None:
        notes = [note for run in runs for note in self._annexes.notes.get((run.dag_id, run.run_id), ())]
        verdicts = [Verdict.ADDED] * len(notes)
        if notes and self._client is not None:
            verdicts = self._client.call(
                remote.imports.adopt_notes(_encoded(notes), self._overwrite, self._dry_run)
            )
        self.counts[NOTE].update(verdicts)

    def _copy_logs(
        self, copier: LogCopier, page: Page, runs: dict[int, RunRow], tasks_of: dict[int, list[TaskRow]]
    ) -> None:
        templates = self._annexes.log_templates(page)
        keys: list[int | None] = [None] * len(runs)
        if self._client is not None:
            names = [(run.dag_id, run.run_id) for run in runs.values()]
            keys = self._client.call(remote.imports.imported_run_keys(names))
        for (run_id, run), key in zip(runs.items(), keys, strict=True):
            if key is not None or self._dry_run:
                run.key = key or 0
                for task in tasks_of[run_id]:
                    self.counts[LOG].update(copier.copy(templates.get(run_id), run, task))

    def _copy_assets(self) -> None:
        """Copy the events, and then what each DAG has heard of them."""
        queues = self._annexes.asset_queues()
        for events in filter(None, self._annexes.asset_events()):
            added = len(events)
            if self._client is not None:
                added = self._client.call(remote.imports.adopt_asset_events(_encoded(events), self._dry_run))
            self.counts[ASSET_EVENT].update({Verdict.ADDED: added, Verdict.UNCHANGED: len(events) - added})
        if queues and self._writer is not None:
            self._writer.call(remote.imports.adopt_asset_queues(_encoded(queues)))

    def _copy_users(self) -> None:
        for users in map(dict, _chunks(list(self._annexes.users().items()), _NAMES_PER_COMMIT)):
            verdicts = dict.fromkeys(users, Verdict.ADDED)
            if self._client is not None:
                verdicts = self._client.call(remote.arrivals.adopt_users(users, self._dry_run))
            for name, verdict in verdicts.items():
                self.counts[USER][verdict] += 1
                if verdict is Verdict.KEPT:
                    self.notes.add(_KEPT_USERS, name)

    def _offer(self, offers: dict[int, Offer]) -> dict[int, Verdict]:
        """Ask the home what it would do with each run, and give each the key that it is to have there."""
        answers = [(Verdict.ADDED, 0)] * len(offers)
        if self._client is not None:
            encoded = _encoded(list(offers.values()))
            answers = self._client.call(remote.imports.offer_runs(encoded, self._dry_run))
        verdicts: dict[int, Verdict] = {}
        for run_id, (verdict, key) in zip(offers, answers, strict=True):
            verdicts[run_id] = verdict
            offers[run_id].run.key = key
        return verdicts

    def _stage(
        self, page: Page, wanted: dict[int, Offer], tasks: list[TaskRow], cut_off: list[TaskRow]
    ) -> Counter[int]:
        """Send all that belongs to these runs, and return how many XComs each has.

        Storing a past try deletes its task's XComs, so the tries go first. The tasks go last,
        since their XComs say what they skipped and how many instances they expand to.
        """
        instances = {(task.run, task.task_id, task.map_index): task for task in tasks}
        tries = [row for row in (*self._source.past_tries(page), *cut_off) if _is_past(row, instances)]
        for row in tries:
            row.run = wanted[row.run].run.key
        for chunk in _chunks(tries, _ROWS_PER_COMMIT):
            self._send(SaveRows(past_tries=chunk))
        counts = self._stage_xcoms(page, wanted, instances)
        for task in tasks:
            task.run = wanted[task.run].run.key
        for chunk in _chunks(tasks, _ROWS_PER_COMMIT):
            self._send(SaveRows(tasks=chunk))
        return counts

    def _stage_xcoms(self, page: Page, wanted: dict[int, Offer], instances: _Instances) -> Counter[int]:
        """Send the XComs of the finished tasks, and put what they imply into those tasks' rows."""
        counts: Counter[int] = Counter()
        choices: list[tuple[TaskRow, Any]] = []
        unsent: list[XComRow] = []
        unsent_bytes = 0
        for task_id, index, key, run_id, stored in self._source.xcoms(page):
            task = instances.get((run_id, task_id, index))
            if task is None or task.state is None:
                continue
            run = wanted[run_id].run
            found = read_xcom(stored, self._max_xcom_bytes)
            if found is None:
                self.notes.add(_UNREADABLE, f"{run.dag_id} {run.run_id} {task_id} {key}")
                continue
            value, text = found
            if key == _BRANCH_KEY:
                choices.append((task, value))
            elif key == RETURN_KEY and value is not None:
                task.length = _length(value, is_mapped=index >= 0)
            counts[run_id] += 1
            unsent.append((run.key, task_id, index, storable(key), text))
            unsent_bytes += len(text)
            if unsent_bytes > _BYTES_PER_COMMIT or len(unsent) == _ROWS_PER_COMMIT:
                self._send(SaveRows(xcoms=unsent))
                unsent = []
                unsent_bytes = 0
        if unsent:
            self._send(SaveRows(xcoms=unsent))
        # Reading a DAG's edges takes another query, which must wait until the XComs have been streamed.
        for task, choice in choices:
            task.skips = self._skipped_by(wanted[task.run].run.dag_id, task.task_id, choice)
        return counts

    def _send(self, rows: SaveRows) -> None:
        if self._writer is not None:
            self._writer.call(remote.imports.stage_rows(_encoded(rows)))

    def _skipped_by(self, dag_id: str, task_id: str, choice: Any) -> list[str] | None:
        """Return what a branch or a short circuit skipped, so that it stays skipped after a clear."""
        match choice:
            case {"followed": [*followed]}:
                downstream = self._source.downstream(dag_id).get(task_id, ())
                return [name for name in downstream if name not in followed]
            case {"skipped": [*skipped]}:
                return [name for name in skipped if isinstance(name, str)]
            case _:
                return None


def _is_past(row: TaskRow, instances: _Instances) -> bool:
    """Say whether a try is over and is not the one that its task instance shows."""
    task = instances.get((row.run, row.task_id, row.map_index))
    if task is None:
        return False
    if task.state is None:
        return row.try_number <= task.try_number
    return row.try_number < task.try_number


def _length(value: Any, is_mapped: bool) -> int | None:
    """Return how many instances a return value gives to a task that may yet expand over it."""
    if is_mapped:
        return 1
    return len(value) if type(value) in (list, tuple, dict) else None


def _encoded(rows: object) -> str:
    return msgspec.json.encode(rows).decode()


def _chunks(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[first : first + size]) for first in range(0, len(items), size))


_MOST_NAMED = 5


class Notes:
    """Counts the things that each note is about, and keeps the names of the first few."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, text: str, name: str) -> None:
        self._counts[text] += 1
        if self._counts[text] <= _MOST_NAMED:
            self._examples[text].append(name)

    def sentences(self) -> list[str]:
        sentences: list[str] = []
        for text, count in self._counts.items():
            names = ", ".join(self._examples[text])
            if count > _MOST_NAMED:
                names += f" and {count - _MOST_NAMED:,} more"
            sentences.append(f"{text}: {names}.")
        return sentences
