"""Answering the tasks that wait for a person, and signalling those that wait for a program."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ..model import values
from ..model.errors import (
    AirflowBadRequest,
    AirflowNotFoundException,
    AlreadyExists,
    NotAssigned,
    NotWaiting,
    XComError,
)
from ..model.inputs import Answer, Question, QuestionInfo, QuestionQuery
from ..model.instants import maybe_datetime, to_datetime
from ..model.masking import Masker
from ..model.query import UNLIMITED
from ..model.records import RunRow, TaskRow, task_key
from ..model.results import Page
from ..model.states import FINISHED, InputKind, TaskState
from ..runtime.edits import RunEdit
from ..runtime.signals import succeed_at_once
from ..store import inputs
from .actor import Actor, acting_as, current_actor
from .commands import Service, command, command_once
from .lookup import RunRef

_LARGEST_ANSWER = 1 << 20
_ENGINE = "engine"


class InputService(Service):
    async def questions(self, dag_id: str | None = None) -> list[QuestionInfo]:
        """List what waits for a person, in one DAG or in all, oldest first."""
        query = QuestionQuery(order=[("created_at", "asc")], limit=UNLIMITED)
        return (await self.search_questions(query.having({"dag_id": dag_id, "is_open": True}))).items

    @command
    async def search_questions(self, query: QuestionQuery) -> Page[QuestionInfo]:
        page = await self._backend.read(inputs.questions, query)
        driver = self._runtime.driver
        with driver.known_secrets.of_runs({match.row.run for match in page.items}):
            return Page([_shown(match, driver.masker) for match in page.items], page.total)

    @command
    async def find_question(
        self, run: RunRef, task_id: str, map_index: int, try_number: int | None = None
    ) -> QuestionInfo:
        """Read what a try of a task has asked, by default its present one."""
        row = self._find.run(run)
        task = self._find.task(row, task_id, map_index)
        query = QuestionQuery().having(
            {"dag_id": row.dag_id, "run_id": row.run_id, "task_id": task_id, "map_index": map_index}
        )
        query = query.having({"is_latest": True} if try_number is None else {"try_number": try_number})
        for found in (await self.search_questions(query)).items:
            return found
        raise _no_question(task)

    async def respond(
        self,
        run: RunRef,
        task_id: str,
        chosen_options: str | Sequence[str],
        params_input: Mapping[str, Any] | None = None,
        *,
        map_index: int = -1,
        user: str | None = None,
    ) -> QuestionInfo:
        """Answer a task that waits for a person, in the name of `user`. The first answer stands.

        A param that is left out has its default.
        """
        chosen = [chosen_options] if isinstance(chosen_options, str) else list(chosen_options)
        actor = current_actor() or Actor(user or _ENGINE, _ENGINE)
        with acting_as(actor):
            return await self.give_answer(
                run, task_id, chosen, params_input or {}, map_index=map_index, user=user or actor.name
            )

    @command_once
    async def give_answer(
        self,
        run: RunRef,
        task_id: str,
        chosen: Sequence[str],
        params_input: Mapping[str, Any],
        *,
        map_index: int,
        user: str,
    ) -> QuestionInfo:
        driver = self._runtime.driver
        row = await self._run_with_dag(run)
        given = _as_json_data(params_input)
        async with self._backend.edit_run(row.key) as edit:
            task = _live_row(edit, task_id, map_index) or self._find.task(row, task_id, map_index)
            asked = driver.inputs.find(task, InputKind.ANSWER)
            if asked is None or asked.question is None or task.state is None:
                raise _no_question(task)
            question = asked.question
            now = driver.clock.wall()
            _require_open(task, asked.answer, now)
            if not question.is_for(user):
                raise NotAssigned(
                    f"The task {task.name!r} is assigned to {question.awaited}, and not to {user}."
                )
            answer = Answer(question.checked_options(chosen), question.checked_input(given), user, now)
            driver.inputs.answer(asked, answer)
            committed = self._backend.commit(chosen_options=answer.chosen_options, responded_by=user)
        await committed
        return _shown(
            inputs.QuestionMatch(row.dag_id, row.run_id, replace(asked, answer=answer), False, None),
            driver.masker,
        )

    async def signal(self, run: RunRef, task_id: str, payload: object = None, *, map_index: int = -1) -> None:
        """End the wait of a `SignalSensor`, whose XCom is then the payload. It may come before the wait.

        The first signal stands. Sending the same again does nothing, and another payload is refused.
        """
        try:
            encoded = values.encode(payload, self._backend.settings.max_xcom_bytes)
        except XComError as error:
            raise AirflowBadRequest(f"The signal's payload becomes an XCom. {error}") from None
        await self.give_signal(run, task_id, encoded, map_index=map_index)

    @command
    async def give_signal(self, run: RunRef, task_id: str, payload: str, *, map_index: int) -> None:
        """Store a signal. Its payload comes encoded, so that the leader imports none of its classes."""
        driver = self._runtime.driver
        row = await self._run_with_dag(run)
        async with self._backend.edit_run(row.key) as edit:
            self._require_sensor(row, task_id, map_index)
            task = _live_row(edit, task_id, map_index) or self._stored_sensor(row, task_id, map_index)
            earlier = driver.inputs.find(task, InputKind.SIGNAL)
            if earlier is None:
                # One that a failure upstream has kept from waiting takes the signal after the repair.
                if task.state in FINISHED and task.state is not TaskState.UPSTREAM_FAILED:
                    raise _has_ended(task)
                driver.inputs.signal(task, payload)
                if edit.active is not None and task.key in edit.active.tasks:
                    succeed_at_once(self._runtime, edit.active.tasks[task.key], payload)
            elif json.loads(earlier.payload or "") != json.loads(payload):
                raise AlreadyExists(
                    f"The task {task.name!r} has had a signal with another payload. Clear it to have it wait again."
                )
            committed = self._backend.commit()
        await committed

    async def _run_with_dag(self, run: RunRef) -> RunRow:
        """Find a run, and have the core hold it if it is under way."""
        row = self._find.run(run)
        await self._find.dag(row.dag_id, current=False)
        return row

    def _require_sensor(self, run: RunRow, task_id: str, map_index: int) -> None:
        self._find.require_task(run, task_id)
        node = self._find.graph(run).nodes.get(task_id)
        if node is None or not node.spec.takes_signal:
            raise AirflowBadRequest(f"The task {task_id!r} is not a SignalSensor, so it takes no signal.")
        if node.spec.mapped_by is not None and map_index < 0:
            raise AirflowBadRequest(
                f"The task {task_id!r} is mapped. Give the map index that the signal is for."
            )

    def _stored_sensor(self, run: RunRow, task_id: str, map_index: int) -> TaskRow:
        """Find the instance that a signal is for. A mapped task need not have been expanded yet."""
        is_mapped = self._find.graph(run).nodes[task_id].spec.mapped_by is not None
        if not is_mapped or self._runtime.driver.history.task(run.key, task_id, 0) is not None:
            return self._find.task(run, task_id, map_index)
        return replace(self._find.task(run, task_id, -1), map_index=map_index)


def _live_row(edit: RunEdit, task_id: str, map_index: int) -> TaskRow | None:
    """Return the core's row of a task if it has one, since the store may be a commit behind."""
    run = edit.active
    task = run and run.tasks.get(task_key(task_id, map_index))
    return None if task is None else task.row


def _require_open(task: TaskRow, answer: Answer | None, now: int) -> None:
    if answer is not None:
        by = "its defaults, when its time ran out" if answer.user is None else answer.user
        raise AlreadyExists(
            f"The task {task.name!r} was answered already, with {', '.join(answer.chosen_options)}, by {by}. "
            "Clear it to have it ask again."
        )
    if task.state in FINISHED or task.state is TaskState.UP_FOR_RETRY:
        raise _has_ended(task)
    if task.state is TaskState.AWAITING_INPUT and task.due_at is not None and task.due_at < now:
        raise NotWaiting(f"The time for answering the task {task.name!r} has run out.")


def _has_ended(task: TaskRow) -> NotWaiting:
    return NotWaiting(
        f"The task {task.name!r} waits no longer: it is {task.state}. Clear it to have it wait again."
    )


def _no_question(task: TaskRow) -> AirflowNotFoundException:
    return AirflowNotFoundException(
        f"The task {task.name!r} has asked nothing. `tideloop tasks inbox` lists those that wait for an answer."
    )


def _as_json_data(given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(dict(given), allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise AirflowBadRequest(f"An answer's params must be a JSON object: {error}.") from None
    if len(text) > _LARGEST_ANSWER:
        raise AirflowBadRequest(
            f"The answer's params take {len(text):,} bytes, and the limit is {_LARGEST_ANSWER:,}. Pass a path instead."
        )
    return msgspec.json.decode(text)


def _shown(match: inputs.QuestionMatch, masker: Masker) -> QuestionInfo:
    row = match.row
    answer = row.answer
    assert row.question is not None
    return QuestionInfo(
        dag_id=match.dag_id,
        run_id=match.run_id,
        task_id=row.task_id,
        map_index=row.map_index,
        try_number=row.turn,
        question=_without_secrets(row.question, masker),
        asked_at=to_datetime(row.created_at),
        is_open=match.is_open,
        times_out_at=maybe_datetime(match.times_out_at),
        chosen_options=answer and answer.chosen_options,
        params_input={} if answer is None else _redacted(row.question, answer.params_input, masker),
        responded_by=answer and answer.user,
        responded_at=maybe_datetime(answer and answer.at),
    )


def _without_secrets(question: Question, masker: Masker) -> Question:
    defaults = _redacted(question, question.default_input, masker)
    params = {
        name: replace(param, default=json.dumps(defaults[name])) for name, param in question.params.items()
    }
    return replace(question, params=params)


def _redacted(question: Question, given: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """Mask a form's values. One that is typed as a password is a secret, whatever its name."""
    is_password = {name: param.schema.get("format") == "password" for name, param in question.params.items()}
    return {
        name: masker.redact(value, "password" if is_password[name] else name) for name, value in given.items()
    }
