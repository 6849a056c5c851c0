"""What upkeep costs on a large store, and how late it, or a large value, makes the engine's timers."""

import argparse
import asyncio
import tempfile
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import uvloop

from tideloop.engine import DAG, Engine, task

START = datetime(2000, 1, 1, tzinfo=UTC)


async def small():
    return 1


async def vast():
    return ["x" * 1_000_000] * 300


def make_dags(tasks):
    end = START + timedelta(minutes=tasks // 10 - 1)
    options = {"start_date": START, "end_date": end, "catchup": True, "max_active_tasks": 32}
    with DAG("history", schedule=timedelta(minutes=1), **options) as history:
        for _ in range(10):
            task(small)()
    with DAG("large") as large:
        task(len)(task(lambda: "x" * 30_000_000, task_id="text")())
    with DAG("vast") as too_large:
        task(vast)()
    return [history, large, too_large]


@asynccontextmanager
async def measured(name):
    late = 0.0

    async def tick():
        nonlocal late
        while True:
            due = time.perf_counter() + 0.005
            await asyncio.sleep(0.005)
            late = max(late, time.perf_counter() - due)

    ticking = asyncio.create_task(tick())
    await asyncio.sleep(0.01)
    began, late = time.perf_counter(), 0.0
    yield
    took = time.perf_counter() - began
    await asyncio.sleep(0.01)
    ticking.cancel()
    print(f"| {name} | {took:.3f} s | {late * 1000:.0f} ms |", flush=True)


async def main(folder, tasks):
    def size():
        return (folder / "home" / "tideloop.db").stat().st_size

    async with Engine(folder / "home", make_dags(tasks)) as engine:
        await engine.wait_until_idle()
        await engine.import_variables({f"name{number}": {"value": "secret"} for number in range(1000)})
        print(f"{tasks:,} tasks take {size() / 1e6:.0f} MB.\n\n| Work | Time | Latest timer |\n|---|---|---|")
        async with measured("`db backup`"):
            await engine.backup(folder / "backup")
        async with measured("`db check`"):
            assert not await engine.check_store()
        async with measured("`db rotate-key`, 1,000 Variables"):
            assert (await engine.rotate_key()).encrypted == 1000
        async with measured("`db clean` of everything"):
            assert (await engine.clean(datetime.now(UTC))).runs == tasks // 10 - 1
        await engine.wait(
            await engine.trigger("vast")
        )  # the first line in the engine's log imports structlog
        for name, dag_id, state in (
            ("A 30 MB XCom", "large", "success"),
            ("Refusing 300 MB", "vast", "failed"),
        ):
            async with measured(name):
                assert (await engine.wait(await engine.trigger(dag_id))).state == state


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200_000)
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(main(Path(folder), parser.parse_args().tasks))
