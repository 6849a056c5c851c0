"""How far a recursive clear reaches into other DAGs."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime
from typing import Any

from ..authoring import jinja
from ..authoring.jinja import DATE_FORMATS
from ..model.errors import AirflowBadRequest, describe
from ..model.instants import Micros, maybe_pendulum, to_datetime, to_micros
from ..model.records import RunRow, TaskKey
from ..model.specs import Marker
from ..runtime.catalog import Entry
from ..runtime.runtime import Runtime
from .selection import select_tasks

Work = dict[tuple[str, int], Collection[TaskKey] | None]
"""By DAG id and run key: the tasks to clear, or None for all."""
Find = Callable[[str], Awaitable[Entry]]
_RUNS_PER_TURN = 100


async def follow_markers(runtime: Runtime, find: Find, work: Work) -> None:
    """Add the tasks that the markers among these point to, and all that follows those."""
    todo: list[tuple[str, int, Collection[TaskKey] | None, int | None]] = [
        (*key, names, None) for key, names in work.items()
    ]
    for count, (dag_id, key, names, depth) in enumerate(todo, 1):
        markers = runtime.catalog.entries[dag_id].dag.spec.markers
        for task_id, marker in markers.items():
            if (names is not None and task_id not in names) or not (
                row := runtime.driver.history.run_by_key(key)
            ):
                continue
            if (left := marker.depth if depth is None else depth) == 0:
                raise AirflowBadRequest(
                    f"The markers go deeper than their recursion_depth, at {dag_id}.{task_id}. Raise it."
                )
            other_id, other_task, date = _marked_task(marker, row)
            other = (await find(other_id)).dag
            reached = select_tasks(other, [other_task], None, upstream=False, downstream=True) or set()
            if (run := runtime.driver.history.run_at(other_id, date)) is None:
                continue
            known = work.get((other_id, run.key), ())
            if known is not None and not reached <= set(known):
                work[other_id, run.key] = {*reached, *known}
                todo.append((other_id, run.key, reached, left - 1))
        if count % _RUNS_PER_TURN == 0:
            await asyncio.sleep(0)


async def follow_subdags(runtime: Runtime, find: Find, work: Work) -> None:
    """Add the SubDAGs of these tasks; and for a SubDAG's tasks, its operator and all that follows that."""
    history, entries = runtime.driver.history, runtime.catalog.entries
    todo = [(*key, names) for key, names in work.items()]
    for dag_id, key, names in todo:
        spec = entries[dag_id].dag.spec
        if not (spec.subdags or spec.parent) or (row := history.run_by_key(key)) is None:
            continue
        for task_id, child in spec.subdags.items():
            run = history.run_at(child, row.logical_date) if names is None or task_id in names else None
            if run is not None and work.get((child, run.key), ()) is not None:
                await find(child)
                work[child, run.key] = None
                todo.append((child, run.key, None))
        if spec.parent is not None and (run := history.run_at(spec.parent, row.logical_date)):
            parent = (await find(spec.parent)).dag
            own = [task_id for task_id, child in parent.spec.subdags.items() if child == dag_id]
            reached = select_tasks(parent, own, None, upstream=False, downstream=True) or set()
            if own and (known := work.get((spec.parent, run.key), ())) is not None and own[0] not in known:
                work[spec.parent, run.key] = {*reached, *known}
                todo.append((spec.parent, run.key, reached - {*own}))


def _marked_task(marker: Marker, run: RunRow) -> tuple[str, str, Micros]:
    """The DAG, task and date that a marker points to. Its templates see the run's dates, and `macros`."""
    from ..execution import macros  # It is slow to import, and few DAGs have markers.

    date = run.date
    moments = {
        "logical_date": date,
        "execution_date": date,
        "data_interval_start": run.interval_start,
        "data_interval_end": run.interval_end,
    }
    names: dict[str, Any] = {name: maybe_pendulum(at) for name, at in moments.items()}
    names |= {name: form(to_datetime(date)) for name, form in DATE_FORMATS.items()}
    names["macros"] = macros
    try:
        dag_id, task_id, text = (
            jinja.compile_text(jinja.environment(None), part).render(names)
            for part in (marker.dag_id, marker.task_id, marker.date)
        )
        return dag_id, task_id, to_micros(datetime.fromisoformat(text))
    except Exception as error:
        raise AirflowBadRequest(
            f"A marker of the DAG {run.dag_id!r} cannot be followed. {describe(error)}"
        ) from None
