"""Timing the libraries that a task imports as it runs. They are what the setting `preload_modules` is for."""

import gc
import time
from importlib.machinery import ModuleSpec
from types import ModuleType

from .libraries import Load, is_library

NOTABLE = 0.05
"""An import of fewer seconds than this is not worth a word."""


class LateImports:
    """Times imports, when it is given to `around_modules`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        """CPU time, by the module that was asked for. That of `a.b` includes that of `a`."""
        self._is_importing = False

    def __call__(self, spec: ModuleSpec, load: Load) -> ModuleType:
        if self._is_importing or not is_library(spec):
            return load(spec)
        self._is_importing = True
        was_collecting = gc.isenabled()
        gc.disable()  # An import makes little garbage, and collecting takes a tenth of its time.
        began = time.process_time()
        try:
            module = load(spec)
        finally:
            self._is_importing = False
            if was_collecting:
                gc.enable()
        of_package = self.seconds.pop(spec.name.rpartition(".")[0], 0.0)
        self.seconds[spec.name] = of_package + time.process_time() - began
        return module

    def notable(self) -> dict[str, float]:
        return {name: seconds for name, seconds in self.seconds.items() if seconds >= NOTABLE}
