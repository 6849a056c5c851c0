"""Draining a queue of jobs on PgQueuer: on_pgqueuer.py N URL. The jobs have no dependencies and no results."""

import os
import sys
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

N, URL = int(sys.argv[1]), sys.argv[2]


async def main():
    connection = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    await queries.enqueue(["stamp"] * N, [None] * N, [0] * N)
    manager = QueueManager(queries)

    @manager.entrypoint("stamp")
    async def stamp(job):
        with open(os.environ["BENCH_STAMPS"], "a") as f:
            f.write(f"{time.time():.6f} job\n")

    await manager.run(batch_size=500, mode=QueueExecutionMode.drain)
    assert await connection.fetchval("SELECT count(*) FROM pgqueuer") == 0


uvloop.run(main())
