"""What attempts on the loop and on threads have in common: code of theirs that can outlast their work."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ..authoring.computed import computed
from ..authoring.dag import DAG
from ..authoring.host import HOST, Context
from ..execution.context import TaskContext
from ..model.callers import restore_caller
from ..model.records import Order, Outcome
from . import inheritance
from .base import AttemptHandler
from .host import InlineHost
from .infrastructure import Infrastructure
from .offspring import Offspring

_making_offspring = threading.Lock()


class InlineAttempt(InlineHost, inheritance.Ancestor):
    """An attempt in the engine's own process.

    If it fails, the processes that it started are ended, and the next try waits for the calls that it
    handed to other threads. What a successful one leaves running is no longer the task.
    """

    _offspring: Offspring | None = None
    _calls: set[Future[Any]] | None = None
    _outcome: Outcome | None = None
    _make_context: Callable[[], TaskContext] | None = None
    _ending: Future[None] | None = None
    """The end of a failed attempt's processes, which takes a limited time."""

    def __init__(self, infra: Infrastructure, handler: AttemptHandler, order: Order) -> None:
        self._infra = infra
        self._handler = handler
        self._attempt = handler
        self.order = order
        self.settings = infra.settings
        inheritance.install()

    @property
    def is_running(self) -> bool:
        """Whether any of its code still runs. Any thread may ask, also after the engine has stopped."""
        return bool(self._calls)

    def scope(self) -> contextvars.Context:
        """Fresh context variables, with this as the host and what the run has from its caller."""
        scope = contextvars.Context()
        scope.run(HOST.set, self)
        if (caller := self.order.run.caller) is not None:
            scope.run(restore_caller, caller, self._infra.context_vars)
        return scope

    def may_call_plainly(self, dag: DAG) -> bool:
        return (
            dag.tl_dialect.airflow is None
            and dag.tl_policies is None
            and not self.settings.airflow.xcom_backend
        )

    def open_later(self, make: Callable[[], TaskContext]) -> None:
        self._make_context = make
        self.is_context_unmade = True

    @computed
    def context(self) -> Context | None:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Until a context is assigned: the one that `open_later` makes, if any."""
        make = self._make_context
        if make is None:
            return None
        self.is_context_unmade = False
        return vars(self).setdefault("context", make())  # Of two threads that ask at once, the first wins.

    def _drop_context(self) -> None:
        self._make_context = None
        self.context = None  # pyright: ignore[reportAttributeAccessIssue, reportIncompatibleVariableOverride]

    def offspring(self) -> Offspring:
        with _making_offspring:
            if self._offspring is None:
                self._offspring = Offspring(self._infra, self._handler)
            return self._offspring

    def adopt_call(self, call: Future[Any]) -> None:
        if self._calls is None:
            self._calls = set()
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    def write(self, text: str) -> None:
        if self._offspring is None:
            super().write(text)
        else:
            self._offspring.write(text)

    def finish(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def kill(self) -> bool:
        self._infra.unstopped.add(self)
        if self._offspring is not None:
            self._offspring.kill()
        return super().kill()

    def _leave_work_behind(self, error: BaseException | None) -> None:
        """Deal with the calls and processes that are left at the end of the task's own work."""
        offspring = self._offspring
        if offspring is not None:
            offspring.drain()
        if error is None:
            self._calls = None
            return
        self._attempt.error = error
        if offspring is not None:
            self._ending = offspring.end(self.settings.killed_task_cleanup_time)

    def _exit(self, reason: str) -> None:
        """On the loop: say that the attempt has exited, as soon as none of its calls is running."""
        awaited = self._ending
        if awaited is None or awaited.done():
            awaited = (
                next((call for call in list(self._calls) if not call.done()), None) if self._calls else None
            )
        if awaited is None:
            self._infra.unstopped.discard(self)
            self._attempt.exited(reason)
            return
        if awaited is not self._ending:
            self._infra.unstopped.add(self)
            self._attempt.fence_off(reason)
        awaited.add_done_callback(lambda _: self._infra.threads.post(self._exit, reason))
