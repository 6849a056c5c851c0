"""Times, lengths and states in words."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from zoneinfo import ZoneInfo

from markupsafe import Markup

from ...model.errors import AirflowBadRequest, counted
from ...model.instants import SECOND, Micros, to_datetime, to_micros

_UNITS = (("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def length(micros: Micros | float | None) -> str:
    if micros is None:
        return ""
    seconds = max(0, micros) / SECOND
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f} ms"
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
    unit, scale = next(each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("", 0)) if count >= each[1])
    return f"{count / scale:.1f} {unit}" if unit else counted(count, "byte")


class Times:
    """Moments in the zone that the reader has chosen."""

    def __init__(self, zone: str, now: Micros) -> None:
        self.now = now
        self.zone: tzinfo
        try:
            self.zone, self.name = ZoneInfo(zone), zone
        except (KeyError, ValueError, OSError):
            self.zone, self.name = UTC, "UTC"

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

    def short(self, at: Micros) -> str:
        return f"{self.local(at):%b %-d, %H:%M}"

    def __call__(self, at: Micros | datetime | None) -> Markup:
        if at is None:
            return Markup("")
        stamp = self.local(at).isoformat(timespec="seconds")
        return Markup(f'<time datetime="{stamp}">{stamp[:10]} {stamp[11:19]}</time>')

    def ago(self, at: Micros) -> Markup:
        gap = abs(at - self.now) // SECOND
        amount = next(
            (f"{gap // each} {unit}" for unit, each in _UNITS[:-1] if gap >= each), "under a minute"
        )
        words = f"in {amount}" if at > self.now else f"{amount} ago" if gap >= 60 else "just now"
        stamp = self.local(at).isoformat(timespec="seconds")
        return Markup(f'<time datetime="{stamp}" title="{self.text(at)}">{words}</time>')

    def took(self, start: Micros | None, end: Micros | None) -> Markup:
        """For what has not ended, the page counts on."""
        if start is None or end is not None:
            return Markup(length(None if start is None or end is None else end - start))
        return Markup(
            f'<span data-elapsed="{(self.now - start) // 1000:d}">{length(self.now - start)}</span>'
        )

    def read(self, name: str, text: str) -> datetime | None:
        """What was typed into a form."""
        if not text.strip():
            return None
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.strip())
            if 1000 < moment.year < 9000:
                return (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).astimezone(UTC)
        raise AirflowBadRequest(f"The {name} {text!r:.60} is not a date. Write it as 2024-01-31T09:00.")
