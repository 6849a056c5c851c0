"""Copying Airflow's database into a home. This runs in the caller's process, and the leader only stores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from ...authoring.connections import CONNECTION
from ...authoring.variables import VARIABLE
from ...model.errors import storable
from ...model.imported_history import TAKEN, Offer, Verdict, digest
from ...model.records import RETURN_KEY, TaskRow
from ...model.settings import Settings
from ...model.states import RUN_ENDED
from ...service.imported_history import PAUSE_FLAG, POOL
from ...service.wire import Client
from ...store.batch import Batch
from .tables import ABANDONED, LOST_CONF, AirflowTables, Page
from .values import Keys, read_xcom

T = TypeVar("T")
RUN, TASK, XCOM = "run", "task instance", "XCom"
_ROWS_PER_COMMIT, _BYTES_PER_COMMIT, _NAMES_PER_COMMIT = 1000, 1 << 20, 100
_BRANCH_KEY = "skipmixin_key"
_NAMED = 5
_KEPT_RUNS = "The home has its own run with this id or date, or has changed the imported one, and keeps it"
_UNFINISHED = "These runs had not finished. They go on here once their DAG is unpaused, so stop Airflow first"
_UNREADABLE = (
    "These XComs were left out: each is a pickle, an object with no plain form, or over max_xcom_bytes"
)
_REASONS = {
    LOST_CONF: "These runs came without their conf, which is more than plain data, and as failed if unfinished",
    ABANDONED: "These runs belong to a backfill that had not finished, and came as failed",
}
_DEFERRED = "These pools have include_deferred, but here a deferred task holds no slot"


class Import:
    """Making one reads and decrypts the settings, so that a wrong key is found before anything changes."""

    def __init__(
        self,
        source: AirflowTables,
        keys: Keys | None,
        settings: Settings,
        *,
        dry_run: bool,
        overwrite: bool,
        paused: bool,
    ) -> None:
        self.counts: dict[str, Counter[Verdict]] = {
            kind: Counter() for kind in (RUN, TASK, XCOM, PAUSE_FLAG, VARIABLE, CONNECTION, POOL)
        }
        self._source, self._limit, self._dry_run, self._overwrite = (
            source,
            settings.max_xcom_bytes,
            dry_run,
            overwrite,
        )
        self._remarks: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)
        pools, count_deferred = source.pools()
        self._settings = {POOL: pools}
        if keys is not None:
            self._settings |= {VARIABLE: source.variables(keys), CONNECTION: source.connections(keys)}
        self._dags, flags = source.dags()
        self._flags = dict.fromkeys(flags, True) if paused else flags
        self._client: Client | None = None
        source.release()
        for name in count_deferred:
            self._remark(_DEFERRED, name)

    def run(self, client: Client | None, on_progress: Callable[[int], None]) -> None:
        """No client stands for a home that does not exist, in a dry run.

        The order makes it safe to stop anywhere. The schedules move on first, so that no past is run again;
        and DAGs are unpaused last, when their history is whole.
        """
        self._client = client
        for dags in _chunks(self._dags, _NAMES_PER_COMMIT):
            self._write("adopt_dags", dags)
        self._set_flags(True)
        for kind, entries in self._settings.items():
            self._set(kind, entries)
        for page in self._source.pages():
            on_progress(self._copy(page))
        self._set_flags(False)

    def remarks(self) -> list[str]:
        return [
            f"{text}: {', '.join(self._examples[text])}{f' and {count - _NAMED:,} more' * (count > _NAMED)}."
            for text, count in self._remarks.items()
        ]

    def _remark(self, text: str, name: str) -> None:
        self._remarks[text] += 1
        if self._remarks[text] <= _NAMED:
            self._examples[text].append(name)

    def _write(self, command: str, rows: object) -> Any:
        if self._client is None or self._dry_run:
            return None
        return self._client.call(command, encoded=msgspec.json.encode(rows).decode())

    def _set_flags(self, to: bool) -> None:
        self._set(
            PAUSE_FLAG, {dag_id: {"is_paused": to} for dag_id, flag in self._flags.items() if flag is to}
        )

    def _set(self, kind: str, entries: dict[str, Any]) -> None:
        for chunk in map(dict, _chunks(list(entries.items()), _NAMES_PER_COMMIT)):
            verdicts = dict.fromkeys(chunk, Verdict.ADDED)
            if self._client is not None:
                verdicts = self._client.call(
                    "adopt_settings",
                    kind=kind,
                    entries=chunk,
                    overwrite=self._overwrite,
                    dry_run=self._dry_run,
                )
            for name, verdict in verdicts.items():
                self.counts[kind][verdict] += 1
                if verdict == Verdict.KEPT:
                    self._remark(f"The home keeps its own {kind}, unless you pass --overwrite, for", name)

    def _copy(self, page: Page) -> int:
        """Return how many runs the page has."""
        source, by_run = self._source, defaultdict[int, list[TaskRow]](list)
        runs, (tasks, cut_off) = source.runs(page), source.tasks(page)
        for task in tasks:
            by_run[task.run].append(task)
        offers = {run.key: Offer(run, digest(run, by_run[run.key])) for run in runs}
        answers = [(Verdict.ADDED, 0)] * len(offers)
        if self._client is not None:
            encoded = msgspec.json.encode([*offers.values()]).decode()
            answers = self._client.call("offer_runs", encoded=encoded, dry_run=self._dry_run)
        verdicts, wanted = dict[int, Verdict](), dict[int, Offer]()
        for (run_id, offer), (verdict, key) in zip(offers.items(), answers, strict=True):
            verdicts[run_id], offer.run.key = verdict, key
            if verdict in TAKEN:
                wanted[run_id] = offer
        xcoms = Counter[int]()
        if wanted:
            xcoms = self._stage(page, wanted, [task for task in tasks if task.run in wanted], cut_off)
            verdicts.update(zip(wanted, self._write("adopt_runs", [*wanted.values()]) or (), strict=False))
        for run_id, verdict in verdicts.items():
            run = offers[run_id].run
            for kind, count in ((RUN, 1), (TASK, len(by_run[run_id])), (XCOM, xcoms[run_id])):
                self.counts[kind][verdict] += count
            if verdict == Verdict.KEPT:
                self._remark(_KEPT_RUNS, f"{run.dag_id} {run.run_id}")
            elif verdict in TAKEN and (run.reason or run.state not in RUN_ENDED):
                self._remark(_REASONS.get(run.reason or "", _UNFINISHED), f"{run.dag_id} {run.run_id}")
        return len(runs)

    def _stage(
        self, page: Page, wanted: dict[int, Offer], tasks: list[TaskRow], cut_off: list[TaskRow]
    ) -> Counter[int]:
        """Send all that belongs to these runs, and return how many XComs each has."""
        known = {(task.run, task.task_id, task.map_index): task for task in tasks}
        # Storing a past try deletes its task's XComs, so the tries go first.
        tries = [
            row
            for row in (*self._source.past_tries(page), *cut_off)
            if (task := known.get((row.run, row.task_id, row.map_index)))
            and row.try_number < task.try_number + (task.state is None)
        ]
        for row in tries:
            row.run = wanted[row.run].run.key
        for chunk in _chunks(tries, _ROWS_PER_COMMIT):
            self._write("stage_rows", Batch(past_tries=chunk))
        counts, choices, batch, size = Counter[int](), list[tuple[TaskRow, Any]](), Batch(), 0
        for task_id, index, key, run_id, stored in self._source.xcoms(page):
            if (task := known.get((run_id, task_id, index))) is None or task.state is None:
                continue
            run = wanted[run_id].run
            if (found := read_xcom(stored, self._limit)) is None:
                self._remark(_UNREADABLE, f"{run.dag_id} {run.run_id} {task_id} {key}")
                continue
            value, text = found
            if key == _BRANCH_KEY:
                choices.append((task, value))
            elif key == RETURN_KEY and value is not None:  # a task may yet expand over it
                task.length = 1 if index >= 0 else len(value) if type(value) in (list, tuple, dict) else None
            batch.xcoms.append((run.key, task_id, index, storable(key), text))
            counts[run_id] += 1
            if (size := size + len(text)) > _BYTES_PER_COMMIT or len(batch.xcoms) == _ROWS_PER_COMMIT:
                self._write("stage_rows", batch)
                batch, size = Batch(), 0
        if batch:
            self._write("stage_rows", batch)
        for task, choice in choices:
            task.skips = self._ruled_out(wanted[task.run].run.dag_id, task.task_id, choice)
        for task in tasks:
            task.run = wanted[task.run].run.key
        for chunk in _chunks(tasks, _ROWS_PER_COMMIT):
            self._write("stage_rows", Batch(tasks=chunk))
        return counts

    def _ruled_out(self, dag_id: str, task_id: str, choice: Any) -> list[str] | None:
        """What a branch or a short circuit skipped, so that it stays skipped after a clear."""
        match choice:
            case {"followed": [*followed]}:
                return [
                    name for name in self._source.downstream(dag_id).get(task_id, ()) if name not in followed
                ]
            case {"skipped": [*skipped]}:
                return [name for name in skipped if isinstance(name, str)]
            case _:
                return None


def _chunks(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[first : first + size]) for first in range(0, len(items), size))
