"""The host in the engine's child processes, which reaches the engine over a socket."""

from __future__ import annotations

import os
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from ...authoring.dag import DAG
from ...authoring.host import drive
from ...execution.context import restore_environment, save_environment
from ...execution.observers import Observers
from ...execution.reuse import runs_no_user_code
from ...execution.run import run_attempt
from ...loading.inputs import reseed_libraries
from ...loading.late_imports import LateImports
from ...model.errors import AirflowTaskTerminated, AirflowTaskTimeout, unpack_error
from ...model.instants import Micros
from ...model.records import Order, Outcome
from ...model.requests.attempts import GetTime, ReportImports, ReportNoCode, Sleep
from ...model.requests.base import Answer, Request, pack_request, unpack_answer
from ...model.settings import Settings
from . import process_tree
from .forkserver import TIDY_EXIT
from .frames import decode, decode_order, receive, send
from .leftovers import close_pools
from .process_host import OwnProcessHost


class ProcessHost(OwnProcessHost):
    has_own_process = True
    has_virtual_clock = False
    has_finished = False

    def __init__(self, link: int, settings: Settings) -> None:
        self.link = link
        self.settings = settings
        self.pid = os.getpid()
        self.interruption: BaseException | None = None
        self.asked: set[type[Request[Any]]] = set()
        """The kinds of request that this process has made."""
        self.late_imports = LateImports()
        self._asking: int | None = None
        self._lock = threading.Lock()
        self._shared_lock: Any = None

    def take_order(self, dags: dict[str, DAG], error: str | None) -> bool:
        """Run the next attempt in a fork of a load, and return whether this process could run another."""
        order = decode_order(receive(self.link))
        if order is None:
            return False
        reseed_libraries()
        return self.attempt(dags, error, order)

    def attempt(self, dags: dict[str, DAG], error: str | None, order: Order) -> bool:
        dag = dags.get(order.run.dag_id)
        if dag is None or (order.task is not None and order.task.task_id not in dag.task_dict):
            missing = "DAG" if dag is None else "task"
            self.ask(
                ReportNoCode(
                    error or f"This time the file did not declare the {missing}. Make its ids fixed."
                )
            )
            return False
        task = None if order.task is None or order.callbacks_only else dag.task_dict.get(order.task.task_id)
        is_observed = task is not None and (order.listeners or self.settings.airflow.traces_on)
        self.observers = Observers(order, self) if is_observed else None
        self.is_pristine = task is not None and not is_observed and runs_no_user_code(task)
        before = save_environment() if self.is_pristine else {}
        self.late_imports.seconds.clear()
        self.late_imports.may_wait = task is not None and task.execution_timeout is None
        drive(run_attempt(dag, order, self))
        self.late_imports.may_wait = False
        if not self.has_finished and os.getpid() == self.pid:
            send(self.link, ("called_back", None))
        if self.observers is not None:
            self.observers.close()
        if self.is_pristine:
            self.start_afresh(before)
        return self.is_pristine

    def start_afresh(self, environment: dict[str, str | None]) -> None:
        self.context = None
        self.has_finished = False
        restore_environment(environment)

    def leave(self) -> NoReturn:
        """Exit. What a successful task left running in the background lives on, until the engine stops."""
        flush_output()
        close_pools(self.settings.killed_task_cleanup_time)
        if process_tree.has_children():
            os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            with suppress(ChildProcessError):
                while True:
                    os.wait()
        os._exit(TIDY_EXIT)

    def ask(self, request: Request[Answer]) -> Answer:
        self.asked.add(type(request))
        value, error = decode(self._exchange(pack_request(request), has_answer=True))
        if error:
            raise unpack_error(*error)
        return unpack_answer(request, value)

    def tell(self, request: Request[None]) -> None:
        self._exchange(("tell", pack_request(request)), has_answer=False)

    def _exchange(self, message: object, has_answer: bool) -> bytes:
        """Take a turn on the socket. An interruption that comes meanwhile is raised afterwards."""
        with self._lock:
            self._asking = threading.get_ident()
            try:
                self._lock_out_forks(os.F_LOCK)
                send(self.link, message)
                answer = receive(self.link) if has_answer else b""
            finally:
                self._lock_out_forks(os.F_ULOCK)
                self._asking = None
        if self.interruption is not None and threading.current_thread() is threading.main_thread():
            self._raise_interruption()
        return answer

    def now(self) -> Micros:
        return self.ask(GetTime()) if self.has_virtual_clock else super().now()

    async def sleep(self, seconds: float) -> None:
        if self.has_virtual_clock:
            self.ask(Sleep(seconds))
        else:
            await super().sleep(seconds)

    def before_fork(self) -> None:
        """The task's own forks share its socket, and must take turns on it."""
        if self.context is not None and self._shared_lock is None:
            self._shared_lock = import_module("tempfile").TemporaryFile()

    def after_fork(self) -> None:
        """In a fork that the task made. A handler in Python can miss the signal with which a pool ends its workers."""
        if self.context is not None:
            self._lock = threading.Lock()  # another thread may have held it
            self._asking = None
            for signum in (signal.SIGTERM, signal.SIGALRM):
                if signal.getsignal(signum) == self.on_signal:
                    signal.signal(signum, signal.SIG_DFL)

    def _lock_out_forks(self, operation: int) -> None:
        if self._shared_lock is not None:
            os.lockf(self._shared_lock.fileno(), operation, 0)

    def on_signal(self, signum: int, _frame: object) -> None:
        if os.getpid() != self.pid:  # a fork that the task made
            signal.signal(signum, signal.SIG_DFL)
            os.kill(os.getpid(), signum)
        elif signum == signal.SIGALRM:
            self.interruption = AirflowTaskTimeout("The task ran past its execution_timeout.")
        else:
            self.interruption = AirflowTaskTerminated("The task was told to stop.")
        if self._asking != threading.get_ident():  # never in the middle of a frame
            self._raise_interruption()

    def _raise_interruption(self) -> None:
        if self.interruptible and (error := self.interruption) is not None:
            self.interruption = None
            raise error

    def write(self, text: str) -> None:
        self.write_bytes(text.encode(errors="backslashreplace"))

    def write_bytes(self, data: bytes) -> None:
        flush_output()
        while data:
            data = data[os.write(1, data) :]

    def end_work(self, error: BaseException | None) -> BaseException | None:
        if os.getpid() != self.pid:  # a fork that the task made must not report for it
            os._exit(0 if error is None else 1)
        if error is not None:
            self.is_pristine = False
            if process_tree.has_children():
                process_tree.kill_descendants()
        if self.late_imports.seconds and (notable := self.late_imports.notable()):
            self.tell(ReportImports(notable))
        return error

    def finish(self, outcome: Outcome) -> None:
        flush_output()
        self.has_finished = True
        send(self.link, ("finish", outcome))


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass  # the task has closed or replaced it
