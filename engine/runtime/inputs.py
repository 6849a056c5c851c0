"""Input from outside for a waiting task: a person's answer, or a program's signal.

The task waits as a row in the state `awaiting_input`, with no attempt. What comes for it is stored in the commit
that schedules it again, and the attempt that resumes reads it from there. So it may also come before the wait.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..model.inputs import Answer, InputKey, InputRow, Question
from ..model.records import TaskRow, task_key
from ..model.states import InputKind
from ..store import inputs, writes
from ..store.database import Database

if TYPE_CHECKING:
    from .driver import Driver


def key_of(task: TaskRow, kind: InputKind) -> InputKey:
    turn = task.try_number if kind is InputKind.ANSWER else task.tries_forgiven
    return task.run, task.task_id, task.map_index, kind, turn


class Inputs:
    def __init__(self, driver: Driver, database: Database) -> None:
        self._driver = driver
        self._database = database
        self._uncommitted: dict[InputKey, InputRow] = {}

    def find(self, task: TaskRow, kind: InputKind) -> InputRow | None:
        """Find the question of a task's present try, or its signal, also if that is not committed yet."""
        key = key_of(task, kind)
        return self._uncommitted.get(key) or inputs.find(self._database, key)

    def has_come(self, task: TaskRow, kind: InputKind) -> bool:
        row = self.find(task, kind)
        return row is not None and row.is_given

    def ask(self, task: TaskRow, question: Question) -> None:
        """Store a question. A try that a restart has begun again keeps the one that it has, with any answer."""
        if task.deferral is None and self.find(task, InputKind.ANSWER) is not None:
            return
        mask = self._driver.masker.mask
        masked = replace(question, subject=mask(question.subject), body=question.body and mask(question.body))
        self._save(InputRow(*key_of(task, InputKind.ANSWER), self._driver.clock.wall(), masked))

    def answer(self, asked: InputRow, answer: Answer) -> None:
        self._give(replace(asked, answer=answer))

    def signal(self, task: TaskRow, payload: str) -> None:
        self._give(InputRow(*key_of(task, InputKind.SIGNAL), self._driver.clock.wall(), payload=payload))

    def take(self, task: TaskRow, kind: InputKind, is_over: bool) -> InputRow | None:
        """Return what has come for a task. Once its wait is over, a question's defaults stand for the answer."""
        row = self.find(task, kind)
        if row is None or row.is_given:
            return row
        question = row.question
        if not is_over or question is None or question.defaults is None:
            return None
        answer = Answer(question.defaults, question.default_input, None, self._driver.clock.wall())
        row = replace(row, answer=answer)
        self._save(row)
        return row

    def _give(self, row: InputRow) -> None:
        self._save(row)
        core = self._driver.core
        run = core.runs.get(row.run)
        task = run and run.tasks.get(task_key(row.task_id, row.map_index))
        if task is not None:
            core.tasks.input_given(task)

    def _save(self, row: InputRow) -> None:
        self._driver.write(writes.SaveInput(row))
        self._uncommitted[row.key] = row
        self._driver.committed().add_done_callback(lambda _: self._forget(row))

    def _forget(self, row: InputRow) -> None:
        if self._uncommitted.get(row.key) is row:
            del self._uncommitted[row.key]
