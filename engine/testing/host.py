"""The host of a test's own code. It reads the project's settings, and stores in a throw-away home."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from ..authoring.dag import DAG
from ..authoring.host import NO_STORE, Host, process_wide
from ..execution.runs import DagRun
from ..model.masking import Masker
from ..model.records import TaskRow
from ..model.requests.base import Answer, Request
from ..model.requests.secrets import GetSecret, ListSecrets, MaskingHandler
from ..model.settings import Settings, ambient_settings
from . import output

if TYPE_CHECKING:
    from .sandbox import Sandbox


class SandboxHost(Host, MaskingHandler):
    is_throwaway = True

    def __init__(self) -> None:
        self.project_home: str | None = None
        """The folder with the project's `airflow.cfg`, `dags` and `plugins`. It is only ever read."""
        self.masker = Masker()
        self._sandbox: Sandbox | None = None
        self._opening = threading.Lock()

    @property
    def settings(self) -> Settings:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The project's, under the environment as it is now, since tests patch that."""
        return ambient_settings(self.project_home or named_home())

    @property
    def sandbox(self) -> Sandbox:
        """The throw-away store, opened at its first use. Most tests never need it."""
        with self._opening:
            if self._sandbox is None:
                from .sandbox import Sandbox  # it imports the whole engine

                self._sandbox = Sandbox(self.settings)
            return self._sandbox

    def reset(self) -> None:
        """Throw the store away."""
        if self._sandbox is not None and self._sandbox.pid == os.getpid():
            self._sandbox.close()
        self._sandbox = None

    def ask(self, request: Request[Answer]) -> Answer:
        return self.answer(request)

    def answer_other(self, request: Request[Any]) -> Any:
        """Pass the request on to the store, but do not open that for one which needs none."""
        reads_store = isinstance(request, GetSecret | ListSecrets) and self._sandbox is not None
        if NO_STORE.can_answer(request) and not reads_store:
            return NO_STORE.answer(request)
        return self.sandbox.ask(request)

    def write(self, text: str) -> None:
        output.log(text)

    def adopt_dag(self, dag: DAG) -> None:
        self.sandbox.adopt(dag)

    def skip(self, task_ids: Iterable[str], run: Any) -> None:
        """An operator that a test executes itself has no success to wait for. A mock of a run has no tasks."""
        if type(run) is DagRun:
            from .instances import skip_in  # it imports this module

            skip_in(run, task_ids)

    def may_run(self, ti: Any) -> bool:
        from .instances import may_run  # it imports this module

        return may_run(ti)

    def run_task(self, ti: Any, **options: Any) -> None:
        from .instances import run_instance  # it imports this module

        run_instance(ti, **options)

    def judge_run(self, run: int, calls_back: bool) -> list[TaskRow]:
        return self.sandbox.call(self.sandbox.engine.judge(run, calls_back))


def named_home() -> str | None:
    """A suite that sets AIRFLOW_HOME means that, whichever home its developer's daemon has."""
    return os.environ.get("AIRFLOW_HOME") or os.environ.get("TIDELOOP_HOME")


@cache
def sandbox_host() -> SandboxHost:
    """The process's one. From the first call on, it serves whatever no engine does."""
    host = SandboxHost()
    process_wide[0] = host
    output.log_from_info()
    atexit.register(host.reset)
    return host
