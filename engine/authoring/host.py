"""How user code reaches the engine that runs it. Each executor provides a `Host`."""

from __future__ import annotations

import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, MutableMapping
from contextvars import ContextVar, copy_context
from datetime import datetime, timedelta
from importlib import import_module
from inspect import isawaitable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ..model.clock import Clock
from ..model.errors import AirflowException
from ..model.instants import SECOND, Micros, span, to_datetime
from ..model.lookup import by_name
from ..model.masking import secrets_in
from ..model.records import Command, TaskRow
from ..model.requests.attempts import BeginWaiting, FreeSlots, WaitForPoke
from ..model.requests.base import Answer, Request, RequestHandler, handles
from ..model.requests.secrets import GetSecret, ListSecrets, Mask, Redact
from ..model.settings import Settings, ambient_settings

if TYPE_CHECKING:
    from .dag import DAG

Context = MutableMapping[str, Any]
T = TypeVar("T")
_imported: dict[str, Any] = {}
_DATA = frozenset({type(None), bool, int, str, list, dict})
_IS_DRIVEN = ContextVar("tideloop_is_driven", default=False)
"""The current coroutine is run by `drive`, and so must block instead of suspending."""


class _NoStoreHandler(RequestHandler):
    """Answers what can be answered while nothing has been stored."""

    @handles(GetSecret)
    def _get_secret(self, request: GetSecret) -> None:
        return None

    @handles(ListSecrets)
    def _list_secrets(self, request: ListSecrets) -> list[str]:
        return []

    @handles(Mask)
    def _mask(self, request: Mask) -> None:
        """There is no log to mask."""

    @handles(Redact)
    def _redact(self, request: Redact) -> str:
        return request.text

    @handles(BeginWaiting)
    def _begin_waiting(self, request: BeginWaiting) -> None:
        """There is no state to show."""

    @handles(FreeSlots)
    def _free_slots(self, request: FreeSlots) -> None:
        """There are no slots to free."""

    @handles(WaitForPoke)
    def _wait_for_poke(self, request: WaitForPoke) -> None:
        time.sleep(request.seconds)

    def answer_other(self, request: Request[Any]) -> NoReturn:
        raise _no_engine()


NO_STORE = _NoStoreHandler()


class Host:
    """The base class serves code that no engine is running: it waits and runs commands, but has no store."""

    context: Context | None = None
    settings = Settings()
    test_mode = False
    is_on_loop = False
    """The caller is on the engine's own loop, and can be woken by its watchers."""
    has_watchers = False
    """The caller is a trigger in another process, which the engine's watchers can wake too."""
    is_forked = False
    """The attempt has a process to itself."""
    skips: list[str] | None = None
    """The tasks that this one has ruled out."""
    is_pristine = False
    """Nothing of the user's has run in this process since it was forked."""
    has_own_process = False
    """It runs in a process that the engine has started for it."""
    is_throwaway = False
    """Its store is a test's, and may be emptied."""
    callers_loop: object = None
    """The loop of a notebook or an async test, which stands still while the task runs on its thread."""

    def ask(self, request: Request[Answer]) -> Answer:
        """Put a request to the engine, block until it is answered, and raise whatever its handler raises.

        The engine's own loop must not block. There a `Write` returns before it is durable, and a
        `SlowRequest` is refused.
        """
        return NO_STORE.answer(request)

    async def ask_async(self, request: Request[Answer]) -> Answer:
        """Put a request to the engine and await its answer. This works for any request, also on the loop."""
        return self.ask(request)

    def tell(self, request: Request[None]) -> None:
        """Pass something on to the engine without waiting for it. With no engine, nobody hears it."""

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call user code that may block or may be a coroutine function."""
        return await self.resolve(function(*arguments))

    async def resolve(self, value: Any) -> Any:
        """Await what user code returned, if it is awaitable."""
        if not is_pending(value):
            return value
        if not _IS_DRIVEN.get():
            return await value
        scope = copy_context()
        scope.run(_IS_DRIVEN.set, False)
        from . import own_loop  # it imports asyncio, which most tasks never need

        return own_loop.run_to_end(value, scope)

    async def await_poke(self, poke: Any, seconds: float | None) -> Any:
        """Await a sensor's poke. If it still awaits after `seconds`, raise `PokeOverdue`."""
        if seconds is not None:
            from . import own_loop  # it imports asyncio, which most tasks never need

            poke = own_loop.within(poke, seconds)
        return await self.resolve(poke)

    def resources(self) -> Mapping[str, Any] | None:
        """The objects that the embedding program handed to its Engine. None in another process."""
        return None

    def now(self) -> Micros:
        return Clock().wall()

    async def sleep(self, seconds: float) -> None:
        await import_module("asyncio").sleep(seconds)

    async def import_module(self, name: str) -> Any:
        """Import a heavy library without holding up the loop."""
        if name not in _imported:
            _imported[name] = await self.call(import_module, name)
        return _imported[name]

    def shared(self, kind: Callable[[Settings], T]) -> T:
        """The one instance of a client that all tasks on this loop use. Its `close` is awaited at the end."""
        from . import own_loop  # it imports asyncio, which most tasks never need

        return own_loop.shared(kind, self.settings)

    def write(self, text: str) -> None:
        """Add to the attempt's log."""
        print(text, end="")

    def write_bytes(self, data: bytes) -> None:
        self.write(data.decode(errors="backslashreplace"))

    def run_command(self, command: Command) -> tuple[int, str | None]:
        """Run a script to its end, and return its exit code and last line."""
        return by_name("engine.execution.shell:run_command")(command, self.write_bytes)

    def adopt_dag(self, dag: DAG) -> None:
        """Told of a DAG object before a request about it, since a test's DAG is in no folder."""

    def skip(self, task_ids: Iterable[str], run: Any) -> None:
        """Skip tasks of `run`, in the same commit as the running task's success."""
        self.skips = sorted({*(self.skips or ()), *task_ids}) or None

    def may_run(self, ti: Any) -> bool:
        """`ti.are_dependencies_met()`."""
        raise AirflowException(
            "ti.are_dependencies_met() is for tests. To see what a task waits for, use `tideloop tasks why`."
        )

    def run_task(self, ti: Any, **options: Any) -> None:
        """`ti.run()`."""
        raise AirflowException(
            "ti.run() is for tests. To have a task run again from here, clear it with dag.clear()."
        )

    def judge_run(self, run: int, calls_back: bool) -> list[TaskRow]:
        """`dag_run.update_state()`: the tasks that could start now. An engine starts those by itself."""
        return []

    def __reduce__(self) -> tuple[Callable[[], Host], tuple[()]]:
        """A copy of a context, or one that is sent to another process, asks whichever host is current there."""
        return current_host, ()


class _Unattached(Host):
    """The host of a process without an engine. What needs a store opens a throw-away one, as tests expect."""

    @property
    def settings(self) -> Settings:  # pyright: ignore[reportIncompatibleVariableOverride]
        return ambient_settings()

    def ask(self, request: Request[Answer]) -> Answer:
        if NO_STORE.can_answer(request) and process_wide[0] is self:
            return super().ask(request)
        is_a_test = process_wide[0] is not self or "airflow" in sys.modules or "pytest" in sys.modules
        if not is_a_test:  # a program that embeds an Engine means that one's store
            raise _no_engine()
        return _sandbox_host().ask(request)

    def adopt_dag(self, dag: DAG) -> None:
        _sandbox_host().adopt_dag(dag)

    def skip(self, task_ids: Iterable[str], run: Any) -> None:
        _sandbox_host().skip(task_ids, run)

    def may_run(self, ti: Any) -> bool:
        return _sandbox_host().may_run(ti)

    def run_task(self, ti: Any, **options: Any) -> None:
        _sandbox_host().run_task(ti, **options)

    def judge_run(self, run: int, calls_back: bool) -> list[TaskRow]:
        return _sandbox_host().judge_run(run, calls_back)


def _sandbox_host() -> Host:
    return by_name("engine.testing.host:sandbox_host")()


def _no_engine() -> AirflowException:
    return AirflowException("This works only inside a task or DAG file that Tideloop is running.")


HOST: ContextVar[Host | None] = ContextVar("tideloop_host", default=None)
process_wide: list[Host] = [_Unattached()]
"""The last one serves threads that a task started, which do not inherit its context variables."""


def current_host() -> Host:
    return HOST.get() or process_wide[-1]


def configured_host() -> Host:
    """The current host; or, in a process without an engine, one that has read the project's settings."""
    host = current_host()
    return _sandbox_host() if isinstance(host, _Unattached) else host


def get_current_context() -> Context:
    if (context := current_host().context) is None:
        raise AirflowException("get_current_context() works only inside a running task.")
    return context


def now() -> datetime:
    """The time in UTC on the engine's clock, which in a test may be virtual."""
    return to_datetime(current_host().now())


async def sleep(duration: timedelta | float) -> None:
    """Like `asyncio.sleep`, but on the engine's clock."""
    await current_host().sleep(span(duration) / SECOND)


def mask_secret(secret: object, name: str | None = None) -> None:
    """Show `secret` as *** in logs and errors from now on; with a `name`, only if that name is sensitive."""
    if found := list(secrets_in(secret, name)):
        current_host().ask(Mask(found))


def mask_known_secrets(text: str) -> str:
    """Return the text with every secret that the engine knows shown as ***."""
    return current_host().ask(Redact(text))


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose awaits all block instead of suspending, as they do in a thread or process.

    This lets one `async def` serve every executor, without an event loop in each task's process.
    """
    token = _IS_DRIVEN.set(True)
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    finally:
        _IS_DRIVEN.reset(token)
    coroutine.close()
    raise AirflowException("Synchronous task code was called on the event loop. Make the task `async def`.")


def then(value: Any, step: Callable[[Any], Any]) -> Any:
    """Apply `step` to a result now, or once it has been awaited."""

    async def later(pending: Awaitable[Any]) -> Any:
        return await current_host().resolve(step(await pending))

    return later(value) if is_pending(value) else step(value)


def is_pending(value: object) -> bool:
    """`isawaitable`, which is slow to say no."""
    kind = value.__class__
    return kind is CoroutineType or (kind not in _DATA and isawaitable(value))


def is_loop_running() -> bool:
    """Whether the caller is async code of a task. Most processes never import asyncio."""
    asyncio: Any = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    if loop is None:
        return False
    host = current_host()
    return loop is not host.callers_loop and host.context is not None


def wait_for(pending: Awaitable[Any]) -> Any:
    """Block until the result is there."""
    return drive(current_host().resolve(pending))
