"""What the parts of one engine share: its loop, threads and fork server, and its background work."""

import asyncio
import contextvars
import errno
import os
import resource
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from threading import get_ident
from typing import Any, ParamSpec, TypeVar

import anyio
from anyio.abc import TaskGroup

from ..authoring.host import HOST
from ..model.callers import ContextVars
from ..model.clock import Clock
from ..model.settings import Settings
from .process.launcher import Launcher
from .subprocesses import Subprocesses
from .survivors import Unstopped
from .threads import Threads
from .watchdog import Watchdog

T = TypeVar("T")
P = ParamSpec("P")
Work = Coroutine[Any, Any, object]
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
"""Why a process or thread may fail to start until others have ended."""
SHORTAGE_PAUSE = 0.2
_SPARE_DESCRIPTORS = 32


class Infrastructure:
    """Executors, loads and sensors' watchers all run on this. Each engine has one."""

    def __init__(
        self,
        settings: Settings,
        launcher: Launcher,
        clock: Clock,
        resources: Mapping[str, Any],
        on_work_done: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.launcher = launcher
        self.clock = clock
        self.resources = resources
        self.context_vars: ContextVars = ()
        """Those that the embedding program wants carried from a trigger to the run's tasks."""
        self.threads = Threads()
        self.watchdog = Watchdog(settings.loop_block_warning)
        self.subprocesses = Subprocesses(settings.home)
        self.unstopped: set[Unstopped] = set()
        """The attempts in this process whose code has outlived their end."""
        self.loop = asyncio.get_running_loop()
        self.loop_thread = get_ident()
        self.singletons: dict[object, Any] = {}
        """What `shared` has made, by its class."""
        self.work_in_progress = 0
        self._on_work_done = on_work_done
        self._tasks: TaskGroup | None = None
        self._is_closed = False

    def shared(self, kind: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        """Return the engine's one instance of a class, which the first call makes from its arguments.

        The instance's `close` is awaited when the engine stops.
        """
        if kind not in self.singletons:
            self.singletons[kind] = kind(*arguments, **options)
        return self.singletons[kind]

    @asynccontextmanager
    async def running(self) -> AsyncGenerator[None]:
        """Own the tasks that `spawn` and `work` start, and cancel them when the block ends."""
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def spawn(self, work: Work) -> None:
        """Run a coroutine as a task of the engine. If it fails, the engine stops."""
        assert self._tasks is not None
        if HOST.get() is not None:
            # As a subtask of the current attempt, it would be cancelled along with that attempt.
            contextvars.Context().run(self.spawn, work)
        elif asyncio.current_task() is None:
            # Where sniffio is installed, anyio finds its loop only from a task.
            asyncio.ensure_future(self._spawn_from_task(work))  # noqa: RUF006 - it ends in its first step
        else:
            self._tasks.start_soon(lambda: work)

    def work(self, work: Work) -> None:
        """Spawn a coroutine that will end. The engine is neither idle nor settled until it has."""
        if self._is_closed:  # A thread may still ask after the engine has stopped.
            work.close()
            return
        self.work_in_progress += 1
        self.spawn(self._counted(work))

    def require_spare_descriptors(self) -> None:
        """Raise OSError if few are left. The last are for the logs and the store, and for tasks that have started."""
        lowest_free = os.open(os.devnull, os.O_RDONLY)
        os.close(lowest_free)
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit > 0 and lowest_free >= limit - min(_SPARE_DESCRIPTORS, limit // 4):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def close(self) -> None:
        self._is_closed = True
        for singleton in self.singletons.values():
            await singleton.close()
        self.subprocesses.close()
        self.watchdog.close()
        self.threads.close()

    async def _counted(self, work: Work) -> None:
        try:
            await work
        finally:
            self.work_in_progress -= 1
            self._on_work_done()

    async def _spawn_from_task(self, work: Work) -> None:
        try:
            self.spawn(work)
        except RuntimeError:  # The engine has stopped meanwhile.
            work.close()
