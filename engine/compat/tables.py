"""Airflow's tables that have a counterpart in the store: how to list, write and delete their records."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..authoring.connections import CONNECTION, FIELDS, Connection
from ..authoring.host import configured_host, current_host, mask_secret
from ..authoring.variables import VARIABLE, Variable, variable_entry
from ..execution.columns import Column
from ..execution.dag_models import DagModel
from ..execution.engine_calls import ask
from ..execution.instances import TaskInstance
from ..execution.reports import fields_of, report
from ..execution.runs import DagRun
from ..execution.searches import find_instances, runs_with, task_query, xcom_query
from ..model.refusals import refusal, refuses
from ..model.rendered import capture
from ..model.requests.dags import DeletePool, ListDags, ListPools, SetPool
from ..model.requests.secrets import GetSecret, ListSecrets, PutSecret
from ..model.requests.steering import DeleteRun
from ..model.specs import DEFAULT_POOL
from .registering import DagBundleModel
from .xcoms import XCom

Known = dict[str, list[Any]]
"""The values that a query allows for some of the id columns, so that the store need not list everything."""
NARROWING = ("dag_id", "run_id", "task_id")


@refuses("Pool")
class Pool:
    DEFAULT_POOL_NAME = DEFAULT_POOL

    def __init__(
        self, pool: str = "", slots: int = 0, description: str | None = None, include_deferred: bool = False
    ) -> None:
        if include_deferred:
            raise refusal("Pool", "include_deferred")
        self.pool = pool
        self.slots = slots
        self.description = description
        self.include_deferred = False

    @staticmethod
    def get_pools(session: object = None) -> list[Pool]:
        return [Pool(each.name, each.slots, each.description) for each in ask(ListPools())]

    @staticmethod
    def get_pool(pool_name: str, session: object = None) -> Pool | None:
        return next((each for each in Pool.get_pools() if each.pool == pool_name), None)

    @staticmethod
    def get_default_pool(session: object = None) -> Pool | None:
        return Pool.get_pool(DEFAULT_POOL)

    @staticmethod
    def create_or_update_pool(
        name: str, slots: int, description: str = "", include_deferred: bool = False, session: object = None
    ) -> Pool:
        pool = Pool(name, slots, description, include_deferred)
        _write_pool(pool)
        return pool

    @staticmethod
    def delete_pool(name: str, session: object = None) -> Pool | None:
        pool = Pool.get_pool(name)
        ask(DeletePool(name))
        return pool

    def occupied_slots(self, session: object = None) -> int:
        return sum(each.occupied for each in ask(ListPools()) if each.name == self.pool)

    def open_slots(self, session: object = None) -> float:
        return float("inf") if self.slots == -1 else self.slots - self.occupied_slots()

    def __repr__(self) -> str:
        return self.pool


@refuses("RenderedTaskInstanceFields")
class RenderedTaskInstanceFields:
    """Lets a running task replace the fields that are on record for its try, as some libraries do."""

    def __init__(
        self, ti: TaskInstance, render_templates: bool = True, rendered_fields: dict[str, Any] | None = None
    ) -> None:
        self.dag_id = ti.dag_id
        self.run_id = ti.run_id
        self.task_id = ti.task_id
        self.map_index = ti.map_index
        self._is_own = ti.is_own
        self.rendered_fields = rendered_fields or fields_of(ti.task)

    def write(self, session: object = None) -> None:
        host = current_host()
        if self._is_own:
            report(
                capture(dict(self.rendered_fields), host.settings.airflow.max_templated_field_length), host
            )


@dataclass(frozen=True)
class Table:
    find: Callable[[Known], list[Any]]
    write: Callable[[Any], object]
    delete: Callable[[Any], object]
    key: str | None = None
    """The column that names a record, for the tables whose records are plain and are written whole."""


def _entries(kind: str, keys: list[str] | None) -> dict[str, dict[str, Any]]:
    host = current_host()
    wanted = host.ask(ListSecrets(kind)) if keys is None else keys
    entries = {key: host.ask(GetSecret(kind, key)) for key in wanted}
    return {key: entry for key, entry in entries.items() if entry}


def _find_connections(known: Known) -> list[Connection]:
    entries = _entries(CONNECTION, known.get("conn_id"))
    found = [Connection.from_fields(conn_id, entry) for conn_id, entry in entries.items()]
    for connection in found:
        mask_secret({"password": connection.password, "extra": connection.extra_dejson})
    return found


def _find_variables(known: Known) -> list[Variable]:
    entries = _entries(VARIABLE, known.get("key"))
    found = [Variable(key, entry["value"], entry["description"]) for key, entry in entries.items()]
    for variable in found:
        mask_secret(variable.val, variable.key)
    return found


def _write_connection(connection: Connection) -> None:
    current_host().ask(PutSecret(CONNECTION, connection.conn_id or "", connection.fields()))


def _delete_connection(connection: Connection) -> None:
    current_host().ask(PutSecret(CONNECTION, connection.conn_id or "", None))


def _write_variable(variable: Variable) -> None:
    entry = variable_entry(variable.val, variable.description, serialize_json=False)
    current_host().ask(PutSecret(VARIABLE, variable.key or "", entry))


def _delete_variable(variable: Variable) -> None:
    current_host().ask(PutSecret(VARIABLE, variable.key or "", None))


def _find_pools(_: Known) -> list[Pool]:
    return Pool.get_pools()


def _write_pool(pool: Pool) -> None:
    ask(SetPool(pool.pool, pool.slots, pool.description or ""))


def _delete_pool(pool: Pool) -> None:
    if pool.pool != DEFAULT_POOL:
        ask(DeletePool(pool.pool))


def _find_runs(known: Known) -> list[DagRun]:
    return runs_with({"dag_id": known.get("dag_id"), "run_id": known.get("run_id")})


def _delete_run(run: DagRun) -> None:
    ask(DeleteRun(*run.names))


def _find_instances(known: Known) -> list[TaskInstance]:
    return find_instances(task_query({name: known.get(name) for name in NARROWING}))


def _find_xcoms(known: Known) -> list[XCom]:
    return XCom.matching(xcom_query({name: known.get(name) for name in NARROWING}))


def _write_xcom(xcom: XCom) -> None:
    XCom.set(xcom.key, xcom.value, xcom.task_id, xcom.dag_id, run_id=xcom.run_id, map_index=xcom.map_index)


def _find_dags(_: Known) -> list[DagModel]:
    return [DagModel(dag.dag_id) for dag in ask(ListDags())]


def _write_instance(ti: TaskInstance) -> None:
    host = configured_host()
    if host.is_throwaway and host.context is None:
        from ..testing.instances import store_instance  # only a test needs it

        store_instance(ti)
    else:
        ti.store()


def _forget_instance(ti: TaskInstance) -> None:
    """Clear an instance, since a run always has all of them. Only a test may: elsewhere it would run again."""
    if not configured_host().is_throwaway:
        raise refusal("Session", "delete(TaskInstance)")
    ti.set_state(None)
    ti.clear_xcom_data()


def _forget_dag(model: DagModel) -> None:
    if not configured_host().is_throwaway:
        raise refusal("Session", "delete(DagModel)")
    for run in runs_with({"dag_id": model.dag_id}):
        _delete_run(run)


def _nothing(_: object) -> None:
    pass


def _none(_: Known) -> list[Any]:
    return []


TABLES: dict[type, Table] = {
    Connection: Table(_find_connections, _write_connection, _delete_connection, key="conn_id"),
    Variable: Table(_find_variables, _write_variable, _delete_variable, key="key"),
    Pool: Table(_find_pools, _write_pool, _delete_pool, key="pool"),
    DagRun: Table(_find_runs, DagRun.store, _delete_run),
    TaskInstance: Table(_find_instances, _write_instance, _forget_instance),
    XCom: Table(_find_xcoms, _write_xcom, XCom.delete),
    DagModel: Table(_find_dags, DagModel.store, _forget_dag),
    RenderedTaskInstanceFields: Table(_none, RenderedTaskInstanceFields.write, _nothing),
    DagBundleModel: Table(_none, _nothing, _nothing),
}

_PLAIN_COLUMNS: dict[type, tuple[str, ...]] = {
    Connection: ("conn_id", *FIELDS),
    Variable: ("key", "val", "description"),
    Pool: ("pool", "slots", "description"),
    RenderedTaskInstanceFields: (*NARROWING, "map_index"),
    DagBundleModel: ("name",),
}
for _kind, _names in _PLAIN_COLUMNS.items():
    for _name in _names:
        setattr(_kind, _name, Column(_name, _kind))  # a record's own value stands over it
