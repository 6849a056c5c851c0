"""Making the detailed views, from what the store has found and what the DAGs' code says. A thread may call these."""

from ..core.scheduler import Scheduler
from ..model.instants import maybe_datetime, to_datetime
from ..model.results import RunDetails, TaskDetails
from ..model.specs import TaskSpec
from ..runtime.instances import shown_state
from ..store.search import RunMatch, TaskMatch


def of_run(core: Scheduler, match: RunMatch) -> RunDetails:
    return RunDetails.of(
        match.row,
        key=match.row.key,
        dag_name=dag_name(core, match.row.dag_id),
        conf_text=match.conf_text,
        note=match.note,
        triggered_by=match.triggered_by,
    )


def of_task(core: Scheduler, match: TaskMatch) -> TaskDetails:
    run, row, note = match
    row.state = shown_state(core.runs.get(run.key), row.key, row.state)
    return TaskDetails.of(
        row,
        run=run.key,
        dag_id=run.dag_id,
        dag_name=dag_name(core, run.dag_id),
        run_id=run.run_id,
        logical_date=maybe_datetime(run.logical_date),
        run_after=to_datetime(run.run_after),
        tries_forgiven=row.tries_forgiven,
        note=note,
        spec=task_spec(core, run.dag_id, row.task_id),
    )


def dag_name(core: Scheduler, dag_id: str) -> str:
    """Return a DAG's display name, or else its id."""
    dag = core.dags.get(dag_id)
    return (dag and dag.spec.display_name) or dag_id


def task_spec(core: Scheduler, dag_id: str, task_id: str) -> TaskSpec:
    """Return a task's spec. One that is no longer in its DAG has the defaults."""
    dag = core.dags.get(dag_id)
    node = dag and dag.nodes.get(task_id)
    return node.spec if node else TaskSpec(task_id)
