"""Statements about DAGs, runs and pools, for the next commit to carry."""

import msgspec

from ..model.instants import Micros
from ..model.specs import DagSpec
from .batch import APPLY, Batch, Statement
from .history import LAST_RUN_KEY
from .rows import EACH, as_json


def save_last_run_key(key: int) -> Statement:
    return save_note(LAST_RUN_KEY, str(key))


def save_note(name: str, value: str) -> Statement:
    return "INSERT OR REPLACE INTO note VALUES (?, ?)", (name, value)


def save_spec(spec: DagSpec) -> Statement:
    return "INSERT OR REPLACE INTO dag_spec VALUES (?, ?, ?)", (
        spec.dag_id,
        spec.fileloc,
        msgspec.json.encode(spec),
    )


def save_paused(dag_id: str, is_paused: bool) -> Statement:
    sql = "INSERT INTO dag (dag_id, is_paused) VALUES (?1, ?2) ON CONFLICT (dag_id) DO UPDATE SET is_paused = ?2"
    return sql, (dag_id, is_paused)


def save_sla_check(run: int, sla: Micros) -> Statement:
    return "INSERT OR IGNORE INTO sla_check SELECT key, ? FROM run WHERE key = ?", (sla, run)


def save_pool(name: str, slots: int, description: str) -> Statement:
    return "INSERT OR REPLACE INTO pool VALUES (?, ?, ?)", (name, slots, description)


def delete_pool(name: str) -> Statement:
    return "DELETE FROM pool WHERE name = ?", (name,)


def save_batch(batch: Batch) -> Statement:
    """Rows that the scheduler's core does not hold."""
    return APPLY, batch.rows()


def save_imported_digests(digests: dict[int, str]) -> Statement:
    return "INSERT INTO adopted SELECT key, value FROM json_each(?)", (as_json(digests),)


def delete_runs(keys: list[int]) -> list[Statement]:
    listed, parts = (as_json(keys),), ("task", "past_try", "xcom", "asset_cause", "sla_check", "kept")
    return [
        *((f"DELETE FROM {table} WHERE run IN {EACH}", listed) for table in parts),
        (f"DELETE FROM run WHERE key IN {EACH}", listed),
    ]


def delete_dag(dag_id: str) -> list[Statement]:
    return [
        (f"DELETE FROM {table} WHERE dag_id = ?", (dag_id,))
        for table in ("dag", "dag_spec", "backfill", "asset_listener", "cleaned_date")
    ]
