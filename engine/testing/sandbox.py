"""The throw-away store: an engine on a thread of its own, in a temporary home, for callers that block."""

from __future__ import annotations

import asyncio
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import uvloop
from msgspec.structs import replace

from ..authoring.dag import DAG
from ..authoring.describe import describe
from ..dagfiles.loader import SecretId
from ..executors.base import Handler
from ..executors.host import InlineHost
from ..loading.dagbag import find_dag
from ..model.errors import AirflowException
from ..model.records import Order, RunRow
from ..model.requests.base import Answer, Request
from ..model.requests.runs import GetOutline, StartRun
from ..model.requests.secrets import Entry, GetSecret
from ..model.settings import Settings
from ..model.specs import DagSpec
from ..model.states import Executor, RunType
from ..runtime.attempt import Attempt
from ..runtime.handlers import RunHandler
from .engine import SandboxEngine
from .scheduled import ScheduledHost

T = TypeVar("T")
_NO_TASK = Order(RunRow(0, "", "", RunType.MANUAL, None, None, None, 0, 0), None)
_CLOSING_SECONDS = 10


class Sandbox:
    """The engine decides what runs next, and hands each attempt to the thread that waits for its run."""

    def __init__(self, settings: Settings) -> None:
        self.pid = os.getpid()
        self.marked: dict[str, Callable[[str], object]] = {}
        """By DAG: says which of its tasks are to succeed without running."""
        self._home = tempfile.mkdtemp(prefix="tideloop-test-")
        self._published: dict[str, tuple[DAG, DagSpec]] = {}
        self._secrets: dict[SecretId, Entry | None] = {}
        """A copy of the Variables and connections, which also serves a fork that has lost the engine's thread."""
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._serving = threading.RLock()
        # uvloop keeps time by itself, so its timers go on while a test has frozen the clock.
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tideloop-sandbox", daemon=True)
        self._thread.start()
        self.engine = SandboxEngine(self._home, settings)
        self.wait_for(self.engine.__aenter__())
        self.engine.runtime.dispatcher.run_in_caller(self._hand_over)
        self.engine.runtime.secrets.on_change = self._copy_secret

    def close(self) -> None:
        try:
            self._submit(self.engine.__aexit__()).result(_CLOSING_SECONDS)
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            shutil.rmtree(self._home, ignore_errors=True)

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Have the engine do something that starts no attempt."""
        return self._submit(work).result()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Have the engine do `work`, and meanwhile run on this thread the attempts that it starts."""
        with self._serving:
            done = self._submit(work)
            done.add_done_callback(lambda _: self._jobs.put(lambda: None))
            try:
                while not done.done():
                    self._jobs.get()()
                self._run_ready()
            finally:
                done.cancel()
            return done.result()

    def catch_up(self) -> bool:
        """Run the attempts that can start now, and those that follow at once. False if there were none."""
        has_run = False
        while True:
            self.wait_for(self.engine.settle())
            if self._jobs.empty():
                return has_run
            has_run = True
            self._run_ready()

    def _run_ready(self) -> None:
        while not self._jobs.empty():
            self._jobs.get()()

    def post(self, job: Callable[[], None]) -> None:
        """From the engine's thread, have the caller's do something."""
        self._jobs.put(job)

    def ask(self, request: Request[Answer], order: Order | None = None) -> Answer:
        """Put a request to the engine, for a task that it does not run itself, or for no task."""
        return self.ask_handler(RunHandler(self.engine.runtime.dispatcher, order or _NO_TASK), request)

    def ask_handler(self, handler: RunHandler, request: Request[Any]) -> Any:
        if isinstance(request, GetSecret):
            return self._secrets.get((request.kind, request.key))
        if isinstance(request, StartRun):
            self._find(request.wanted.dag_id)
        elif isinstance(request, GetOutline):
            self._find(request.dag_id)
        self._require_engine()
        return InlineHost(self.engine.runtime.infra, cast("Handler", handler)).ask(request)

    def _require_engine(self) -> None:
        if self.pid != os.getpid():
            raise AirflowException(
                "A process that a test has forked can read Variables and connections, and nothing else of the "
                "test's store. Return the value to the task, and store it there."
            )

    def _copy_secret(self, name: SecretId) -> None:
        self._secrets[name] = self.engine.runtime.driver.vault.get(*name)

    def _find(self, dag_id: str) -> None:
        """A task may trigger or wait for a DAG that the test has never mentioned."""
        if not self.knows(dag_id) and (dag := find_dag(dag_id)) is not None:
            self.adopt(dag)

    def knows(self, dag_id: str) -> bool:
        return dag_id in self._published

    def adopt(self, dag: DAG, folders: list[str] | None = None, may_retry: bool = True) -> None:
        """Have the engine know this DAG as it is now. `SandboxEngine.publish` explains `folders`."""
        for each in (dag, *dag.subdags):
            spec = describe(each, Executor.THREAD if folders is None else Executor.PROCESS)
            if not may_retry:
                spec = replace(spec, tasks=tuple(replace(task, retries=0) for task in spec.tasks))
            if self._published.get(each.dag_id) != (each, spec) or folders is not None:
                self.wait_for(self.engine.publish(each, spec, folders))
                self._published[each.dag_id] = each, spec

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """The work does not inherit the caller's context, whose host it would take for its own."""
        self._require_engine()
        return Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def _hand_over(self, attempt: Attempt, dag: DAG) -> None:
        if not attempt.order.run.is_test:  # a run that a test ends by marking its tasks calls nothing back
            attempt.exited("")
            return
        attempt.job = host = ScheduledHost(self, attempt, dag)
        self.post(host.run)
