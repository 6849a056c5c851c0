"""The SQL of each kind of write."""

import json
import zlib
from collections.abc import Iterator, Sequence

import msgspec

from ..model.instants import SECOND
from . import writes
from .rows import COUNTS_OWNER, EACH, LAST_RUN_KEY, Statement, as_json
from .spread import Tables, spread

_PARTS_OF_A_RUN = (
    "task",
    "past_try",
    "try_record",
    "xcom",
    "asset_cause",
    "sla_check",
    "deadline",
    "input",
    "state_store",
)
"""Triggers in the schema delete a run's notes and its imported digest."""
_PARTS_OF_A_DAG = ("dag", "dag_spec", "dag_version", "backfill", "asset_listener", "cleaned_date", "schedule")

_SAVE_PAUSED = """
    INSERT INTO dag (dag_id, is_paused) VALUES (?1, ?2) ON CONFLICT (dag_id) DO UPDATE SET is_paused = ?2
"""
_DELETE_XCOMS = """
    DELETE FROM xcom
    WHERE run = ?1 AND task_id = ?2 AND (?3 IS NULL OR map_index = ?3) AND (?4 IS NULL OR key = ?4)
"""
_DELETE_RUN_SECRETS = f"DELETE FROM secret WHERE kind = ?2 AND CAST(key AS INTEGER) IN {EACH}"
_DELETE_STATE = "DELETE FROM state_store WHERE run = ?1 AND owner = ?2 AND (?3 IS NULL OR key = ?3)"
_INCREMENT_COUNT = """
    INSERT INTO state_store VALUES (?, ?, ?, 1, NULL)
    ON CONFLICT (run, owner, key) DO UPDATE SET value = value + 1
"""
# A manual run that is dated to the microsecond stands in for no scheduled run, so its date is not kept.
_SAVE_CLEANED_DATES = f"""
    INSERT OR IGNORE INTO cleaned_date SELECT dag_id, logical_date FROM run LEFT JOIN dag USING (dag_id)
    WHERE key IN {EACH} AND logical_date NOT NULL AND coalesce(logical_date > cursor_start, true)
        AND (logical_date % {SECOND} = 0 OR run_type IN ('scheduled', 'backfill'))
"""
_DELETE_PASSED_DATES = """
    DELETE FROM cleaned_date
    WHERE logical_date <= (SELECT cursor_start FROM dag WHERE dag.dag_id = cleaned_date.dag_id)
"""
_DELETE_ASSET_TERMS = f"""
    DELETE FROM asset_term WHERE (term, event) IN (
        SELECT value, event.key FROM asset_event AS event, json_each(terms) WHERE event.key IN {EACH}
    )
"""
_DELETE_VERSIONS = """
    DELETE FROM dag_version
    WHERE (dag_id, number) IN (SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))
"""
_DELETE_UNUSED_CONTENT = """
    DELETE FROM content
    WHERE digest NOT IN (SELECT spec FROM dag_version UNION SELECT source FROM dag_version WHERE source NOT NULL)
"""
_SAVE_DEADLINE = (
    "UPDATE deadline SET (name, since, due_at, state) = (?3, ?4, ?5, ?6) WHERE (run, number) = (?1, ?2)"
)
_ADD_UNSENT_LOGS = """
    INSERT OR REPLACE INTO unsent_log
    SELECT NULL, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]') FROM json_each(?)
"""
_KEEP_DISCARDED_XCOMS = """
    CREATE TEMP TRIGGER IF NOT EXISTS keep_discarded AFTER DELETE ON main.xcom BEGIN
        INSERT INTO discarded_xcom SELECT NULL, dag_id, run_id, OLD.task_id, OLD.map_index, OLD.key, OLD.value
        FROM run WHERE run.key = OLD.run;
    END
"""
_SAVE_SCHEDULE = """
    INSERT INTO schedule VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (dag_id, key) DO UPDATE
    SET (cron, timezone, conf) = (?3, ?4, ?5), due_at = iif((cron, timezone) = (?3, ?4), due_at, ?6),
        since = iif((cron, timezone) = (?3, ?4), since, ?7)
"""
_MOVE_SCHEDULES = f"""
    UPDATE schedule SET (due_at, since) = (?5, ?6) WHERE dag_id = ?2 AND key IN {EACH} AND (cron, timezone) = (?3, ?4)
"""
_SAVE_CONTENT = "INSERT OR IGNORE INTO content VALUES (?, ?)"


def statements(write: writes.Write) -> Iterator[Statement]:
    """Yield the statements that carry out a write, in order. Pyright sees to it that every kind has a case."""
    match write:
        case writes.AddIncident(incident, channels):
            row = (None, *msgspec.structs.astuple(incident), channels)
            yield f"INSERT OR IGNORE INTO incident VALUES ({_placeholders(row)})", row
        case writes.MarkIncidentsSent(channel, last):
            yield "UPDATE incident SET unsent = unsent & ~? WHERE unsent AND key <= ?", (channel, last)
        case writes.SaveMeta(name, value):
            yield _replace("meta", name, value)
        case writes.SaveLastRunKey(key):
            yield from statements(writes.SaveMeta(LAST_RUN_KEY, str(key)))
        case writes.SaveLeader(key, since, hostname, pid):
            yield _replace("leader", key, since, hostname, pid)
        case writes.ReleaseFreePages():
            yield "SELECT 1", ()

        case writes.SaveSpec(spec):
            yield _replace("dag_spec", spec.dag_id, spec.fileloc, msgspec.json.encode(spec))
        case writes.SaveVersion(version, spec, source):
            yield _replace("dag_version", *msgspec.structs.astuple(version))
            yield _SAVE_CONTENT, (version.spec, zlib.compress(msgspec.json.encode(spec), 1))
            if source is not None:
                yield _SAVE_CONTENT, (version.source, zlib.compress(source.encode(), 1))
        case writes.SavePaused(dag_id, is_paused):
            yield _SAVE_PAUSED, (dag_id, is_paused)
        case writes.SaveSchedule(schedule):
            yield _SAVE_SCHEDULE, schedule
        case writes.MoveSchedules(dag_id, names, cron, timezone, due_at, since):
            yield _MOVE_SCHEDULES, (as_json(names), dag_id, cron, timezone, due_at, since)
        case writes.DeleteSchedule(dag_id, key):
            yield "DELETE FROM schedule WHERE dag_id = ? AND key = ?", (dag_id, key)
        case writes.DeleteDag(dag_id):
            for table in _PARTS_OF_A_DAG:
                yield f"DELETE FROM {table} WHERE dag_id = ?", (dag_id,)
            yield _DELETE_UNUSED_CONTENT, ()
        case writes.SavePool(name, slots, description, rate):
            yield _replace("pool", name, slots, description, rate)
        case writes.DeletePool(name):
            yield "DELETE FROM pool WHERE name = ?", (name,)

        case writes.SaveRows():
            yield spread(Tables(**msgspec.structs.asdict(write)))
        case writes.DeleteRuns(keys):
            for table in _PARTS_OF_A_RUN:
                yield _delete_each(table, "run", keys)
            yield _delete_each("run", "key", keys)
            yield _DELETE_RUN_SECRETS, (as_json(keys), writes.RUN_SECRETS)
        case writes.DeleteXComs(run, task_id, map_index, key):
            yield _DELETE_XCOMS, (run, task_id, map_index, key)
        case writes.SaveNote(run, task_id, map_index, ""):
            yield "DELETE FROM note WHERE (run, task_id, map_index) = (?, ?, ?)", (run, task_id, map_index)
        case writes.SaveNote(run, task_id, map_index, text):
            yield _replace("note", run, task_id, map_index, text)
        case writes.SaveSlaCheck(run, sla):
            yield "INSERT OR IGNORE INTO sla_check SELECT key, ? FROM run WHERE key = ?", (sla, run)
        case writes.AddDeadline(deadline):
            yield _replace("deadline", *msgspec.structs.astuple(deadline))
        case writes.SaveDeadline(deadline):
            yield _SAVE_DEADLINE, msgspec.structs.astuple(deadline)
        case writes.SaveInput(given):
            question = given.question and as_json(given.question)
            answer = given.answer and as_json(given.answer)
            yield _replace("input", *given.key, given.created_at, question, answer, given.payload)
        case writes.SaveImportedDigests(digests):
            yield "INSERT INTO imported_run SELECT key, value FROM json_each(?)", (as_json(digests),)
        case writes.SaveState(run, owner, key, None):
            yield _DELETE_STATE, (run, owner, key)
        case writes.SaveState(run, owner, key, value, expires_at):
            yield _replace("state_store", run, owner, key, value, expires_at)
        case writes.IncrementCount(run, name):
            yield _INCREMENT_COUNT, (run, COUNTS_OWNER, name)

        case writes.SaveListener(dag_id, listener):
            yield _replace("asset_listener", dag_id, msgspec.json.encode(listener))
        case writes.SaveCause(run, terms, after, last):
            yield _insert("asset_cause", run, json.dumps(terms), after, last)

        case writes.SaveSecret(kind, key, None):
            yield "DELETE FROM secret WHERE kind = ? AND key = ?", (kind, key)
        case writes.SaveSecret(kind, key, token):
            yield _replace("secret", kind, key, token)
        case writes.SaveAccount(name, role, password_hash, subject):
            yield _replace("account", name, role, password_hash, subject)
        case writes.DeleteAccount(name):
            yield "DELETE FROM account WHERE name = ?", (name,)
            yield "DELETE FROM api_token WHERE account = ?", (name,)
        case writes.SaveRole(name):
            yield _replace("role", name)
        case writes.DeleteRole(name):
            yield "DELETE FROM role WHERE name = ?", (name,)
        case writes.SaveApiToken(digest, account, name, created_at, expires_at):
            yield _insert("api_token", digest, account, name, created_at, expires_at, None)
        case writes.SaveApiTokenUse(digest, at):
            yield "UPDATE api_token SET used_at = ? WHERE digest = ?", (at, digest)
        case writes.DeleteApiToken(account, name):
            yield "DELETE FROM api_token WHERE account = ? AND name = ?", (account, name)
        case writes.SaveToken(digest, account, is_link, expires_at):
            yield _insert("token", digest, account, is_link, expires_at)
        case writes.DeleteToken(digest):
            yield "DELETE FROM token WHERE digest = ?", (digest,)
        case writes.DeleteTokensOf(account):
            yield "DELETE FROM token WHERE account = ?", (account,)
        case writes.DeleteExpiredTokens(now):
            yield "DELETE FROM token WHERE expires_at <= ?", (now,)
        case writes.SaveAuditEntry(entry):
            _, *columns = msgspec.structs.astuple(entry)
            yield _insert("audit", None, *columns)

        case writes.AddUnsentLogs(logs):
            yield _ADD_UNSENT_LOGS, (as_json(logs),)
        case writes.DeleteUnsentLog(key):
            yield "DELETE FROM unsent_log WHERE key = ?", (key,)
        case writes.KeepDiscardedXComs():
            yield _KEEP_DISCARDED_XCOMS, ()
        case writes.DeleteDiscardedXComs(keys):
            yield _delete_each("discarded_xcom", "key", keys)

        case writes.SaveCleanedDates(keys):
            yield _SAVE_CLEANED_DATES, (as_json(keys),)
        case writes.DeleteAssetEvents(keys):
            yield _DELETE_ASSET_TERMS, (as_json(keys),)
            yield _delete_each("asset_event", "key", keys)
        case writes.DeleteAuditEntries(keys):
            yield _delete_each("audit", "key", keys)
        case writes.DeleteBackfills(keys):
            yield _delete_each("backfill", "key", keys)
        case writes.DeleteVersions(versions):
            yield _DELETE_VERSIONS, (as_json(versions),)
            yield _DELETE_UNUSED_CONTENT, ()
        case writes.DeleteUnusedContent():
            yield _DELETE_UNUSED_CONTENT, ()
        case writes.DeleteLeaders(keys):
            yield _delete_each("leader", "key", keys)
        case writes.DeleteExpired(now):
            yield "DELETE FROM state_store WHERE expires_at <= ?", (now,)
            yield "DELETE FROM incident WHERE at < ? AND NOT unsent", (now,)
            yield _DELETE_PASSED_DATES, ()


def _insert(table: str, *row: object) -> Statement:
    return f"INSERT INTO {table} VALUES ({_placeholders(row)})", row


def _replace(table: str, *row: object) -> Statement:
    return f"INSERT OR REPLACE INTO {table} VALUES ({_placeholders(row)})", row


def _delete_each(table: str, column: str, keys: list[int]) -> Statement:
    return f"DELETE FROM {table} WHERE {column} IN {EACH}", (as_json(keys),)


def _placeholders(row: Sequence[object]) -> str:
    return ", ".join("?" * len(row))
