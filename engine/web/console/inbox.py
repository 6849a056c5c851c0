"""The inbox of what waits for a person, and the form that answers it."""

import json
from ast import literal_eval
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from ...model.errors import AirflowBadRequest
from ...model.inputs import Question, QuestionField
from ...model.schemas import check_param
from .actions import Index
from .forms import refusal
from .params import Field, form_fields
from .run_pages import NamedInstance, task_route
from .tables import Asked, Columns
from .trigger import read_conf
from .view import Fields, Live, Still, View

router = APIRouter()
_WAITING = Columns[QuestionField](
    "text",
    {"Subject": "subject", "DAG": "dag_id", "Asked": "created_at", "Times out": "times_out_at"},
    "created_at",
)
_ANSWERED = Columns[QuestionField](
    "text",
    {"Subject": "subject", "DAG": "dag_id", "By": "responded_by", "Answered": "responded_at"},
    "-responded_at",
)


@router.get("/inbox")
async def inbox(view: Live, asked: Asked, answered: bool = False) -> Response:
    table = asked.of(_ANSWERED if answered else _WAITING)
    query = table.query.having({"is_answered": True} if answered else {"is_open": True})
    found = await view.services.inputs.search_questions(query)
    return view.page("inbox", found=found, table=table, answered=answered)


@task_route("/required_actions")
async def question_page(view: Live, named: NamedInstance, map_index: Index = -1) -> Response:
    """Show a task's question. Airflow's links lead here, with the map index and the form's values in the query."""
    given: dict[str, Any] = dict(view.request.query_params)
    given.pop("map_index", None)
    if map_index > named.index:
        return RedirectResponse(
            view.to.task(*named.run, named.task_id, map_index, "required_actions", **given), 303
        )
    asked = await view.services.inputs.find_question(named.run, named.task_id, named.index)
    return view.page(
        "question", asked=asked, filled=json.dumps(given) if given else None, **await named.header(view)
    )


@router.get("/actions/respond")
async def respond_dialog(
    view: Still, dag_id: str, run_id: str, task_id: str, index: Index = -1, filled: str = "{}"
) -> Response:
    asked = await view.services.inputs.find_question((dag_id, run_id), task_id, index)
    question = asked.question
    linked = _from_link(filled)
    chosen = _literal(linked.get("_options", ""))
    chosen = [each for each in question.options if each in chosen] if isinstance(chosen, list) else None
    fields = _fields(view, question, linked)
    return view.page("dialogs/respond", asked=asked, fields=fields, chosen=chosen or question.defaults or [])


@router.post("/actions/respond")
async def respond(view: Still, dag_id: str, run_id: str, task_id: str, index: Index = -1) -> Response:
    inputs = view.services.inputs
    form = await view.fields()
    asked = await inputs.find_question((dag_id, run_id), task_id, index)
    if form.get("asked_at") != asked.asked_at.isoformat():
        raise AirflowBadRequest(
            "The task has asked again since this form was opened. Close it, and open it anew."
        )
    errors: dict[str, str] = {}
    chosen = [
        option
        for number, option in enumerate(asked.question.options)
        if str(number) in form.getlist("option")
    ]
    given = _read_input(view, asked.question, form, errors)
    if not chosen:
        errors["option"] = "Choose an option."
    if errors:
        return refusal(errors)
    await view.who.do(inputs.respond, (dag_id, run_id), task_id, chosen, given, map_index=index)
    return view.done(f"{task_id} was answered with {', '.join(chosen)}.")


def _read_input(view: View, question: Question, form: Fields, errors: dict[str, str]) -> dict[str, Any]:
    """Read the values that differ from their defaults. The others are left out, since a default may be masked."""
    values = read_conf(form_fields(question.params, view.when, form), form, errors)
    defaults = question.default_input
    required = {name for name, param in question.params.items() if param.required}
    return {name: value for name, value in values.items() if name in required or value != defaults.get(name)}


def _fields(view: View, question: Question, linked: dict[str, str]) -> list[Field]:
    """Make the form's fields. A value from a link is shown in place of the default, if it fits its param."""
    fields = form_fields(question.params, view.when)
    for field in fields:
        if field.name not in linked:
            continue
        text = linked[field.name]
        value = text if field.types == ["string"] else _literal(text)
        with suppress(ValueError, TypeError):
            check_param(field.name, value, field.schema)
            field.fill(value)
    return fields


def _from_link(filled: str) -> dict[str, str]:
    with suppress(ValueError, AttributeError, RecursionError):
        return {name: str(text) for name, text in json.loads(filled).items()}
    return {}


def _literal(text: str) -> Any:
    """Read a value of a link, which Airflow writes as Python prints it."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return literal_eval(text)
    return text
