"""The promises. The referee sees each commit and each piece of task code, and shares no logic with the core."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tideloop.engine.core.scheduler import CUT_OFF
from tideloop.engine.model import values
from tideloop.engine.model.records import RETURN_KEY
from tideloop.engine.model.states import FAILURES, FINISHED, RUN_ENDED, RunState, RunType, TaskState
from tideloop.engine.store import checks
from tideloop.engine.store.assets import AssetEvents
from tideloop.engine.store.history import History
from tideloop.engine.store.vault import Cipher, read_keys

from .dags import POOL, POOL_SIZE

SUCCESS, SKIPPED, FAILED = TaskState.SUCCESS, TaskState.SKIPPED, TaskState.FAILED
RUNNING, REMOVED, UP_FOR_RETRY = TaskState.RUNNING, TaskState.REMOVED, TaskState.UP_FOR_RETRY
GOOD = {SUCCESS, SKIPPED}
ALLOWS = {
    "all_success": lambda states: states <= {SUCCESS},
    "all_failed": lambda states: states <= FAILURES,
    "all_skipped": lambda states: states <= {SKIPPED},
    "all_done": lambda states: states <= FINISHED,
    "all_done_setup_success": lambda states: states <= FINISHED,
    "one_success": lambda states: SUCCESS in states,
    "one_failed": lambda states: bool(states & FAILURES),
    "one_done": lambda states: bool(states & {SUCCESS, FAILED}),
    "none_failed": lambda states: states <= GOOD,
    "none_failed_min_one_success": lambda states: states <= GOOD and SUCCESS in states,
    "none_skipped": lambda states: states <= FINISHED - {SKIPPED},
    "always": lambda states: True,
}


def _name(row):
    return row.run, row.task_id, row.map_index


class Referee:
    def __init__(self, world):
        self.world, self.read, self.history = world, world.disk.read, History(world.disk)
        self.broken = []
        """Each broken promise, as its name and the evidence."""
        self.runs, self.tasks = {}, defaultdict(lambda: defaultdict(dict))
        """What has been committed. Tasks are by run, id and index."""
        self.licences = Counter()
        """The runs that a user's command is changing just now, by key; or under None, all."""
        self.disturbed = set()
        """The runs that were ever changed or edited."""
        self._permitted, self._reopened, self._may_run_anything = set(), set(), False
        """The tasks that confirmed previews have listed, and the runs that were taken up again after their end."""
        self._handed_on = Counter()
        """For each backfill and state, the runs that had ended so when they were deleted or taken over."""
        self.dates, self.deleted = {}, set()
        self.is_paused, self._ever_empty = False, set()
        self.last_end = self.last_event = self.last_heard = self._was_running = 0
        self.live, self._begun, self._called, self._returned, self._results = {}, set(), set(), {}, {}

    def require(self, condition, promise, *evidence):
        if not condition:
            self.broken.append((promise, evidence))

    def is_licensed(self, run):
        return self.licences[run] or self.licences[None]

    def is_undisturbed(self, run):
        return run not in self.disturbed and None not in self.disturbed

    def permit(self, plan):
        """A repair is about to be made: with the preview that was confirmed, or with none."""
        self._may_run_anything |= plan is None
        self._permitted.update((task.run_id, task.task_id) for task in plan or ())

    def edited(self):
        """A run that is under way follows an edit, which no earlier preview can have told of."""
        self._may_run_anything |= bool(self._permitted)

    # What task code reports.

    @contextmanager
    def running(self, row, item=None, part="first"):
        """`part` names a piece of a try that may run only once."""
        name, live = _name(row), self.live
        if self.world.life is not None:
            stored = self.tasks[row.run][row.task_id].get(row.map_index)
            is_stored = (stored and stored.try_number >= row.try_number) or row.run in self.deleted
            self.require(is_stored, "start after commit", row, stored)
            self.require(name not in live, "no overlap", row)
            self.require(not part or (name, row.try_number, part) not in self._begun, "a try runs once", row)
            self._begun.add((name, row.try_number, part))
            if isinstance(item, str) and self.is_undisturbed(row.run):
                known = [
                    text for (run, *_), result in self._results.items() if run == row.run for text in result
                ]
                self.require(item in known and item.endswith(f"#{row.map_index}"), "xcom", row, item)
        live[name] = row
        try:
            yield f"{row.run}.{row.name}.{row.try_number}"
        finally:
            live.pop(name, None)

    def returned(self, row, result):
        self._returned[_name(row), row.try_number] = result

    def called_back(self, row):
        if self.world.life is not None:
            self._called.add((_name(row), row.try_number) if hasattr(row, "task_id") else row.key)

    # What the store is told.

    def committed(self, batch, specs, now):
        """`specs` and `now` are as they were when the engine made the batch."""
        self._ever_empty.update(task.task_id for task in specs["main"].tasks if not task.executor)
        if batch.statements:
            self.is_paused = self.read("SELECT is_paused FROM dag WHERE dag_id = 'main'") == [(1,)]
            for key in self.runs.keys() - {key for (key,) in self.read("SELECT key FROM run")}:
                self._run_deleted(key)
        self._was_running = self._running_runs()
        runs = [(self.runs.get(row.key), row) for row in batch.runs]
        self.runs |= {row.key: row for row in batch.runs}
        for run, task_id in batch.replaced:
            self.tasks[run][task_id].pop(-1, None)
        tasks = [(self.tasks[row.run][row.task_id].get(row.map_index), row) for row in batch.tasks]
        for row in batch.tasks:
            self.tasks[row.run][row.task_id][row.map_index] = row
        for old, new in runs:
            self._run_changed(old, new, specs[new.dag_id], now)
        for old, new in tasks:
            self.require(new.run in self.runs, "the deleted stay deleted", new)
            if new.run in self.runs:
                self._task_changed(old, new, specs[self.runs[new.run].dag_id], batch)
        self._check_backfills()
        for event in batch.events:
            self.require(event.key > self.last_event, "an asset event is heard once", event)
            self.last_event = event.key

    def _check_backfills(self):
        counts = self._handed_on + Counter((run.backfill, run.state) for run in self.runs.values())
        for row in self.history.backfills() if self.world.counts["backfill"] else ():
            queued, running, succeeded, failed = (counts[row.key, state] for state in RunState)
            is_true = (row.under_way, row.succeeded, row.failed) == (queued + running, succeeded, failed)
            self.require(is_true, "a backfill's counts", row, counts)

    def _run_deleted(self, key):
        run = self.runs.pop(key)
        self._handed_on[run.backfill, run.state] += 1
        self.deleted.add(key)
        self.tasks.pop(key, None)
        self._results = {name: result for name, result in self._results.items() if name[0] != key}
        if self.licences[key]:  # whoever deletes a run by name may see its date scheduled, if it never was
            if run.run_type is not RunType.SCHEDULED and self.dates.get(run.logical_date) == key:
                self.dates[run.logical_date] = None
        else:
            is_over = run.state in RUN_ENDED and not run.owes_callback
            self.require(is_over and self.world.counts["clean"], "only ended runs are cleaned", run)

    def _run_changed(self, old, new, spec, now):
        require, is_free = self.require, self.is_licensed(new.key)
        if old is None:
            require(new.key not in self.deleted, "the deleted stay deleted", new)
            self._run_created(new, now)
        elif old.state in RUN_ENDED and not is_free:
            require(new.state is old.state or new.backfill, "an ended run stays ended", old, new)
            if old.owes_callback and not new.owes_callback and new.state is old.state:
                require(new.key in self._called, "callbacks", new)
        if old is not None and old.state in RUN_ENDED:
            self._handed_on[old.backfill, old.state] += old.backfill != new.backfill
            if new.state not in RUN_ENDED:
                self._reopened.add(new.key)
        if new.state is (old and old.state):
            return
        if new.state is RunState.RUNNING and new.dag_id == "main" and not self.is_paused:
            most = max(spec.max_active_runs, self._was_running)  # an edit may have lowered the limit
            require(self._running_runs() <= most or self.world.is_caretaking, "limits", new)
        if new.reason in ("success", "task_failure") and not (is_free and self.world.counts["edited"]):
            states = {task.task_id: self._states(new.key, task, None) for task in spec.tasks}
            states = {name: found for name, found in states.items() if name not in (new.excluded or ())}
            require(all(found <= FINISHED for found in states.values()), "a run's verdict", new, states)
            counted = [task for task in spec.tasks if task.decides_run and task.task_id in states]
            leaves = {task.task_id for task in counted} - {name for task in counted for name in task.upstream}
            has_failed = any(states.get(name, set()) & FAILURES for name in leaves)
            require(has_failed == (new.state is RunState.FAILED), "a run's verdict", new, states)
            require(is_free or new.owes_callback == bool(spec.callbacks), "callbacks", new)

    def _running_runs(self):
        return sum(run.dag_id == "main" and run.state is RunState.RUNNING for run in self.runs.values())

    def _run_created(self, run, now):
        if run.dag_id == "listener":
            [(after, last)] = self.read("SELECT after, last FROM asset_cause WHERE run = ?", run.key)
            self.require(self.last_heard == after < last, "an asset event is heard once", run, after, last)
            self.last_heard = last
            return
        if run.run_type is RunType.SCHEDULED:
            is_new = self.dates.get(run.logical_date) is None and run.interval_start >= self.last_end
            self.require(is_new, "no interval twice", run)
            self.require(run.run_after <= now and not self.is_paused, "no surprise runs", run, now)
            self.last_end = run.interval_end
        self.dates[run.logical_date] = run.key

    def _task_changed(self, old, new, spec, batch):
        require, name, run = self.require, _name(new), self.runs[new.run]
        was, tries = (old.state, old.try_number) if old else (None, 0)
        is_free = self.is_licensed(new.run) or (run.backfill and self.world.reprocesses)
        task = next((task for task in spec.tasks if task.task_id == new.task_id), None)
        require(new.try_number - tries in (0, 1), "tries are counted", old, new)
        if (
            new.try_number > tries
            and new.run in self._reopened
            and not (self._may_run_anything or run.backfill)
        ):
            require((run.run_id, new.task_id) in self._permitted, "a preview is the plan", new)
        if new.state is not SUCCESS or new.try_number in (tries + 1, new.tries_forgiven):
            self._results.pop(name, None)
        if is_free or task is None or new.is_surplus or new.state is REMOVED:
            return
        rows = (row for rows in self.tasks[new.run].values() for row in rows.values())
        is_branch = new.state is SKIPPED and any(new.task_id in (row.skips or ()) for row in rows)
        if was in FINISHED and was is not REMOVED and not (is_branch and was is TaskState.UPSTREAM_FAILED):
            require((new.state, new.try_number) == (was, tries), "no finished task runs again", old, new)
        is_current = self.is_undisturbed(new.run)
        if old and old.owes_callback and not new.owes_callback and is_current and run.reason != "timed_out":
            require((name, tries) in self._called, "callbacks", old, new)
        if new.try_number > tries:
            self._task_started(old, new, task, spec, run)
        elif was is None and new.state in (SKIPPED, TaskState.UPSTREAM_FAILED) and new.reason is None:
            is_unfed = new.map_index < 0 and self._lacks_a_source(new.run, task, spec)
            require(is_branch or is_unfed or not self._may_start(new, task, spec), "trigger rules", new)
        elif was not in (None, new.state) and new.state in (SUCCESS, FAILED, UP_FOR_RETRY):
            self._task_ended(new, task, batch, is_current)

    def _task_started(self, old, new, task, spec, run):
        require = self.require
        require(run.backfill or not self.is_paused or run.dag_id != "main", "no surprise runs", new)
        if old and old.state is UP_FOR_RETRY:
            is_due = new.started_at >= old.ended_at + task.retry_delay
            require(is_due or self.world.has_gone_back or None in self.disturbed, "retry delay", old, new)
        is_remapped = old and old.state is UP_FOR_RETRY and task.mapped_by and new.map_index < 0
        require(is_remapped or self._may_start(new, task, spec), "trigger rules", new)
        is_chained = (
            task.depends_on_past and spec.schedule.catchup
        )  # without it, a manual run may come between
        if is_chained and not self.disturbed and run.run_type is RunType.SCHEDULED:
            before = [other for other in self.runs.values() if other.interval_end == run.interval_start]
            for other in before:
                if other.dag_id == "main" and other.run_type is RunType.SCHEDULED:
                    require(self._states(other.key, task, None) <= GOOD, "depends_on_past", new)
        if new.state is RUNNING and self.is_undisturbed(None):
            tasks = {task.task_id: task for task in spec.tasks if not task.resumable}
            busy = [
                tasks[task_id]
                for rows_by_id in self.tasks.values()
                for task_id, rows in rows_by_id.items()
                for row in rows.values()
                if row.state is RUNNING and task_id in tasks
            ]
            require(
                len(busy) <= min(spec.max_active_tasks, self.world.settings["parallelism"]), "limits", new
            )
            require(sum(other.pool_slots for other in busy if other.pool == POOL) <= POOL_SIZE, "limits", new)
            require(busy.count(task) <= (task.max_per_dag or len(busy)), "limits", new)

    def _task_ended(self, new, task, batch, is_current):
        require, name = self.require, _name(new)
        if new.state is SUCCESS:
            require(
                (name, new.try_number) in self._returned or new.task_id in self._ever_empty,
                "success is earned",
                new,
            )
            if (result := self._returned.get((name, new.try_number))) is not None:
                self._results[name] = result
            events = [event for event in batch.events if (event.task_id, event.map_index) == name[1:]]
            events = [event for event in events if event.run_id == self.runs[new.run].run_id]
            require(len(events) == len(task.outlets) or not is_current, "an asset event is heard once", new)
        elif is_current:
            has_more = new.try_number - new.tries_forgiven <= task.retries
            is_final = new.reason.startswith(("AirflowFailException", "AirflowSensorTimeout", "It would"))
            require((new.state is UP_FOR_RETRY) == (has_more and not is_final), "retries", new)
            require(not (task.resumable and new.reason == CUT_OFF), "a sensor loses no try", new)
        if is_current and self.runs[new.run].reason != "timed_out":
            require(new.owes_callback == (new.state in task.callbacks), "callbacks", new)

    def _states(self, run, task, index):
        """Those of all its instances, or with an index of that one."""
        rows = self.tasks[run][task.task_id]
        whole = rows.get(-1)
        if task.mapped_by is None or (whole and whole.state not in (None, REMOVED)):
            return {whole and whole.state}
        found = {
            row.state for at, row in rows.items() if at >= 0 and index in (None, at) and not row.is_surplus
        }
        return found or {None}

    def _lacks_a_source(self, run, task, spec):
        """Whether a task that this one is to expand over has ended without success."""
        names = set(task.size.sources()) if task.size else ()
        sources = [other for other in spec.tasks if other.task_id in names]
        return any(self._states(run, source, None) & (FAILURES | {SKIPPED}) for source in sources)

    def _may_start(self, row, task, spec):
        tasks = {task.task_id: task for task in spec.tasks}

        def states(names):
            found = set()
            for other in map(tasks.get, names):
                is_sibling = other.mapped_by == task.mapped_by and row.map_index >= 0
                found |= self._states(row.run, other, row.map_index if is_sibling else None)
            return found

        setups = states(name for name in task.upstream if tasks[name].is_setup)
        return not task.upstream or (
            ALLOWS[task.trigger_rule](states(task.upstream))
            and states(task.setups) <= {SUCCESS}
            and states(task.scope) <= FINISHED
            and (not task.is_teardown or SUCCESS in setups)
        )

    # What must hold when an engine has ended.

    def check_store(self):
        for key, run in self.runs.items():
            stored = self.history.run_by_key(key)
            self.require(stored == run, "nothing is lost", run, stored)
            rows = {_name(row): row for rows in self.tasks[key].values() for row in rows.values()}
            stored = {_name(row): row for row in self.history.tasks(key)}
            self.require(stored == rows, "nothing is lost", rows, stored)
        sql = "SELECT run, task_id, map_index, value FROM xcom WHERE key = ?"
        stored = {tuple(name): text for *name, text in self.read(sql, RETURN_KEY)}
        for name, result in self._results.items():
            self.require(name in stored and values.decode(stored[name]) == result, "xcom", name, result)
        if self.world.counts["rotate_key"]:
            file = Path(self.world.home, "secret.key")
            problems = list(checks.unreadable(self.read, Cipher(file, read_keys(file)), file))
            self.require(not problems, "secrets stay readable", *problems)

    def is_held_by_its_past(self, run, spec):
        """Whether a task that has not started can name a task of an earlier run that did not succeed."""
        earlier = [
            other.key
            for other in self.runs.values()
            if other.dag_id == run.dag_id and other.logical_date < run.logical_date
        ]
        return any(
            not self._states(key, other, None) <= GOOD
            for task in spec.tasks
            if task.depends_on_past and None in self._states(run.key, task, None)
            for other in spec.tasks
            if other is task or (task.wait_for_downstream and task.task_id in other.upstream)
            for key in earlier
        )

    def check_end(self, due):
        self.check_store()
        self.require(self.dates.keys() >= set(due), "no interval is skipped", due, self.dates)
        self.require(
            self.last_heard == self.last_event or not self.world.listens, "an asset event is heard once"
        )
        problems = list(checks.inconsistencies(self.read))
        self.require(not problems, "nothing is left behind", *problems)
        for run, after, last in self.read("SELECT run, after, last FROM asset_cause"):
            events = [event.key for event in AssetEvents(self.world.disk).of_run(run)]
            self.require(
                events == list(range(after + 1, last + 1)), "an asset event is heard once", run, events
            )
        for key, rows_by_id in self.tasks.items():
            for row in (row for rows in rows_by_id.values() for row in rows.values()):
                run = self.runs[key]
                lacks_upstream = run.excluded and run.reason == "all_tasks_deadlocked"
                is_dropped = row.state is None and (
                    lacks_upstream or run.reason == "cancelled with its backfill"
                )
                self.require(
                    (row.state in FINISHED or is_dropped) and not row.owes_callback, "everything ends", row
                )
                tries = [each.try_number for each in self.history.tries(key, row.task_id, row.map_index)]
                self.require(tries == list(range(1, row.try_number + 1)), "tries are counted", row, tries)


def snapshot(batch):
    """The engine goes on changing the rows while they are being committed."""
    return msgspec.structs.replace(
        batch, runs=[row.__copy__() for row in batch.runs], tasks=[row.__copy__() for row in batch.tasks]
    )
