"""Pushing and pulling XComs through `ti`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any, cast

from ..authoring.arguments import NOTSET
from ..authoring.computed import computed
from ..model import values
from ..model.errors import XComError, storable
from ..model.records import RETURN_KEY
from ..model.requests.steering import PutXComs, RemoveXComs
from ..model.requests.xcoms import Found, GetXComItem, GetXComs, ListXComs, PushXComs, XComName
from .engine_calls import ask
from .task_record import TaskRecord
from .xcom_backend import backend_of, read_xcom

Place = tuple[str, str]
"""A DAG id and a run id."""


def _indexes(map_indexes: int | Iterable[int] | None, airflow: int | None) -> list[int] | None:
    """None stands for all. Only Airflow 3 takes an explicit None for "not mapped"."""
    if map_indexes is NOTSET:
        return None
    if map_indexes is None:
        return [-1] if airflow == 3 else None
    return [map_indexes] if isinstance(map_indexes, int) else list(map_indexes)


class InstanceXComs(TaskRecord):
    def encode(self, key: object, value: Any) -> str:
        if key is not RETURN_KEY and not (
            isinstance(key, str) and 0 < len(key) <= 512 and storable(key) == key
        ):
            raise XComError(
                f"An XCom key must be text of 1 to 512 characters, and the task {self.task_id!r} used {key!r:.80}."
            )
        run = self.dag_run
        settings = run.host.settings
        try:
            if settings.airflow.xcom_backend and (backend := backend_of(settings)):
                names = {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": self.task_id}
                return backend.encode(
                    value, settings.max_xcom_bytes, key=key, map_index=self.map_index, **names
                )
            return values.encode(value, settings.max_xcom_bytes, run.dag.tl_dialect.airflow)
        except XComError as error:
            raise XComError(f"The task {self.task_id!r} cannot push its XCom {key!r}. {error}") from None

    def decode(
        self, text: str, place: Place, task_id: str | None, key: str | None, index: int | None = None
    ) -> Any:
        settings = self.dag_run.host.settings
        if not settings.airflow.xcom_backend:
            return values.decode(text)
        return read_xcom(
            settings, text, key=key, task_id=task_id, dag_id=place[0], run_id=place[1], map_index=index
        )

    def xcom_push(
        self, key: str, value: Any, execution_date: datetime | None = None, session: object = None
    ) -> None:
        """As in Airflow 2, an `execution_date` does not change which run gets the value."""
        texts = {key: self.encode(key, value)}
        if self._is_attempt():
            self.dag_run.host.ask(PushXComs(texts))
        else:
            ask(PutXComs(*self.dag_run.names, self.task_id, self.map_index, texts))

    async def axcom_push(self, key: str, value: Any) -> None:
        if self._is_attempt() and not self.dag_run.host.settings.airflow.xcom_backend:
            await self.dag_run.host.ask_async(PushXComs({key: self.encode(key, value)}))
        else:
            await self.dag_run.host.call(self.xcom_push, key, value)

    def _is_attempt(self) -> bool:
        """A run's callback has the context of one of its tasks, but is no attempt of that."""
        return self.is_own and not self.dag_run.row.owes_callback

    def clear_xcom_data(self, session: object = None) -> None:
        ask(RemoveXComs(*self.dag_run.names, self.task_id, self.map_index))

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_KEY,
        include_prior_dates: bool = False,
        session: object = None,
        *,
        map_indexes: int | Iterable[int] | None = NOTSET,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """One value for one task; a list for several tasks or indexes, and for a mapped task."""
        airflow = self.dag_run.dag.tl_dialect.airflow
        place = dag_id or self.dag_id, run_id or self.run_id
        if task_ids is None and airflow == 3:
            task_ids = self.task_id  # Airflow 2 looks at every task; 3 only at this one
        is_one_task = task_ids is None or isinstance(task_ids, str)
        sources = [task_ids] if task_ids is None or isinstance(task_ids, str) else list(task_ids)
        indexes = _indexes(map_indexes, airflow)
        is_single = is_one_task and not isinstance(map_indexes, Iterable)
        if airflow == 2 and (task_ids is None or not key):
            names = self._names(place, sources, key, indexes)
            if names:
                return self._pull_named(place, names, sources, indexes, is_single)
            if not include_prior_dates:
                return default if is_single else []
        answers = self._pull(place, sources, key, indexes, include_prior_dates)
        owners = (source for source in sources for _ in ([None] if indexes is None else indexes))
        texts = [
            (owner, text)
            for owner, answer in zip(owners, answers, strict=True)
            for text in (answer if isinstance(answer, list) else [answer])
        ]

        def value(owner: str | None, text: str | None) -> Any:
            return default if text is None else self.decode(text, place, owner, key)

        # Airflow 3 gives a mapped task's only value bare, and 2 leaves out whatever pushed nothing.
        if is_single and not (isinstance(answers[0], list) and (len(texts) > 1 or airflow != 3)):
            return value(*texts[0])
        return [value(owner, text) for owner, text in texts if text is not None or airflow != 2]

    def _names(
        self, place: Place, task_ids: Sequence[str | None], key: str | None, indexes: list[int] | None
    ) -> list[XComName]:
        """The values that fit, oldest first. None stands for any task, key or index."""
        names = self.dag_run.host.ask(ListXComs(*place, key or None))
        names = [name for name in names if None in task_ids or name.task_id in task_ids]
        return [name for name in names if indexes is None or name.map_index in indexes]

    def _pull_named(
        self,
        place: Place,
        names: list[XComName],
        task_ids: Sequence[str | None],
        indexes: list[int] | None,
        is_single: bool,
    ) -> Any:
        """Airflow 2's answer when no task or no key is named: the newest value, unless that is a mapped task's."""

        def value(name: XComName) -> Any:
            [text] = self._pull(place, [name.task_id], name.key, [name.map_index])
            return (
                self.decode(text, place, name.task_id, name.key, name.map_index)
                if isinstance(text, str)
                else None
            )

        def order(name: XComName) -> tuple[str | int, int]:
            index = name.map_index if indexes is None else indexes.index(name.map_index)
            if is_single:
                return 0, index
            return name.task_id if None in task_ids else task_ids.index(name.task_id), index

        if is_single and (indexes is not None or names[-1].map_index < 0):
            return value(names[-1])
        return [value(name) for name in sorted(names, key=order)]

    def xcom_input(self, task_id: str, key: str, map_index: int) -> Any:
        """One value of this run, or NOTSET."""
        sent_along = self.inputs and self.inputs.get((task_id, key))
        text = sent_along or self._pull(self.dag_run.names, [task_id], key, [map_index])[0]
        return (
            self.decode(text, self.dag_run.names, task_id, key, map_index)
            if isinstance(text, str)
            else NOTSET
        )

    def xcom_gather(self, task_id: str, key: str) -> list[Any]:
        [texts] = self._pull(self.dag_run.names, [task_id], key, None)
        if not isinstance(texts, list):
            return []
        if self.dag_run.host.settings.airflow.xcom_backend:
            return [self.decode(text, self.dag_run.names, task_id, key) for text in texts]
        return values.decode(values.join(texts))

    def xcom_item(self, task_id: str, index: int, is_mapped: bool) -> tuple[int, Any]:
        """How many items a task's result has, and the one at an index, or NOTSET."""
        host = self.dag_run.host
        if host.settings.airflow.xcom_backend and not is_mapped:  # The store has only the whole's address.
            items = self._items_from_backend(task_id)
            return len(items), items[index] if 0 <= index < len(items) else NOTSET
        length, text = host.ask(GetXComItem(task_id, index, is_mapped))
        return length, NOTSET if text is None else self.decode(text, self.dag_run.names, task_id, RETURN_KEY)

    @computed
    def _items_from_backend(self) -> Callable[[str], list[Any]]:
        """Gives the items of a task's result, and fetches each result only once."""

        def items(task_id: str) -> list[Any]:
            result = self.xcom_input(task_id, RETURN_KEY, -1)
            if result is NOTSET or result is None:
                return []
            return list(cast("Any", result).items() if isinstance(result, dict) else result)

        return cache(items)

    def _pull(
        self,
        place: Place,
        task_ids: Sequence[str | None],
        key: str | None,
        indexes: list[int] | None,
        prior: bool = False,
    ) -> list[Found]:
        return self.dag_run.host.ask(GetXComs(*place, list(task_ids), key, prior, indexes))

    async def axcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_KEY,
        include_prior_dates: bool = False,
        **options: Any,
    ) -> Any:
        """`xcom_pull` on a worker thread, so that a large value does not hold up the loop."""
        return await self.dag_run.host.call(
            lambda: self.xcom_pull(task_ids, dag_id, key, include_prior_dates, **options)
        )
