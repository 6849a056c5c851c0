"""Write `home.sql` and `key.txt`: a store of format 1 with work under way, and its key.

Run this with commit 4c381e9 of Tideloop installed, the last to write that format.
"""

import asyncio
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from home_dags import DAGS, NOW, World

from tideloop.engine import Engine, Role, VirtualClock

HERE = Path(__file__).parent


async def fill(home, backup):
    clock = VirtualClock(NOW)
    world = World(is_ready=False, items=[1, 2, 3])
    async with Engine(home, DAGS, clock=clock, resources={"world": world}, shutdown_grace=0) as engine:
        assert await engine.store_format() == 1
        await engine.set_variable("greeting", "héllo")
        await engine.add_connection("shop", uri="postgres://shop:open-sesame@localhost/shop")
        await engine.set_pool("small", 2, "A small pool")
        await engine.create_user("viewer", Role("viewer"), "a long password")

        work = await engine.trigger("work", run_id="under_way")
        await engine.set_note(work, "A note on the run")
        await engine.record("viewer", "api", "trigger", {"dag_id": "work", "run_id": "under_way"})
        await engine.trigger("mapped", run_id="shrunk")
        await clock.advance(1)
        await engine.set_note(work, "A note on the task", "extract")

        world.items = [5, 6]
        await engine.clear("mapped", run_id="shrunk")
        await engine.backfill("daily", "2024-01-01", "2024-01-04", max_active_runs=1)
        await clock.advance(1)

        await engine.wait_for_task(await engine.trigger("busy", run_id="cut_off"), "running", "running")
        await engine.backup(backup)


def dump(store):
    with closing(sqlite3.connect(store)) as connection:
        # The DAGs name their file, and where that was is of no interest.
        connection.execute(
            "UPDATE dag_spec SET fileloc = replace(fileloc, ?1, '/dags'),"
            " spec = CAST(replace(spec, ?1, '/dags') AS BLOB)",
            (str(HERE),),
        )
        lines = ["PRAGMA auto_vacuum = INCREMENTAL;", *connection.iterdump()]
        for name in ("user_version", "application_id"):
            [(value,)] = connection.execute(f"PRAGMA {name}")
            lines.append(f"PRAGMA {name} = {value};")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        backup = Path(folder, "backup")
        asyncio.run(fill(Path(folder, "home"), backup))
        (HERE / "home.sql").write_text(dump(backup / "tideloop.db"), encoding="utf-8")
        shutil.copyfile(backup / "secret.key", HERE / "key.txt")
