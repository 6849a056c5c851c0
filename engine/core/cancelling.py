"""Cancelling a run: which of its tasks fail at once, and which are left to tidy up."""

from ..model.states import FINISHED, TriggerRule
from . import mapping
from .rules import RUN
from .state import Node, Run, TaskInstance

_AFTER_FAILURE = (TriggerRule.ONE_FAILED, TriggerRule.ALL_FAILED)


def tasks_to_fail(run: Run) -> list[TaskInstance]:
    """Pick the tasks that have begun or may begin, except those that are tidying up already.

    A refund that is cut off halfway would leave more to repair than the run that it undoes.
    """
    return [
        task
        for task in run.tasks.values()
        if task.row.state not in FINISHED and _is_under_way(task) and not _tidies_up(task.node)
    ]


def _is_under_way(task: TaskInstance) -> bool:
    node = task.node
    if task.row.state is not None or node is None:
        return True
    # While its DAG is paused, a task that is ready has not been made active.
    mapped = task.run.mapped.get(task.row.task_id)
    if mapped is None:
        return node.decide(task.tally) is RUN
    if mapped.is_expanded:
        return mapping.decide(mapped, task) is RUN
    return mapping.decide_whole(task.run, mapped, task) is RUN


def _tidies_up(node: Node | None) -> bool:
    return node is not None and (node.spec.is_teardown or node.spec.trigger_rule in _AFTER_FAILURE)
