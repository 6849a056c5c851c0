"""What a task or a test may ask of a DAG or an operator about its runs, and do to them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, cast

from ..model.errors import AirflowBadRequest, AirflowNotFoundException, nearest
from ..model.lookup import by_name
from ..model.query_fields import RunField
from ..model.records import TaskKey, task_key
from ..model.requests.runs import CountTasks
from ..model.states import RunState, RunType, TaskState
from .host import current_host, now

if TYPE_CHECKING:
    from ..execution import dag_models, marking, runs, searches
    from ..execution.instances import TaskInstance
    from ..execution.runs import DagRun
    from .dag import DAG
else:

    class _Above:
        """A module of the layer above, which is imported when it is first used."""

        def __init__(self, name: str) -> None:
            self._path = f"engine.execution.{name}"

        def __getattr__(self, name: str) -> Any:
            return getattr(by_name(self._path), name)

    dag_models, marking, runs, searches = map(_Above, ("dag_models", "marking", "runs", "searches"))

_UNPROMPTED = frozenset(RunType) - {RunType.MANUAL}


class DagRuns:
    dag_id: str

    @property
    def _tl_dag(self) -> DAG:
        return cast("DAG", self)

    def _tl_runs(
        self,
        fields: Mapping[RunField, object],
        start: datetime | None = None,
        end: datetime | None = None,
        latest: int | None = None,
    ) -> list[DagRun]:
        return searches.runs_with({"dag_id": self.dag_id, **fields}, self._tl_dag, start, end, latest)

    def _tl_last_run(self, fields: Mapping[RunField, object]) -> DagRun | None:
        return next(iter(self._tl_runs(fields, latest=1)), None)

    def _tl_model(self) -> dag_models.DagModel | None:
        current_host().adopt_dag(self._tl_dag)
        return dag_models.DagModel.get_dagmodel(self.dag_id)

    def get_is_paused(self, session: object = None) -> bool | None:
        model = self._tl_model()
        return model and model.is_paused

    def get_is_active(self, session: object = None) -> bool | None:
        model = self._tl_model()
        return model and model.is_active

    is_paused = property(get_is_paused)

    # Runs

    def get_dagrun(
        self, execution_date: datetime | None = None, run_id: str | None = None, session: object = None
    ) -> DagRun | None:
        if run_id is None and execution_date is None:
            raise AirflowBadRequest("Give get_dagrun a run_id or an execution_date.")
        run = (
            self._tl_last_run({"run_id": run_id})
            if run_id
            else self._tl_last_run({"logical_date": execution_date})
        )
        return run and searches.tracked(session, [run])[0]

    @staticmethod
    def fetch_dagrun(
        dag_id: str, execution_date: datetime | None = None, run_id: str | None = None, session: object = None
    ) -> DagRun | None:
        if run_id is None and execution_date is None:
            raise AirflowBadRequest("Give fetch_dagrun a run_id or an execution_date.")
        return runs.DagRun.find_duplicate(dag_id, run_id or "", None if run_id else execution_date)

    def get_last_dagrun(
        self, session: object = None, include_externally_triggered: bool = False
    ) -> DagRun | None:
        return self._tl_last_run({"run_type": None if include_externally_triggered else _UNPROMPTED})

    def has_dag_runs(self, session: object = None, include_externally_triggered: bool = True) -> bool:
        return self.get_last_dagrun(session, include_externally_triggered) is not None

    def get_latest_execution_date(self, session: object = None) -> datetime | None:
        run = self._tl_last_run({})
        return run and run.logical_date

    latest_execution_date = property(get_latest_execution_date)

    def get_dagruns_between(
        self, start_date: datetime, end_date: datetime, session: object = None
    ) -> list[DagRun]:
        return searches.tracked(session, self._tl_runs({}, start=start_date, end=end_date))

    def get_active_runs(self) -> list[datetime | None]:
        return [run.logical_date for run in self._tl_runs({"state": RunState.RUNNING})]

    def get_num_active_runs(
        self, external_trigger: bool | None = None, only_running: bool = True, session: object = None
    ) -> int:
        states = [RunState.RUNNING] if only_running else [RunState.RUNNING, RunState.QUEUED]
        kinds = {None: None, True: RunType.MANUAL, False: _UNPROMPTED}[external_trigger]
        return len(self._tl_runs({"state": states, "run_type": kinds}))

    def create_dagrun(
        self,
        state: RunState,
        execution_date: datetime | None = None,
        run_id: str | None = None,
        start_date: datetime | None = None,
        external_trigger: bool | None = False,
        conf: Mapping[str, Any] | None = None,
        run_type: RunType | None = None,
        session: object = None,
        dag_hash: object = None,
        creating_job_id: object = None,
        data_interval: tuple[datetime, datetime] | None = None,
        *,
        logical_date: datetime | None = None,
        run_after: datetime | None = None,
        triggered_by: object = None,
    ) -> DagRun:
        dag = self._tl_dag
        date = logical_date or execution_date
        if not run_id and not (run_type and date):
            raise AirflowBadRequest("Give create_dagrun a run_id, or a run_type and an execution_date.")
        if date is not None and data_interval is None and run_type != RunType.MANUAL:
            data_interval = dag.infer_automated_data_interval(date)
        run = runs.DagRun(
            self.dag_id,
            run_id or runs.DagRun.generate_run_id(run_type or RunType.MANUAL, date),
            execution_date=date,
            start_date=start_date,
            conf=conf,
            state=state,
            run_type=run_type,
            data_interval=data_interval,
            run_after=run_after,
        )
        run.dag = dag
        run.store()
        return searches.tracked(session, [run])[0]

    def set_dag_runs_state(
        self,
        state: RunState = RunState.RUNNING,
        session: object = None,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        dag_ids: Collection[str] | None = None,
    ) -> None:
        for run in searches.runs_with(
            {"dag_id": dag_ids or self.dag_id}, dag=self._tl_dag, start=start_date, end=end_date
        ):
            run.store_state(state)

    # Task instances

    def get_task_instances(
        self,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        state: str | Iterable[str | None] | None = None,
        session: object = None,
    ) -> list[TaskInstance]:
        """Find the DAG's task instances.

        As in Airflow, they are those of the last 30 days unless a `start_date` is given.
        """
        today = now().replace(hour=0, minute=0, second=0, microsecond=0)
        start = start_date or today - timedelta(days=30)
        query = searches.task_query(
            {"dag_id": self.dag_id, "state": state or None}, start=start, end=end_date
        )
        return searches.tracked(session, searches.find_instances(query, self._tl_dag))

    def get_task_instances_before(
        self, base_date: datetime, num: int, *, session: object = None
    ) -> list[TaskInstance]:
        """Find the task instances of the last `num` runs up to `base_date`."""
        last = self._tl_runs({}, end=base_date, latest=num) if num else []
        return self.get_task_instances(last[0].logical_date if last else base_date, base_date, None, session)

    @staticmethod
    def get_num_task_instances(
        dag_id: str,
        run_id: str | None = None,
        task_ids: Iterable[str] | None = None,
        states: Iterable[str | None] | None = None,
        session: object = None,
    ) -> int:
        query = searches.task_query(
            {"dag_id": dag_id, "run_id": run_id, "task_id": task_ids or None, "state": states or None}
        )
        return current_host().ask(CountTasks(query))

    def get_concurrency_reached(self, session: object = None) -> bool:
        running = self.get_num_task_instances(self.dag_id, states=[TaskState.RUNNING])
        return running >= self._tl_dag.max_active_tasks

    concurrency_reached = property(get_concurrency_reached)

    # Clearing and marking

    def clear(
        self,
        task_ids: Collection[TaskKey] | None = None,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        only_failed: bool = False,
        only_running: bool = False,
        confirm_prompt: bool = False,
        include_subdags: bool = True,
        include_parentdag: bool = True,
        dag_run_state: RunState | bool = RunState.QUEUED,
        dry_run: bool = False,
        session: object = None,
        get_tis: bool = False,
        recursion_depth: int = 0,
        max_recursion_depth: int | None = None,
        dag_bag: object = None,
        exclude_task_ids: Collection[TaskKey] | None = None,
        *,
        run_id: str | None = None,
    ) -> Any:
        """Clear task instances, so that they run again.

        Return how many were cleared; or, with `dry_run`, those that would be.
        """
        dag = self._tl_dag
        if confirm_prompt:
            raise AirflowBadRequest("Nobody can answer confirm_prompt here. Remove it, or use dry_run first.")
        if task_ids is None and getattr(dag, "partial", False):
            task_ids = dag.task_ids
        options = {"only_failed": only_failed, "only_running": only_running, "recursive": include_subdags}
        found = marking.instances_to_clear(dag, task_ids, run_id, start_date, end_date, **options)
        excluded = exclude_task_ids or ()
        found = [ti for ti in found if ti.task_id not in excluded and ti.row.key not in excluded]
        if dry_run or get_tis:
            return found
        marking.clear_task_instances(found, dag_run_state=dag_run_state)
        return len(found)

    @classmethod
    def clear_dags(
        cls,
        dags: Iterable[DAG],
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        only_failed: bool = False,
        only_running: bool = False,
        **options: Any,
    ) -> Any:
        results = [
            dag.clear(None, start_date, end_date, only_failed, only_running, **options) for dag in dags
        ]
        return [ti for found in results for ti in found] if options.get("dry_run") else sum(results)

    def set_task_instance_state(
        self, *, task_id: str, map_indexes: Iterable[int] | None = None, **options: Any
    ) -> list[TaskInstance]:
        indexes = [-1] if map_indexes is None else map_indexes
        return marking.mark_tasks(self._tl_dag, [task_key(task_id, index) for index in indexes], **options)

    def set_task_group_state(self, *, group_id: str, **options: Any) -> list[TaskInstance]:
        groups = self._tl_dag.task_group_dict
        if group_id not in groups:
            raise AirflowNotFoundException(
                f"The DAG {self.dag_id!r} has no task group {group_id!r}.{nearest(group_id, groups)}"
            )
        return marking.mark_tasks(self._tl_dag, [group_id], **options)


class OperatorRuns:
    def get_task_instances(
        self: Any,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        session: object = None,
    ) -> list[TaskInstance]:
        query = searches.task_query(
            {"dag_id": self.dag_id, "task_id": self.task_id}, start=start_date, end=end_date
        )
        return searches.tracked(session, searches.find_instances(query, self.get_dag()))

    def clear(
        self: Any,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        upstream: bool = False,
        downstream: bool = False,
        session: object = None,
    ) -> int:
        task_ids = {self.task_id}
        if upstream:
            task_ids |= self.get_flat_relative_ids(upstream=True)
        if downstream:
            task_ids |= self.get_flat_relative_ids(upstream=False)
        return self.dag.clear(task_ids, start_date, end_date, include_subdags=False)
