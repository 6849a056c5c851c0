"""`airflow.stats.Stats`, with which tasks, listeners and providers send metrics of their own."""

import time
from contextlib import ContextDecorator, suppress
from datetime import timedelta
from random import Random
from typing import Any, Self

from ..authoring.host import current_host
from ..model.statsd import StatsClient, Tags, sends_stats

_clients: dict[object, StatsClient | None] = {}


def _send(stat: str, value: str, rate: float | None, tags: Tags | None) -> None:
    """Send one metric, if StatsD is on. A server that is down is the engine's to report, and fails no task."""
    options = current_host().settings.airflow
    if not sends_stats(options):
        return
    if rate is not None and rate < 1:
        if Random().random() > rate:
            return
        value += f"|@{rate}"
    with suppress(OSError):
        if options not in _clients:
            _clients[options] = None  # A name that is not found is looked up once.
            _clients[options] = StatsClient(options)
        if (client := _clients[options]) is not None:
            client.add(stat, value, tags)
            client.flush()


class Timer(ContextDecorator):
    """Measures a block, a function, or the time from `start` to `stop`."""

    duration: float | None = None
    """In milliseconds."""

    def __init__(self, stat: str | None = None, *_: Any, tags: Tags | None = None, **__: Any) -> None:
        self._stat = stat
        self._tags = tags
        self._began = 0.0

    def start(self) -> Self:
        self._began = time.perf_counter()
        return self

    def stop(self, send: bool = True) -> None:
        self.duration = 1000 * (time.perf_counter() - self._began)
        if send and self._stat:
            Stats.timing(self._stat, self.duration, tags=self._tags)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


class Stats:
    timer = Timer

    @staticmethod
    def incr(stat: str, count: int = 1, rate: float | None = 1, *, tags: Tags | None = None) -> None:
        _send(stat, f"{count}|c", rate, tags)

    @staticmethod
    def decr(stat: str, count: int = 1, rate: float | None = 1, *, tags: Tags | None = None) -> None:
        _send(stat, f"{-count}|c", rate, tags)

    @staticmethod
    def gauge(
        stat: str, value: float, rate: float | None = 1, delta: bool = False, *, tags: Tags | None = None
    ) -> None:
        if value < 0 and not delta:  # On the wire, a sign means a change.
            _send(stat, "0|g", 1, tags)
        _send(stat, f"{value:+}|g" if delta else f"{value}|g", rate, tags)

    @staticmethod
    def timing(stat: str, dt: timedelta | float, *, tags: Tags | None = None) -> None:
        milliseconds = 1000 * dt.total_seconds() if isinstance(dt, timedelta) else dt
        _send(stat, f"{milliseconds:.6f}|ms", 1, tags)
