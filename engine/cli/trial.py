"""Running or rendering one task in the CLI's own process, where a debugger can reach it."""

import json
import logging
import os
import signal
import threading
import time
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from typing import Any, NoReturn, Self, TextIO, cast

import msgspec

from ..authoring.dag import DAG
from ..authoring.host import drive, process_wide
from ..execution.attempt import run_attempt
from ..execution.capture import AttemptHandler
from ..execution.deferral import run_trigger
from ..execution.rendering import render_fields
from ..executors.own import OwnProcessHost
from ..loading.importer import Importer, load_and_describe
from ..model.clock import Clock
from ..model.dates import read_date
from ..model.errors import (
    AirflowBadRequest,
    AirflowException,
    AirflowNotFoundException,
    AirflowTaskTimeout,
)
from ..model.instants import maybe_micros, to_datetime
from ..model.masking import Masker
from ..model.records import Ending, Order, Outcome, RunRow, TaskRow
from ..model.settings import load_settings
from ..model.states import RunState, RunType, TaskState
from ..service.wire import Client
from ..timetables.base import UserTimetable

_STATES = {Ending.SUCCESS: TaskState.SUCCESS, Ending.SKIPPED: TaskState.SKIPPED}


class Trial(OwnProcessHost):
    """The task's host. It reads from the home's leader, and keeps what the task pushes to itself."""

    test_mode = True

    def __init__(
        self,
        client: Client,
        dag_id: str,
        task_id: str,
        run: str | None,
        stream: TextIO,
        params: dict[str, Any] | None = None,
        env: dict[str, Any] | None = None,
        map_index: int = -1,
    ) -> None:
        self._map_index = map_index
        self.settings = load_settings()
        self._client, self._dag_id, self._task_id, self._run, self._params = (
            client,
            dag_id,
            task_id,
            run,
            params,
        )
        self._masker, self._lock, self._stack = Masker(), threading.Lock(), ExitStack()
        self._pushed: dict[str, str] = {}
        self._kept: dict[tuple[Any, ...], str | None] = {}
        self._order: Order | None = None
        self._outcome = Outcome(Ending.FAILED)
        self._stdout, self._held = stream, ""
        os.environ.update({name: str(value) for name, value in (env or {}).items()})

    def __enter__(self) -> Self:
        process_wide.append(self)
        logging.basicConfig(level=logging.INFO, handlers=[AttemptHandler()])
        self._stack.callback(self.flush)
        self._stack.enter_context(redirect_stdout(cast("TextIO", self)))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        process_wide.pop()

    def execute(self) -> TaskState:
        dag, order = self._prepare()
        if limit := dag.get_task(self._task_id).execution_timeout:
            signal.signal(signal.SIGALRM, self._time_out)
            signal.setitimer(signal.ITIMER_REAL, limit.total_seconds())
        drive(run_attempt(dag, order, self))
        while self._outcome.deferral is not None:
            order.deferral = self._outcome.deferral
            if self._outcome.ending is Ending.DEFERRED:
                module, _, name = order.deferral.trigger.rpartition(".")
                drive(self.resolve(run_trigger(getattr(import_module(module), name), order, self)))
            else:
                drive(run_attempt(dag, order, self))
        for key, text in (self._pushed | (self._outcome.xcoms or {})).items():
            self.write(f"XCom {key}: {text:.2000}\n")
        return _STATES.get(self._outcome.ending, TaskState.FAILED)

    def render(self) -> dict[str, str]:
        dag, order = self._prepare()
        rendered = render_fields(dag, order, self)
        if rendered.error:
            raise AirflowException(self._masker.mask(rendered.error))
        return {name: self._masker.mask(text) for name, text in rendered.fields.items()}

    def _prepare(self) -> tuple[DAG, Order]:
        date = problem = None
        try:
            date = read_date(self._run) if self._run else None
        except ValueError as error:
            problem = error
        path, folders, stored = self._client.call(
            "trial_run", dag_id=self._dag_id, run_id=self._run, logical_date=date
        )
        if stored is None and problem:
            raise AirflowNotFoundException(f"The DAG {self._dag_id!r} has no run with that id, and {problem}")
        importer = Importer(folders)
        self._stack.enter_context(importer.installed())
        dags, _, error = load_and_describe(importer, path)
        if (dag := dags.get(self._dag_id)) is None:
            raise AirflowBadRequest(error or f"{path} no longer has the DAG {self._dag_id!r}.")
        dag.get_task(self._task_id)
        now = Clock().wall()
        at = maybe_micros(date) or now
        if stored is None:
            start, end = UserTimetable(dag.timetable).manual_span(at)
            run_id = f"manual__{to_datetime(at).isoformat()}"
            run = RunRow(
                0,
                dag.dag_id,
                run_id,
                RunType.MANUAL,
                at,
                start,
                end,
                at,
                now,
                state=RunState.RUNNING,
                started_at=now,
            )
        else:
            run = msgspec.convert(stored, RunRow)
        run.conf = json.dumps(json.loads(run.conf) | (self._params or {}))
        self._order = Order(
            run,
            TaskRow(
                run.key, self._task_id, self._map_index, try_number=1, state=TaskState.RUNNING, started_at=now
            ),
        )
        return dag, self._order

    def ask(self, request: str, *arguments: Any) -> Any:
        row = self._order and self._order.task
        match request:
            case "mask":
                return self._masker.add(*arguments)
            case "redact":
                return self._masker.mask(*arguments)
            case "xcom_put":
                return self._pushed.update(*arguments)
            case "xcom_get" if arguments[2] in ([self._task_id], [None]) and arguments[3] in self._pushed:
                return [self._pushed[arguments[3]]]
            case "keep":
                return self._kept.update({arguments[:2]: arguments[2]})
            case "kept" if arguments in self._kept:
                return self._kept[arguments]
            case "pause":
                return time.sleep(arguments[0])
            case "unwound":
                return None
            case "report" if row:
                self.finish(*arguments)
                if self._outcome.deferral is not None:
                    return None
                row.state, row.ended_at = _STATES.get(self._outcome.ending, TaskState.FAILED), Clock().wall()
                return row
            case _:
                with self._lock:
                    fields, given = msgspec.to_builtins((self._order, arguments))
                    return self._client.call("trial_request", fields=fields, request=request, arguments=given)

    def finish(self, outcome: Outcome) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._outcome = outcome

    def write(self, text: str) -> None:
        """Whole lines are masked, since a secret may come in two writes."""
        lines, newline, self._held = (self._held + text).rpartition("\n")
        self._stdout.write(self._masker.mask(lines + newline))

    def write_bytes(self, data: bytes) -> None:
        self.write(data.decode(errors="backslashreplace"))

    def flush(self) -> None:
        held, self._held = self._held, ""
        self._stdout.write(self._masker.mask(held))
        self._stdout.flush()

    def _time_out(self, *_: object) -> NoReturn:
        raise AirflowTaskTimeout("The task ran past its execution_timeout.")
