"""Times, lengths and states in words."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo

from markupsafe import Markup

from ...model.errors import AirflowBadRequest, counted
from ...model.instants import SECOND, Micros, length_of_time, to_datetime, to_micros
from ...model.states import RunState, explain_run

_UNITS = (("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("min", 60))
_MOMENT = re.compile(r"(?<= )\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?[+-]\d\d:\d\d(?![\w/])")
"""A time as the engine writes it in a sentence. One that is part of a run id or a path is no such thing."""
_LONGEST_UNCLIPPED = 22
_KEPT_END = 12


def state_name(state: str | None) -> str:
    return "not started" if state in (None, "none") else str(state).replace("_", " ")


def size(count: int) -> str:
    """Write a number of bytes in the largest unit that fits."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")


def clipped(name: str) -> str:
    """Mark up a name that has only one line. If it is too long for that it loses its middle, not its end."""
    if len(name) <= _LONGEST_UNCLIPPED:
        return name
    return Markup('<span class="clip"><span>{}</span><span>{}</span></span>').format(
        name[:-_KEPT_END], name[-_KEPT_END:]
    )


def run_ending(reason: str | None) -> str:
    """Say in a sentence why a run ended as it did. One that simply succeeded needs none."""
    clause = "" if reason in (None, RunState.SUCCESS) else explain_run(reason)
    return clause and f"{clause[0].upper()}{clause[1:].rstrip('.')}."


def micros(at: Micros | datetime) -> Micros:
    return to_micros(at) if isinstance(at, datetime) else at


class Times:
    """Moments in the zone that the reader has chosen."""

    def __init__(self, zone: str, now: Micros) -> None:
        self.now = now
        self.zone: tzinfo
        try:
            self.zone = ZoneInfo(zone)
            self.name = zone
        except (KeyError, ValueError, OSError):
            self.zone = UTC
            self.name = "UTC"

    def local(self, at: Micros | datetime) -> datetime:
        moment = at if isinstance(at, datetime) else to_datetime(at)
        try:
            return moment.astimezone(self.zone)
        except OverflowError:
            return moment

    def midnight(self, day: date) -> Micros:
        return to_micros(datetime.combine(day, time(), self.zone))

    def text(self, at: Micros | datetime) -> str:
        return self.local(at).isoformat(" ", "seconds")[:19]

    def short(self, at: Micros | datetime) -> str:
        return f"{self.local(at):%b %-d, %H:%M}"

    def restate(self, stamp: str, precision: str = "seconds") -> str:
        """Rewrite an ISO time, which has an offset, in the reader's zone."""
        try:
            return self.local(datetime.fromisoformat(stamp)).replace(tzinfo=None).isoformat(" ", precision)
        except ValueError:
            return stamp

    def within(self, sentence: str) -> str:
        """Rewrite the times in one of the engine's sentences in the reader's zone."""
        return _MOMENT.sub(lambda found: self.restate(found[0]), sentence)

    def __call__(self, at: Micros | datetime | None) -> Markup:
        if at is None:
            return Markup("")
        stamp = self.local(at).isoformat(timespec="seconds")
        return Markup(f'<time datetime="{stamp}"><span>{stamp[:10]}</span> {stamp[11:19]}</time>')

    def ago(self, at: Micros) -> Markup:
        """Say how long ago a moment was, or how far ahead it is."""
        gap = abs(at - self.now) // SECOND
        amounts = (f"{gap // seconds} {unit}" for unit, seconds in _UNITS if gap >= seconds)
        amount = next(amounts, "under a minute")
        if at > self.now:
            words = f"in {amount}"
        elif gap >= 60:
            words = f"{amount} ago"
        else:
            words = "just now"
        stamp = self.local(at).isoformat(timespec="seconds")
        return Markup(f'<time datetime="{stamp}" title="{self.text(at)}">{words}</time>')

    def took(self, start: Micros | datetime | None, end: Micros | datetime | None) -> Markup:
        """Show a duration. If it has not ended, the page's script keeps counting."""
        if start is None:
            return Markup()
        if end is not None:
            return Markup(length_of_time(micros(end) - micros(start)))
        elapsed = self.now - micros(start)
        return Markup(f'<span data-elapsed="{elapsed // 1000:d}">{length_of_time(elapsed)}</span>')

    def read(self, name: str, text: str) -> datetime | None:
        """Parse a date that was typed into a form. With no offset, it is in the reader's zone."""
        if not text.strip():
            return None
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.strip())
            if 1000 < moment.year < 9000:
                return moment.replace(tzinfo=moment.tzinfo or self.zone).astimezone(UTC)
        raise AirflowBadRequest(f"The {name} {text!r:.60} is not a date. Write it as 2024-01-31T09:00.")
