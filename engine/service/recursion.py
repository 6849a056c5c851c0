"""How far a recursive clear reaches into other DAGs."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime
from typing import Any, NamedTuple

from ..authoring import jinja
from ..authoring.jinja import DATE_FORMATS
from ..model.errors import AirflowBadRequest, describe
from ..model.instants import Micros, maybe_pendulum, to_datetime, to_micros
from ..model.records import RunRow, TaskKey
from ..model.specs import Marker
from ..runtime.catalog import Entry
from ..runtime.runtime import Runtime
from .selection import Reach, select_tasks

Work = dict[tuple[str, int], Collection[TaskKey] | None]
"""By DAG id and run key: the tasks to clear, or None for all."""
Find = Callable[[str], Awaitable[Entry]]
_RUNS_PER_TURN = 100


class _Step(NamedTuple):
    """Tasks of one run that a clear has reached, and has yet to look beyond."""

    dag_id: str
    run: int
    tasks: Collection[TaskKey] | None
    depth: int | None = None
    """How many more markers may be followed. None until the first marker has set it."""

    def includes(self, task_id: str) -> bool:
        return self.tasks is None or task_id in self.tasks


async def follow_markers(runtime: Runtime, find: Find, work: Work) -> None:
    """Add to the work the tasks that its markers point to, and all that follows those."""
    history = runtime.driver.history
    todo = [_Step(dag_id, run, tasks) for (dag_id, run), tasks in work.items()]
    for count, step in enumerate(todo, 1):
        for task_id, marker in runtime.catalog.entries[step.dag_id].dag.spec.markers.items():
            row = history.run_by_key(step.run) if step.includes(task_id) else None
            if row is None:
                continue
            depth = marker.depth if step.depth is None else step.depth
            if depth == 0:
                raise AirflowBadRequest(
                    f"The markers go deeper than their recursion_depth, at {step.dag_id}.{task_id}. Raise it."
                )
            other_id, other_task, date = _marked_task(marker, row)
            reached = _with_descendants(await find(other_id), [other_task])
            run = history.run_at(other_id, date)
            if run is None:
                continue
            known = work.get((other_id, run.key), ())
            if known is not None and not reached <= set(known):
                work[other_id, run.key] = {*reached, *known}
                todo.append(_Step(other_id, run.key, reached, depth - 1))
        if count % _RUNS_PER_TURN == 0:
            await asyncio.sleep(0)


async def follow_subdags(runtime: Runtime, find: Find, work: Work) -> None:
    """Add to the work the SubDAGs of its tasks; and for a SubDAG's tasks, its operator and all that follows that."""
    history = runtime.driver.history
    todo = [_Step(dag_id, run, tasks) for (dag_id, run), tasks in work.items()]
    for step in todo:
        spec = runtime.catalog.entries[step.dag_id].dag.spec
        row = history.run_by_key(step.run) if spec.subdags or spec.parent else None
        if row is None:
            continue
        for task_id, child in spec.subdags.items():
            run = history.run_at(child, row.logical_date) if step.includes(task_id) else None
            if run is not None and work.get((child, run.key), ()) is not None:
                await find(child)
                work[child, run.key] = None
                todo.append(_Step(child, run.key, None))
        if spec.parent is None:
            continue
        run = history.run_at(spec.parent, row.logical_date)
        if run is None:
            continue
        parent = await find(spec.parent)
        operators = [task_id for task_id, child in parent.dag.spec.subdags.items() if child == step.dag_id]
        known = work.get((spec.parent, run.key), ())
        if operators and known is not None and operators[0] not in known:
            reached = _with_descendants(parent, operators)
            work[spec.parent, run.key] = {*reached, *known}
            todo.append(_Step(spec.parent, run.key, reached - set(operators)))


def _with_descendants(entry: Entry, task_ids: list[str]) -> set[str]:
    return select_tasks(entry.dag, task_ids, None, Reach(downstream=True, setups=True)) or set()


def _marked_task(marker: Marker, run: RunRow) -> tuple[str, str, Micros]:
    """Find the DAG, task and date that a marker points to. Its templates see the run's dates, and `macros`."""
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
