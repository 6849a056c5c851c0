"""`tideloop tasks`."""

import shutil
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from ..model.errors import AirflowNotFoundException
from ..service.wire import Client
from . import options
from .leader import leader
from .output import Row, iso, show


@click.group()
def tasks() -> None:
    """List, try out and inspect tasks. RUN is a run id or a logical date."""


@tasks.command("list")
@click.argument("dag_id")
@options.subdir
def list_tasks(dag_id: str, subdir: str | None) -> None:
    """List a DAG's task ids."""
    with leader(subdir) as client:
        click.echo("\n".join(client.call("task_ids", dag_id=dag_id)))


@tasks.command("states-for-dag-run")
@click.argument("dag_id")
@click.argument("run")
@options.output
def states_for_dag_run(dag_id: str, run: str, output: str) -> None:
    """List the state of each task of a run."""
    with leader() as client:
        found = _find_run(client, dag_id, run)
        instances = client.call("task_instances", run=(dag_id, found["run_id"]))
    shared = {"dag_id": dag_id, "logical_date": iso(found["logical_date"])}
    if output in ("json", "yaml"):
        shared["execution_date"] = shared["logical_date"]
    rows = [
        shared
        | {"task_id": task["task_id"], "state": task["state"], "try_number": task["try_number"]}
        | {"start_date": iso(task["started_at"]), "end_date": iso(task["ended_at"]), "reason": task["reason"]}
        for task in instances
    ]
    show(rows, output)


@tasks.command()
@click.argument("dag_id")
@click.argument("task_id")
@click.argument("run")
@click.option("-n", "--try-number", type=int, help="Default: the latest.")
def logs(dag_id: str, task_id: str, run: str, try_number: int | None) -> None:
    """Print the log of a try."""
    with leader() as client:
        found = (dag_id, _find_run(client, dag_id, run)["run_id"])
        path = client.call("log_file", run=found, task_id=task_id, try_number=try_number)
    with suppress(FileNotFoundError), open(path, "rb") as log:
        shutil.copyfileobj(log, sys.stdout.buffer)


@tasks.command()
@click.argument("dag_id")
@click.argument("task_id")
@click.argument("run", required=False)
@click.option("-t", "--task-params", type=options.JSON_OBJECT, help="Params to override, as a JSON object.")
@click.option("--env-vars", type=options.JSON_OBJECT, help="Environment variables to set, as a JSON object.")
@click.option("-n", "--dry-run", is_flag=True, help="Only render the templated fields.")
@options.subdir
def test(
    dag_id: str,
    task_id: str,
    run: str | None,
    task_params: Any,
    env_vars: Any,
    dry_run: bool,
    subdir: str | None,
) -> None:
    """Run one task in this process, whatever its upstream. No state and no XCom is stored."""
    from .trial import Trial

    with leader(subdir) as client, Trial(client, dag_id, task_id, run, task_params, env_vars) as trial:
        if dry_run:
            trial.render()
        elif not trial.execute():
            raise SystemExit(1)


@tasks.command()
@click.argument("dag_id")
@click.argument("task_id")
@click.argument("run")
@options.subdir
def render(dag_id: str, task_id: str, run: str, subdir: str | None) -> None:
    """Print a task's templated fields as that run would see them."""
    from .trial import Trial

    with leader(subdir) as client, Trial(client, dag_id, task_id, run) as trial:
        trial.render()


def _find_run(client: Client, dag_id: str, run: str) -> Row:
    date: datetime | None = None
    with suppress(ValueError):
        date = options.read_date(run)
    if (found := client.call("find_run", dag_id=dag_id, run_id=run, logical_date=date)) is None:
        raise AirflowNotFoundException(
            f"The DAG {dag_id!r} has no run with the id or date {run!r}. See `tideloop dags list-runs {dag_id}`."
        )
    return found
