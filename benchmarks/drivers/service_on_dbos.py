"""The work of service.py on DBOS, on SQLite in WAL mode: service_on_dbos.py N [URL of a PostgreSQL database]."""

import asyncio
import json
import sqlite3
import sys
import time
from contextlib import closing
from statistics import median

from dbos import DBOS

N = int(sys.argv[1])
SLOW_RUNS = 10 * N
reached = asyncio.Queue()

with closing(sqlite3.connect("dbos.sqlite")) as database:
    database.execute("PRAGMA journal_mode = WAL")
url = sys.argv[2] if len(sys.argv) > 2 else "sqlite:///dbos.sqlite"
DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})


@DBOS.step()
async def answer():
    return 42


@DBOS.step()
async def ship():
    reached.put_nowait(time.perf_counter())


@DBOS.step()
async def call():
    await asyncio.sleep(0.05)


@DBOS.workflow()
async def ask():
    return await answer()


@DBOS.workflow()
async def order():
    assert await DBOS.recv_async("paid") == "ok"
    await ship()


@DBOS.workflow()
async def slow():
    await call()
    await call()


async def trigger_to_result():
    began = time.perf_counter()
    assert await ask() == 42
    return time.perf_counter() - began


async def signal_to_task():
    handle = await DBOS.start_workflow_async(order)
    await asyncio.sleep(0.01)
    began = time.perf_counter()
    await DBOS.send_async(handle.workflow_id, "ok", "paid")
    ended = await reached.get()
    await handle.get_result()
    return ended - began


async def main():
    DBOS.launch()
    figures = {"trigger": median([await trigger_to_result() for _ in range(N)])}
    figures["signal"] = median([await signal_to_task() for _ in range(max(3, N // 20))])
    began = time.perf_counter()
    await asyncio.gather(*(slow() for _ in range(SLOW_RUNS)))
    figures["slow"] = (time.perf_counter() - began) / (2 * SLOW_RUNS)
    print(json.dumps(figures))
    DBOS.destroy()


asyncio.run(main())
