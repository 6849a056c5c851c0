"""A short way for a signalled sensor whose attempt would only return the payload.

It succeeds in the commit that stores its signal, so the next task starts one commit sooner.
Its row, its XCom and its events are as the attempt would have left them.
"""

from typing import Any

from msgspec.structs import replace

from ..core.state import TaskInstance
from ..model import values
from ..model.errors import XComError
from ..model.records import RETURN_KEY, Ending, Outcome
from ..model.states import Executor, TaskState
from ..model.values import TAG_TEXT
from .runtime import Runtime


def succeed_at_once(runtime: Runtime, task: TaskInstance, payload: str) -> None:
    """End a sensor that a signal has just put in the queue, unless it needs its attempt."""
    driver = runtime.driver
    # To read a tagged value may run the user's code.
    if TAG_TEXT in payload or not (_would_resume_now(runtime, task) and _only_returns_signal(runtime, task)):
        return
    value: Any = values.decode(payload)
    try:
        text = values.encode(value, driver.settings.max_xcom_bytes)
    except XComError:  # Its sender has a higher limit.
        return
    driver.core.tasks.slots.remove(task)
    driver.events.ran_at_once.publish((task, replace(task.row, state=TaskState.RUNNING)))
    length = len(value) if value.__class__ in (list, dict) else None
    if value is not None:
        driver.xcoms.put(task.row, {RETURN_KEY: text})
    driver.core.tasks.attempt_ended(task, None, Outcome(Ending.SUCCESS, length=length), driver.clock.wall())


def _would_resume_now(runtime: Runtime, task: TaskInstance) -> bool:
    """Whether its limits have room for it, and its start would record neither a new engine nor a new version."""
    core = runtime.driver.core
    row = task.row
    if task.ticket is None or row.state is not TaskState.SCHEDULED or row.deferral is None:
        return False
    slots = core.tasks.slots
    return (
        core.starting
        and slots.running < slots.parallelism
        and all(limit.pace is None and limit.has_room_for(amount) for limit, amount in task.ticket.needs)
        and row.leader == core.tasks.leader
        and row.version == task.run.graph.version == task.run.row.version
    )


def _only_returns_signal(runtime: Runtime, task: TaskInstance) -> bool:
    """Only a DAG object can be asked, since a file may load differently for the attempt."""
    entry = runtime.catalog.entries[task.run.row.dag_id]
    dag = entry.older.get(task.run.graph.spec.version, entry).given
    if dag is None or task.node is None or task.node.spec.executor is not Executor.LOOP:
        return False
    return (
        dag.tl_dialect.airflow is None
        and dag.tl_policies is None
        and not (runtime.driver.settings.airflow.xcom_backend or task.node.spec.links)
        and dag.task_dict[task.row.task_id].tl_only_returns_signal()
    )
