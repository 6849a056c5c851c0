"""Creating, changing and deleting many Variables, connections, pools, runs or task instances in one request.

As in Airflow, the reply is 200 and lists what was done and what failed. An action that finds one of its entities
there, or missing, and was told to fail for that, changes nothing.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from fastapi import HTTPException
from msgspec import Struct
from pydantic import BaseModel, ValidationError

from ...model.errors import AirflowBadRequest, AirflowNotFoundException, AlreadyExists, TideloopError
from ..caller import Caller, Who
from ..errors import as_http_error, invalid_at
from . import config, instances, runs
from .instance_models import InstancePatch
from .routing import DAG, RUN, Body, Routes

E = TypeVar("E", bound=BaseModel)
routes = Routes("In bulk")
Mask = list[str] | None


class Action(Body):
    action: Literal["create", "update", "delete"]
    entities: list[dict[str, Any] | str]
    """As the bodies of the routes for one. To delete, its name is enough."""
    action_on_existence: Literal["fail", "skip", "overwrite"] = "fail"
    action_on_non_existence: Literal["fail", "skip"] = "fail"
    update_mask: Mask = None


class Actions(Body):
    actions: list[Action]


class RunEntity(runs.RunPatch):
    dag_run_id: str
    dag_id: str | None = None


class InstanceEntity(InstancePatch):
    task_id: str
    map_index: int | None = None
    dag_id: str | None = None
    dag_run_id: str | None = None


class Outcome(Struct):
    success: list[str] = []
    errors: list[dict[str, Any]] = []


class Outcomes(Struct):
    create: Outcome | None = None
    update: Outcome | None = None
    delete: Outcome | None = None


@dataclass
class _Kind(Generic[E]):
    """How to act on one kind of entity. In place of what cannot be done, it has the reason."""

    model: type[E]
    key: str
    """The field that a bare name stands for."""
    name: Callable[[E], str]
    exists: Callable[[E], Awaitable[bool]]
    create: Callable[[list[E]], Awaitable[object]] | str
    update: Callable[[E, Mask], Awaitable[object]]
    delete: Callable[[E], Awaitable[object]] | str

    def read(self, action: Action, entity: Mapping[str, Any] | str) -> E:
        fields: dict[str, Any] = {self.key: entity} if isinstance(entity, str) else dict(entity)
        if action.action == "delete" and isinstance(entity, str):
            return self.model.model_construct(**fields)
        try:
            return self.model.model_validate(fields)
        except ValidationError as error:
            raise invalid_at(error, "body", "actions", action.action, "entities") from None


@routes("PATCH", "/variables")
async def bulk_variables(who: Who, body: Actions) -> Outcomes:
    service = who.services.config

    async def exists(entity: config.VariableBody) -> bool:
        return await service.variable(entity.key) is not None

    def create(entities: list[config.VariableBody]) -> Awaitable[object]:
        entries = {each.key: {"value": each.value, "description": each.description} for each in entities}
        return who.do(service.import_variables, entries)

    kind = _Kind(
        config.VariableBody,
        "key",
        lambda entity: entity.key,
        exists,
        create,
        lambda entity, mask: config.patch_variable(who, entity.key, entity, mask),
        lambda entity: config.delete_variable(who, entity.key),
    )
    return await _carry_out(kind, body)


@routes("PATCH", "/connections")
async def bulk_connections(who: Who, body: Actions) -> Outcomes:
    service = who.services.config

    def create(entities: list[config.ConnectionBody]) -> Awaitable[object]:
        entries = {each.connection_id: each.stored() for each in entities}
        return who.do(service.import_connections, entries, "overwrite")

    kind = _Kind(
        config.ConnectionBody,
        "connection_id",
        lambda entity: entity.connection_id,
        lambda entity: _is_found(service.shown_connection(entity.connection_id)),
        create,
        lambda entity, mask: config.patch_connection(who, entity.connection_id, entity, mask),
        lambda entity: config.delete_connection(who, entity.connection_id),
    )
    return await _carry_out(kind, body)


@routes("PATCH", "/pools")
async def bulk_pools(who: Who, body: Actions) -> Outcomes:
    service = who.services.config

    def create(entities: list[config.PoolBody]) -> Awaitable[object]:
        return who.do(
            service.set_pools, {each.name: (each.slots, each.description or "") for each in entities}
        )

    def update(entity: config.PoolBody, mask: Mask) -> Awaitable[object]:
        return config.patch_pool(who, entity.name, entity.as_body(config.PoolPatch), mask)

    kind = _Kind(
        config.PoolBody,
        "name",
        lambda entity: entity.name,
        lambda entity: _is_found(service.pool(entity.name)),
        create,
        update,
        lambda entity: config.delete_pool(who, entity.name),
    )
    return await _carry_out(kind, body)


@routes("PATCH", DAG + "/dagRuns")
async def bulk_dag_runs(who: Who, dag_id: str, body: Actions) -> Outcomes:
    """Mark or delete runs, or set their notes. Under `~`, each names its `dag_id`."""

    def run(entity: RunEntity) -> tuple[str, str]:
        return named("dag_id", dag_id, entity.dag_id), entity.dag_run_id

    kind = _Kind(
        RunEntity,
        "dag_run_id",
        lambda entity: ".".join(run(entity)),
        lambda entity: _is_found(who.services.history.require(*run(entity))),
        "Runs cannot be created in bulk. Trigger each.",
        lambda entity, mask: runs.patch_dag_run(who, *run(entity), entity, mask),
        lambda entity: runs.delete_dag_run(who, *run(entity)),
    )
    return await _carry_out(kind, body)


@routes("PATCH", RUN + "/taskInstances")
async def bulk_task_instances(who: Who, dag_id: str, dag_run_id: str, body: Actions) -> Outcomes:
    """Mark task instances, or set their notes. Under `~`, each names its `dag_id` and `dag_run_id`."""

    def task(entity: InstanceEntity) -> tuple[str, str, str]:
        dag = named("dag_id", dag_id, entity.dag_id)
        return dag, named("dag_run_id", dag_run_id, entity.dag_run_id), entity.task_id

    def index(entity: InstanceEntity) -> int:
        return -1 if entity.map_index is None else entity.map_index

    kind = _Kind(
        InstanceEntity,
        "task_id",
        lambda entity: f"{'.'.join(task(entity))}[{index(entity)}]",
        lambda entity: _is_found(_require_task(who, *task(entity), index(entity))),
        "Task instances cannot be created. They come with their run.",
        lambda entity, mask: instances.patch_task_instance(who, *task(entity), entity, index(entity), mask),
        "A task instance cannot be deleted. Clear it, or delete its run.",
    )
    return await _carry_out(kind, body)


def named(field: str, in_path: str, in_body: str | None) -> str:
    """Choose the id that an entity has, or else that of the path. `~` in the path leaves it to the entity."""
    if in_path == "~":
        if in_body in (None, "~"):
            raise AirflowBadRequest(f"The path has ~ for the {field}, so each entity must name its own.")
        return in_body
    if in_body not in (None, in_path):
        raise AirflowBadRequest(f"The path has the {field} {in_path!r}, and an entity {in_body!r}. Use ~.")
    return in_path


async def _carry_out(kind: _Kind[E], body: Actions) -> Outcomes:
    read = [(action, [kind.read(action, each) for each in action.entities]) for action in body.actions]
    outcomes: dict[str, Outcome] = {}
    for action, entities in read:
        outcome = outcomes.setdefault(action.action, Outcome())
        try:
            await _act(kind, action, entities, outcome.success)
        except (TideloopError, HTTPException) as error:
            refusal = as_http_error(error)
            outcome.errors.append({"error": refusal.detail, "status_code": refusal.status_code})
    return Outcomes(**outcomes)


async def _act(kind: _Kind[E], action: Action, entities: Sequence[E], done: list[str]) -> None:
    """Carry out one action until its first error, and add to `done` the name of each entity that it changed."""
    by_name = {kind.name(entity): entity for entity in entities}
    existing = {name for name, entity in by_name.items() if await kind.exists(entity)}
    if action.action == "create":
        if isinstance(kind.create, str):
            raise HTTPException(405, kind.create)
        if existing and action.action_on_existence == "fail":
            raise AlreadyExists(f"These already exist: {_listed(existing)}.")
        names = [
            name for name in by_name if name not in existing or action.action_on_existence == "overwrite"
        ]
        await kind.create([by_name[name] for name in names])
        done += names
        return
    if (missing := by_name.keys() - existing) and action.action_on_non_existence == "fail":
        raise AirflowNotFoundException(f"These were not found: {_listed(missing)}.")
    for name, entity in by_name.items():
        if name in missing:
            continue
        if action.action == "update":
            await kind.update(entity, action.update_mask)
        elif isinstance(kind.delete, str):
            raise HTTPException(405, kind.delete)
        else:
            await kind.delete(entity)
        done.append(name)


async def _require_task(who: Caller, dag_id: str, run_id: str, task_id: str, map_index: int) -> None:
    await who.services.history.require(dag_id, run_id, task_id)
    if map_index >= 0:
        await who.services.history.find_task((dag_id, run_id), task_id, map_index)


async def _is_found(reading: Awaitable[object]) -> bool:
    try:
        await reading
    except AirflowNotFoundException:
        return False
    return True


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names))
