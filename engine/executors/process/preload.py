"""The processes that have imported libraries ahead, so that the loads and attempts which they fork need not.

They form a tree. Its root is the launcher, or a fork of it with the modules of the setting `preload_modules`.
Each other one has made the imports of its parent, and then some more.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence

from ...imports.packages import PROVIDERS
from ...loading.steps import Conditions, Step
from ...model.engine_log import log_event
from ...model.files import Signature, have_changed
from ...model.settings import Settings
from ..base import Handler
from .children import Forks
from .load_process import LoadProcess
from .loads import FileJob, HoldLibraries, HoldListed, Loaded, Source

Steps = tuple[Step, ...]

_MOST_PARENTS = 12
_LINGER_AFTER_LOAD = 40.0
_LINGER_AFTER_ATTEMPT = 600.0
_REFUSAL_LASTS = 600.0
_WORTH_A_PARENT = 0.3
"""Imports with which several kinds of file begin get a parent of their own, if they take this many seconds."""


class LibraryParent:
    """A fork server that has made these imports."""

    def __init__(
        self, forks: Forks, steps: Steps, inputs: dict[str, Signature], base: LibraryParent | None
    ) -> None:
        self.forks = forks
        self.steps = steps
        self.base = base
        self.asked: set[Step] = set(base.asked) if base else set()
        """All that it was asked to import. Some of that was no library, and so is not among its steps."""
        self.is_steered = False
        """One of its libraries has changed the environment or `sys.path` for the next."""
        self.wanted_until = 0.0
        self._inputs = inputs

    @property
    def is_current(self) -> bool:
        """It is alive, nothing has been installed since, and no file that its libraries read has changed."""
        return self.forks.is_usable and not have_changed(self._inputs)

    def keep(self, for_attempt: bool = False) -> None:
        until = time.monotonic() + (_LINGER_AFTER_ATTEMPT if for_attempt else _LINGER_AFTER_LOAD)
        parent = self
        while parent is not None:
            parent.wanted_until = max(parent.wanted_until, until)
            parent = parent.base


class LibraryParents:
    """Finds or makes the parent for a file's imports, and ends the parents that are no longer used."""

    def __init__(
        self, launcher: Callable[[], Awaitable[Forks]], settings: Settings, handler: Handler
    ) -> None:
        self._launcher = launcher
        self._settings = settings
        self._handler = handler
        self._root: LibraryParent | None = None
        self._parents: dict[Steps, LibraryParent] = {}
        self._building: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By the first module that a new parent imports. Files that are alike wait for one parent."""
        self._refused: set[str] = set()
        self._costs: dict[str, float] = {}
        self._steps_by_file: dict[str, Steps] = {}
        self._unions: dict[Conditions, LibraryParent] = {}
        self._wanted_in_unions: dict[Step, None] = {}
        self._steering: set[str] = set()
        self._widening = asyncio.Lock()
        self._sweeping: asyncio.TimerHandle | None = None

    def steps_of(self, path: str) -> Steps:
        """Return what a file imported when it was last loaded."""
        return self._steps_by_file.get(path, ())

    def note_steps(self, path: str, steps: Sequence[Step]) -> None:
        self._steps_by_file[path] = tuple(steps)

    async def root(self, source: Source) -> LibraryParent:
        async with self._building[""]:
            if self._root is None or not self._root.is_current:
                for parent in list(self._parents.values()):
                    self._retire(parent)
                if self._root is not None and self._root.base is not None:
                    self._root.forks.retire()
                self._root = await self._build_root(source)
            return self._root

    async def exact(self, source: Source, steps: Steps) -> LibraryParent:
        """Return a parent that has made these imports and no others, or as many of them as can be held."""
        while True:
            steps = self._holdable(steps)
            base = self._nearest(await self.root(source), steps)
            if len(base.steps) == len(steps):
                return base
            wanted = self._shared_part(base, steps)
            built = await self._extend(source, base, wanted[len(base.steps) :])
            if (
                built is not None and built.steps != wanted
            ):  # A library has changed since the file was loaded.
                return base

    async def likely(self, source: Source, steps: Steps, tried: Collection[LibraryParent]) -> LibraryParent:
        """Return the parent for a load that has asked for these imports. Some may turn out to be no library."""
        while True:
            steps = self._holdable(steps)
            base = self._nearest(await self.root(source), steps)
            rest = steps[len(base.steps) :]
            for parent in list(self._parents.values()):
                left = None if parent in tried else _left_over(parent.steps, steps)
                if left is not None and len(left) < len(rest) and parent.is_current:
                    base, rest = parent, left
            if not rest or (base not in tried and all(map(_may_be_nothing, rest))):
                return base
            built = await self._extend(source, base, rest)
            if built is not None:
                return built

    async def union(self, source: Source, steps: Steps) -> LibraryParent | None:
        """Return a parent that has made these imports and other files' too, all under the same conditions.

        It serves loads only. None means that these imports cannot be mixed with others.
        """
        root = await self.root(source)
        if not steps:
            return next((each for each in reversed(self._unions.values()) if each.is_current), root)
        conditions = steps[0].conditions
        if any(step.conditions != conditions for step in steps):
            return None
        self._wanted_in_unions |= dict.fromkeys(steps)
        async with self._widening:
            while True:
                apart = self._refused | self._steering
                if any(step.module in apart for step in steps):
                    return None
                union = self._unions.get(conditions)
                if union is None or not union.is_current:
                    union = await self.root(source)
                if union.asked.issuperset(steps):
                    return union
                wanted = [step for step in self._wanted_in_unions if step.conditions == conditions]
                new = [step for step in wanted if step not in union.asked and step.module not in apart]
                built = await self._extend(source, union, tuple(new))
                if built is not None and not built.is_steered:
                    self._unions[conditions] = built

    async def time_import(self, source: Source, module: str) -> float:
        """Return the seconds that a task of this file takes to import a module, or 0 if it could not be listed."""
        base = await self.exact(source, self.steps_of(source.path))
        loaded, forks = await self._start(base, HoldListed(source, [module]))
        if forks is not None:
            forks.retire()
        return loaded.cpu_seconds

    def _holdable(self, steps: Steps) -> Steps:
        refused = (place for place, step in enumerate(steps) if step.module in self._refused)
        return steps[: next(refused, None)]

    def _nearest(self, root: LibraryParent, steps: Steps) -> LibraryParent:
        """Return the parent that has made the most of these imports, from the first on."""
        fitting = [parent for held, parent in self._parents.items() if steps[: len(held)] == held]
        fitting.sort(key=lambda parent: -len(parent.steps))
        return next((parent for parent in fitting if parent.is_current), root)

    def _shared_part(self, base: LibraryParent, steps: Steps) -> Steps:
        """Return the first slow part of these imports after which other files go another way, or else all."""
        lengths = Counter(len(_common_start(steps, other)) for other in set(self._steps_by_file.values()))
        for length in sorted(lengths):
            modules = {step.module for step in steps[len(base.steps) : length]}
            if sum(self._costs.get(module, 0) for module in modules) >= _WORTH_A_PARENT:
                return steps[:length]
        return steps

    async def _extend(self, source: Source, base: LibraryParent, new: Steps) -> LibraryParent | None:
        """Make a parent with these further imports. None means that things have changed, so look again."""
        lock = self._building[new[0].module]
        has_waited = lock.locked()
        async with lock:
            if has_waited:
                return None
            base.keep()
            loaded, forks = await self._start(base, HoldLibraries(source, [*base.steps, *new]))
        if forks is None:
            if base.forks.is_usable:
                self._refuse(loaded.refused or new[0].module, new)
            return None
        parent = LibraryParent(forks, tuple(loaded.steps), loaded.inputs, base)
        parent.asked.update(new)
        parent.is_steered = bool(loaded.steering)
        self._steering.update(loaded.steering)
        for module, seconds in loaded.costs.items():
            self._costs[module] = max(seconds, self._costs.get(module, 0))
        self._add(parent)
        return parent

    async def _build_root(self, source: Source) -> LibraryParent:
        launcher = LibraryParent(await self._launcher(), (), {}, None)
        modules: list[str] = self._settings.preloaded
        inputs: dict[str, Signature] = {}
        while modules:
            loaded, forks = await self._start(launcher, HoldListed(source, modules))
            inputs |= loaded.inputs
            if forks is not None:
                return LibraryParent(forks, (), inputs, launcher)
            refused: list[str] = [loaded.refused] if loaded.refused else modules
            detail = f"It is left out of preload_modules. {loaded.error}"
            log_event(logging.WARNING, "preload_failed", module=",".join(refused), detail=detail)
            modules = [name for name in modules if name not in refused]
        return LibraryParent(launcher.forks, (), inputs, None)

    async def _start(self, base: LibraryParent, job: FileJob) -> tuple[Loaded, Forks | None]:
        process = LoadProcess(base.forks, self._handler, job, self._settings)
        return await process.loaded, process.parent

    def _refuse(self, module: str, new: Steps) -> None:
        """Let each process import this module for itself. It may be another after an upgrade, so not for ever."""
        if all(step.module != module for step in new):
            module = new[0].module
        self._refused.add(module)
        asyncio.get_running_loop().call_later(_REFUSAL_LASTS, self._refused.discard, module)

    def _add(self, parent: LibraryParent) -> None:
        if parent.steps in self._parents:
            self._retire(self._parents[parent.steps])
        self._parents[parent.steps] = parent
        parent.keep()
        while len(self._parents) > _MOST_PARENTS:
            # Ending one that another stands on would free nothing.
            bases = {each.base for each in self._parents.values()}
            spare = [each for each in self._parents.values() if each not in bases and each is not parent]
            if not spare:
                break
            self._retire(min(spare, key=lambda each: each.wanted_until))
        if self._sweeping is None:
            self._sweep()

    def _sweep(self) -> None:
        for parent in list(self._parents.values()):
            if parent.wanted_until <= time.monotonic():
                self._retire(parent)
        self._sweeping = None
        if self._parents:
            self._sweeping = asyncio.get_running_loop().call_later(_LINGER_AFTER_LOAD / 2, self._sweep)

    def _retire(self, parent: LibraryParent) -> None:
        del self._parents[parent.steps]
        parent.forks.retire()


def _common_start(steps: Steps, other: Steps) -> Steps:
    differing = (place for place, pair in enumerate(zip(steps, other, strict=False)) if pair[0] != pair[1])
    return steps[: next(differing, len(other))]


def _left_over(held: Steps, asked: Steps) -> Steps | None:
    """Return what remains of the imports that a load asked for, if it may have begun with those that are held."""
    place = 0
    for step in held:
        while place < len(asked) and asked[place] != step and _may_be_nothing(asked[place]):
            place += 1
        if asked[place : place + 1] != (step,):
            return None
        place += 1
    return asked[place:]


def _may_be_nothing(step: Step) -> bool:
    """Say whether an import that a load has not reached may turn out to load no library."""
    is_built_in = step.module.partition(".")[0] in ("airflow", "tideloop")
    return bool(step.attribute) or (is_built_in and not step.module.startswith(PROVIDERS))
