"""Human-in-the-loop details, signals and pokes."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends
from msgspec import Struct
from pydantic import Field

from ...model.inputs import Assignee, QuestionInfo, QuestionQuery
from ...model.results import TaskDetails
from ..caller import Caller, Who
from .instance_models import TaskInstance, instance_of
from .listing import Listing, Whole, among, any_if_tilde, compared, equal, patterns, ranges
from .routing import RUN, TASK, Body, Id, Index, PathIndex, Routes

routes = Routes("Human in the loop")
_DETAIL = TASK + "/{map_index}/hitlDetails"


class HITLDetail(Struct, kw_only=True):
    options: list[str]
    subject: str
    body: str | None
    defaults: list[str] | None
    multiple: bool
    params: dict[str, Any]
    assigned_users: list[Assignee]
    created_at: datetime
    responded_by_user: Assignee | None
    responded_at: datetime | None
    chosen_options: list[str] | None
    params_input: dict[str, Any]
    response_received: bool
    task_instance: TaskInstance


class HITLDetails(Struct):
    hitl_details: list[HITLDetail]
    total_entries: int


class HITLResponse(Struct):
    responded_by: Assignee | None
    responded_at: datetime | None
    chosen_options: list[str] | None
    params_input: dict[str, Any]


class HITLAnswer(Body):
    chosen_options: Annotated[list[str], Field(min_length=1)]
    params_input: dict[str, Any] = Field(default_factory=dict)


class Signal(Body):
    payload: Any = None


class Poke(Struct):
    was_waiting: bool


_QUESTIONS = Listing(
    "ti_id=id subject responded_at created_at responded_by_user_id=responded_by responded_by_user_name=responded_by"
    " dag_id run_id run_after task_display_name=task_id rendered_map_index=map_index task_instance_state=state",
    {
        "task_id": equal("task_id"),
        "map_index": equal("map_index", Whole),
        "state": among("state"),
        "response_received": equal("is_answered", bool),
        "responded_by_user_id": among("responded_by"),
        "responded_by_user_name": among("responded_by"),
        "subject_search": compared("subject", "like"),
        "body_search": compared("body", "like"),
    }
    | patterns("dag_id")
    | patterns("task_id")
    | ranges("created_at"),
)


@routes("GET", RUN + "/hitlDetails")
async def get_hitl_details(
    who: Who, dag_id: str, dag_run_id: str, query: Annotated[QuestionQuery, Depends(_QUESTIONS)]
) -> HITLDetails:
    """What tasks have asked in their present tries. `~` stands for any DAG or any run."""
    if dag_id != "~":
        await who.services.history.require(dag_id, any_if_tilde(dag_run_id))
    query = query.having(
        {"dag_id": any_if_tilde(dag_id), "run_id": any_if_tilde(dag_run_id), "is_latest": True}
    )
    page = await who.services.inputs.search_questions(query)
    return HITLDetails(await _with_tasks(who, page.items), page.total)


@routes("GET", _DETAIL)
async def get_hitl_detail(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex
) -> HITLDetail:
    run = dag_id, dag_run_id
    asked = await who.services.inputs.find_question(run, task_id, map_index)
    return _detail(asked, await who.services.history.find_task(run, task_id, map_index))


@routes("GET", _DETAIL + "/tries/{try_number}")
async def get_hitl_detail_try_detail(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex, try_number: Id
) -> HITLDetail:
    run = dag_id, dag_run_id
    asked = await who.services.inputs.find_question(run, task_id, map_index, try_number)
    tries = await who.services.history.find_tries(run, task_id, map_index)
    return _detail(asked, next(each for each in tries if each.try_number == try_number))


@routes("PATCH", _DETAIL)
async def update_hitl_detail(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: PathIndex, body: HITLAnswer
) -> HITLResponse:
    """Answer in the caller's name. A param that is left out has its default, and a second answer gets 409."""
    run = dag_id, dag_run_id
    respond = who.services.inputs.respond
    given = await who.do(respond, run, task_id, body.chosen_options, body.params_input, map_index=map_index)
    return HITLResponse(_responder(given), given.responded_at, given.chosen_options, given.params_input)


@routes("POST", TASK + "/signal", 204)
async def post_signal(
    who: Who, dag_id: str, dag_run_id: str, task_id: str, body: Signal, map_index: Index = -1
) -> None:
    """End the wait of a SignalSensor. This is Tideloop's own. The same signal may be sent again; another gets 409."""
    await who.do(who.services.inputs.signal, (dag_id, dag_run_id), task_id, body.payload, map_index=map_index)


@routes("POST", TASK + "/poke")
async def post_poke(who: Who, dag_id: str, dag_run_id: str, task_id: str, map_index: Index = -1) -> Poke:
    """Have a sensor ask again now. This is Tideloop's own. With no `map_index`, all its instances ask."""
    return Poke(
        await who.do(who.services.run_control.poke, (dag_id, dag_run_id), task_id, map_index=map_index)
    )


async def _with_tasks(who: Caller, found: Sequence[QuestionInfo]) -> list[HITLDetail]:
    asked = {(each.dag_id, each.run_id, each.task_id, each.map_index): each for each in found}
    tasks = await who.services.history.named_tasks(list(asked))
    return [_detail(asked[task.dag_id, task.run_id, task.task_id, task.map_index], task) for task in tasks]


def _detail(asked: QuestionInfo, task: TaskDetails) -> HITLDetail:
    question = asked.question
    params = {
        name: {
            "value": json.loads(param.default),
            "description": param.description,
            "schema": param.schema,
            "source": "task",
        }
        for name, param in question.params.items()
    }
    return HITLDetail(
        options=question.options,
        subject=question.subject,
        body=question.body,
        defaults=question.defaults,
        multiple=question.multiple,
        params=params,
        assigned_users=question.assigned_users,
        created_at=asked.asked_at,
        responded_by_user=_responder(asked),
        responded_at=asked.responded_at,
        chosen_options=asked.chosen_options,
        params_input=asked.params_input,
        response_received=asked.responded_at is not None,
        task_instance=instance_of(task),
    )


def _responder(asked: QuestionInfo) -> Assignee | None:
    name = asked.responded_by
    return None if name is None else Assignee(name, name)
