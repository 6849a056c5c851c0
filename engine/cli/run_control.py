"""`tideloop dags cancel` and `tideloop tasks poke`: steering a run that is in flight."""

import click

from ..model.records import task_name
from ..model.states import RUN_ENDED
from ..service.client import remote
from . import options
from .leader import leader
from .lookup import find_run_ref
from .output import tell


@click.command(cls=options.Command)
@options.dag_id
@click.argument("run")
@options.output
def cancel(dag_id: str, run: str, output: str) -> None:
    """Fail what a run has under way. Its trigger rules and teardowns go on, and then it ends as failed."""
    with leader() as client:
        found = client.call(remote.run_control.cancel(find_run_ref(client, dag_id, run)))
    rest = "" if found.state in RUN_ENDED else " It ends as failed once its other tasks have finished."
    row = {"dag_id": dag_id, "run_id": found.run_id, "state": found.state}
    tell(f"Cancelled the run {found.run_id}.{rest}", row, output)


@click.command(cls=options.Command)
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@options.map_index
@options.output
def poke(dag_id: str, task_id: str, run: str, map_index: int, output: str) -> None:
    """Have a waiting sensor ask again now."""
    with leader() as client:
        run_ref = find_run_ref(client, dag_id, run)
        was_waiting = client.call(remote.run_control.poke(run_ref, task_id, map_index=map_index))
    name = task_name(task_id, map_index)
    row = {
        "dag_id": dag_id,
        "run_id": run_ref[1],
        "task_id": task_id,
        "map_index": map_index,
        "was_waiting": was_waiting,
    }
    sentence = (
        f"Poked {name}." if was_waiting else f"{name} is waiting for no poke or trigger, so nothing was done."
    )
    tell(sentence, row, output)
