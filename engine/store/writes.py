"""The changes that can be made to the store, as values. `Driver.write` adds them to the next commit.

The scheduler's own rows do not come this way: they are the fields of a `Batch`.
"""

from collections.abc import Sequence

from msgspec import Struct

from ..model.assets import Listener, Term
from ..model.deadlines import DeadlineRow
from ..model.incidents import Incident
from ..model.inputs import InputRow
from ..model.instants import Micros
from ..model.records import CursorRow, RunRow, TaskRow, XComRow
from ..model.results import AuditEntry
from ..model.schedules import ScheduleRow
from ..model.specs import DagSpec
from ..model.versions import VersionRow

# The home


class SaveMeta(Struct):
    """Record a fact about the home itself, such as where its DAG folder is."""

    name: str
    value: str


class SaveLastRunKey(Struct):
    """Record the highest run key so far, so that a deleted run's key is not given out again."""

    key: int


class SaveLeader(Struct):
    """Record the host and the process of an engine that runs tasks."""

    key: int
    since: Micros
    hostname: str
    pid: int


class ReleaseFreePages(Struct):
    """Make a commit happen, which gives some free pages back to the file system after `Database.shrink`."""


class AddIncident(Struct):
    """Record an incident, unless it is recorded already. `channels` are the bits of those that are to tell of it."""

    incident: Incident
    channels: int


class MarkIncidentsSent(Struct):
    """Record that a channel has told of its incidents up to this key."""

    channel: int
    last: int


# DAGs and pools


class SaveSpec(Struct):
    spec: DagSpec


class SaveVersion(Struct):
    """Store a version with its spec and its source, in place of any that has its number."""

    version: VersionRow
    spec: DagSpec
    source: str | None


class SavePaused(Struct):
    dag_id: str
    is_paused: bool


class SaveSchedule(Struct):
    """Store a schedule. If one with its key has the same times, only the conf changes."""

    row: ScheduleRow


class MoveSchedules(Struct):
    """Set when these schedules are next due, unless their times have been changed meanwhile."""

    dag_id: str
    keys: list[str]
    cron: str
    timezone: str | int
    due_at: Micros | None
    since: Micros


class DeleteSchedule(Struct):
    dag_id: str
    key: str


class DeleteDag(Struct):
    """Delete all that is stored about a DAG, except for its runs."""

    dag_id: str


class SavePool(Struct):
    name: str
    slots: int
    description: str
    rate: float | None


class DeletePool(Struct):
    name: str


# Runs and tasks


class SaveRows(Struct, kw_only=True):
    """Store rows that the scheduler does not hold, such as those of a run that has ended."""

    runs: Sequence[RunRow] = ()
    tasks: Sequence[TaskRow] = ()
    past_tries: Sequence[TaskRow] = ()
    xcoms: Sequence[XComRow] = ()
    cursors: Sequence[CursorRow] = ()


class DeleteRuns(Struct):
    """Delete runs with their tasks, tries, XComs, notes and stored state."""

    keys: list[int]


class DeleteXComs(Struct):
    """Delete a task's XComs. None stands for any index, or for any key."""

    run: int
    task_id: str
    map_index: int | None
    key: str | None


class SaveNote(Struct):
    """Set a person's note on a task instance, or with the task id '' on the run. An empty text deletes it."""

    run: int
    task_id: str
    map_index: int
    text: str


class SaveSlaCheck(Struct):
    """Record that a run's SLAs of this length have been checked."""

    run: int
    sla: Micros


class AddDeadline(Struct):
    row: DeadlineRow


class SaveDeadline(Struct):
    """Change a deadline, unless it has been deleted with its run."""

    row: DeadlineRow


class SaveInput(Struct):
    row: InputRow


class SaveImportedDigests(Struct):
    """Record, by their keys, how runs stood when they were imported from Airflow."""

    digests: dict[int, str]


class SaveState(Struct):
    """Set an entry of the state store. No value deletes the key, and no key deletes all of the owner's."""

    run: int
    owner: str
    key: str | None
    value: str | None
    expires_at: Micros | None


class IncrementCount(Struct):
    """Add one to a count that the engine keeps about a run. `StateStore.count` reads it."""

    run: int
    name: str


# Assets


class SaveListener(Struct):
    dag_id: str
    listener: Listener


class SaveCause(Struct):
    """Record which events started a run: those with these terms, after one key and up to another."""

    run: int
    terms: list[Term]
    after: int
    last: int


# Secrets, accounts and the audit log


RUN_SECRETS = "secret of the run"
"""The kind of the secrets that runs keep for masking. The key of each starts with that of its run."""


class SaveSecret(Struct):
    """Store an encrypted Variable or connection, or with None delete it. `Vault.put` makes these."""

    kind: str
    key: str
    token: bytes | None


class SaveAccount(Struct):
    name: str
    role: str
    password_hash: str
    subject: str | None = None


class DeleteAccount(Struct):
    """Delete a user, with their API tokens."""

    name: str


class SaveRole(Struct):
    name: str


class DeleteRole(Struct):
    name: str


class SaveApiToken(Struct):
    digest: str
    account: str
    name: str
    created_at: Micros
    expires_at: Micros | None


class SaveApiTokenUse(Struct):
    digest: str
    at: Micros


class DeleteApiToken(Struct):
    account: str
    name: str


class SaveToken(Struct):
    digest: str
    account: str
    is_link: bool
    expires_at: Micros


class DeleteToken(Struct):
    digest: str


class DeleteTokensOf(Struct):
    account: str


class DeleteExpiredTokens(Struct):
    now: Micros


class SaveAuditEntry(Struct):
    """Append an entry to the audit log. The store gives it its key."""

    entry: AuditEntry


# Cleaning


class SaveCleanedDates(Struct):
    """Keep the dates of runs that a schedule has yet to reach. It must come before their `DeleteRuns`."""

    keys: list[int]


class DeleteAssetEvents(Struct):
    keys: list[int]


class DeleteAuditEntries(Struct):
    keys: list[int]


class DeleteBackfills(Struct):
    keys: list[int]


class DeleteVersions(Struct):
    versions: list[tuple[str, int]]
    """The id of each one's DAG, and its number."""


class DeleteUnusedContent(Struct):
    """Delete the specs and sources that no version has."""


class DeleteLeaders(Struct):
    keys: list[int]


class DeleteExpired(Struct):
    """Delete the state that has expired by this time, and the cleaned dates that their schedule has passed."""

    now: Micros


# Object stores


class AddUnsentLogs(Struct):
    """Note the logs that are to be uploaded, each by its run, its task's name and its try."""

    logs: list[tuple[int, str, int]]


class DeleteUnsentLog(Struct):
    key: int


class KeepDiscardedXComs(Struct):
    """From now on, and until the store is closed, note each XCom that is deleted, for its backend to purge."""


class DeleteDiscardedXComs(Struct):
    keys: list[int]


Write = (
    SaveMeta
    | SaveLastRunKey
    | AddIncident
    | MarkIncidentsSent
    | ReleaseFreePages
    | SaveLeader
    | SaveSpec
    | SaveVersion
    | SavePaused
    | DeleteDag
    | SavePool
    | DeletePool
    | SaveSchedule
    | MoveSchedules
    | DeleteSchedule
    | SaveRows
    | DeleteRuns
    | DeleteXComs
    | SaveNote
    | SaveSlaCheck
    | AddDeadline
    | SaveDeadline
    | SaveInput
    | SaveImportedDigests
    | SaveState
    | IncrementCount
    | SaveListener
    | SaveCause
    | SaveSecret
    | SaveAccount
    | DeleteAccount
    | SaveRole
    | DeleteRole
    | SaveApiToken
    | SaveApiTokenUse
    | DeleteApiToken
    | SaveToken
    | DeleteToken
    | DeleteTokensOf
    | DeleteExpiredTokens
    | SaveAuditEntry
    | SaveCleanedDates
    | DeleteAssetEvents
    | DeleteAuditEntries
    | DeleteBackfills
    | DeleteVersions
    | DeleteUnusedContent
    | DeleteLeaders
    | DeleteExpired
    | AddUnsentLogs
    | DeleteUnsentLog
    | KeepDiscardedXComs
    | DeleteDiscardedXComs
)
