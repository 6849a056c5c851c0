"""The interface of an executor, and the executors on this machine: loop, thread, process and the caller's."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from ..authoring.dag import DAG
from ..dagfiles.file import DagFile, Load
from ..dagfiles.loader import Loader
from ..dagfiles.local import ImportFailed, LocalImports
from ..execution.run import run_attempt
from ..executors.bursts import Bursts
from ..executors.infrastructure import SHORTAGE_PAUSE, SHORTAGES, Infrastructure
from ..executors.loop import LoopAttempt
from ..executors.process.loads import RunAttempt
from ..executors.survivors import LOOK_AGAIN, LeftThreads
from ..executors.thread import ThreadAttempt
from ..executors.worker.client import WorkerClient
from ..model.engine_log import log_event
from ..model.errors import describe
from ..model.requests.attempts import ReportNoCode
from ..model.states import Executor
from .attempt import Attempt
from .attempt_process import AttemptProcess
from .catalog import Entry
from .driver import Driver

_VARYING_IDS = "The file gives other DAGs or tasks each time it is loaded. Make their ids fixed."
_told_of_shortage: WeakSet[Attempt] = WeakSet()


class TryAgain(NamedTuple):
    """A wait is over. Anything may have changed during it, so the launch begins again."""

    load: Load | None = None
    """The load that it waited for, which serves it even if that is no longer fresh."""


Delay = Coroutine[Any, Any, TryAgain | None]
"""What a launch has to wait for. It returns None if it has started the attempt itself."""


class LaunchFailed(Exception):
    """The attempt cannot be started. It fails, with this message as its reason."""


class LaunchWithdrawn(Exception):
    """The attempt was stopped, or its code is unavailable. It does not start, and costs no try."""


class BaseExecutor(ABC):
    """A place where attempts run."""

    @abstractmethod
    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay | None:
        """Start an attempt and set its `job`, or return what must be awaited first.

        `load` is what an earlier `Delay` gave. Both this and its `Delay` may raise `LaunchFailed` or
        `LaunchWithdrawn`. It is not a coroutine, because most attempts need not wait.
        """

    def left_workers(self) -> Sequence[WorkerClient]:
        """Return the workers on which attempts of an earlier engine may still be running."""
        return ()

    def awaited_by(self, attempt: Attempt) -> str:
        """Say what an attempt that has not started is waiting for, as `why` shows it."""
        return "its file to load"


class ProcessExecutor(BaseExecutor):
    """Runs each attempt in a fork of a process that has its file's libraries imported, or the file loaded."""

    def __init__(self, infra: Infrastructure, driver: Driver) -> None:
        self._infra = infra
        self._driver = driver

    def left_workers(self) -> Sequence[WorkerClient]:
        return self._infra.launcher.left

    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay | None:
        file = entry.file
        assert file is not None
        parent = load and load.take_parent()
        if load is None or parent is None:
            load = file.ready_for_process()
            parent = load and load.take_parent()
        if load is None or parent is None:
            return _wait_for_load(entry, file)
        require_top_level(Executor.PROCESS, entry, file)
        attempt.executor = Executor.PROCESS
        job = None if parent is load.parent else RunAttempt(file.source, attempt.order)
        try:
            AttemptProcess(self._driver, attempt).fork(parent, job)
        except (OSError, RuntimeError) as error:
            return _wait_for_resources(attempt, error)
        return None


class InProcessExecutor(BaseExecutor):
    """Runs attempts in the engine's own process, from a DAG object or a load of its file here."""

    def __init__(self, loader: Loader) -> None:
        self._infra = loader.infra
        self._imports = loader.infra.shared(LocalImports, loader)

    def start(self, attempt: Attempt, entry: Entry, load: Load | None) -> Delay | None:
        dag = entry.given
        file = entry.file
        if dag is None:
            assert file is not None
            if load is None or not load.dags:
                load = self._imports.ready(file)
            if load is None:
                return self._import(attempt, file)
            dag = load.dags.get(attempt.order.run.dag_id)
            row = attempt.order.task
            if dag is None or (row is not None and row.task_id not in dag.task_dict):
                _miss(attempt, _VARYING_IDS)
                return None
        try:
            self.run(attempt, dag)
        except (OSError, RuntimeError) as error:
            return _wait_for_resources(attempt, error)
        return None

    async def _import(self, attempt: Attempt, file: DagFile) -> TryAgain | None:
        try:
            load = await self._imports.import_for_attempt(file)
        except ImportFailed as error:
            _miss(attempt, str(error))
            return None
        if load is not None and not load.dags:
            _miss(attempt, _VARYING_IDS)
            return None
        return TryAgain(load)

    @abstractmethod
    def run(self, attempt: Attempt, dag: DAG) -> None:
        """Start the attempt, now that its DAG is at hand."""


class LoopExecutor(InProcessExecutor):
    """Runs each attempt as a task on the engine's event loop."""

    def run(self, attempt: Attempt, dag: DAG) -> None:
        attempt.job = LoopAttempt(self._infra, attempt, run_attempt, dag, attempt.order)
        attempt.mark_started()


class ThreadExecutor(InProcessExecutor):
    """Runs each attempt on a worker thread."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader)
        self._bursts = Bursts(loader.infra)

    def run(self, attempt: Attempt, dag: DAG) -> None:
        attempt.executor = Executor.THREAD
        attempt.job = ThreadAttempt(self._infra, self._bursts, attempt, dag, attempt.order)
        attempt.mark_started()


class CallerExecutor(InProcessExecutor):
    """Stands in for the loop or thread executor in `dag.test()`, which runs attempts in its caller."""

    def __init__(self, loader: Loader, replaces: Executor, hand_over: Callable[[Attempt, DAG], None]) -> None:
        super().__init__(loader)
        self._replaces = replaces
        self._hand_over = hand_over

    def run(self, attempt: Attempt, dag: DAG) -> None:
        attempt.executor = self._replaces
        self._hand_over(attempt, dag)


def wait_for_left_thread(left: LeftThreads, attempt: Attempt) -> Delay | None:
    """Return what to await if an earlier try's thread has outlived its engine, wherever the task runs now."""
    row = attempt.order.task
    if row is None or attempt.order.callbacks_only or not left.has(row):
        return None

    async def outlast() -> TryAgain:
        while left.has(row) and not attempt.is_stopped:
            await asyncio.sleep(LOOK_AGAIN)
        return TryAgain()

    attempt.write("Waiting for an earlier try, whose thread has outlived the engine that started it.\n")
    return outlast()


def require_top_level(executor: Executor, entry: Entry, file: DagFile) -> None:
    """Refuse a DAG object that another process would not find by loading its file."""
    if entry.given is None:
        return
    spec = file.specs.get(entry.given.dag_id)
    if spec is None or spec.version != entry.given.tl_version:
        where = f"the top level of {file.source.path}, with no other version of it"
        raise LaunchFailed(
            f"With executor='{executor}', the DAG must be declared at {where}. {file.error or ''}"
        )


def _miss(attempt: Attempt, reason: str) -> None:
    """Do as a process does whose own import has failed."""
    attempt.answer(ReportNoCode(reason))
    attempt.exited(reason)


async def _wait_for_load(entry: Entry, file: DagFile) -> TryAgain:
    load = await file.prepare_for_process()
    if entry.file is not file:  # The DAG has moved to another file meanwhile.
        return TryAgain()
    if load is None and entry.dag.loaded:
        raise LaunchFailed(f"The task's file did not load. {file.error}")
    return TryAgain(load)


async def _wait_for_resources(attempt: Attempt, error: Exception) -> TryAgain:
    """Start again in a moment if the system has no descriptor or thread to give, since other tasks will end."""
    if isinstance(error, OSError) and error.errno not in SHORTAGES:
        raise LaunchFailed(f"The attempt could not be started. {describe(error)}")
    if attempt not in _told_of_shortage:
        _told_of_shortage.add(attempt)
        detail = f"{describe(error)}. The task starts when others have ended. Raise the limit, or lower parallelism."
        row = attempt.order.task
        log_event(
            logging.WARNING, "task_waits", dag=attempt.order.run.dag_id, task=row and row.name, detail=detail
        )
    await asyncio.sleep(SHORTAGE_PAUSE)
    return TryAgain()
