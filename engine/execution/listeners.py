"""Calling plugins' listeners, each by itself and under a time limit."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from ..authoring.host import Host, wait_for
from ..imports.plugins import plugins_from
from ..model.errors import describe, format_error
from ..model.requests.listening import Hook, ReportListenerFailure
from ..model.time_limit import time_limit

_PROJECT = "airflow"


def hookimpl(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Mark a function as a listener's."""
    from pluggy import HookimplMarker

    marker = HookimplMarker(_PROJECT)(None, **options)
    return marker if function is None else marker(function)


class SchedulerJobRunner(SimpleNamespace):
    """The `component` that stands for the engine. Listeners tell components apart by the names of their classes."""

    job_type = "SchedulerJob"


class TaskRunnerMarker:
    """The `component` that stands for an attempt's process."""


class Listeners:
    """The listeners of some plugins, in the order in which Airflow calls them."""

    def __init__(self, sources: Iterable[str], host: Host) -> None:
        self._host = host
        self._hooks: dict[Hook, list[Any]] = {}
        self.unsupported: list[str] = []
        """The hooks that they define and that are never called."""
        for source in sources:
            with self._guarded(f"The plugin {source}", host.settings.load_timeout):
                for plugin in plugins_from(source):
                    for listener in plugin.listeners:
                        self._add(listener)

    @property
    def hooks(self) -> list[str]:
        return sorted(self._hooks)

    def call(self, hook: Hook, **arguments: Any) -> None:
        """Call each listener with those of the arguments that it names. One that fails stops no other."""
        for caller in self._hooks.get(hook, ()):
            first = caller.get_hookimpls()[0]
            name = f"The listener {first.function.__module__}.{hook}"
            with self._guarded(name, self._host.settings.listener_timeout), ExitStack() as stack:
                wanted = {each for one in caller.get_hookimpls() for each in one.argnames}
                given = dict(arguments)
                if "session" in wanted:  # Airflow 2 passes one.
                    create_session = pkgutil.resolve_name("airflow.utils.session:create_session")
                    given["session"] = stack.enter_context(create_session())
                for result in caller(**given):
                    wait_for(result)

    def _add(self, listener: object) -> None:
        from pluggy import PluginManager

        manager = PluginManager(_PROJECT)  # Each has its own, since an error ends a manager's round of calls.
        manager.register(listener)
        for name, caller in vars(manager.hook).items():
            if name in list(Hook):
                self._hooks.setdefault(Hook(name), []).insert(0, caller)
            else:
                self.unsupported.append(name)

    @contextmanager
    def _guarded(self, name: str, seconds: float) -> Generator[None]:
        try:
            with time_limit(seconds, f"It took over {seconds:g} s, and was stopped."):
                yield
        except BaseException as error:  # It may call sys.exit().
            self._host.write(f"{name} failed.\n{format_error(error)}")
            self._host.ask(ReportListenerFailure(f"{name} failed. {describe(error)}"))
