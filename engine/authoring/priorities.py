"""The priority of each task, from its `priority_weight` and its `weight_rule`."""

from ..model.states import WeightRule
from .operator import BaseOperator


def total_weights(ordered: list[BaseOperator]) -> dict[str, int]:
    """Each task's weight plus those of all its descendants, or ancestors, as its `weight_rule` says."""
    totals = {task.task_id: task.priority_weight for task in ordered}
    for rule in (WeightRule.DOWNSTREAM, WeightRule.UPSTREAM):
        if all(task.weight_rule != rule for task in ordered):
            continue
        upward = rule == WeightRule.UPSTREAM
        sums = _family_weights(ordered if upward else ordered[::-1], upward)
        totals |= {task.task_id: sums[task.task_id] for task in ordered if task.weight_rule == rule}
    return totals


def _family_weights(order: list[BaseOperator], upward: bool) -> dict[str, int]:
    """Add up the weights of each task's relatives.

    Where paths fork, the relatives are kept as the bits of an integer, so that a task which is reached by two
    paths counts once.
    """
    position = {task.task_id: index for index, task in enumerate(order)}
    masks: dict[int, bytearray] = {}
    for index, task in enumerate(order):
        if task.priority_weight not in masks:
            masks[task.priority_weight] = bytearray(len(order) // 8 + 1)
        masks[task.priority_weight][index // 8] |= 1 << index % 8
    weighted = [(weight, int.from_bytes(mask, "little")) for weight, mask in masks.items()]
    sums: dict[str, int] = {}
    families: dict[str, list[int]] = {}  # the bits, and how many tasks have yet to use them
    for task in order:
        relatives = task.get_direct_relative_ids(upward)
        users = len(task.get_direct_relative_ids(not upward))
        family = 0
        for relative in relatives:
            kept = families[relative]
            if users or len(relatives) > 1:
                family |= kept[0] | 1 << position[relative]
            kept[1] -= 1
            if not kept[1]:
                del families[relative]
        if users:
            families[task.task_id] = [family, users]
        if len(relatives) > 1:
            others = sum(weight * (family & mask).bit_count() for weight, mask in weighted)
        else:
            others = sum(map(sums.__getitem__, relatives))
        sums[task.task_id] = task.priority_weight + others
    return sums
