"""Times, lengths and states in words."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo

from markupsafe import Markup

from ...model.errors import AirflowBadRequest, counted
from ...model.instants import SECOND, Micros, to_datetime, to_micros

_UNITS = (("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("min", 60))


def length(micros: Micros | float | None) -> str:
    """Write a duration in the units that suit its size."""
    if micros is None:
        return ""
    seconds = max(0, micros) / SECOND
    if seconds < 0.9995:
        decimals = 1 if 0 < seconds < 0.01 else 0
        return f"{seconds * 1000:.{decimals}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} d {hours % 24} h"


def state_name(state: str | None) -> str:
    return "not started" if state in (None, "none") else str(state).replace("_", " ")


def size(count: int) -> str:
    """Write a number of bytes in the largest unit that fits."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")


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

    def __call__(self, at: Micros | datetime | None) -> Markup:
        if at is None:
            return Markup("")
        stamp = self.local(at).isoformat(timespec="seconds")
        return Markup(f'<time datetime="{stamp}">{stamp[:10]} {stamp[11:19]}</time>')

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
            return Markup(length(micros(end) - micros(start)))
        elapsed = self.now - micros(start)
        return Markup(f'<span data-elapsed="{elapsed // 1000:d}">{length(elapsed)}</span>')

    def read(self, name: str, text: str) -> datetime | None:
        """Parse a date that was typed into a form. With no offset, it is in the reader's zone."""
        if not text.strip():
            return None
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.strip())
            if 1000 < moment.year < 9000:
                return moment.replace(tzinfo=moment.tzinfo or self.zone).astimezone(UTC)
        raise AirflowBadRequest(f"The {name} {text!r:.60} is not a date. Write it as 2024-01-31T09:00.")
