"""An engine's workers on this machine: its own, whose launcher forks all its processes, and those left by others."""

import asyncio

from ...model.clock import Clock
from ...model.errors import EngineStopped
from ...model.masking import Masker
from ...model.settings import Settings
from ..worker.client import Committed
from ..worker.folder import Folder
from ..worker.local import LocalWorker
from ..worker.protocol import Secrets
from .children import Forks


class Launcher:
    def __init__(self, settings: Settings, clock: Clock, *, has_home: bool) -> None:
        """With `has_home`, the caller leads the home. Without it, nothing outlives the caller."""
        self.leaves_tasks = False
        """The engine is stopping, and its attempts are to go on, on every worker."""
        self._settings = settings
        self._clock = clock
        self._has_home = has_home
        self._masker = Masker()
        self._committed: Committed | None = None
        self._own: LocalWorker | None = None
        folders = Folder.all_in(settings.workers_folder, settings.key_file) if has_home else []
        self.left = [LocalWorker(folder, self.committed) for folder in folders]
        """The workers of earlier engines, alive or dead."""
        self._workers = list(self.left)

    def serve(self, masker: Masker, committed: Committed) -> None:
        """Tie the workers to an engine: they mask what it masks, and forget what it has committed."""
        self._masker = masker
        self._committed = committed
        masker.on_new = self._share
        self._share(masker.secrets())

    def committed(self) -> asyncio.Future[None]:
        if self._committed is None:
            raise EngineStopped("There is no engine.")
        return self._committed()

    def parent(self) -> Forks:
        """The launcher, started now if it is not running."""
        return self._worker().launcher

    async def ready(self) -> Forks:
        """The launcher, once it has finished starting, so that its start is not taken for a slow load."""
        worker = self._worker()
        await worker.is_heard.wait()
        if worker.why_lost is not None:
            raise ChildProcessError("The launcher ended as it started. Its error is on stderr.")
        return worker.launcher

    async def close(self) -> None:
        """End the processes that this engine answers for, unless it leaves them to the next."""
        self._masker.on_new = None
        ending: list[LocalWorker] = []
        for worker in self._workers:
            if worker.is_settled and not self.leaves_tasks:
                ending.append(worker)
            else:
                worker.leave()
        await asyncio.gather(*(worker.end() for worker in ending))

    def _worker(self) -> LocalWorker:
        if self._own is None or self._own.why_lost is not None:
            settings = self._settings
            folder = Folder.new(settings.workers_folder, settings.key_file) if self._has_home else None
            worker = LocalWorker(folder, self.committed)
            try:
                worker.start(settings, self._clock.is_virtual)
            except OSError:
                if folder is not None:
                    folder.remove()
                raise
            worker.send(Secrets(self._masker.secrets()))
            self._own = worker
            self._workers = [*(other for other in self._workers if not other.is_dead.is_set()), worker]
        return self._own

    def _share(self, secrets: list[str]) -> None:
        for worker in self._workers:
            worker.send(Secrets(secrets))


async def end_left_tasks(settings: Settings) -> int:
    """Stop what the daemons of a home have left running, and return how many attempts that was.

    The caller must hold the home. The next daemon records each as a failed try.
    """

    async def end(worker: LocalWorker) -> int:
        worker.reach()
        await worker.is_heard.wait()
        running = 0 if worker.is_dead.is_set() else sum(each.held.exit is None for each in worker.survivors)
        await worker.end(settings.killed_task_cleanup_time)
        return running

    left = Launcher(settings, Clock(), has_home=True).left
    return sum(await asyncio.gather(*map(end, left)))
