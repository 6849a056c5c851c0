-- The runs that came from Airflow, as they were then. A later import replaces only those that are still so.
CREATE TABLE adopted (
    run INTEGER PRIMARY KEY,
    digest TEXT NOT NULL
);
CREATE TRIGGER disown AFTER DELETE ON run BEGIN
    DELETE FROM adopted WHERE run = OLD.key;
END;
