"""Commands that store, list and delete schedules."""

import json
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any
from uuid import UUID

from ..model.conf import Conf
from ..model.errors import AirflowBadRequest, AirflowNotFoundException, DefinitionError, StrayMask
from ..model.instants import Zone, named_zone, zone_of
from ..model.masking import MASK, Masker
from ..model.results import Page
from ..model.schedules import ScheduleInfo, ScheduleQuery, ScheduleRow
from ..runtime.manual_runs import encode_conf
from ..runtime.schedules import next_tick
from ..store import writes
from ..timetables.cron import PRESETS
from .commands import Service, command

Key = str | int | UUID
LONGEST_KEY = 190
"""With its tick and a digest, a key still fits in a run id."""


class ScheduleService(Service):
    @command
    async def set_schedule(
        self,
        dag_id: str,
        key: Key,
        cron: str,
        *,
        timezone: Zone | tzinfo | None = None,
        conf: Conf | None = None,
    ) -> None:
        """Store a schedule of a DAG, in place of any with that key. It first fires at its next matching time.

        Without a `timezone`, it takes the setting `default_timezone`.
        """
        name = _text_of(key)
        entry = await self._find.dag(dag_id)
        if entry.dag.spec.dialect.airflow == 2:
            raise AirflowBadRequest(
                f"The DAG {dag_id!r} is one of Airflow 2, where no two runs can share a time, so it cannot "
                "have stored schedules. Import its DAG class from tideloop.engine or airflow.sdk."
            )
        if not isinstance(cron, str) or (cron.startswith("@") and cron.strip().lower() not in PRESETS):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise AirflowBadRequest(
                f"A stored schedule takes a cron expression or one of {', '.join(PRESETS)}, not {cron!r:.80}."
            )
        cron = " ".join(cron.split())
        now = self._backend.clock.wall()
        try:
            zone = named_zone(
                zone_of(self._backend.settings.default_timezone if timezone in (None, "") else timezone)
            )
            due_at = next_tick(cron, zone, now)
        except DefinitionError as error:
            raise AirflowBadRequest(str(error)) from None
        row = ScheduleRow(dag_id, name, cron, zone, encode_conf(entry, conf), due_at, now)
        self._runtime.schedules.save(row)
        await self._backend.commit()

    @command
    async def delete_schedule(self, dag_id: str, key: Key) -> None:
        """Delete a schedule, if there is one. The runs that it has made go on."""
        await self._find.dag(dag_id, current=False)
        await self._backend.write(writes.DeleteSchedule(dag_id, _text_of(key)))

    @command
    async def schedule(self, dag_id: str, key: Key) -> ScheduleInfo | None:
        """Return a DAG's stored schedule with this key, if it has one."""
        await self._find.dag(dag_id, current=False)
        row = self._runtime.schedules.stored.find(dag_id, _text_of(key))
        return row and ScheduleInfo.of(row)

    @command
    async def schedules(
        self, dag_id: str, *, after: Key | None = None, limit: int | None = None
    ) -> list[ScheduleInfo]:
        """List a DAG's stored schedules by key. For the next page, pass the last key as `after`."""
        if limit is not None and limit < 0:
            raise AirflowBadRequest(f"The limit cannot be {limit}. Leave it out to list all schedules.")
        await self._find.dag(dag_id, current=False)
        stored = self._runtime.schedules.stored
        start = "" if after is None else _text_of(after)

        def read() -> list[ScheduleInfo]:
            return [
                ScheduleInfo.of(row) for row in stored.page(dag_id, start, -1 if limit is None else limit)
            ]

        return await self._runtime.infra.threads.run(read)

    # For people, who see a conf with its secrets masked

    @command
    async def search_schedules(self, dag_id: str, query: ScheduleQuery) -> Page[ScheduleInfo]:
        await self._find.dag(dag_id, current=False)
        runtime = self._runtime

        def read() -> Page[ScheduleInfo]:
            page = runtime.schedules.stored.search(query.having({"dag_id": dag_id}))
            return Page([_shown(row, runtime.driver.masker) for row in page.items], page.total)

        return await runtime.infra.threads.run(read)

    @command
    async def shown_schedule(self, dag_id: str, key: str) -> ScheduleInfo:
        page = await self.search_schedules(dag_id, ScheduleQuery().having({"key": _text_of(key)}))
        if not page.items:
            raise AirflowNotFoundException(
                f"The DAG {dag_id!r} has no stored schedule {key!r}. "
                f"`tideloop schedules list {dag_id}` shows those that it has."
            )
        return page.items[0]

    @command
    async def edit_schedule(
        self, dag_id: str, key: str, cron: str, *, timezone: Zone | None, conf: Mapping[str, Any] | None
    ) -> ScheduleInfo:
        """Do as `set_schedule`, but keep what is left out, and each value that is given as it was shown."""
        await self._find.dag(dag_id)
        old = self._runtime.schedules.stored.find(dag_id, _text_of(key))
        stored: dict[str, Any] = {} if old is None else json.loads(old.conf)
        shown = {} if old is None else _shown(old, self._runtime.driver.masker).conf
        if timezone is None and old is not None:
            timezone = old.timezone
        conf = stored if conf is None else _unmasked(conf, shown, stored)
        await self.set_schedule(dag_id, key, cron, timezone=timezone, conf=conf)
        return await self.shown_schedule(dag_id, key)


def _shown(row: ScheduleRow, masker: Masker) -> ScheduleInfo:
    return ScheduleInfo.of(row._replace(conf=masker.redact_json(row.conf)))


def _unmasked(conf: Mapping[str, Any], shown: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Put the stored value in place of each one that has come back masked."""
    restored = dict(conf)
    for name, value in conf.items():
        if MASK not in repr(value):
            continue
        if name not in stored or value != shown.get(name):
            raise StrayMask(
                f"The value of {name!r:.80} has a {MASK} and is not as it was shown, so nothing was saved. "
                "Write the secret itself in its place."
            )
        restored[name] = stored[name]
    return restored


def _text_of(key: object) -> str:
    text = str(key)
    if not (isinstance(key, Key) and 0 < len(text) <= LONGEST_KEY and text.isprintable()):
        raise AirflowBadRequest(
            f"A schedule's key is a number, a UUID or 1 to {LONGEST_KEY} printable characters, not {key!r:.80}."
        )
    return text
