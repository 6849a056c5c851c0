"""What lies beside the runs in Airflow's database: notes, asset events, users, and the names of the logs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import sqlalchemy as sa

from ...model.assets import EventRow, Update
from ...model.errors import storable
from ...model.imported_history import AssetQueue, Note
from .tables import AirflowTables, Page
from .values import instant

_EVENTS_PER_PAGE = 1000


class Annexes:
    """Airflow has added these tables one by one. One that its release lacks reads as empty."""

    def __init__(self, source: AirflowTables) -> None:
        self._source = source
        self._asset = "asset" if source.major == 3 else "dataset"

    @cached_property
    def notes(self) -> dict[tuple[str, str], list[Note]]:
        """By DAG and run. They are read at once, since Airflow 2 has no index that finds those of one run."""
        source = self._source
        run = source.table("dag_run").c
        task = source.table("task_instance").c
        queries: list[Any] = []
        if source.has_table("dag_run_note"):
            note = source.table("dag_run_note").c
            columns = (run.dag_id, run.run_id, sa.literal(""), sa.literal(-1), note.content)
            queries.append(sa.select(*columns).where(note.dag_run_id == run.id))
        if source.has_table("task_instance_note"):
            note = source.table("task_instance_note").c
            names = ("dag_id", "run_id", "task_id", "map_index")
            is_its = (
                [note.ti_id == task.id] if "ti_id" in note else [note[each] == task[each] for each in names]
            )
            queries.append(sa.select(*(task[each] for each in names), note.content).where(*is_its))
        notes: dict[tuple[str, str], list[Note]] = {}
        for dag_id, run_id, task_id, index, text in chain.from_iterable(map(source.all, queries)):
            if text:
                notes.setdefault((dag_id, run_id), []).append(
                    Note(dag_id, run_id, task_id, index, storable(text))
                )
        return notes

    def log_templates(self, page: Page) -> dict[int, str]:
        """Return the template that names the logs of each run, by Airflow's id for the run."""
        source = self._source
        if not source.has_table("log_template"):
            return {}
        run = source.table("dag_run").c
        template = source.table("log_template").c
        query = sa.select(run.id, template.filename).where(
            run.log_template_id == template.id, run.id.between(*page)
        )
        return dict(source.all(query))

    def asset_events(self) -> Iterator[list[EventRow]]:
        """Yield the events a page at a time, oldest first. Their keys are still Airflow's."""
        source = self._source
        if not source.has_table(f"{self._asset}_event"):
            return
        assets = self._assets()
        events = source.table(f"{self._asset}_event")
        event = events.c
        run = source.table("dag_run")
        query = sa.select(
            *(event.id, event.timestamp, event[f"{self._asset}_id"], sa.cast(event.extra, sa.Text)),
            *(event.source_dag_id, event.source_run_id, event.source_task_id, event.source_map_index),
            *(run.c.data_interval_start, run.c.data_interval_end),
        ).outerjoin_from(
            events, run, (run.c.dag_id == event.source_dag_id) & (run.c.run_id == event.source_run_id)
        )
        after = 0
        while rows := source.all(query.where(event.id > after).order_by(event.id).limit(_EVENTS_PER_PAGE)):
            aliases = self._aliases(after, rows[-1][0])
            after = rows[-1][0]
            source.release()
            yield [_event(assets[row[2]], aliases[row[0]], *row) for row in rows if row[2] in assets]

    def asset_queues(self) -> list[AssetQueue]:
        """Return, for each DAG that is scheduled on assets, what it has heard and not yet run for."""
        source = self._source
        if not source.has_table(f"{self._asset}_dag_run_queue"):
            return []
        assets = self._assets()
        queued = source.table(f"{self._asset}_dag_run_queue").c
        run = source.table("dag_run").c
        last_runs = sa.select(run.dag_id, sa.func.max(run.queued_at)).where(
            run.run_type == f"{self._asset}_triggered"
        )
        queues = {
            dag_id: AssetQueue(dag_id, [], instant(at) or 0)
            for dag_id, at in source.all(last_runs.group_by(run.dag_id))
        }
        for dag_id, asset in sorted(source.all(sa.select(queued.target_dag_id, queued[f"{self._asset}_id"]))):
            queues.setdefault(dag_id, AssetQueue(dag_id, [], 0)).terms += Update(*assets[asset]).terms()
        return list(queues.values())

    def users(self) -> dict[str, list[str]]:
        """Return the roles of each active user."""
        source = self._source
        if not source.has_table("ab_user_role"):
            return {}
        user, link, role = (source.table(name).c for name in ("ab_user", "ab_user_role", "ab_role"))
        query = sa.select(user.username, role.name, user.active).where(
            link.user_id == user.id, link.role_id == role.id
        )
        roles: defaultdict[str, list[str]] = defaultdict(list)
        for name, role_name, is_active in sorted(source.all(query)):
            if is_active:
                roles[name].append(role_name)
        return roles

    def _assets(self) -> dict[int, tuple[str, str]]:
        """Return each asset's URI and name. In Airflow 2 the URI is the name too."""
        asset = self._source.table(self._asset).c
        rows = self._source.all(sa.select(asset.id, asset.uri, asset.get("name", asset.uri)))
        return {key: (uri, name or uri) for key, uri, name in rows}

    def _aliases(self, after: int, last: int) -> defaultdict[int, list[str]]:
        source = self._source
        found: defaultdict[int, list[str]] = defaultdict(list)
        links = f"{self._asset}_alias_{self._asset}_event"
        if source.has_table(links):
            link = source.table(links).c
            alias = source.table(f"{self._asset}_alias").c
            query = sa.select(link.event_id, alias.name).where(link.alias_id == alias.id)
            for event, name in source.all(query.where(link.event_id > after, link.event_id <= last)):
                found[event].append(name)
        return found


def _event(
    asset: tuple[str, str], aliases: list[str], key: int, at: Any, _: int, extra: str | None, *source: Any
) -> EventRow:
    dag_id, run_id, task_id, map_index, start, end = source
    update = Update(*asset, json.dumps(json.loads(extra or "{}") or {}), tuple(aliases))
    return EventRow(
        key=key,
        at=instant(at) or 0,
        uri=update.uri,
        name=update.name,
        extra=update.extra,
        terms=update.terms(),
        dag_id=dag_id,
        run_id=run_id,
        task_id=task_id,
        map_index=-1 if map_index is None else map_index,
        interval_start=instant(start),
        interval_end=instant(end),
    )
