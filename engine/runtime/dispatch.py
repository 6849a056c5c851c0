"""Carrying out the core's effects: starting attempts on their executors, and stopping them."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any

import msgspec

from ..authoring.dag import DAG
from ..core.changes import CallBack, Effect, RunEnded, Start, Stop
from ..core.state import Node, Run, TaskInstance
from ..dagfiles.file import DagFile, Load, Loader
from ..execution.deferral import failed_trigger, run_trigger
from ..execution.run import run_attempt
from ..executors.inline import LoopAttempt, ThreadAttempt
from ..executors.process.jobs import AttemptProcess
from ..model.errors import AirflowException, AirflowTaskTerminated, HomeError, describe
from ..model.records import Deferral, Ending, Order, Outcome, RunRow
from ..model.states import Executor, TaskState
from ..store.xcoms import SMALL
from .attempt import Attempt
from .catalog import Catalog, Entry
from .holds import Holds
from .placement import Placement
from .planner import Planner
from .triggers import trigger_class
from .waits import Facilities

_LOOP, _PROCESS, _DASK = Executor.LOOP, Executor.PROCESS, Executor.DASK
_QUEUED = TaskState.QUEUED
_WORTH_SPLITTING = 12


class Attempts:
    serve_command: Callable[[str, str, str | None], Coroutine[Any, Any, Any]]
    """Set by the Engine. It takes a command's name, its encoded arguments, and the caller to put in the audit log."""

    def __init__(
        self,
        loader: Loader,
        catalog: Catalog,
        planner: Planner,
        find_dag: Callable[[str], Awaitable[Entry | None]],
    ) -> None:
        self.secrets, self.driver = loader.secrets, loader.driver
        self.live: dict[int, Attempt] = {}
        self.idle: set[Attempt] = set()
        """The live attempts that are waiting for time to pass or for something to happen."""
        self.resident: set[Attempt] = set()
        """The sync sensors that keep their process or thread between pokes."""
        self.facilities, self.find_dag = Facilities(loader), find_dag
        self.catalog, self.planner, self.placement = catalog, planner, Placement(loader)
        self.run_listeners: list[Callable[[RunRow], None]] = []
        """Each is told of every run that has ended, once its callbacks are done."""
        self.taps: dict[int, Callable[[str, str], None]] = {}
        """By run: who also wants its logs, as task id and text."""
        self.start_elsewhere: Callable[[Attempt, DAG], None] | None = None
        """Runs the thread and loop attempts of DAG objects in their place, as `dag.test()` does in its caller."""
        self.holds = Holds(loader, self.idle, self._launch)
        self._loader, self._entries = loader, catalog.entries
        self._callback_numbers = count(-1, -1)

    def release(self, effects: list[Effect]) -> None:
        starting: list[Attempt] = []
        for effect in effects:
            match effect:
                case Start(task, number, row):
                    attempt = Attempt(self, number, task.run, task, Order(task.run.row, row))
                    self.live[number] = attempt
                    if not self.holds.keep(attempt):
                        starting.append(attempt)
                case RunEnded(row):
                    self.driver.xcoms.forget_run(row.key)
                    for listener in self.run_listeners:
                        listener(row)
                case CallBack(run, task):
                    self._call_back(run, task)
                case Stop(number, reason):
                    if number in self.live:
                        self.live[number].stop(AirflowTaskTerminated(reason))

        # Short tasks that all start together also end together, and then the loop idles while they are
        # committed. Starting half of them a moment later keeps one half running during the other's commit.
        # On a slow disk the second commit would cost more than that gains.
        if len(starting) >= _WORTH_SPLITTING and not self.driver.is_woken and not self.driver.is_disk_slow:
            soon = self._loader.shop.loop.call_soon
            self._launch_all(starting[: len(starting) // 2])
            soon(soon, self._launch_all, starting[len(starting) // 2 :])
        else:
            self._launch_all(starting)

    def _launch_all(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self._launch(attempt)

    def forget(self, attempt: Attempt) -> None:
        self.live.pop(attempt.number, None)
        self.idle.discard(attempt)
        self.resident.discard(attempt)
        self.holds.end(attempt)
        self.driver.wake()

    def echo(self, run: int, task_id: str) -> Callable[[str], None] | None:
        return partial(self.taps[run], task_id) if run in self.taps else None

    def _call_back(self, run: Run, task: TaskInstance | None) -> None:
        """The attempt itself runs its callbacks, with the real exception, if it is still there to."""
        survivor = self.live.get(task.occupant or 0) if task is not None else None
        if survivor is not None and survivor.verdict is not None:
            survivor.start_callbacks()
        elif (run if task is None else task).row.owes_callback:
            self.notify(run, Order(run.row, task and task.row.__copy__(), callbacks_only=True), None, task)

    def call_back_again(self, attempt: Attempt) -> None:
        run, task, order = attempt.run, attempt.task, attempt.order
        if task is not None and not order.callbacks_only:
            order = Order(run.row, task.row.__copy__(), callbacks_only=True)
        if task is None or task.row.owes_callback:
            self.notify(run, order, attempt.on_done, task, is_repeat=True)

    def notify(
        self,
        run: Run,
        order: Order,
        on_done: Callable[[], None] | None,
        task: TaskInstance | None = None,
        is_repeat: bool = False,
    ) -> None:
        """Start a job that only runs callbacks."""
        number = next(self._callback_numbers)
        attempt = self.live[number] = Attempt(self, number, run, task, order)
        attempt.on_done, attempt.is_repeat = on_done, is_repeat
        self._launch(attempt)

    def _launch(self, attempt: Attempt, load: Load | None = None) -> None:
        """Choose where it runs. One that must first wait for something comes back here."""
        entry, task, order = self._entries[attempt.run.row.dag_id], attempt.task, attempt.order
        node = task and task.node
        if not entry.dag.loaded or (task is not None and node is None) or attempt.is_stopped:
            self._withdraw(attempt, entry)
            return
        if node and (row := order.task) and row.due_at and row.state == "running" and not node.spec.resumable:
            self._withdraw(attempt, entry)  # it was stored as a sensor, which a crash would start again
            return
        if self.placement.old_leases and node is not None and _may_overlap(node, order):
            self._loader.spawn(self.placement.outlast_last_engine(attempt, partial(self._launch, attempt)))
            return
        if order.task is not None and order.task.deferral is not None and not order.callbacks_only:
            try:
                order.deferral = msgspec.json.decode(
                    self.driver.vault.unseal(order.task.deferral), type=Deferral
                )
            except HomeError as error:
                attempt.gone(str(error))
                return
            if order.task.awaits_trigger:
                self._loader.work(self._launch_trigger(attempt, entry, order.deferral))
                return
        executor = (node and node.spec.executor) or _PROCESS
        if order.callbacks_only and entry.given is not None:
            executor = _LOOP  # a sync callback moves to a thread from there
        elif node is not None and node.spec.inputs:
            order.inputs = self._inputs(attempt, node)
        if (fan := attempt.run.fans.get(order.task.task_id) if order.task else None) is not None:
            order.width = len(fan.instances)
        if executor is _DASK and order.callbacks_only:
            executor = _PROCESS  # the loss of a worker must be told of even when there is none left
        elif executor is _DASK or (order.task is not None and order.task.state is _QUEUED):
            self._loader.spawn(self._launch_queued(attempt, entry))
            return
        self._start(attempt, entry, executor, load)

    def _start(self, attempt: Attempt, entry: Entry, executor: Executor, load: Load | None) -> None:
        """On this machine, from a fresh load of its file."""
        dag, file, shop, order = entry.given, entry.file, self._loader.shop, attempt.order
        if (executor is _PROCESS or dag is None) and file is not None:
            is_local = executor is not _PROCESS
            if load is None or bool(load.dags) is not is_local or (load.parent and not load.parent.is_usable):
                load = file.fresh(is_local)
            if load is None:
                self._loader.spawn(self._launch_when_loaded(attempt, entry, is_local))
                return
            if dag is not None and dag.dag_id not in file.specs:
                attempt.gone(_not_at_top_level(executor, file))
                return
            dag = load.dags.get(order.run.dag_id)
        attempt.executor = executor
        try:
            if executor is _PROCESS and load is not None and file is not None:
                if load.parent is None:  # it loads the file for itself, and says when it has started
                    attempt.job = AttemptProcess(shop.launcher.parent(), attempt, order, file.source)
                    return
                attempt.job = AttemptProcess(load.parent, attempt, order)
            elif dag is None:
                attempt.gone("The file gives other DAGs each time it is loaded. Make its DAG ids fixed.")
                return
            elif self.start_elsewhere is not None:
                self.start_elsewhere(attempt, dag)
                return
            elif executor is _LOOP:
                attempt.job = LoopAttempt(shop, attempt, run_attempt, dag, order)
            else:
                attempt.job = ThreadAttempt(shop, attempt, dag, order)
        except (OSError, RuntimeError) as error:  # out of descriptors or threads
            attempt.gone(f"The attempt could not be started. {describe(error)}")
            return
        attempt.on_started()

    async def _launch_queued(self, attempt: Attempt, entry: Entry) -> None:
        if entry.file is not None and entry.file.fresh(False) is None:  # its queue may have been edited
            await entry.file.refresh()
        node, file = attempt.task and attempt.task.node, entry.file
        if node is None or file is None or node.spec.executor is not _DASK:  # its file was edited meanwhile
            await self.placement.mark_running(attempt)
            is_current = attempt.order.task is not None and attempt.order.task.state is not _QUEUED
            self._launch(attempt) if is_current else self._withdraw(attempt, entry)
            return
        attempt.executor = _DASK
        try:
            if await self.placement.start(attempt, node.spec, file):
                return
        except AirflowException as error:
            attempt.gone(str(error))
            return
        if entry.given is not None and not attempt.is_stopped and entry.given.dag_id not in file.specs:
            attempt.gone(_not_at_top_level(_DASK, file))
        else:
            self._withdraw(attempt, entry)

    async def _launch_when_loaded(self, attempt: Attempt, entry: Entry, is_local: bool) -> None:
        file = entry.file
        load = file and await file.refresh(is_local)
        if load is None and entry.file is file and entry.dag.loaded:
            attempt.gone(f"The task's file did not load. {file and file.error}")
        else:
            self._launch(attempt, load if entry.file is file else None)

    async def _launch_trigger(self, attempt: Attempt, entry: Entry, deferral: Deferral) -> None:
        try:
            kind = await trigger_class(self._loader, entry, deferral.trigger)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            attempt.finish(failed_trigger(deferral, f"It cannot be imported: {describe(error)}"))
            attempt.gone("")
            return
        if attempt.is_stopped:
            self._withdraw(attempt, entry)
            return
        if not kind.run.__module__.startswith("tideloop."):
            attempt.is_opaque = True
            self.idle.add(attempt)
        attempt.job = LoopAttempt(self._loader.shop, attempt, run_trigger, kind, attempt.order)
        attempt.on_started()

    def _withdraw(self, attempt: Attempt, entry: Entry) -> None:
        """Its code is not at hand. A task keeps its try, and callbacks wait until the file loads again."""
        if not attempt.order.callbacks_only:
            attempt.finish(Outcome(Ending.WITHDRAWN))
        elif entry.dag.nodes and (attempt.task is None or attempt.task.node is not None):
            entry.awaiting_code.append(
                partial(self._call_back, attempt.run, attempt.task)
                if attempt.on_done is None
                else partial(self.notify, attempt.run, attempt.order, attempt.on_done)
            )
            attempt.discard()
            return
        attempt.gone("")

    def _inputs(self, attempt: Attempt, node: Node) -> dict[tuple[str, str], str]:
        """From a task of its own mapped group, it takes the value with its own index."""
        peek, run, row = self.driver.xcoms.peek, attempt.run, attempt.order.task
        found: dict[tuple[str, str], str] = {}
        for name, key in node.spec.inputs:
            is_sibling = row is not None and node.siblings and (name, False) in node.siblings
            text = peek(run.row.key, (name, row.map_index) if row and is_sibling else name, key)
            if text is not None and len(text) <= SMALL:
                found[name, key] = text
        return found


def _may_overlap(node: Node, order: Order) -> bool:
    """Whether the last engine may have had this task on Dask, whatever its executor is now."""
    is_repeat = order.task is not None and (order.task.try_number > 1 or node.spec.resumable)
    return not order.callbacks_only and (is_repeat or node.spec.executor is _DASK)


def _not_at_top_level(executor: Executor, file: DagFile) -> str:
    where = f"the top level of {file.source.path}"
    return f"With executor='{executor}', the DAG must be declared at {where}. {file.error or ''}"
