-- The dates of cleaned runs that a schedule has yet to reach. Each still stands in for the scheduled run.
CREATE TABLE cleaned_date (
    dag_id TEXT NOT NULL,
    logical_date INTEGER NOT NULL,
    PRIMARY KEY (dag_id, logical_date)
) WITHOUT ROWID;
