"""Carrying out the core's effects: starting attempts on their executors, and stopping them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any

import msgspec

from ..authoring.dag import DAG
from ..core.changes import CallBack, Effect, RunEnded, Start, Stop, TakeUp
from ..core.state import Node, PokeTurn, Run, TaskInstance
from ..dagfiles.file import Load
from ..dagfiles.loader import Loader
from ..execution.deferral import failed_trigger
from ..executors.survivors import LeftThreads
from ..model.errors import AirflowTaskTerminated, HomeError
from ..model.records import Deferral, Ending, Order, Outcome, TaskKey
from ..model.requests.base import ServiceRequest
from ..model.states import FORKED, Executor, TaskState
from ..store.xcoms import SMALL
from .attempt import Attempt
from .catalog import Catalog, Entry
from .dask_executor import DaskExecutor
from .executors import (
    BaseExecutor,
    CallerExecutor,
    Delay,
    LaunchFailed,
    LaunchWithdrawn,
    LoopExecutor,
    ProcessExecutor,
    ThreadExecutor,
    TryAgain,
    wait_for_left_thread,
)
from .holds import Holds
from .load_handlers import Secrets
from .overlap import Overlap
from .planner import Planner
from .poking import Patience
from .record import TryRecorder
from .survivors import Survivors
from .triggers import TriggerExecutor
from .waits import Pokes
from .xcom_purges import XComPurges

# Every launch reads these, and a global is quicker to read than a member of an enum.
_QUEUED = TaskState.QUEUED
_RUNNING = TaskState.RUNNING

_FEWEST_POKES = 4
_MOST_MISSES = 3
_PAUSE_AFTER_MISS = 0.5


class Dispatcher:
    """Keeps the live attempts, and takes each from the core's `Start` to its executor."""

    serve_request: Callable[[ServiceRequest[Any], str], Coroutine[Any, Any, Any]]
    """Set by the engine. It takes a request, and the caller's name for the audit log."""
    xcom_purges: XComPurges | None = None
    """Set if there is an XCom backend."""
    prepare_listeners: Callable[[Attempt], Delay | None] | None = None
    """Set if there are plugins that may have listeners. It completes the order of an attempt in a process."""

    def __init__(
        self,
        loader: Loader,
        secrets: Secrets,
        catalog: Catalog,
        planner: Planner,
        find_dag: Callable[[str], Awaitable[Entry | None]],
    ) -> None:
        self._loader = loader
        self.infra = loader.infra
        self.driver = secrets.driver
        self.secrets = secrets
        self.catalog = catalog
        self.planner = planner
        self.find_dag = find_dag
        self.recorder = TryRecorder(self.driver)
        self.live: dict[int, Attempt] = {}
        self.idle: set[Attempt] = set()
        """The live attempts that are waiting for time to pass or for something to happen."""
        self.told_listeners: set[tuple[int, TaskKey, int]] = set()
        """The run, task and number of each try whose end its own process tells the listeners."""
        self.resident: set[Attempt] = set()
        """The sync sensors that keep their process or thread between pokes."""
        self.holds = Holds(self.infra, self.driver, self.idle, self._launch)
        self.patience = Patience(self.driver, self.idle)
        self.pokes = Pokes(max(self.driver.settings.parallelism, _FEWEST_POKES), self._launch)
        self._overlap = Overlap(self.driver, self._launch)
        self._executors: dict[Executor, BaseExecutor] = {
            Executor.LOOP: LoopExecutor(loader),
            Executor.THREAD: ThreadExecutor(loader),
            Executor.PROCESS: ProcessExecutor(self.infra, self.driver),
            Executor.DASK: DaskExecutor(loader, self.driver),
        }
        self.triggers = TriggerExecutor(loader, self.patience, self._launch)
        left = [worker for each in self._executors.values() for worker in each.left_workers()]
        self.survivors = Survivors(self, left)
        self._left_threads = LeftThreads(self.infra.settings.home)
        self._callback_numbers = count(-1, -1)
        """The core numbers attempts upwards from 1, so these cannot clash with its numbers."""

    def run_in_caller(self, hand_over: Callable[[Attempt, DAG], None]) -> None:
        """Give loop and thread attempts to `hand_over`, as `dag.test()` does to run them in its caller."""
        for kind in (Executor.LOOP, Executor.THREAD):
            self._executors[kind] = CallerExecutor(self._loader, kind, hand_over)

    def release(self, effects: list[Effect]) -> None:
        """Carry out the effects of a cycle whose changes have been committed."""
        starting: list[Attempt] = []
        for effect in effects:
            if isinstance(effect, Start):
                attempt = self._add(effect)
                if not (self.holds.by_run and self.holds.keep(attempt)):
                    starting.append(attempt)
            else:
                self._carry_out(effect)
        self._overlap.launch(starting)

    def _add(self, effect: Start | TakeUp) -> Attempt:
        task = effect.task
        attempt = Attempt(self, effect.attempt, task.run, task, Order(task.run.row, effect.row))
        self.live[effect.attempt] = attempt
        return attempt

    def _carry_out(self, effect: RunEnded | CallBack | TakeUp | PokeTurn | Stop) -> None:
        match effect:
            case RunEnded(row):
                self.driver.xcoms.forget_run(row.key)
                self.driver.events.run_ended.publish(row)
            case CallBack(run, task):
                self._call_back(run, task)
            case TakeUp():
                attempt = self._add(effect)
                attempt.is_inherited = True
                self.infra.spawn(self._launch_after(attempt, self.survivors.delay(attempt)))
            case PokeTurn(attempt=number):
                if number in self.live and (waiting := self.live[number].waiting):
                    waiting.take_turn(effect)
            case Stop(number, reason):
                if number in self.live:
                    self.live[number].stop(AirflowTaskTerminated(reason))

    def forget(self, attempt: Attempt) -> None:
        """Drop an attempt that has ended, and launch the ones that it held back."""
        self.live.pop(attempt.number, None)
        self.idle.discard(attempt)
        self.resident.discard(attempt)
        if self.patience.attempts:
            self.patience.end(attempt)
        if self.pokes.running:
            self.pokes.end(attempt)
        if self.holds.by_run:
            self.holds.end(attempt)
        self.driver.wake()

    def awaited_by(self, attempt: Attempt) -> str:
        """Say what a queued attempt is waiting for."""
        entry = self.catalog.entries[attempt.run.row.dag_id]
        node = attempt.task and attempt.task.node
        executor = self._choose_executor(attempt.order, node, entry)
        return self.survivors.awaited() or executor.awaited_by(attempt)

    # Callbacks

    def notify(
        self,
        run: Run,
        order: Order,
        on_done: Callable[[], None] | None,
        task: TaskInstance | None = None,
        is_repeat: bool = False,
    ) -> None:
        """Start a job that only runs callbacks."""
        attempt = Attempt(self, next(self._callback_numbers), run, task, order)
        attempt.on_done = on_done
        attempt.is_repeat = is_repeat
        self.live[attempt.number] = attempt
        self._launch(attempt)

    def call_back_again(self, attempt: Attempt) -> None:
        """Start a new job for the callbacks that an attempt's process died in."""
        task = attempt.task
        order = attempt.order
        if task is not None and not order.callbacks_only:
            order = Order(attempt.run.row, task.row.__copy__(), callbacks_only=True)
        if task is None or task.row.owes_callback:
            self.notify(attempt.run, order, attempt.on_done, task, is_repeat=True)

    def _call_back(self, run: Run, task: TaskInstance | None) -> None:
        """Have the callbacks of a task run, or with no task those of the run."""
        if task is None:
            if run.row.owes_callback:
                self.notify(run, Order(run.row, None, callbacks_only=True), None)
            return
        attempt = self.live.get(task.occupant or 0)
        if attempt is not None and attempt.callback_signal is not None:
            attempt.start_callbacks()  # It is still there, and has the real exception to pass to them.
        elif task.row.owes_callback:
            self.notify(run, Order(run.row, task.row.__copy__(), callbacks_only=True), None, task)

    # Launching

    def _launch(self, attempt: Attempt) -> None:
        """Start an attempt: at once if nothing stands in its way, and otherwise from a background task."""
        delay = self._try_to_start(attempt, None)
        if delay is not None:
            self.infra.spawn(self._launch_after(attempt, delay))

    def launch_without_code(self, attempt: Attempt, reason: str) -> None:
        """Deal with an attempt whose own import failed. That is most often a deploy, and so costs no try."""
        self.infra.spawn(self._launch_after(attempt, self._find_code(attempt, reason)))

    async def _find_code(self, attempt: Attempt, reason: str) -> TryAgain | None:
        """Load the attempt's file again. If that fails too, its DAG is withheld, and the launch withdrawn.

        If the file keeps loading for the engine but not for the attempt, the fault is the attempt's.
        """
        entry = self.catalog.entries[attempt.run.row.dag_id]
        await asyncio.sleep(_PAUSE_AFTER_MISS * attempt.misses)
        if entry.file is not None:
            entry.file.outdate()
            await entry.file.refresh()
        attempt.misses += 1
        if attempt.misses < _MOST_MISSES or attempt.is_stopped or not entry.dag.loaded:
            return TryAgain()
        row = attempt.order.task
        deferral = attempt.order.deferral
        if row is None or deferral is None or not row.awaits_trigger:
            raise LaunchFailed(reason)
        attempt.record_outcome(failed_trigger(deferral, reason))
        attempt.exited("")
        return None

    async def _launch_after(self, attempt: Attempt, delay: Delay | None) -> None:
        while delay is not None:
            try:
                again = await delay
            except (LaunchFailed, LaunchWithdrawn) as error:
                self._give_up(attempt, error)
                return
            if again is None:
                return
            delay = self._try_to_start(attempt, again.load)

    def _try_to_start(self, attempt: Attempt, load: Load | None) -> Delay | None:
        """Take the steps of a launch in order. Return what to wait for, if a step cannot be taken yet."""
        entry = self.catalog.entries[attempt.run.row.dag_id]
        if entry.older:
            entry = entry.older.get(attempt.run.graph.spec.version, entry)
        node = attempt.task and attempt.task.node
        if self.survivors.are_possible and (delay := self.survivors.delay(attempt)) is not None:
            return delay
        if self.prepare_listeners is not None and node is not None and node.spec.executor in FORKED:
            delay = self.prepare_listeners(attempt)
            if delay is not None:
                return delay
        try:
            _require_wanted(attempt, node)
            if self._left_threads.paths and (delay := wait_for_left_thread(self._left_threads, attempt)):
                return delay
            self._complete_order(attempt, node)
            return self._choose_executor(attempt.order, node, entry).start(attempt, entry, load)
        except (LaunchFailed, LaunchWithdrawn) as error:
            self._give_up(attempt, error)
            return None

    def _complete_order(self, attempt: Attempt, node: Node | None) -> None:
        """Add to a task's order what it would otherwise have to ask the engine for."""
        order = attempt.order
        row = order.task
        if row is None or node is None:
            return
        if row.deferral is not None and not order.callbacks_only:
            try:
                order.deferral = msgspec.json.decode(self.driver.vault.unseal(row.deferral), type=Deferral)
            except HomeError as error:
                raise LaunchFailed(str(error)) from error
            if row.awaits_trigger:
                return
        if row.version != attempt.run.graph.version and attempt.task is not None:
            self.driver.core.tasks.attempt_reloaded(attempt.task, attempt.number)
        if node.spec.links:
            order.has_links = True
        if node.spec.inputs:
            order.inputs = self._small_inputs(attempt.run, node, row.map_index)
        mapping = attempt.run.mapped.get(row.task_id)
        if mapping is not None:
            order.width = len(mapping.instances)

    def _small_inputs(self, run: Run, node: Node, map_index: int) -> dict[tuple[str, str], str]:
        """Collect the XComs that a task takes as arguments, as far as they are small and in memory."""
        found: dict[tuple[str, str], str] = {}
        for name, key in node.spec.inputs:
            # From a task of its own mapped group, it takes the value with its own index.
            is_sibling = node.siblings and (name, False) in node.siblings
            source = (name, map_index) if is_sibling else name
            text = self.driver.xcoms.peek(run.row.key, source, key)
            if text is not None and len(text) <= SMALL:
                found[name, key] = text
        return found

    def _choose_executor(self, order: Order, node: Node | None, entry: Entry) -> BaseExecutor:
        kind = node and node.spec.executor
        if kind is None:  # These are a run's callbacks, or an edit has left the task with nothing to run.
            kind = Executor.THREAD if entry.file is None else Executor.PROCESS
        row = order.task
        if order.callbacks_only:
            if entry.given is not None:
                kind = Executor.LOOP  # A sync callback moves to a thread from there.
            elif kind is Executor.DASK:
                kind = Executor.PROCESS  # The loss of a worker must be reported even when no worker is left.
        elif row is not None and row.deferral is not None and row.awaits_trigger:
            return self.triggers
        elif row is not None and row.state is _QUEUED:
            kind = Executor.DASK  # Only Dask queues. It hands back a task that has moved since.
        return self._executors[kind]

    def _give_up(self, attempt: Attempt, error: LaunchFailed | LaunchWithdrawn) -> None:
        if isinstance(error, LaunchFailed):
            attempt.exited(str(error))
        elif attempt.order.callbacks_only:
            self._postpone_callbacks(attempt)
        else:
            attempt.record_outcome(Outcome(Ending.WITHDRAWN))
            attempt.exited("")

    def _postpone_callbacks(self, attempt: Attempt) -> None:
        """Keep callbacks until their file loads again, or drop them if their task or DAG is gone for good."""
        entry = self.catalog.entries[attempt.run.row.dag_id]
        if not attempt.run.graph.nodes or (attempt.task is not None and attempt.task.node is None):
            attempt.exited("")
            return
        if attempt.on_done is None:
            entry.awaiting_code.append(partial(self._call_back, attempt.run, attempt.task))
        else:
            entry.awaiting_code.append(partial(self.notify, attempt.run, attempt.order, attempt.on_done))
        attempt.abandon()


def _require_wanted(attempt: Attempt, node: Node | None) -> None:
    """Withdraw an attempt that was stopped, or whose code has gone or changed since the core started it."""
    if attempt.is_stopped or not attempt.run.graph.loaded:
        raise LaunchWithdrawn
    if node is None:
        if attempt.task is not None:
            raise LaunchWithdrawn
        return
    row = attempt.order.task
    if row is not None and row.due_at and row.state is _RUNNING and not node.spec.resumable:
        # It is stored as a sensor, which a crash would start again, but it is no longer one.
        raise LaunchWithdrawn
