"""Commands that store, list and delete schedules."""

from datetime import tzinfo
from uuid import UUID

from ..model.conf import Conf
from ..model.errors import AirflowBadRequest, DefinitionError
from ..model.instants import named_zone, zone_of
from ..model.schedules import ScheduleInfo, ScheduleRow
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
        timezone: str | tzinfo | None = None,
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
            zone = named_zone(zone_of(timezone or self._backend.settings.default_timezone))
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


def _text_of(key: object) -> str:
    text = str(key)
    if not (isinstance(key, Key) and 0 < len(text) <= LONGEST_KEY and text.isprintable()):
        raise AirflowBadRequest(
            f"A schedule's key is a number, a UUID or 1 to {LONGEST_KEY} printable characters, not {key!r:.80}."
        )
    return text
