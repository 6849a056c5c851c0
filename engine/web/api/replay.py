"""What `tideloop tasks replay --url` reads. The answers are not masked, so only an admin gets them."""

from typing import Any

from msgspec import Struct

from ..caller import Who
from .routing import Body, Routes

routes = Routes("Replay")


class Instance(Body):
    dag_id: str
    run: str
    task_id: str
    map_index: int = -1


class Question(Body):
    order: list[Any]
    request: str
    fields: list[Any]


class ReplayAnswer(Struct):
    answer: Any


@routes("POST", "/replay/order")
async def replay_order(who: Who, body: Instance) -> ReplayAnswer:
    """Get a past task instance with its run, in a form that only the CLI of this release reads."""
    return ReplayAnswer(
        await who.services.task_test.replay_order(body.dag_id, body.run, body.task_id, body.map_index)
    )


@routes("POST", "/replay/answer")
async def replay_answer(who: Who, body: Question) -> ReplayAnswer:
    """Answer a read of a task that is being replayed."""
    return ReplayAnswer(await who.services.task_test.answer_replay(body.order, body.request, body.fields))
