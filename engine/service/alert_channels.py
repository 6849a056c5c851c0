"""Sending alerts to a web hook and by email: gathered into few messages, and tried until they arrive."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from html import escape
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ..model.engine_log import log_event
from ..model.errors import AirflowException, describe, storable
from ..model.incidents import RECOVERIES, Incident, Kind, Trouble
from ..model.instants import SECOND, Micros
from ..model.timers import Timer
from ..store import incidents, writes
from .backend import Backend
from .report import troubles_of

_QUIET = 5 * SECOND
"""A message goes once nothing has happened for this long,"""
_LONGEST_GATHERING = 60 * SECOND
"""or this long after the first thing that it tells of."""
_BETWEEN_MESSAGES = 60 * SECOND
_REMINDER = 3600 * SECOND
"""More of what people have been told waits this long, unless it can go along with news."""
_FIRST_RETRY = 5 * SECOND
_LAST_RETRY = 600 * SECOND
_MOST_TROUBLES = 10
_BETWEEN_BEATS = 60 * SECOND
_TIMEOUT = 10


class _Address:
    """Somewhere that the engine reports to. The log says when that stops working, and when it works again."""

    setting: str

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._runtime = backend.runtime
        self._alarm = backend.runtime.driver.steady
        self._failures = 0

    async def _succeeds(self, delivery: Awaitable[object]) -> bool:
        try:
            await delivery
        except Exception as error:
            if not self._failures:
                cause = self._runtime.driver.masker.mask(describe(error))
                detail = f"Nothing can be sent to the setting {self.setting}, and it is tried again. {cause}"
                log_event(logging.ERROR, "alert_failed", detail=detail)
            self._failures += 1
            return False
        if self._failures:
            log_event(logging.INFO, "alert_recovered", detail=f"The setting {self.setting} works again.")
        self._failures = 0
        return True


class Channel(_Address, ABC):
    """Tells of the stored incidents that have its bit, and takes the bit off once the message has arrived."""

    bit: int

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._timer: Timer | None = None
        self._is_sending = False
        self._has_any = False
        self._first_news: Micros | None = None
        self._latest = 0
        self._not_before = 0
        self._sent_at = 0
        self._told: dict[tuple[Kind, str], dict[object, Micros]] = {}
        """For each kind and subject, when people last heard of each cause."""

    @abstractmethod
    async def deliver(self, title: str, troubles: list[Trouble]) -> None: ...

    def resume(self) -> None:
        """Take up what an earlier engine did not get to send."""
        _, unsent = incidents.unsent(self._backend.store, self.bit)
        for incident in unsent:
            self.expect(incident)

    def expect(self, incident: Incident) -> None:
        """Have a message go, soon if this incident is news."""
        now = self._alarm.now()
        told_at = self._told.get((incident.kind, incident.subject), {}).get(incident.likeness)
        if self._first_news is None and (told_at is None or now - told_at >= _REMINDER):
            self._first_news = now
        self._has_any = True
        self._latest = now
        if self._timer is None or self._due() < self._timer[0]:
            self._set_timer()

    def _due(self) -> Micros:
        if self._first_news is None:
            return max(self._sent_at + _REMINDER, self._not_before)
        gathered = min(self._latest + _QUIET, self._first_news + _LONGEST_GATHERING)
        return max(gathered, self._not_before)

    def _set_timer(self) -> None:
        self._alarm.timers.cancel(self._timer)
        self._timer = None
        if self._has_any and not self._is_sending:
            self._timer = self._alarm.after(self._due() - self._alarm.now(), self._ring)

    def _ring(self) -> None:
        self._timer = None
        if self._due() > self._alarm.now():
            self._set_timer()
        else:
            self._runtime.infra.work(self.send_if_any())

    async def send_if_any(self) -> None:
        if self._is_sending or not self._has_any:
            return
        first_news = self._first_news
        self._first_news = None
        self._has_any = False
        self._is_sending = True
        await self._runtime.driver.committed()
        has_arrived = await self._succeeds(self._send())
        self._is_sending = False
        now = self._alarm.now()
        if has_arrived:
            self._sent_at = now
            self._not_before = now + _BETWEEN_MESSAGES
        else:
            self._has_any = True
            self._first_news = first_news or now
            self._not_before = now + min(_FIRST_RETRY << min(self._failures - 1, 10), _LAST_RETRY)
        self._set_timer()

    async def _send(self) -> None:
        backend = self._backend
        last, unsent = await backend.read(incidents.unsent, self.bit)
        if not unsent:
            return
        specs = {name: entry.dag.spec for name, entry in self._runtime.catalog.entries.items()}
        troubles = await backend.read(
            troubles_of, _without_relapses(unsent), specs, backend.settings.base_url
        )
        more = f" (and {len(troubles) - 1:,} more)" if len(troubles) > 1 else ""
        await self.deliver(storable(f"Tideloop: {troubles[0].headline}{more}"), troubles)
        await backend.write(writes.MarkIncidentsSent(self.bit, last))
        self._remember(unsent)

    def _remember(self, sent: list[Incident]) -> None:
        """Note what people now know. After a recovery the same failure is news again, and the other way round."""
        now = self._alarm.now()
        opposites = RECOVERIES | {trouble: recovery for recovery, trouble in RECOVERIES.items()}
        for incident in sent:
            if incident.kind in opposites:
                self._told.pop((opposites[incident.kind], incident.subject), None)
            self._told.setdefault((incident.kind, incident.subject), {})[incident.likeness] = now
        for key, causes in self._told.items():
            self._told[key] = {cause: at for cause, at in causes.items() if now - at < _REMINDER}

    def _text(self, troubles: list[Trouble]) -> str:
        parts = ["\n".join([each.headline, *each.lines()]) for each in troubles[:_MOST_TROUBLES]]
        if len(troubles) > _MOST_TROUBLES:
            report = f"{self._backend.settings.base_url.rstrip('/')}/report"
            parts.append(f"The report has {len(troubles) - _MOST_TROUBLES:,} more: {report}")
        return storable("\n\n".join(parts))


def _without_relapses(found: list[Incident]) -> list[Incident]:
    """Leave out each recovery that a later failure has undone."""
    last = {(each.kind, each.subject): index for index, each in enumerate(found)}
    return [
        each
        for index, each in enumerate(found)
        if each.kind not in RECOVERIES or last.get((RECOVERIES[each.kind], each.subject), -1) < index
    ]


class WebHook(Channel):
    setting = "alert_url"
    bit = 1

    async def deliver(self, title: str, troubles: list[Trouble]) -> None:
        body = {
            # Slack reads <, > and & as markup, in which an error's text could call everyone in the channel.
            "text": escape(self._text(troubles), quote=False),
            "title": title,
            "troubles": msgspec.to_builtins(troubles[:_MOST_TROUBLES]),
        }
        await self._runtime.infra.threads.run(_request, "POST", self._backend.settings.alert_url, body)


class Email(Channel):
    setting = "alert_email"
    bit = 2

    async def deliver(self, title: str, troubles: list[Trouble]) -> None:
        html = f"<pre>{escape(self._text(troubles))}</pre>"

        def send() -> None:
            from ..execution.mail.messages import send_email  # It imports smtplib and ssl.

            send_email(self._backend.settings.alert_email, title, html)

        await self._runtime.loader.call(send)


def channels_of(backend: Backend) -> list[Channel]:
    return [kind(backend) for kind in (WebHook, Email) if getattr(backend.settings, kind.setting)]


class Heartbeat(_Address):
    """Asks an address once a minute, each time after a commit, so that its silence shows any kind of stop."""

    setting = "heartbeat_url"

    def beat(self) -> None:
        self._alarm.after(0, self._start)

    def _start(self) -> None:
        if self._runtime.driver.core.starting:
            self._runtime.infra.work(self._ping())

    async def _ping(self) -> None:
        await self._backend.write(writes.SaveMeta("heartbeat", str(self._backend.clock.wall())))
        url = self._backend.settings.heartbeat_url
        await self._succeeds(self._runtime.infra.threads.run(_request, "GET", url, None))
        self._alarm.after(_BETWEEN_BEATS, self._start)


def _request(method: str, url: str, body: Any) -> None:
    """Make a request. Its errors name the host alone, since the rest of a hook's address is its secret."""
    import requests

    host = urlsplit(url).hostname
    try:
        # After a redirect a POST would be repeated as a GET, without the message.
        reply = requests.request(
            method, url, json=body, timeout=_TIMEOUT, allow_redirects=body is None, stream=True
        )
    except requests.RequestException as error:
        raise AirflowException(f"{host} cannot be reached ({type(error).__name__}).") from None
    reply.close()
    if reply.status_code >= 300:
        raise AirflowException(f"{host} answered {reply.status_code} {reply.reason}.")
