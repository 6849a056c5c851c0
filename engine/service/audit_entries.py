"""Which commands are audited, what their entries tell, and how an entry waits for its command's commit."""

import json
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..model.errors import storable
from ..model.instants import Micros
from ..model.results import AuditEntry
from ..store import writes
from .actor import Actor

_SAFE_NAMES = """
    dag_id run_id task_id map_index task_regex state start end logical_date past future upstream downstream
    recursive only_failed only_running reprocess backwards backfill_id key conn_id name slots rate role asset
    cron timezone before only_logs discard_unreadable user expires
"""
_SAFE_ARGUMENTS = frozenset(_SAFE_NAMES.split())
"""The arguments that cannot hold a secret, whose values an entry may tell."""
_LISTED_ARGUMENTS = ("changes", "conf", "entries", "pools", "task_ids", "others")
"""The collections of which an entry tells the names, and not the values."""
_LONGEST_LIST = 20

_CHANGING_COMMANDS = """
    trigger clear mark_task mark_run set_note delete_run delete_dag pause unpause reload_file
    backfill pause_backfill unpause_backfill cancel_backfill add_asset_event
    set_variable delete_variable import_variables add_connection delete_connection import_connections
    set_pool set_pools delete_pool create_user delete_user set_password set_role login_link
    cancel poke create_role delete_role create_token revoke_token
    create_xcom edit_xcom delete_xcom delete_queued_events
    put_task_state delete_task_state put_asset_state delete_asset_state
    set_schedule delete_schedule test clean rotate_key
"""
EVENTS = {name: name for name in _CHANGING_COMMANDS.split()} | {
    "give_answer": "respond",
    "give_signal": "signal",
    "trigger_interval": "trigger",
    "set_task_state": "mark_task",
    "set_run_state": "mark_run",
    "create_variable": "set_variable",
    "edit_variable": "set_variable",
    "edit_connection": "edit_connection",
    "edit_schedule": "set_schedule",
    "create_pool": "set_pool",
}
"""For each command that is audited, the event that it is recorded as."""


@dataclass
class PendingEntry:
    """An audit entry that is not in the store yet."""

    actor: Actor
    event: str
    facts: Mapping[str, Any]
    is_due: bool = True
    """False once it is written, or its command has ended."""

    def to_write(self, now: Micros, more_facts: Mapping[str, object]) -> writes.Write:
        details: dict[str, Any] = {**self.facts, **more_facts}
        dag_id = _pop_id(details, "dag_id")
        run_id = _pop_id(details, "run_id")
        task_id = _pop_id(details, "task_id")
        map_index = details.pop("map_index", None)
        owner = storable(self.actor.name)
        detail = json.dumps(details, default=str)
        entry = AuditEntry(
            0, now, owner, self.actor.via, self.event, dag_id, run_id, task_id, map_index, detail
        )
        return writes.SaveAuditEntry(entry)


_PENDING: ContextVar[PendingEntry | None] = ContextVar("tideloop_pending_audit_entry", default=None)


@contextmanager
def pending(entry: PendingEntry) -> Generator[None]:
    """Offer the entry to the first commit that the code in this block asks for."""
    token = _PENDING.set(entry)
    try:
        yield
    finally:
        entry.is_due = False  # A task or timer that the block has started keeps a copy of the context.
        _PENDING.reset(token)


def take_pending_entry() -> PendingEntry | None:
    """Return the entry of the command under way, only the first time that it is asked for."""
    entry = _PENDING.get()
    if entry is None or not entry.is_due:
        return None
    entry.is_due = False
    return entry


def facts_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick from a command's arguments what its entry tells."""
    facts: dict[str, Any] = {}
    for key, value in arguments.items():
        if key == "task_ids" and isinstance(value, str):
            facts["task_id"] = value
        elif key in _LISTED_ARGUMENTS and value:
            facts[key] = list(value)[:_LONGEST_LIST]
        elif key in _SAFE_ARGUMENTS and value is not None and value is not False:
            facts[key] = value
    task_ids = facts.get("task_ids", ())
    if len(task_ids) == 1 and isinstance(task_ids[0], str):
        facts["task_id"] = facts.pop("task_ids")[0]
    if "run" in arguments:
        facts["dag_id"], facts["run_id"] = arguments["run"]
    return facts


def _pop_id(facts: dict[str, Any], name: str) -> str | None:
    value = facts.pop(name, None)
    return value and storable(value)
