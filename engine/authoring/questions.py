"""Asking a person from inside a task, in the forms that Airflow's human-in-the-loop operators build on."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ..model.errors import AirflowException, storable
from ..model.inputs import Assignee, Question
from ..model.instants import to_pendulum
from ..model.requests.inputs import AskQuestion, TakeInput
from ..model.states import InputKind
from .arguments import NOTSET
from .host import current_host
from .params import Param

_LONGEST_TEXT = 200_000


class HITLUser(TypedDict):
    id: str
    name: str


def upsert_hitl_detail(
    ti_id: object,
    options: Sequence[str],
    subject: str,
    body: str | None = None,
    defaults: Sequence[str] | None = None,
    multiple: bool = False,
    params: Mapping[str, Any] | None = None,
    assigned_users: Sequence[HITLUser] | None = None,
) -> None:
    """Put the running task's question into the inbox. Raise `TaskAwaitingInput` next, to wait for the answer."""
    if not all(isinstance(option, str) for option in options):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise AirflowException(f"The options of a question must be strings, not {options!r:.200}.")
    question = Question(
        subject=_text(subject),
        options=list(options),
        body=None if body is None else _text(body),
        defaults=None if defaults is None else list(defaults),
        multiple=bool(multiple),
        params={name: _as_param(value).tl_spec(name) for name, value in (params or {}).items()},
        assigned_users=[Assignee(str(user["id"]), str(user["name"])) for user in assigned_users or ()],
    )
    current_host().ask(AskQuestion(question))


def answer_event() -> dict[str, Any]:
    """The `event` with which a task resumes after its question."""
    row = current_host().ask(TakeInput(InputKind.ANSWER, is_over=True))
    answer = row and row.answer
    if answer is None:
        return {"error": "Nobody answered before the response_timeout.", "error_type": "timeout"}
    return {
        "chosen_options": answer.chosen_options,
        "params_input": answer.params_input,
        "responded_at": to_pendulum(answer.at),
        "responded_by_user": answer.user and HITLUser(id=answer.user, name=answer.user),
        "timedout": answer.user is None,
    }


def _text(value: object) -> str:
    return storable(str(value)[:_LONGEST_TEXT])


def _as_param(value: Any) -> Param:
    """Read a field of the form, which is a serialized `Param` or a plain value."""
    match value:
        case {"description": description, "schema": schema}:
            return Param(value.get("value", NOTSET), description, schema=schema)
        case _:
            return Param(value)
