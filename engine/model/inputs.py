"""What a task can wait for from outside: a person's answer to its question, or a program's signal."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from .errors import AirflowBadRequest, ParamValidationError, nearest
from .instants import Micros
from .query import Query
from .schemas import checked_conf
from .specs import ParamSpec
from .states import InputKind


class Assignee(Struct, frozen=True):
    id: str
    name: str

    @property
    def user(self) -> str:
        """The name that they log in with. Airflow's FAB numbers its users, and then only the name tells."""
        return self.name if self.id.isdecimal() else self.id


class Question(Struct, frozen=True):
    subject: str
    options: list[str]
    body: str | None = None
    defaults: list[str] | None = None
    multiple: bool = False
    params: dict[str, ParamSpec] = {}
    assigned_users: list[Assignee] = []

    def is_for(self, user: str) -> bool:
        return not self.assigned_users or any(each.user == user for each in self.assigned_users)

    @property
    def awaited(self) -> str:
        """Who may answer, in words."""
        return " or ".join(each.user for each in self.assigned_users) or "a person"

    @property
    def default_input(self) -> dict[str, Any]:
        return {name: json.loads(param.default) for name, param in self.params.items()}

    def checked_options(self, chosen: Sequence[str]) -> list[str]:
        """Return a choice without its repeats, or raise if the question does not allow it."""
        for option in chosen:
            if option not in self.options:
                raise AirflowBadRequest(f"{option!r:.80} is not an option. Choose from {self.options}.")
        distinct = list(dict.fromkeys(chosen))
        if not distinct or (len(distinct) > 1 and not self.multiple):
            wanted = "at least one" if self.multiple else "exactly one"
            raise AirflowBadRequest(f"Choose {wanted} of {self.options}.")
        return distinct

    def checked_input(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check the values of the form, and give each that is left out its default."""
        for name in given:
            if name not in self.params:
                raise ParamValidationError(f"The form has no param {name!r:.80}.{nearest(name, self.params)}")
        for name, param in self.params.items():
            if param.required and name not in given:
                raise ParamValidationError(f"The param {name} has no default. Give it a value in the answer.")
        return self.default_input | checked_conf(self.params, given)


class Answer(Struct, frozen=True):
    chosen_options: list[str]
    params_input: dict[str, Any]
    user: str | None
    """None if nobody answered in time, and these are the defaults."""
    at: Micros


InputKey = tuple[int, str, int, InputKind, int]
"""The run's key, the task's id, the map index, the kind and the turn."""


class InputRow(Struct, array_like=True, frozen=True):
    """One question with its answer, or one signal. The fields are the store's columns, in order."""

    run: int
    task_id: str
    map_index: int
    kind: InputKind
    turn: int
    """For a question, the try that asked. For a signal, the tries before the last clear, so a retry keeps it."""
    created_at: Micros
    question: Question | None = None
    answer: Answer | None = None
    payload: str | None = None
    """A signal's, encoded as an XCom is."""

    @property
    def key(self) -> InputKey:
        return self.run, self.task_id, self.map_index, self.kind, self.turn

    @property
    def is_given(self) -> bool:
        return self.answer is not None or self.payload is not None


class QuestionInfo(Struct, frozen=True, kw_only=True):
    """What one try of a task has asked, and the answer if it has one."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    question: Question
    asked_at: datetime
    is_open: bool
    """It can be answered now."""
    times_out_at: datetime | None
    chosen_options: list[str] | None
    params_input: dict[str, Any]
    responded_by: str | None
    responded_at: datetime | None


QuestionField = Literal[
    "id",  # the key of its run
    "dag_id",
    "run_id",
    "run_after",
    "task_id",
    "map_index",
    "try_number",
    "is_latest",  # the task's present try asked it
    "state",
    "subject",
    "body",
    "text",  # its subject, its DAG and its task
    "created_at",
    "times_out_at",
    "is_open",
    "is_answered",
    "responded_at",
    "responded_by",
]
QuestionQuery = Query[QuestionField]
