"""The audit log: who changed what, through the console, the API or the CLI."""

import json
from collections.abc import Mapping
from typing import Any

from ..model.errors import storable
from ..model.results import Deed
from ..store.search import save_deed
from .commands import Commands, command_once
from .views import BackfillInfo, RunInfo

_CHANGING = """
    trigger clear mark_task mark_run set_note delete_run delete_dag pause unpause reload_file
    backfill pause_backfill unpause_backfill cancel_backfill add_asset_event
    set_variable delete_variable import_variables add_connection delete_connection import_connections
    set_pool set_pools delete_pool create_user delete_user set_password set_role login_link
"""
_EVENTS = {name: name for name in _CHANGING.split()} | {
    "trigger_interval": "trigger",
    "set_task_state": "mark_task",
    "set_run_state": "mark_run",
}
_HARMLESS = """
    dag_id run_id task_id map_index task_regex state start end logical_date past future upstream downstream
    recursive only_failed only_running reprocess backwards backfill_id key conn_id name slots role asset
"""
_TOLD = frozenset(_HARMLESS.split())
"""The arguments that cannot hold a secret. Of a mapping, such as a conf, the names are told and not the values."""
_LONGEST_LIST = 20


def account_of(name: str, arguments: Mapping[str, Any], result: object) -> tuple[str, dict[str, Any]] | None:
    """The event and the facts to record for a command that has succeeded, or None if it changed nothing."""
    if name not in _EVENTS or arguments.get("preview"):
        return None
    facts: dict[str, Any] = {}
    for key, value in arguments.items():
        if key == "task_ids" and isinstance(value, str):
            facts["task_id"] = value
        elif key in ("conf", "entries", "pools", "task_ids") and value:
            facts[key] = list(value)[:_LONGEST_LIST]
        elif key in _TOLD and value is not None and value is not False:
            facts[key] = value
    if len(named := facts.get("task_ids", ())) == 1 and isinstance(named[0], str):
        facts["task_id"] = facts.pop("task_ids")[0]
    if "run" in arguments:
        facts["dag_id"], facts["run_id"] = arguments["run"]
    if isinstance(result, RunInfo):
        facts |= {"dag_id": result.dag_id, "run_id": result.run_id}
    if isinstance(result, BackfillInfo):
        facts |= {"dag_id": result.dag_id, "backfill_id": result.id}
    return _EVENTS[name], facts


class AuditCommands(Commands):
    @command_once
    async def record(self, owner: str, via: str, event: str, facts: Mapping[str, Any]) -> None:
        driver, rest = self._runtime.driver, dict(facts)
        names = [rest.pop(key, None) for key in ("dag_id", "run_id", "task_id")]
        dag_id, run_id, task_id = (name and storable(name) for name in names)
        index = rest.pop("map_index", None)
        detail = json.dumps(rest, default=str)
        deed = Deed(
            0, driver.clock.wall(), storable(owner), via, event, dag_id, run_id, task_id, index, detail
        )
        await self._write(save_deed(deed))
