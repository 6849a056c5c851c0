"""The rules that `permissions` applies to commands. Each refuses a call, or narrows it to what the user sees."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException

from ..model.access import ON_A_DAG, Right, Rights
from ..model.accounts import User
from ..model.views import RunInfo
from ..service.services import Services

Command = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Call:
    """A command that is about to be called for a user who is no admin."""

    user: User
    rights: Rights
    services: Services
    command: Command
    arguments: dict[str, Any]

    def require(self, right: Right, dag_id: str | None = None) -> None:
        if not self.rights.allow(right, dag_id):
            raise refusal(self.user, right, dag_id)

    def run(self, **changed: object) -> Awaitable[Any]:
        return self.command(**self.arguments | changed)

    @property
    def sees_all(self) -> bool:
        return self.rights.allow(Right.READ)


Rule = Callable[[Call], Awaitable[Any]]


def refusal(user: User, right: Right, dag_id: str | None = None) -> HTTPException:
    """Say what a user may not do. It reads the same whether or not the DAG exists."""
    what = str(right)
    if right in ON_A_DAG:
        what += " DAGs" if dag_id is None else f" the DAG {dag_id!r:.260}"
    why = " The file also defines a DAG that is not theirs to see." if right is Right.READ_CODE else ""
    return HTTPException(403, f"{user.name} ({', '.join(user.roles)}) may not {what}.{why}")


def needing(right: Right) -> Rule:
    """The user must have a right in the whole home."""

    async def rule(call: Call) -> Any:
        call.require(right)
        return await call.run()

    return rule


def on_dag(right: Right) -> Rule:
    """The user must have a right on what the argument `dag_id`, `dag_ids` or `run` names."""

    async def rule(call: Call) -> Any:
        for dag_id in _named_dags(call.arguments):
            call.require(right, dag_id)
        return await call.run()

    return rule


def on_backfill(right: Right) -> Rule:
    """The user must have a right on the DAG of the argument `backfill_id`."""

    async def rule(call: Call) -> Any:
        if not call.rights.allow(right):
            backfill = await call.services.backfills.backfill_status(call.arguments["backfill_id"])
            if not call.rights.allow(Right.READ, backfill.dag_id):
                raise HTTPException(403, f"That backfill is of a DAG that {call.user.name} may not see.")
            call.require(right, backfill.dag_id)
        return await call.run()

    return rule


async def on_cleared_dags(call: Call) -> Any:
    """The user must be allowed to change each DAG that a clear reaches."""
    call.require(Right.EDIT, call.arguments["dag_id"])
    if call.arguments.get("recursive") and not call.rights.allow(Right.EDIT):
        reached = await call.run(preview=True, confirmed=None)
        for task in reached:
            call.require(Right.EDIT, task.dag_id)
        return await call.run(confirmed=call.arguments.get("confirmed") or reached)
    return await call.run()


async def narrowing_query(call: Call) -> Any:
    """The argument `query` is narrowed to the user's DAGs, so that pages and totals count no others."""
    if call.sees_all:
        return await call.run()
    return await call.run(query=call.arguments["query"].also("dag_id", "in", list(call.rights.on_dags)))


async def narrowing_among(call: Call) -> Any:
    """The command is told, in its argument `among`, the ids of the user's DAGs and the paths of their files."""
    if call.sees_all:
        return await call.run()
    return await call.run(among=[*call.rights.on_dags, *call.rights.files])


async def keeping_visible(call: Call) -> Any:
    """Of the list that the command returns, only the items whose `dag_id` the user sees are kept."""
    if dag_id := call.arguments.get("dag_id"):
        call.require(Right.READ, dag_id)
    return [item for item in await call.run() if call.rights.allow(Right.READ, item.dag_id)]


async def for_oneself(call: Call) -> Any:
    """The argument `user` must name the user who calls."""
    if call.arguments.get("user") != call.user.name:
        raise refusal(call.user, Right.ADMINISTER)
    return await call.run()


def _named_dags(arguments: dict[str, Any]) -> list[str | None]:
    """List the DAGs that a call is about. None stands for all of them."""
    if "run" in arguments:
        run = arguments["run"]
        return [run.dag_id if isinstance(run, RunInfo) else run[0]]
    return list(arguments["dag_ids"]) if "dag_ids" in arguments else [arguments.get("dag_id")]
