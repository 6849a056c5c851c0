"""The workloads on DBOS: on_dbos.py SHAPE N. It runs at its fastest on SQLite: WAL, with sync steps."""

import os
import sqlite3
import sys
import time
from contextlib import closing

import sqlalchemy
from dbos import DBOS

SHAPE, N = sys.argv[1], int(sys.argv[2])


def stamp(label):
    with open(os.environ["BENCH_STAMPS"], "a") as f:
        f.write(f"{time.time():.6f} {label}\n")


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def tune(connection, _):
    connection.execute("PRAGMA synchronous = NORMAL")  # less durable than Tideloop's FULL


with closing(sqlite3.connect("dbos.sqlite")) as database:
    database.execute("PRAGMA journal_mode = WAL")
DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})


@DBOS.step()
def extract():
    stamp("extract")
    return {"rows": 10, "source": "bench"}


@DBOS.step()
def transform(data, factor):
    stamp("transform")
    return {"rows": data["rows"] * factor, "source": data["source"]}


@DBOS.step()
def load(a, b, c):
    total = a["rows"] + b["rows"] + c["rows"]
    assert total == 60
    stamp("load")
    return {"rows": total}


@DBOS.step()
def step(label):
    stamp(label)


@DBOS.workflow()
def diamond():
    data = extract()
    return load(*[transform(data, factor) for factor in (1, 2, 3)])


@DBOS.workflow()
def steps(labels):
    for label in labels:
        step(label)


DBOS.launch()
if SHAPE == "catchup":
    for _ in range(N):
        diamond()
else:
    # Steps one after another are also DBOS's fastest way through a fan-out: gathered or queued, they are slower.
    steps(list(range(N)) if SHAPE == "chain" else ["split", *range(N), "join"])
succeeded = len(DBOS.list_workflows(status="SUCCESS", load_input=False, load_output=False))
DBOS.destroy()
assert succeeded == (N if SHAPE == "catchup" else 1)
