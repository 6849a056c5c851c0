"""The cluster policies that see each attempt: the mutation hook, and the context's variables."""

from typing import Any

from ..authoring.host import Host
from ..authoring.policies import Policies
from ..model.errors import AirflowFailException
from .context import TaskContext
from .instances import TaskInstance

_ADVICE = "Make it the same for every run and try, or set it in task_policy."


def apply_to_attempt(rules: Policies, context: TaskContext, host: Host) -> None:
    if rules.has("task_instance_mutation_hook"):
        _mutate(rules, context.ti, host)
    if rules.has("get_airflow_context_vars"):
        context.ti.policy_variables = _variables(rules.call("get_airflow_context_vars", context) or {})


def _mutate(rules: Policies, ti: TaskInstance, host: Host) -> None:
    """Call the hook, and refuse what it asks of scheduling, which is over by now."""
    scheduled = {name: getattr(ti, name) for name in ("pool", "pool_slots", "executor", "max_tries")}
    before = ti.dag_run.dag.tl_before_mutation.get(ti.task_id, {})
    vars(ti).update(before)
    rules.call("task_instance_mutation_hook", ti, ti.dag_run)
    for name, value in scheduled.items():
        if getattr(ti, name) != value:
            raise AirflowFailException(
                f"Tideloop does not support a task_instance_mutation_hook that sets {name} for one attempt: "
                f"it gave {getattr(ti, name)!r}, and the task was scheduled with {value!r}. {_ADVICE}"
            )
    if before and ti.priority_weight not in (before["priority_weight"], ti.task.priority_weight):
        host.write(
            "Tideloop does not support a task_instance_mutation_hook that sets priority_weight for one attempt. "
            f"The task was scheduled with its usual priority. {_ADVICE}\n"
        )


def _variables(given: dict[Any, Any]) -> dict[str, str]:
    """Name the policy's variables as they are in the environment."""
    found: dict[str, str] = {}
    for key, value in given.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"get_airflow_context_vars must give strings, not {key!r}: {value!r}.")
        name = key if key.startswith("AIRFLOW_CTX_") else f"AIRFLOW_CTX_{key.upper()}"
        found[name] = value
    return found
