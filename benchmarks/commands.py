"""The CLI and the Python methods, on the same million task instances as the console's pages."""

import asyncio
import statistics
import time
from datetime import UTC, datetime

from console import estate
from measure import TIDELOOP

from tideloop.engine import Engine

MONTH = datetime(2021, 1, 1, tzinfo=UTC), datetime(2021, 1, 31, tzinfo=UTC)
COMMANDS = """
    dags list; dags list-import-errors; dags list-runs wide; dags list-runs wide --state failed; dags details wide;
    dags show wide; dags state wide RUN; dags next-execution wide; dags why wide; dags trigger estate_0_1;
    dags pause estate_0_2; dags unpause estate_0_2 --yes; tasks list wide; tasks states-for-dag-run wide RUN;
    tasks state wide step_5_5 RUN; tasks logs wide step_5_5 RUN; tasks why wide step_5_5 RUN;
    tasks render wide step_5_5 RUN; tasks test wide step_5_5 RUN; dags test estate_0_3;
    tasks clear estate_0_4 --only-failed --yes; backfill list; assets list; variables set key value; variables list;
    pools list; connections list; users list; db clean --clean-before-timestamp 2020-01-01 --dry-run
"""
METHODS = {
    "dags": lambda engine, run: engine.dags(),
    "graph": lambda engine, run: engine.graph("wide"),
    "runs": lambda engine, run: engine.runs("wide"),
    "task_instances": lambda engine, run: engine.task_instances(run),
    "xcom": lambda engine, run: engine.xcom(run, "step_5_5"),
    "log": lambda engine, run: engine.log(run, "step_5_5"),
    "why_dag": lambda engine, run: engine.why_dag("wide"),
    "why_task": lambda engine, run: engine.why_task(run, "step_5_5"),
    "clear of 20,000, previewed": lambda engine, run: engine.clear("wide", preview=True),
    "backfill, previewed": lambda engine, run: engine.backfill("wide", *MONTH, preview=True),
    "set_variable": lambda engine, run: engine.set_variable("key", "value"),
    "trigger": lambda engine, run: engine.trigger("estate_0_5"),
}


def show(title, found):
    print(f"  {title}: {len(found)} kinds, the median {statistics.median(found.values()):.1f} ms")
    for name in sorted(found, key=found.get, reverse=True)[:5]:
        print(f"  {found[name]:7.0f} ms  {name}", flush=True)


def time_cli(box, run_id):
    found = {}
    for command in map(str.strip, COMMANDS.split(";")):
        times = []
        for _ in range(3):
            began = time.perf_counter()
            box.output(TIDELOOP, *command.replace("RUN", run_id).split())
            times.append((time.perf_counter() - began) * 1000)
        found[command] = statistics.median(times)
    return found


async def time_methods(home):
    found = {}
    async with Engine(home, dags=[]) as engine:
        [run] = await engine.runs("wide", limit=1)
        for name, call in METHODS.items():
            times = []
            for _ in range(5):
                began = time.perf_counter()
                await call(engine, run)
                times.append((time.perf_counter() - began) * 1000)
            found[name] = statistics.median(times)
    return run.run_id, found


def commands(options):
    print("\ncommands")
    with estate(options) as (box, process, _):
        run_id, found = asyncio.run(time_methods(box.folder / "home"))
        show("Python, on a follower", found)
        show("the CLI", time_cli(box, run_id))
        process.terminate()
        process.wait()
        show("the CLI with no daemon", time_cli(box, run_id))
