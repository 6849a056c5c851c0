"""How long a failed task waits before its next try."""

import hashlib
import math

from ..model.instants import SECOND, Micros, to_datetime
from ..model.records import RunRow
from ..model.specs import TaskSpec


def retry_delay(task: TaskSpec, run: RunRow, try_number: int) -> Micros:
    if not task.backoff:
        return task.retry_delay
    # Airflow's jitter: between one and two times the grown delay, and the same whenever it is asked.
    try:
        least = max(1, math.ceil(task.retry_delay / SECOND * task.backoff ** (try_number - 1)))
    except OverflowError:
        least = max(1, task.longest_backoff // SECOND)
    date = None if run.logical_date is None else to_datetime(run.logical_date)
    digest = hashlib.sha1(f"{run.dag_id}#{task.task_id}#{date}#{try_number}".encode(), usedforsecurity=False)
    delay = min((least + int(digest.hexdigest(), 16) % least) * SECOND, task.longest_backoff)
    return min(delay, task.max_retry_delay or delay)
