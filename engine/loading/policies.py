"""Finding the cluster policies, and applying them to the DAGs of a file that has just run."""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType, SimpleNamespace

from ..authoring import policies
from ..authoring.dag import DAG
from ..authoring.policies import Policies
from ..authoring.priorities import total_weights
from ..imports.entry_points import POLICIES, entry_points, installed_local_settings
from ..model.errors import (
    AirflowClusterPolicyError,
    AirflowClusterPolicySkipDag,
    AirflowClusterPolicyViolation,
    describe,
)
from ..model.layout import LOCAL_SETTINGS, policies_file
from ..model.states import WeightRule

_MODULE = LOCAL_SETTINGS.removesuffix(".py")
_MUTATION = "task_instance_mutation_hook"
_NONE = Policies()

NewLoader = Callable[[str, str], SourceFileLoader]


def load_policies(folders: list[str], new_loader: NewLoader) -> Policies:
    """Import the policies for the files of these folders, and put them in force.

    If they do not import, no DAG loads: none may run without its team's rules.
    """
    path = policies_file(folders) or installed_local_settings(folders)
    names = entry_points(POLICIES, folders)
    policies.in_force = _NONE
    if path is None and not names:
        return _NONE
    try:
        # Unlike `import_module`, this call is followed, so that a parent can make the import ahead.
        for name in names:
            __import__(name.partition(":")[0])
        packages = [pkgutil.resolve_name(name) for name in names]
        local = None if path is None else _import_local(path, new_loader)
    except Exception as error:
        place = " or ".join(filter(None, [path, *names]))
        raise AirflowClusterPolicyError(
            f"The cluster policies in {place} do not load, and so no DAG does. {describe(error)}"
        ) from error
    policies.in_force = Policies(packages, local)
    return policies.in_force


def _import_local(path: str, new_loader: NewLoader) -> ModuleType:
    if getattr(sys.modules.get(_MODULE), "__file__", None) == path:
        return sys.modules[_MODULE]
    loader = new_loader(_MODULE, path)
    spec = spec_from_file_location(_MODULE, path, loader=loader)
    assert spec is not None
    module = sys.modules[_MODULE] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[_MODULE]
        raise
    return module


def apply_policies(rules: Policies, dag: DAG) -> bool:
    """Let the policies change a DAG. Return False if they leave it out, and raise if they reject it."""
    if rules is _NONE:
        return True
    try:
        rules.call("dag_policy", dag)
        for task in dag.tasks:
            rules.call("task_policy", task)
    except AirflowClusterPolicySkipDag:
        return False
    except AirflowClusterPolicyViolation:
        raise
    except Exception as error:
        raise AirflowClusterPolicyError(
            f"A cluster policy failed on the DAG {dag.dag_id!r}. {describe(error)}"
        ) from error
    if rules.has(_MUTATION):
        _schedule_as_mutated(rules, dag)
    if rules.has(_MUTATION) or rules.has("get_airflow_context_vars"):
        dag.tl_policies = rules
    return True


def _schedule_as_mutated(rules: Policies, dag: DAG) -> None:
    """Give each task the pool and priority that the mutation hook gives a new instance of it.

    The scheduler runs none of the user's code, so it can only go by what holds for every run.
    """
    weights = total_weights(dag.topological_sort())
    wanted: dict[str, int] = {}
    dag.tl_before_mutation = {}
    for task in dag.tasks:
        before = {"pool": task.pool, "pool_slots": task.pool_slots, "priority_weight": weights[task.task_id]}
        instance = SimpleNamespace(
            dag_id=dag.dag_id,
            task_id=task.task_id,
            task=task,
            operator=task.task_type,
            queue=task.queue,
            executor=task.executor,
            executor_config=dict(task.executor_config or {}),
            max_tries=task.retries,
            try_number=0,
            map_index=-1,
            state=None,
            run_id=None,
            dag_run=None,
            **before,
        )
        with suppress(Exception):  # It may need a run. The attempt calls it again, and shows any error.
            rules.call(_MUTATION, instance, None)
        dag.tl_before_mutation[task.task_id] = before
        task.pool = instance.pool
        task.pool_slots = instance.pool_slots
        wanted[task.task_id] = instance.priority_weight
    if wanted != weights:
        for task in dag.tasks:
            task.priority_weight = wanted[task.task_id]
            task.weight_rule = WeightRule.ABSOLUTE
