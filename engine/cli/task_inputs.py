"""`tideloop tasks inbox`, `respond` and `signal`: the tasks that wait for something from outside."""

from typing import Any

import click

from ..model import values
from ..model.inputs import QuestionInfo, QuestionQuery
from ..model.query import UNLIMITED
from ..model.records import task_name
from ..model.settings import load_settings
from ..service.client import remote, user_name
from . import options
from .leader import leader
from .lookup import find_run_ref
from .output import FOR_PROGRAMS, Row, iso, show, tell


@click.command(cls=options.Command)
@click.argument("dag_id", required=False)
@options.output
def inbox(dag_id: str | None, output: str) -> None:
    """List the tasks that wait for a person, oldest first."""
    query = QuestionQuery(order=[("created_at", "asc")], limit=UNLIMITED)
    with leader() as client:
        if dag_id is not None:
            client.call(remote.history.require(dag_id))
        page = client.call(remote.inputs.search_questions(query.having({"dag_id": dag_id, "is_open": True})))
    show([_row(each, output) for each in page.items], output)


@click.command(cls=options.Command)
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@click.argument("chosen", metavar="OPTION...", nargs=-1, required=True)
@click.option("-p", "--params", type=options.JSON_OBJECT, help="The values of its form, as a JSON object.")
@click.option(
    "-u", "--user", help="Answer in this user's name, and not in that of your login on this machine."
)
@options.map_index
@options.output
def respond(
    dag_id: str,
    task_id: str,
    run: str,
    chosen: tuple[str, ...],
    params: dict[str, Any] | None,
    user: str | None,
    map_index: int,
    output: str,
) -> None:
    """Answer a task that waits for a person."""
    with leader() as client:
        run_ref = find_run_ref(client, dag_id, run)
        given = client.call(
            remote.inputs.give_answer(
                run_ref, task_id, chosen, params or {}, map_index=map_index, user=user or user_name()
            )
        )
    answer = {"chosen_options": given.chosen_options, "responded_by": given.responded_by}
    tell(
        f"Answered {task_name(task_id, map_index)} with {', '.join(chosen)}.",
        _row(given, output) | answer,
        output,
    )


@click.command(cls=options.Command)
@options.dag_id
@click.argument("task_id")
@click.argument("run")
@click.option("-p", "--payload", type=options.JSON_VALUE, help="The sensor's XCom, as JSON.")
@options.map_index
@options.output
def signal(dag_id: str, task_id: str, run: str, payload: object, map_index: int, output: str) -> None:
    """End the wait of a SignalSensor. The signal is kept if the wait has not begun."""
    encoded = values.encode(payload, load_settings().max_xcom_bytes)
    with leader() as client:
        run_ref = find_run_ref(client, dag_id, run)
        client.call(remote.inputs.give_signal(run_ref, task_id, encoded, map_index=map_index))
    row = {"dag_id": dag_id, "run_id": run_ref[1], "task_id": task_id, "map_index": map_index}
    tell(f"Signalled {task_name(task_id, map_index)}.", row, output)


def _row(asked: QuestionInfo, output: str) -> Row:
    question = asked.question
    row: Row = {
        "dag_id": asked.dag_id,
        "task_id": asked.task_id,
        "run_id": asked.run_id,
        "map_index": asked.map_index,
        "subject": question.subject,
        "options": question.options,
        "params": question.default_input or None,
        "assigned_users": [each.user for each in question.assigned_users],
        "times_out_at": iso(asked.times_out_at),
    }
    if output in FOR_PROGRAMS:
        row |= {
            "body": question.body,
            "defaults": question.defaults,
            "multiple": question.multiple,
            "asked_at": iso(asked.asked_at),
        }
    return row
