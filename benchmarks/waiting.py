"""Benchmarks of waiting: many file sensors, the time from a file to the next task, and many HTTP sensors."""

import json
import socket
import sqlite3
import statistics
import sys
import time
from contextlib import closing, contextmanager, suppress

from measure import HERE, cpu_share, sandbox, serve, total_memory_mb


def _waiting(box):
    """How many sensors the store shows as started and waiting."""
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{box.folder}/home/tideloop.db?mode=ro", uri=True)) as store,
    ):
        return store.execute(
            "SELECT count(*) FROM task WHERE due_at NOT NULL AND ended_at IS NULL"
        ).fetchone()[0]
    return 0


@contextmanager
def _all_waiting(workload, n, idle_seconds, every):
    with sandbox(n, AIRFLOW_CONN_FS_DEFAULT="fs://") as box:
        box.add(workload)
        (box.folder / "files").mkdir()
        began = time.monotonic()
        with box.start(*serve(box)) as daemon:
            box.wait_for(lambda: _waiting(box) == n, every=every)
            took, memory = time.monotonic() - began, total_memory_mb(daemon)
            time.sleep(2)
            share = cpu_share(daemon, idle_seconds)
            print(f"  {workload}.py: {n:,} sensors waiting {took:.1f} s after the start, in {memory:.0f} MB;")
            print(f"    then {share:.1f}% of a core, and {total_memory_mb(daemon):.0f} MB", flush=True)
            yield box


def _wake(box, names, apart):
    delays = []
    for count, name in enumerate(names, 1):
        time.sleep(apart)
        created = time.time()
        (box.folder / "files" / str(name)).touch()
        box.wait_for(lambda count=count: len(box.times()) == count, every=0.05)
        delays.append((box.times()[-1] - created) * 1000)
    spread = f"{min(delays):.0f} to {max(delays):.0f}"
    print(
        f"    from a file to the next task: median {statistics.median(delays):.0f} ms ({spread})", flush=True
    )


def files(options):
    print("\nfile sensors")
    n = max(1000, round(100_000 * options.scale))
    with _all_waiting("file_sensors", n, 65, every=0.5) as box:  # that long takes in one poll of them all
        _wake(box, range(0, n, 1000)[:10], apart=0.2)


def wake(options):
    print("\nthe unchanged Airflow file")
    with _all_waiting("sensors", 200, 10, every=0.02) as box:
        _wake(box, range(10), apart=1.5)  # so far apart that each task needs its file loaded afresh


def http(options):
    print("\nHTTP sensors")
    n = max(10, round(10_000 * options.scale))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with sandbox(n, AIRFLOW_CONN_HTTP_DEFAULT=connection, no_proxy="127.0.0.1") as box:
            with box.start(
                sys.executable,
                HERE / "drivers/http_server.py",
                str(listener.fileno()),
                pass_fds=[listener.fileno()],
            ):
                late = json.loads(box.output(sys.executable, HERE / "drivers/http_sensors.py", "80"))
            times, paths = box.times(), {line.split()[1] for line in box.stamps.read_text().splitlines()}
    assert len(paths) == n, f"only {len(paths)} of {n} sensors asked"
    print(
        f"  {n:,} sensors had all asked one server after {times[n - 1] - times[0]:.1f} s; {len(times):,} requests"
    )
    for name, values in (
        ("a 10 ms timer of the host", late["timers"]),
        ("an every-second DAG's task", late["ticks"]),
    ):
        median, worst = statistics.median(values), max(values)
        high = statistics.quantiles(values, n=100, method="inclusive")[98]
        print(
            f"  {name} was late by {median * 1000:.1f} ms (99%: {high * 1000:.1f} ms, worst: {worst * 1000:.0f} ms)"
        )
