"""The engine's handle on one plugin that may have listeners: its process, and the notices that wait for it."""

import asyncio
import logging
import signal
from collections import deque
from contextlib import suppress
from typing import Any

from ..executors.process.children import Child
from ..executors.process.loads import ServeListeners, Source
from ..model.engine_log import log_event
from ..model.errors import describe
from ..model.records import Order
from ..model.requests.base import Request
from ..model.requests.listening import Hook, Notice, ReportListenerFailure, TakeNotice
from .dispatch import Dispatcher
from .handlers import RunHandler
from .load_handlers import LoadHandler

LONGEST_BACKLOG = 100_000
_STARTING = Notice(Hook.STARTING)
_STOPPING = Notice(Hook.STOPPING)
_LONGEST_LINE = 1 << 16
_GRACE = 5.0
"""Its process stops a slow listener by itself. It is killed if it has not after twice the time, and this."""


class Plugin:
    """Each plugin has a process of its own, so that one which hangs or crashes holds up no other."""

    def __init__(self, dispatcher: Dispatcher, source: Source) -> None:
        self.hooks: frozenset[str] = frozenset()
        self.is_known = asyncio.Event()
        """Its process has said which `hooks` it has, or has failed to."""
        self.is_gone = asyncio.Event()
        """It has no process."""
        self.is_gone.set()
        self._dispatcher = dispatcher
        self._source = source
        self._backlog: deque[Notice] = deque()
        self._process: _Process | None = None
        self._is_closing = False
        self._is_outdated = False
        self._last_complaint = ""

    def start(self) -> None:
        """Start its process, unless it has one or is known to need none."""
        if self._process is not None or (self.is_known.is_set() and not self.hooks):
            return
        try:
            self._process = _Process(self, self._dispatcher, self._source)
        except OSError as error:
            self.complain(f"No process could be started for it. {describe(error)}")
            self.is_known.set()
            return
        self.is_gone.clear()
        self._backlog.appendleft(_STARTING)

    def post(self, notice: Notice) -> None:
        if self.is_known.is_set() and notice.hook not in self.hooks:
            return
        if len(self._backlog) >= LONGEST_BACKLOG:
            self.complain(f"It is {LONGEST_BACKLOG:,} events behind, and misses the next. Make it faster.")
            return
        self._backlog.append(notice)
        self.start()
        self._hand_over()

    def reload(self) -> None:
        """Have a new process take over, since the plugin's code has changed."""
        self.is_known.clear()
        self._is_outdated = self._process is not None
        self.start()
        self._hand_over()

    def close(self) -> None:
        """Let its process end, once it has heard everything."""
        self._is_closing = True
        self._hand_over()

    def kill(self) -> None:
        if self._process is not None:
            self.complain(f"It is too slow for the engine to wait, and misses {len(self._backlog):,} events.")
            self._backlog.clear()
            self._process.signal(signal.SIGKILL)

    def complain(self, detail: str) -> None:
        """Log a failure, unless it is the same as the last."""
        if detail != self._last_complaint:
            self._last_complaint = detail
            masked = self._dispatcher.driver.masker.mask(detail)
            log_event(logging.ERROR, "listener_failed", plugin=self._source.path, detail=masked)

    def on_ready(self, hooks: list[str]) -> None:
        if not (self.is_known.is_set() or self._is_outdated):
            self.hooks = frozenset(hooks)
            self.is_known.set()
        self._hand_over()

    def on_exit(self, how: str, was_told_to: bool) -> None:
        self._process = None
        if not was_told_to and not self._is_closing:
            self.complain(f"Its process {how}.")
        if not (self.is_known.is_set() or self._is_outdated):
            self.hooks = frozenset()
            self.is_known.set()
        if (self._backlog and self.hooks) or self._is_outdated:
            self._is_outdated = False
            self.start()
        if self._process is None:
            self._backlog.clear()
            self.is_gone.set()

    def _hand_over(self) -> None:
        process = self._process
        if process is None or not process.is_waiting:
            return
        while self._backlog and not self._is_outdated:
            notice = self._backlog.popleft()
            if notice.hook in self.hooks:
                process.hand(notice)
                return
        if self._is_outdated or self._is_closing or not self.hooks:
            process.hand(_STOPPING)


class _Process(Child):
    def __init__(self, plugin: Plugin, dispatcher: Dispatcher, source: Source) -> None:
        self._plugin = plugin
        self._dispatcher = dispatcher
        self._run_handler: RunHandler | None = None
        self._next: asyncio.Future[Notice] | None = None
        self._is_stopping = False
        self._output = _Output(dispatcher, source.path)
        super().__init__(dispatcher.infra.launcher.parent(), self._output)
        self._deadline = self._kill_after(dispatcher.infra.settings.load_timeout)
        self.send(ServeListeners(source))

    @property
    def is_waiting(self) -> bool:
        return self._next is not None

    def hand(self, notice: Notice) -> None:
        assert self._next is not None
        run = notice.run
        self._run_handler = run and RunHandler(self._dispatcher, Order(run, notice.task))
        self._is_stopping = notice is _STOPPING
        self._deadline = self._kill_after(self._dispatcher.infra.settings.listener_timeout)
        self._next.set_result(notice)
        self._next = None

    def answer(self, request: Request[Any]) -> Any:
        if isinstance(request, ReportListenerFailure):
            return self._plugin.complain(request.detail)
        if not isinstance(request, TakeNotice):
            return (self._run_handler or self.handler).answer(request)
        self._deadline.cancel()
        self._next = notice = asyncio.Future[Notice]()
        self._plugin.on_ready(request.hooks)
        return notice

    def on_exit(self, how: str) -> None:
        self._deadline.cancel()
        self._output.write("\n")
        self._plugin.on_exit(how, self._is_stopping)

    def _kill_after(self, seconds: float) -> asyncio.TimerHandle:
        return self._dispatcher.infra.loop.call_later(2 * seconds + _GRACE, self._kill)

    def _kill(self) -> None:
        with suppress(OSError):
            self.signal(signal.SIGKILL)


class _Output(LoadHandler):
    """Puts what a listener prints in the engine's log, as Airflow puts it in the scheduler's."""

    def __init__(self, dispatcher: Dispatcher, plugin: str) -> None:
        super().__init__(dispatcher.secrets, set())
        self._plugin = plugin
        self._unended = b""

    def write(self, data: bytes | str) -> None:
        """Log whole lines. An unbuffered `print` sends each of its arguments by itself."""
        self._unended += data.encode(errors="backslashreplace") if isinstance(data, str) else data
        end = self._unended.rfind(b"\n") + 1 if len(self._unended) < _LONGEST_LINE else len(self._unended)
        text = self._unended[:end].decode(errors="backslashreplace")
        self._unended = self._unended[end:]
        if text.strip():
            log_event(
                logging.INFO, "listener_said", plugin=self._plugin, detail=self.masker.mask(text.rstrip())
            )
