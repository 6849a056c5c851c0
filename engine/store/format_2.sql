-- Turns format 1 into format 2.

ALTER TABLE task ADD COLUMN is_surplus INTEGER NOT NULL DEFAULT 0;
ALTER TABLE past_try ADD COLUMN is_surplus INTEGER NOT NULL DEFAULT 0;
ALTER TABLE task ADD COLUMN timed_out INTEGER NOT NULL DEFAULT 0;
ALTER TABLE past_try ADD COLUMN timed_out INTEGER NOT NULL DEFAULT 0;

-- Format 1 marked these rows by their reason alone.
UPDATE task SET is_surplus = true
WHERE state = 'removed' AND reason = 'The task no longer has this map index.';
UPDATE past_try SET is_surplus = true
WHERE state = 'removed' AND reason = 'The task no longer has this map index.';
UPDATE task SET timed_out = true WHERE reason || ': ' GLOB 'AirflowTaskTimeout: *';
UPDATE past_try SET timed_out = true WHERE reason || ': ' GLOB 'AirflowTaskTimeout: *';

DROP TRIGGER disown;
DROP TRIGGER forget_remarks;
ALTER TABLE note RENAME TO meta;
ALTER TABLE remark RENAME TO note;
ALTER TABLE kept RENAME TO state_store;
ALTER TABLE adopted RENAME TO imported_run;
CREATE TRIGGER delete_imported_run AFTER DELETE ON run BEGIN
    DELETE FROM imported_run WHERE run = OLD.key;
END;
CREATE TRIGGER delete_notes AFTER DELETE ON run BEGIN
    DELETE FROM note WHERE run = OLD.key;
END;

ALTER TABLE run ADD COLUMN ends_as TEXT;

-- Format 1 let a backfill's counts fall behind its runs. Runs that have been cleaned away stay counted.
ALTER TABLE backfill ADD COLUMN under_way INTEGER NOT NULL DEFAULT 0;
UPDATE backfill SET (succeeded, failed, under_way) = (
    SELECT
        iif(count(*) < succeeded + failed, succeeded, count(*) FILTER (WHERE run.state = 'success')),
        iif(count(*) < succeeded + failed, failed, count(*) FILTER (WHERE run.state = 'failed')),
        count(*) FILTER (WHERE run.state IN ('queued', 'running'))
    FROM run WHERE run.dag_id = backfill.dag_id AND run.backfill = backfill.key
);

ALTER TABLE run ADD COLUMN first_version INTEGER;
ALTER TABLE run ADD COLUMN version INTEGER;
ALTER TABLE run ADD COLUMN is_postponed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE task ADD COLUMN version INTEGER;
ALTER TABLE past_try ADD COLUMN version INTEGER;
ALTER TABLE task ADD COLUMN leader INTEGER;
ALTER TABLE past_try ADD COLUMN leader INTEGER;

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

CREATE TABLE leader (
    key INTEGER PRIMARY KEY,
    since INTEGER NOT NULL,
    hostname TEXT NOT NULL,
    pid INTEGER NOT NULL
);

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

ALTER TABLE account ADD COLUMN subject TEXT;
ALTER TABLE pool ADD COLUMN rate REAL;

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

ALTER TABLE run ADD COLUMN caller TEXT;
