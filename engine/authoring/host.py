"""How user code reaches the engine that runs it. Each executor provides a `Host`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any, TypeVar

from ..model.errors import AirflowException
from ..model.masking import secrets_in
from ..model.records import Command
from ..model.settings import Settings

Context = MutableMapping[str, Any]
T = TypeVar("T")


class Host:
    """The base class serves code that no engine is running: it finds nothing, and can store nothing."""

    context: Context | None = None
    settings = Settings()
    test_mode = False
    skips: list[str] | None = None
    """The tasks that this one has ruled out."""

    def ask(self, request: str, *arguments: Any) -> Any:
        """Call the method named `request` on the engine's desk."""
        if request not in ("secret", "mask"):
            raise _no_engine()

    async def ask_async(self, request: str, *arguments: Any) -> Any:
        """The same without blocking the loop. A write is durable when this returns."""
        return self.ask(request, *arguments)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call user code that may block or may be a coroutine function."""
        return await self.resolve(function(*arguments))

    async def resolve(self, value: Any) -> Any:
        """Await what user code returned, if it is awaitable."""
        return await value if isawaitable(value) else value

    def write(self, text: str) -> None:
        """Add to the attempt's log."""
        print(text, end="")

    def run_command(self, command: Command) -> tuple[int, str | None]:
        """Run a script to its end, and return its exit code and last line."""
        raise _no_engine()


def _no_engine() -> AirflowException:
    return AirflowException("This works only inside a task or DAG file that Tideloop is running.")


HOST: ContextVar[Host | None] = ContextVar("tideloop_host", default=None)
process_wide: list[Host] = [Host()]
"""The last one serves threads that a task started, which do not inherit its context variables."""


def current_host() -> Host:
    return HOST.get() or process_wide[-1]


def get_current_context() -> Context:
    if (context := current_host().context) is None:
        raise AirflowException("get_current_context() works only inside a running task.")
    return context


def mask_secret(secret: object, name: str | None = None) -> None:
    """Show `secret` as *** in logs and errors from now on; with a `name`, only if that name is sensitive."""
    if found := list(secrets_in(secret, name)):
        current_host().ask("mask", found)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose awaits all block instead of suspending, as they do in a thread or process.

    This lets one `async def` serve every executor, without an event loop in each task's process.
    """
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    coroutine.close()
    raise AirflowException("Synchronous task code was called on the event loop. Make the task `async def`.")


def then(value: Any, step: Callable[[Any], Any]) -> Any:
    """Apply `step` to a result now, or once it has been awaited."""

    async def later(pending: Awaitable[Any]) -> Any:
        return await current_host().resolve(step(await pending))

    return later(value) if isawaitable(value) else step(value)
