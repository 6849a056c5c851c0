"""Telling the user which modules are worth listing in the setting `preload_modules`."""

import logging
from collections import Counter
from collections.abc import Mapping

from ...model.engine_log import log_event
from ...model.settings import Settings

_FIRST_WORD = 5.0
"""The daemon speaks once tasks have spent this many seconds on imports, and again at ten times as many."""
_SHOWN = 5
_LEAST_SHARE = 1 / 20


def preload_advice(seconds: Mapping[str, float], settings: Settings, lead: str) -> str:
    """Name the modules that cost the most, with their seconds, and give the line that has them imported ahead."""
    least = sum(seconds.values()) * _LEAST_SHARE
    ranked = sorted((name for name in seconds if seconds[name] >= least), key=lambda name: -seconds[name])
    dearest = ranked[:_SHOWN]
    costs = ", ".join(f"{name} {seconds[name]:.1f} s" for name in dearest)
    listed = ",".join(dict.fromkeys([*settings.preloaded, *dearest]))
    return (
        f"{lead}: {costs}. Unless a task must set something up before it imports one of these, "
        f'add this line to tideloop.toml: preload_modules = "{listed}"'
    )


class ImportCosts:
    """Adds up what attempts have spent on importing libraries."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seconds: dict[str, float] = {}
        self._attempts: Counter[str] = Counter()
        self._next_word = _FIRST_WORD

    def add(self, seconds: Mapping[str, float]) -> None:
        for name in seconds.keys() - set(self._settings.preloaded):
            self._seconds[name] = self._seconds.get(name, 0) + seconds[name]
            self._attempts[name] += 1
        repeated = {name: total for name, total in self._seconds.items() if self._attempts[name] > 1}
        if sum(repeated.values()) >= self._next_word:
            self._next_word = 10 * sum(repeated.values())
            advice = preload_advice(repeated, self._settings, "Tasks have spent this long on imports so far")
            log_event(logging.WARNING, "slow_imports", detail=advice)
