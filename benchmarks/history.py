"""Benchmarks of control over history: backfill, clear, and a follower taking over."""

import json
import time
from datetime import UTC, datetime, timedelta

from measure import TIDELOOP, sandbox, serve, tideloop


def backfill(options):
    print("\nbackfill")
    for tasks, workload, year, runs in (("async", "native", 2000, 10_000), ("process", "catchup", 2020, 500)):
        n, first = max(2, round(runs * options.scale)), datetime(year, 1, 1, tzinfo=UTC)
        with sandbox(n) as box:
            box.add(workload)
            last = first + timedelta(hours=n - 1)
            box.run(
                TIDELOOP,
                "dags",
                "backfill",
                "catchup",
                "-S",
                str(box.dags),
                "-s",
                str(first),
                "-e",
                str(last),
            )
            rate = box.result("catchup", n).rate
        catchup = tideloop("catchup", n, tasks).rate
        print(
            f"  {tasks} tasks: {rate:,.0f} tasks/s, {rate / catchup:.2f}x the catchup's {catchup:,.0f}",
            flush=True,
        )


def clear(options):
    print("\nclear")
    n = max(2, round(20_000 * options.scale))
    with sandbox(n) as box:
        box.add("native")
        box.run(*serve(box, "--until-idle"))
        box.add("ticks")
        late = box.folder / "stamps.late"
        with box.start(*serve(box)):
            box.wait_for(lambda: late.exists() and len(late.read_text().split()) > 2)
            for state in ("paused", "running"):
                box.output(TIDELOOP, "dags", "pause" if state == "paused" else "unpause", "catchup")
                done = 5 * n * (1 if state == "paused" else 2)
                box.wait_for(lambda done=done: box.stamps.read_bytes().count(b"\n") >= done, every=1)
                time.sleep(1)
                seen, began = len(late.read_text().split()), time.monotonic()
                cleared = json.loads(box.output(TIDELOOP, "tasks", "clear", "catchup", "-y", "-o", "json"))
                took = time.monotonic() - began
                assert len(cleared) == 5 * n
                time.sleep(1)
                worst = max(map(float, late.read_text().split()[seen:]))
                print(f"  {len(cleared):,} task instances of a {state} DAG: {took:.1f} s;", end=" ")
                print(f"another DAG's tick was at most {worst * 1000:.0f} ms late", flush=True)


def takeover(options):
    print("\ntakeover")
    with sandbox(1) as box:
        box.add("start")
        with box.start(*serve(box)) as leader:
            box.wait_for(box.times)
            with box.start(*serve(box)):
                box.wait_for(lambda: "Standing by" in (box.folder / "output").read_text())
                killed = time.time()
                leader.kill()
                box.output(TIDELOOP, "dags", "trigger", "start")
                box.wait_for(lambda: len(box.times()) == 2)
        print(f"  from kill -9 of the leader to a task run by its follower: {box.times()[1] - killed:.2f} s")
