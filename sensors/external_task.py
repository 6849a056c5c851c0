"""Waiting for a task or a run of another DAG. The commit that changes its state wakes the sensor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from ..engine.authoring.arguments import Checker
from ..engine.authoring.computed import computed
from ..engine.authoring.defaults import in_default_zone
from ..engine.authoring.host import Context, current_host
from ..engine.authoring.keywords import determine_kwargs
from ..engine.authoring.links import ExternalDagLink
from ..engine.model.errors import (
    AirflowException,
    AirflowSkipException,
    ArgumentError,
    DuplicateStateError,
    ExternalDagFailedError,
    ExternalDagNotFoundError,
    ExternalTaskFailedError,
    ExternalTaskGroupFailedError,
    ExternalTaskGroupNotFoundError,
    ExternalTaskNotFoundError,
    nearest,
)
from ..engine.model.instants import Micros, to_micros, to_pendulum
from ..engine.model.refusals import refuses
from ..engine.model.requests.runs import GetOutline, GetStates, Outline
from ..engine.model.requests.watches import StateChange
from ..engine.model.specs import Marker
from ..engine.model.states import RunState, TaskState
from ..operators.dates import run_date
from ..operators.empty import EmptyOperator
from .base import NativeSensor

if TYPE_CHECKING:
    from ..engine.authoring.task_types import SensorArguments
    from ..engine.core.changes import Changes
    from ..engine.runtime.driver import Driver
    from ..engine.runtime.waits import Wait

_NO_OUTLINE: Outline = [], {}
Subject = tuple[str, str | None, Micros | None]
"""A DAG; a task, or None for its runs; a logical date, or None for any."""


class StateWatch:
    def __init__(self, sought: StateChange) -> None:
        self._sought = sought
        dag_id = sought.dag_id
        dates = [] if sought.in_any_run else [run for run in sought.runs if not isinstance(run, str)]
        self.subjects: set[Subject] = {
            (dag_id, task, date) for task in sought.task_ids or [None] for date in dates or [None]
        }
        if sought.in_any_run or sought.task_ids == []:
            self.subjects.add((dag_id, None, None))

    def __str__(self) -> str:
        return f"the DAG {self._sought.dag_id!r}"

    def start(self, wait: Wait) -> None:
        self.wait = wait
        self._hub = wait.infra.shared(_StateHub, wait.driver)
        self._hub.add(self)
        sought = self._sought
        # The states may have changed since a sensor in another process looked.
        question = GetStates(sought.dag_id, sought.runs, sought.task_ids)
        if sought.task_ids != [] and wait.attempt.answer(question) != sought.seen:
            wait.infra.loop.call_soon(wait.fire)

    def cancel(self) -> None:
        self._hub.remove(self)


class _StateHub:
    def __init__(self, driver: Driver) -> None:
        self._watches: dict[Subject, set[StateWatch]] = {}
        driver.events.committed.subscribe(self._hear)

    def add(self, watch: StateWatch) -> None:
        for subject in watch.subjects:
            self._watches.setdefault(subject, set()).add(watch)

    def remove(self, watch: StateWatch) -> None:
        for subject in watch.subjects:
            self._watches[subject].discard(watch)
            if not self._watches[subject]:
                del self._watches[subject]

    async def close(self) -> None:
        pass

    def _hear(self, changes: Changes) -> None:
        if not self._watches:
            return
        changed = [(run, None) for run in changes.runs.values()] + [
            (task.run.row, task.row.task_id) for task in changes.tasks
        ]
        for run, task_id in changed:
            for date in (run.logical_date, None):
                for watch in list(self._watches.get((run.dag_id, task_id, date), ())):
                    watch.wait.fire()


def verdict(
    states: list[str | None], allowed: Collection[str], skipped: Collection[str], failed: Collection[str]
) -> str | None:
    if any(state in failed for state in states):
        return "failed"
    if any(state in skipped for state in states):
        return "skipped"
    return "success" if all(state in allowed for state in states) else None


async def tasks_of(
    dag_id: str, task_ids: Collection[str] | None, group_id: str | None, must_exist: bool
) -> list[str] | None:
    """The tasks to look at: None for the run itself, and none at all for a group that is not known yet."""
    if not (group_id or must_exist):
        return list(task_ids) if task_ids else None
    outline = await current_host().ask_async(GetOutline(dag_id))
    if outline is None and must_exist:
        raise ExternalDagNotFoundError(f"The external DAG {dag_id!r} does not exist.")
    tasks, groups = outline or _NO_OUTLINE
    wanted = [group_id] if group_id else list(task_ids or ())
    known = groups if group_id else tasks
    for name in wanted:
        if must_exist and name not in known:
            raise (ExternalTaskGroupNotFoundError if group_id else ExternalTaskNotFoundError)(
                f"The external DAG {dag_id!r} has no task or group {name!r}.{nearest(name, known)}"
            )
    if group_id:
        return list(groups.get(group_id, ()))
    return wanted or None


class ExternalTaskSensor(NativeSensor):
    operator_extra_links = (ExternalDagLink(),)
    template_fields = ("external_dag_id", "external_task_id", "external_task_ids", "external_task_group_id")
    ui_color = "#4db7db"
    external_dates_filter: str | None = None
    _tl_seen: Sequence[str | None] = ()

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        allowed_states: Iterable[str] | None = None,
        skipped_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        execution_delta: timedelta | None = None,
        execution_date_fn: Callable[..., Any] | None = None,
        check_existence: bool = False,
        poll_interval: float | None = None,
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        super().__init__(**kwargs)
        check = Checker(f"The sensor {self.task_id!r}")
        if sum(map(bool, (external_task_id, external_task_ids, external_task_group_id))) > 1:
            raise ArgumentError(
                f"{check.owner} can have only one of external_task_id, external_task_ids and external_task_group_id."
            )
        if execution_delta is not None and execution_date_fn is not None:
            raise ArgumentError(f"{check.owner} can have only one of execution_delta and execution_date_fn.")
        self.external_dag_id = external_dag_id
        self.external_task_group_id = external_task_group_id
        self.external_task_id = external_task_id
        self.external_task_ids = [external_task_id] if external_task_id else external_task_ids
        kind = TaskState if self.external_task_ids or external_task_group_id else RunState
        given = {
            "allowed_states": allowed_states or ["success"],
            "skipped_states": skipped_states,
            "failed_states": failed_states,
        }
        lists = [
            [check.choice(name, state, kind).value for state in states or ()]
            for name, states in given.items()
        ]
        self.allowed_states, self.skipped_states, self.failed_states = lists
        if len({state for states in lists for state in states}) < sum(map(len, lists)):
            raise DuplicateStateError(
                f"{check.owner} has one state in more than one of allowed_states, skipped_states and failed_states."
            )
        self.execution_delta = execution_delta
        self.execution_date_fn = execution_date_fn
        self.check_existence = check_existence
        self._tl_subject: tuple[list[str] | None, list[Micros]] | None = None

    @computed
    def poll_interval(self) -> float:
        dag = self.get_dag()
        return 2.0 if dag and dag.tl_dialect.airflow == 2 else self.poke_interval

    def poke(self, context: Context, session: object = None) -> Any:
        return super().poke(context)

    def tl_event(self, context: Context) -> dict[str, str]:
        return {"status": "success"}

    def get_count(self, dttm_filter: Iterable[datetime], session: object, states: Collection[str]) -> float:
        """For how many of these dates the tasks are in one of these states. Some of a date's tasks count as a part."""
        task_ids = self._tl_subject[0] if self._tl_subject else self.external_task_ids
        dates = [to_micros(date) for date in dttm_filter]
        found = current_host().ask(
            GetStates(self.external_dag_id, dates, None if task_ids is None else list(task_ids))
        )
        return len(dates) * sum(state in states for state in found) / max(len(found), 1)

    def get_external_task_group_task_ids(self, session: object, dttm_filter: object) -> list[tuple[str, int]]:
        _, groups = current_host().ask(GetOutline(self.external_dag_id)) or _NO_OUTLINE
        return [(task_id, -1) for task_id in groups.get(self.external_task_group_id or "", ())]

    def _tl_verdict_by_count(self, dates: list[Micros]) -> str | None:
        """The verdict of a subclass that counts for itself."""
        from ..engine.compat.session import Session  # few sensors need it, and it brings the ORM's tables

        count = partial(self.get_count, [to_pendulum(date) for date in dates], Session())
        if self.failed_states and count(self.failed_states) > 0:
            return "failed"
        if self.skipped_states and count(self.skipped_states) > 0:
            return "skipped"
        return "success" if count(self.allowed_states) == len(dates) else None

    async def tl_check(self, context: Context) -> bool:
        must_exist = self.check_existence and self._tl_subject is None
        task_ids = await tasks_of(
            self.external_dag_id, self.external_task_ids, self.external_task_group_id, must_exist
        )
        dates = await self._tl_dates(context)
        self._tl_subject = task_ids, dates
        self.external_dates_filter = ",".join(to_pendulum(date).isoformat() for date in dates)
        states: list[str | None] = [None]
        if task_ids != []:
            states = current_host().ask(GetStates(self.external_dag_id, dates, task_ids))
        self._tl_seen = states
        what = f"{', '.join(task_ids) if task_ids else 'the run'} of the DAG {self.external_dag_id!r}"
        if self.tl_is_overridden("get_count"):
            outcome = await current_host().call(self._tl_verdict_by_count, dates)
        else:
            outcome = verdict(states, self.allowed_states, self.skipped_states, self.failed_states)
        match outcome:
            case "failed":
                kind = ExternalTaskFailedError if task_ids else ExternalDagFailedError
                kind = ExternalTaskGroupFailedError if self.external_task_group_id else kind
                raise (AirflowSkipException if self.soft_fail else kind)(
                    f"Waited for {what}, which has failed."
                )
            case "skipped":
                raise AirflowSkipException(f"Waited for {what}, which was skipped.")
            case "success":
                return True
            case _:
                if self.tl_waited(context) >= self.timeout:
                    when = self.external_dates_filter
                    self.log.warning("Gave up waiting for %s at %s. The states are %s.", what, when, states)
                return False

    def tl_watcher(self, context: Context) -> StateChange | None:
        if self.tl_is_overridden("get_count"):  # which may look at anything
            return None
        task_ids, dates = self._tl_subject or (None, [])
        # The user's code may give other dates once the other DAG has moved on.
        any_date = self._tl_user_chooses_dates()
        return StateChange(self.external_dag_id, list(dates), task_ids, list(self._tl_seen), any_date)

    @property
    def tl_only_runs_command(self) -> bool:
        return super().tl_only_runs_command and not self._tl_user_chooses_dates()

    def _tl_user_chooses_dates(self) -> bool:
        return self.execution_date_fn is not None or self.tl_is_overridden("_get_dttm_filter")

    def _get_dttm_filter(self, context: Context) -> list[Any]:
        """The logical dates to look at. This is Airflow's name for it, which subclasses override."""
        if self.execution_date_fn is None:
            return [_logical_date(context) - (self.execution_delta or timedelta())]
        found = self._handle_execution_date_fn(context)
        return list(found) if isinstance(found, list | tuple) else [found]  # pyright: ignore[reportUnknownArgumentType]

    def _handle_execution_date_fn(self, context: Context) -> Any:
        function: Any = self.execution_date_fn
        date = _logical_date(context)
        others = {name: context[name] for name in context if name not in ("logical_date", "execution_date")}
        keywords = determine_kwargs(function, [date], others | {"context": context})
        return self.tl_result_of(function(date, **keywords))

    async def _tl_dates(self, context: Context) -> list[Micros]:
        if self._tl_user_chooses_dates():
            dates = await current_host().call(self._get_dttm_filter, context)
        else:
            dates = self._get_dttm_filter(context)
        if not all(each is None or isinstance(each, datetime) for each in dates):
            raise AirflowException(
                f"The execution_date_fn must return a datetime or a list of them, not {dates!r}."
            )
        return [-1 if each is None else to_micros(in_default_zone(each)) for each in dates]


def _logical_date(context: Context) -> datetime:
    return to_pendulum(to_micros(run_date(context)))


@refuses("ExternalTaskMarker")
class ExternalTaskMarker(EmptyOperator):
    """Says that a task of another DAG depends on this one, so that a recursive clear reaches it."""

    operator_extra_links = (ExternalDagLink(),)
    template_fields = ("external_dag_id", "external_task_id", "execution_date", "logical_date")
    ui_color = "#4db7db"

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str,
        execution_date: str | datetime | None = None,
        logical_date: str | datetime | None = None,
        recursion_depth: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        date = logical_date or execution_date or "{{ logical_date.isoformat() }}"
        self.execution_date = self.logical_date = date.isoformat() if isinstance(date, datetime) else date
        self.recursion_depth = Checker(f"The marker {self.task_id!r}").count(
            "recursion_depth", recursion_depth, 1
        )

    @property
    def tl_marker(self) -> Marker:
        return Marker(self.external_dag_id, self.external_task_id, self.execution_date, self.recursion_depth)
