"""The versions that a DAG's author has numbered. A run stays with the one that it began on."""

from collections.abc import Callable

from ..model.specs import DagSpec, TaskSpec
from .slots import Needs
from .state import Dag, Graph, build_nodes


def set_tasks(graph: Graph, spec: DagSpec, needs: Callable[[TaskSpec], Needs]) -> bool:
    """Give a graph a spec, and return whether its tasks had to be linked anew."""
    is_new = not graph.nodes or graph.spec.tasks != spec.tasks
    graph.spec = spec
    if is_new:
        graph.nodes = build_nodes(spec.tasks, needs)
        graph.mapped_nodes = [node for node in graph.nodes.values() if node.spec.mapped_by is not None]
    return is_new


def switch_version(dag: Dag, version: int) -> None:
    """Set a DAG's graph aside for the runs that have begun, because new ones are to take another version.

    The runs that were on that version come back to the DAG itself. Its spec must be set next.
    """
    left = Graph(dag.spec)
    left.nodes = dag.nodes
    left.mapped_nodes = dag.mapped_nodes
    left.version = dag.version
    left.used_version = dag.used_version
    dag.others[dag.spec.version] = left
    back = dag.others.pop(version, None)
    for run in (*dag.running.values(), *dag.queued.values()):
        if run.graph is back:
            run.graph = dag
        elif run.graph is dag and run.row.started_at is not None:
            run.graph = left
    dag.nodes = {}
    dag.version = back and back.version
    dag.used_version = back and back.used_version
