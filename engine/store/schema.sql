-- Times are microseconds since 1970, in UTC.

-- Facts about the home itself, such as where its DAG folder is.
CREATE TABLE meta (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE dag (
    dag_id TEXT PRIMARY KEY,
    -- NULL until someone decides: the DAG is then paused, but `serve --unpause` may still switch it on.
    is_paused INTEGER,
    -- The interval of the last scheduled run. It outlives that run, so no interval is ever run twice.
    cursor_start INTEGER,
    cursor_end INTEGER
) WITHOUT ROWID;

-- Apart from `dag`, whose cursor is rewritten by most commits.
CREATE TABLE dag_spec (
    dag_id TEXT PRIMARY KEY,
    fileloc TEXT NOT NULL,
    spec BLOB NOT NULL
);

CREATE TABLE run (
    key INTEGER PRIMARY KEY,
    dag_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    run_type TEXT NOT NULL,
    logical_date INTEGER,
    interval_start INTEGER,
    interval_end INTEGER,
    run_after INTEGER NOT NULL,
    queued_at INTEGER NOT NULL,
    conf TEXT NOT NULL,
    is_test INTEGER NOT NULL,
    excluded TEXT,
    backfill INTEGER,
    state TEXT NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    reason TEXT,
    owes_callback INTEGER NOT NULL,
    ends_as TEXT,
    first_version INTEGER,
    version INTEGER,
    is_postponed INTEGER NOT NULL DEFAULT 0,
    caller TEXT
);
CREATE UNIQUE INDEX run_by_id ON run (dag_id, run_id);
CREATE UNIQUE INDEX run_by_date ON run (dag_id, logical_date);
CREATE INDEX run_by_state ON run (dag_id, state, owes_callback, logical_date);

-- A task instance with its latest try. In an unfinished run, a task with no state yet has no row.
-- A mapped task has the map_index -1 until it is expanded, and from then on a row for each index instead.
CREATE TABLE task (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    try_number INTEGER NOT NULL,
    state TEXT,
    tries_forgiven INTEGER NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    due_at INTEGER,
    reason TEXT,
    skips TEXT,
    owes_callback INTEGER NOT NULL,
    deferral TEXT,
    length INTEGER,
    label TEXT,
    is_surplus INTEGER NOT NULL DEFAULT 0,
    timed_out INTEGER NOT NULL DEFAULT 0,
    version INTEGER,
    leader INTEGER,
    PRIMARY KEY (run, task_id, map_index)
) WITHOUT ROWID;

CREATE TABLE past_try (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    try_number INTEGER NOT NULL,
    state TEXT,
    tries_forgiven INTEGER NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    due_at INTEGER,
    reason TEXT,
    skips TEXT,
    owes_callback INTEGER NOT NULL,
    deferral TEXT,
    length INTEGER,
    label TEXT,
    is_surplus INTEGER NOT NULL DEFAULT 0,
    timed_out INTEGER NOT NULL DEFAULT 0,
    version INTEGER,
    leader INTEGER,
    PRIMARY KEY (run, task_id, map_index, try_number)
) WITHOUT ROWID;

-- The specs and the sources of versions, each stored once, and compressed with zlib.
CREATE TABLE content (
    digest TEXT PRIMARY KEY,
    data BLOB NOT NULL
);

CREATE TABLE dag_version (
    dag_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    spec TEXT NOT NULL,
    source TEXT,
    git_commit TEXT,
    PRIMARY KEY (dag_id, number)
) WITHOUT ROWID;

-- Each engine that has run tasks. Loop and thread tasks have its host and its process.
CREATE TABLE leader (
    key INTEGER PRIMARY KEY,
    since INTEGER NOT NULL,
    hostname TEXT NOT NULL,
    pid INTEGER NOT NULL
);

-- What a try has reported: its own process if it has one, and its rendered fields if it has any.
CREATE TABLE try_record (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    try_number INTEGER NOT NULL,
    hostname TEXT,
    pid INTEGER,
    fields TEXT,
    PRIMARY KEY (run, task_id, map_index, try_number)
) WITHOUT ROWID;

CREATE TABLE xcom (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    UNIQUE (run, task_id, map_index, key)
);

CREATE TABLE backfill (
    key INTEGER PRIMARY KEY,
    dag_id TEXT NOT NULL,
    spec TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    total INTEGER NOT NULL,
    state TEXT NOT NULL,
    cursor INTEGER,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    already_done INTEGER NOT NULL,
    already_failed INTEGER NOT NULL,
    ended_at INTEGER,
    reason TEXT,
    under_way INTEGER NOT NULL DEFAULT 0
);

-- Variables and connections. The value is a Fernet token.
CREATE TABLE secret (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (kind, key)
);

CREATE TABLE pool (
    name TEXT PRIMARY KEY,
    slots INTEGER NOT NULL,
    description TEXT NOT NULL,
    -- Starts and pokes a second, or NULL for any number.
    rate REAL
);

CREATE TABLE asset_event (
    key INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    uri TEXT NOT NULL,
    name TEXT NOT NULL,
    extra TEXT NOT NULL,
    terms TEXT NOT NULL,
    dag_id TEXT,
    run_id TEXT,
    task_id TEXT,
    map_index INTEGER NOT NULL,
    interval_start INTEGER,
    interval_end INTEGER
);

-- An index of events by each of their terms.
CREATE TABLE asset_term (
    term TEXT NOT NULL,
    event INTEGER NOT NULL,
    PRIMARY KEY (term, event)
) WITHOUT ROWID;

CREATE TABLE asset_listener (
    dag_id TEXT PRIMARY KEY,
    listener BLOB NOT NULL
) WITHOUT ROWID;

-- The events that started a run: those with these terms, after one key and up to another.
CREATE TABLE asset_cause (
    run INTEGER PRIMARY KEY,
    terms TEXT NOT NULL,
    after INTEGER NOT NULL,
    last INTEGER NOT NULL
);

-- The SLAs that have been looked at, by their length.
CREATE TABLE sla_check (
    run INTEGER NOT NULL,
    sla INTEGER NOT NULL,
    PRIMARY KEY (run, sla)
) WITHOUT ROWID;

-- What tasks keep from one try to the next, under their run; and about an asset, under the run 0.
CREATE TABLE state_store (
    run INTEGER NOT NULL,
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    expires_at INTEGER,
    PRIMARY KEY (run, owner, key)
);

-- The dates of cleaned runs that a schedule has yet to reach. Each still stands in for the scheduled run.
CREATE TABLE cleaned_date (
    dag_id TEXT NOT NULL,
    logical_date INTEGER NOT NULL,
    PRIMARY KEY (dag_id, logical_date)
) WITHOUT ROWID;

-- The runs that came from Airflow, as they were then. A later import replaces only those that are still so.
CREATE TABLE imported_run (
    run INTEGER PRIMARY KEY,
    digest TEXT NOT NULL
);
CREATE TRIGGER delete_imported_run AFTER DELETE ON run BEGIN
    DELETE FROM imported_run WHERE run = OLD.key;
END;

-- `role` has the names of the roles, with commas between. `subject` is who the user is to an OpenID provider.
CREATE TABLE account (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    password_hash TEXT NOT NULL,
    subject TEXT
);

-- Custom roles. One that a DAG's access_control names, or that a user has, needs no row.
CREATE TABLE role (name TEXT PRIMARY KEY);

CREATE TABLE api_token (
    digest TEXT PRIMARY KEY,
    account TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    used_at INTEGER
);

-- Sessions and one-use links. A copy of the store logs nobody in, since it has only digests.
CREATE TABLE token (
    digest TEXT PRIMARY KEY,
    account TEXT NOT NULL,
    is_link INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);
CREATE INDEX token_by_expiry ON token (expires_at);

CREATE TABLE audit (
    key INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    owner TEXT NOT NULL,
    via TEXT NOT NULL,
    event TEXT NOT NULL,
    dag_id TEXT,
    run_id TEXT,
    task_id TEXT,
    map_index INTEGER,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_run ON audit (dag_id, run_id);

-- People's notes on task instances, and under the task id '' on runs.
CREATE TABLE note (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (run, task_id, map_index)
) WITHOUT ROWID;
CREATE TRIGGER delete_notes AFTER DELETE ON run BEGIN
    DELETE FROM note WHERE run = OLD.key;
END;

-- The first is written once for each run, and the others only for failures, so a catchup hardly feels them.
CREATE INDEX run_by_time ON run (dag_id, coalesce(logical_date, run_after));
CREATE INDEX failed_task ON task (state) WHERE state = 'failed' OR state = 'upstream_failed';

-- Trouble in any DAG. `unsent` has a bit for each channel of alerts that has yet to tell of it.
CREATE TABLE incident (
    key INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    at INTEGER NOT NULL,
    subject TEXT NOT NULL,
    run_id TEXT NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    cause TEXT NOT NULL,
    unsent INTEGER NOT NULL,
    UNIQUE (kind, at, subject, run_id, task_id, map_index)
);
CREATE INDEX unsent_incident ON incident (key) WHERE unsent;
CREATE INDEX failed_run ON run (dag_id, ended_at) WHERE state = 'failed';

-- A question that a try has asked, with its answer; or a signal for a sensor.
CREATE TABLE input (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    kind TEXT NOT NULL,
    turn INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    question TEXT,
    answer TEXT,
    payload TEXT,
    PRIMARY KEY (run, task_id, map_index, kind, turn)
);
CREATE INDEX unanswered ON input (created_at) WHERE kind = 'answer' AND answer IS NULL;

-- A run's deadlines, by their place among its DAG's.
CREATE TABLE deadline (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    name TEXT,
    since INTEGER,
    due_at INTEGER,
    state TEXT NOT NULL,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE INDEX pending_deadline ON deadline (run) WHERE state = 'pending';

-- The logs of ended tries that have yet to be uploaded. `task` has the map index too.
CREATE TABLE unsent_log (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    task TEXT NOT NULL,
    try_number INTEGER NOT NULL,
    UNIQUE (run, task, try_number)
);

-- Deleted XComs that their backend has yet to purge. They may outlive their run.
CREATE TABLE discarded_xcom (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    dag_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL
);
CREATE INDEX discarded_by_task ON discarded_xcom (dag_id, run_id, task_id, map_index);

-- Schedules that were set as data. `timezone` has no type, since it is a name or an offset in seconds.
CREATE TABLE schedule (
    dag_id TEXT NOT NULL,
    key TEXT NOT NULL,
    cron TEXT NOT NULL,
    timezone NOT NULL,
    conf TEXT NOT NULL,
    due_at INTEGER,
    since INTEGER NOT NULL,
    PRIMARY KEY (dag_id, key)
) WITHOUT ROWID;
CREATE INDEX schedule_by_time ON schedule (dag_id, due_at);
