"""Asking the timetables that users write. They run in a child process that has loaded their file, never here."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ..executors.base import Handler
from ..executors.process.children import Child
from ..executors.process.loads import ServeTimetables
from ..model.errors import AirflowException
from ..model.instants import Micros
from ..model.records import Slot
from ..model.requests.base import Request, RequestHandler, handles
from ..model.requests.timetables import IsPeriodic, ManualSpan, NextSlot, Question, RunId, TakeQuestion
from ..timetables.base import Bounds, BuiltinTimetable, Span
from .file import DagFile
from .loader import Loader, Overdue

T = TypeVar("T")
_MOST_PROCESSES = 4
"""How many may be kept for further questions, and how many may be loading."""
_LINGER = 10.0


class TimetableFailed(AirflowException):
    """The user's timetable raised an error. The message has its traceback."""


class Timetables:
    """Keeps a process for each of the few files whose timetables were asked last."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._idle: dict[_TimetableProcess, asyncio.TimerHandle] = {}
        self._loading = asyncio.Semaphore(_MOST_PROCESSES)

    async def consult(self, file: DagFile, dag_id: str, question: Callable[[BuiltinTimetable], T]) -> T:
        """Call `question` on a thread, with a stand-in for the DAG's timetable."""
        if file.fresh() is None:
            await file.refresh()
        process = self._take_idle(file) or await self._start(file)
        loop = self._loader.infra.loop

        def put(asked: Question) -> Any:
            return asyncio.run_coroutine_threadsafe(process.dialogue.ask(asked), loop).result()

        try:
            return await self._loader.call(lambda: question(_StandIn(dag_id, put)))
        except (Overdue, asyncio.CancelledError):
            process.end()
            raise
        finally:
            self._keep(process)

    def _take_idle(self, file: DagFile) -> "_TimetableProcess | None":
        for process in [process for process in self._idle if process.file is file]:
            if process.is_current:
                self._idle.pop(process).cancel()
                return process
            self._dismiss(process)
        return None

    async def _start(self, file: DagFile) -> "_TimetableProcess":
        async with self._loading:
            process = self._take_idle(file)  # The DAGs of one file are often asked together.
            if process is None:
                process = _TimetableProcess(self._loader, file)
                # A load that takes too long gives up by itself, and its error is then each question's answer.
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._loader.infra.settings.load_timeout + 2):
                        await process.dialogue.has_answered.wait()
            return process

    def _keep(self, process: "_TimetableProcess") -> None:
        self._idle[process] = self._loader.infra.loop.call_later(_LINGER, self._dismiss, process)
        if len(self._idle) > _MOST_PROCESSES:
            self._dismiss(next(iter(self._idle)))

    def _dismiss(self, process: "_TimetableProcess") -> None:
        self._idle.pop(process).cancel()
        process.end()


class _Dialogue(RequestHandler):
    """Passes questions to a process, and takes its answers. Whatever else it asks goes to `others`."""

    def __init__(self, others: Handler) -> None:
        self.has_answered = asyncio.Event()
        self._others = others
        self._last = TakeQuestion()
        self._next_question: asyncio.Future[Question] | None = None

    async def ask(self, question: Question) -> Any:
        await self.has_answered.wait()
        if self._next_question is not None:
            self.has_answered.clear()
            self._next_question.set_result(question)
            await self.has_answered.wait()
        if self._last.error is not None:
            raise TimetableFailed(self._last.error)
        return self._last.answer

    def end(self, reason: str) -> None:
        """Fail the question that is open, and all later ones."""
        self._last = TakeQuestion(error=reason)
        self._next_question = None
        self.has_answered.set()

    @handles(TakeQuestion)
    def _take_question(self, request: TakeQuestion) -> asyncio.Future[Question]:
        self._last = request
        self._next_question = asyncio.Future()
        self.has_answered.set()
        return self._next_question

    def answer_other(self, request: Request[Any]) -> Any:
        return self._others.answer(request)

    def write(self, data: bytes | str) -> None:
        self._others.write(data)


class _TimetableProcess(Child):
    """A process that has loaded a file, and answers one question at a time."""

    def __init__(self, loader: Loader, file: DagFile) -> None:
        self.dialogue = _Dialogue(loader.new_handler(set()))
        super().__init__(loader.infra.launcher.parent(), self.dialogue)
        self.file = file
        self._load = file.load
        self._has_ended = False
        self.send(ServeTimetables(file.source))

    @property
    def is_current(self) -> bool:
        return not self._has_ended and self.file.fresh() is self._load

    def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.signal(signal.SIGKILL)

    def on_exit(self, how: str) -> None:
        self._has_ended = True
        self.dialogue.end(f"Its process {how}.")


class _StandIn(BuiltinTimetable):
    """Passes each call on to the user's timetable, and blocks until that has answered."""

    def __init__(self, dag_id: str, put: Callable[[Question], Any]) -> None:
        self._dag_id = dag_id
        self._put = put
        self.periodic = put(IsPeriodic(dag_id))

    def next_slot(self, last: Span | None, bounds: Bounds, now: Micros) -> Slot | None:
        slot = self._put(NextSlot(self._dag_id, last, bounds, now))
        return slot and Slot(*slot)

    def manual_span(self, at: Micros) -> Span:
        start, end = self._put(ManualSpan(self._dag_id, at))
        return start, end

    def run_id(self, run_type: str, covered: Span, **dates: Micros) -> str | None:
        return self._put(RunId(self._dag_id, run_type, covered, dates))
