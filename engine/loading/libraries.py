"""Following which installed libraries a file imports at its top, and under what conditions.

A process that has made the same imports can fork the file's loads and attempts. Each fork checks that its
file really comes to those imports, in that order and under those conditions, and leaves if it does not.
"""

import builtins
import sys
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from types import FrameType, ModuleType
from typing import Any, NoReturn

from .bytecode import next_imports
from .calls import Variation
from .inputs import LoadWatch
from .own_code import is_built_in, is_installed
from .steps import Conditions, Effects, Holding, Step, environment

Load = Callable[[ModuleSpec], ModuleType]

_LONGEST_RESTART = 2.0
"""A load that has run for this many seconds imports a library itself, and does not begin again in a new parent."""

holding = Holding()
"""What this process has imported ahead. Its forks inherit that."""


@contextmanager
def around_modules(wrapper: Callable[[ModuleSpec, Load], ModuleType]) -> Generator[None]:
    """Have each module that is imported run through `wrapper`. No public hook tells when an import ends."""
    machinery: Any = sys.modules["_frozen_importlib"]
    load: Load = machinery._load_unlocked
    machinery._load_unlocked = lambda spec: wrapper(spec, load)  # pyright: ignore[reportUnknownLambdaType, reportUnknownArgumentType]
    try:
        yield
    finally:
        machinery._load_unlocked = load


def is_library(spec: ModuleSpec) -> bool:
    """Say whether a module is installed, and neither Python's nor Tideloop's."""
    origin = spec.origin if spec.has_location else None
    return origin is not None and not is_built_in(origin) and is_installed(origin)


class ImportFollower:
    """Follows an attempt's imports until it has come to all that its process holds."""

    def __init__(self, leave: Callable[[list[Step]], NoReturn]) -> None:
        self.steps: list[Step] = []
        """The file's imports of libraries, as far as they could be made ahead."""
        self.is_exact = True
        """So far, the file has imported just what was imported for it."""
        self._leave = leave
        self._import = builtins.__import__
        self._is_following = False
        self._seen: set[str] = set()
        self._thread = threading.get_ident()
        self._base = holding.environment.copy()
        """The environment as it would be if only libraries had changed it."""
        self._added_to_path: dict[str, int] = {}

    @property
    def has_used_all(self) -> bool:
        return self.is_exact and len(self.steps) >= len(holding.steps)

    @contextmanager
    def following(self) -> Generator[None]:
        follow = self._on_import
        builtins.__import__ = follow
        self._is_following = True
        try:
            yield
        finally:
            self._is_following = False
            if builtins.__import__ is follow:
                builtins.__import__ = self._import

    def _on_import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if not self._is_following or threading.get_ident() != self._thread:
            return self._import(name, globals, locals, fromlist or (), level)
        package = globals.get("__package__") if globals else None
        whole = resolve_name("." * level + name, package) if level and package else name
        return self._statement(
            whole,
            fromlist or (),
            sys._getframe(1),  # pyright: ignore[reportPrivateUsage]
            lambda: self._import(name, globals, locals, fromlist or (), level),
        )

    def _statement(self, name: str, names: Sequence[str], frame: FrameType, run: Callable[[], Any]) -> Any:
        module = run()
        if _is_routine(name, frame):
            return module
        for attribute in ("", *names):
            if not self.has_used_all and self._is_new_library(name, attribute):
                self._arrive(Step(name, attribute, self._conditions()))
        self._is_following = not self.has_used_all
        return module

    def _is_new_library(self, name: str, attribute: str) -> bool:
        whole = f"{name}.{attribute}" if attribute else name
        if whole in self._seen or whole not in holding.modules:
            return False
        self._seen.add(whole)
        return True

    def _arrive(self, step: Step) -> None:
        """The file has come to an import. If that was made ahead, its effects take place now."""
        place = len(self.steps)
        self.steps.append(step)
        if not self.is_exact or place >= len(holding.steps):
            return
        if step != holding.steps[place]:
            self._deviate(step.conditions)
        elif effects := holding.effects.get(step):
            effects.apply()
            self._note_effects(effects)

    def _note_effects(self, effects: Effects) -> None:
        self._base.update(effects.environment)
        self._added_to_path |= {entry: place for place, entry in effects.path}

    def _deviate(self, conditions: Conditions | None) -> None:
        self._leave(self.steps)

    def _conditions(self) -> Conditions:
        return Conditions.now(self._base, self._added_to_path)


class ImportRecorder(ImportFollower):
    """Follows a watched load's imports to its end, and records those that could be made ahead."""

    def __init__(
        self, watch: LoadWatch, leave: Callable[[list[Step]], NoReturn], *, asks: bool, is_loose: bool
    ) -> None:
        """If it `asks`, it leaves at a library that its process lacks, so that a parent can be made with that.

        One that `is_loose` may find more libraries than it imports, as long as it imports under their conditions.
        """
        super().__init__(leave)
        self.effects: dict[Step, Effects] = {}
        self._has_imported = False
        self._watch = watch
        self._asks = asks
        self._is_loose = is_loose and not holding.effects
        self._began = time.monotonic()
        self._first_conditions = self._conditions()
        self._is_steered = False
        """The file has done something after which no library can be imported ahead."""
        self._is_in_library = False
        self._current: tuple[str, Sequence[str], FrameType] | None = None
        self._imports = 0

    @contextmanager
    def following(self) -> Generator[None]:
        with super().following(), around_modules(self._on_module):
            yield

    def repeat(self, step: Step) -> None:
        """Make an import that a file has made, under the same conditions."""
        step.conditions.establish(
            self._base, [(place, entry) for entry, place in self._added_to_path.items()]
        )
        names = (step.attribute,) if step.attribute else ()
        run = partial(self._import, step.module, fromlist=names)
        self._record(step.module, names, sys._getframe(), run, is_own=True)  # pyright: ignore[reportPrivateUsage]

    def finish(self) -> list[Step]:
        """Return the imports that a parent should make for the file. Leave, if this one has made too many."""
        if self.has_used_all:
            return self.steps if self._has_imported else holding.steps
        if not self._is_loose:
            self._leave(self.steps)
        return self.steps

    def _statement(self, name: str, names: Sequence[str], frame: FrameType, run: Callable[[], Any]) -> Any:
        if self._is_in_library or _is_routine(name, frame):
            return run()
        if not is_installed(frame.f_code.co_filename):
            self._watch.calls.own_modules[frame.f_code.co_filename] = frame.f_globals
            return self._record(name, names, frame, run, is_own=True)
        return run() if self._current else self._record(name, names, frame, run, is_own=False)

    def _record(
        self, name: str, names: Sequence[str], frame: FrameType, run: Callable[[], Any], is_own: bool
    ) -> Any:
        before = self._conditions()
        variables = environment()
        path = sys.path.copy()
        outer = self._current
        self._current = name, names, frame
        try:
            module = self._run_statement(name, names, run)
        except ModuleNotFoundError as error:
            self._watch.note_missing(error.name or name)
            raise
        finally:
            self._current = outer
        new = [Step(name, each, before) for each in ("", *names) if self._is_new_library(name, each)]
        if new:
            self._take(new, frame, is_own, Effects.since(variables, path))
        return module

    def _run_statement(self, name: str, names: Sequence[str], run: Callable[[], Any]) -> Any:
        """Import, and look up each name at once, since some modules import a library only then."""
        imports = self._imports
        module = run()
        if self._imports != imports:
            holding.modules.add(name)
        is_own = getattr(module, "__dict__", {}).get("__file__") in self._watch.calls.own_modules
        for attribute in names:
            imports = self._imports
            if is_own:
                if attribute not in vars(module):
                    self._watch.note_missing(f"{name}.{attribute}")
                continue
            with self._watch.paused():
                self._watch.calls.from_libraries.add(id(getattr(module, attribute, module)))
            if self._imports != imports:
                holding.modules.add(f"{name}.{attribute}")
        return module

    def _take(self, steps: list[Step], frame: FrameType, is_own: bool, effects: Effects | None) -> None:
        conditions = steps[0].conditions
        if self._has_steered(frame, conditions):
            if not self.has_used_all:
                self._deviate(None if is_own else holding.steps[0].conditions)
            return
        if effects is not None:
            self.effects[steps[0]] = effects
            self._note_effects(effects)
        for step in steps:
            if not self.is_exact:
                self._deviate(conditions)
            self._arrive(step)

    def _has_steered(self, frame: FrameType, conditions: Conditions) -> bool:
        if not self._is_steered:
            last = self.steps[-1].conditions if self.steps else self._first_conditions
            self._is_steered = self._watch.could_steer_import(frame, has_moved=conditions != last)
        return self._is_steered

    def _deviate(self, conditions: Conditions | None) -> None:
        self.is_exact = False
        if not self._is_loose or any(step.conditions != conditions for step in holding.steps):
            self._leave(self.steps)

    def _on_module(self, spec: ModuleSpec, load: Load) -> ModuleType:
        if threading.get_ident() != self._thread:
            return load(spec)
        if is_library(spec):
            return self._load_library(spec, load)
        if spec.origin is None or not spec.has_location or is_built_in(spec.origin):
            with self._watch.paused():
                return load(spec)
        if self._is_in_library:  # It would keep the team's module as that is today.
            self._watch.library_variations.add(Variation.SYSTEM)
        self._watch.note(spec.origin)
        self._watch.calls.own_modules.setdefault(spec.origin, {})
        outer = self._current, self._imports
        self._current = None
        try:
            module = load(spec)
        finally:
            self._current, self._imports = outer
        self._watch.calls.own_modules[spec.origin] = getattr(module, "__dict__", {})
        return module

    def _load_library(self, spec: ModuleSpec, load: Load) -> ModuleType:
        holding.modules.add(spec.name)
        if self._is_in_library:
            return load(spec)
        self._before_library()
        self._has_imported = True
        self._is_in_library = True
        try:
            with self._watch.library(spec):
                return load(spec)
        finally:
            self._is_in_library = False

    def _before_library(self) -> None:
        """Leave, if a parent could import this library and the next ones for every file that is like this one."""
        if self._current is None:  # It is imported by `import_module`, which cannot be followed.
            self._is_steered = True
            if not self.has_used_all:
                self._deviate(self._conditions())
            return
        self._imports += 1
        name, names, frame = self._current
        with self._watch.paused():
            if not self._asks or time.monotonic() - self._began > _LONGEST_RESTART:
                return
        conditions = self._conditions()
        if not self._has_steered(frame, conditions):
            statements = [(name, names), *_library_statements(frame)]
            wanted = [Step(name, each, conditions) for name, names in statements for each in ("", *names)]
            self._leave([*self.steps, *(step for step in dict.fromkeys(wanted) if step not in self.steps)])


def _is_routine(name: str, frame: FrameType) -> bool:
    """Say whether installed code asks for a module that is there already, and is no library of the file's."""
    return name not in holding.modules and name in sys.modules and is_installed(frame.f_code.co_filename)


def _library_statements(frame: FrameType) -> Generator[tuple[str, Sequence[str]]]:
    """Yield the import statements that follow in a frame, up to the first of the team's own modules."""
    for name, names in next_imports(frame):
        if name.partition(".")[0] in sys.stdlib_module_names:
            continue
        if not is_installed_module(name):
            return
        yield name, names


def is_installed_module(name: str) -> bool:
    """Say whether a module would be found in an installed package. Nothing is imported."""
    top = name.partition(".")[0]
    if top in ("airflow", "tideloop"):
        return True
    spec = PathFinder.find_spec(top)
    places = [spec.origin] if spec and spec.origin else spec and spec.submodule_search_locations
    return bool(places and all(map(is_installed, places)))
