"""The writes of an import from Airflow."""

import msgspec

from .batch import APPLY, Batch, Statement


def save_batch(batch: Batch) -> Statement:
    """Rows that the scheduler's core does not hold."""
    return APPLY, batch.rows()


def save_digests(digests: dict[int, str]) -> Statement:
    sql = "INSERT INTO adopted SELECT key, value FROM json_each(?)"
    return sql, (msgspec.json.encode(digests).decode(),)
