-- What the console and the API add.

CREATE TABLE account (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    password_hash TEXT NOT NULL
);

-- Sessions, API tokens and one-use links. A copy of the store logs nobody in, since it has only digests.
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
CREATE TABLE remark (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (run, task_id, map_index)
) WITHOUT ROWID;
CREATE TRIGGER forget_remarks AFTER DELETE ON run BEGIN
    DELETE FROM remark WHERE run = OLD.key;
END;

-- The first is written once for each run, and the second only for failures, so a catchup hardly feels them.
CREATE INDEX run_by_time ON run (dag_id, coalesce(logical_date, run_after));
CREATE INDEX failed_task ON task (state) WHERE state = 'failed' OR state = 'upstream_failed';
