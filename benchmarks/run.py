"""Run the workloads on Tideloop and, beside it, on its peers; check that each finished; print the ratios."""

import argparse
import os
import platform
import statistics
import time

import commands
import console
import estate
import folders
import history
import pressure
import services
import shapes
import slow_files
import waiting
from measure import TIDELOOP, cpu_share, peer, sandbox, serve, tideloop, total_memory_mb
from on_airflow import airflow

# The sizes give each product a few seconds of work. Luigi's scheduler is quadratic, so its graphs are small.
SIZES = {
    "catchup": {"async": 10_000, "thread": 5000, "process": 500, "dbos": 600, "luigi": 800, "forks": 160,
                "airflow": 40},
    "chain": {"async": 5000, "thread": 5000, "process": 500, "dbos": 3000, "luigi": 500, "forks": 300, "airflow": 40},
    "fanout": {"async": 10_000, "thread": 10_000, "process": 1000, "dbos": 3000, "luigi": 500, "forks": 300,
               "airflow": 150},
    "bash": {"process": 300, "airflow": 40},
}  # fmt: skip
NAMES = {
    "async": "Tideloop, async tasks",
    "thread": "Tideloop embedded, threads",
    "process": "Tideloop, Airflow file",
    "dbos": "DBOS",
    "luigi": "Luigi, 1 worker",
    "forks": "Luigi, 2 workers",
    "airflow": "Airflow",
}
RIVALS = {"async": ("dbos", "luigi"), "thread": ("dbos", "luigi"), "process": ("forks",)}


def measure(product, shape, n, options):
    # What the product before has left to clean up would slow this one's first seconds.
    os.sync()
    time.sleep(3)
    if product == "airflow":
        return airflow(options.airflow, options.airflow_db, shape, n)
    if product == "dbos":
        return peer("dbos", shape, n)
    if product in ("luigi", "forks"):
        return peer("luigi", shape, n, 1 if product == "luigi" else 2)
    return tideloop(shape, n, product)


def compare(shape, options):
    sizes = {
        product: max(2, round(n * options.scale))
        for product, n in SIZES[shape].items()
        if product != "airflow" or options.airflow
    }
    # Rounds are interleaved, so that a slow spell of the machine falls on every product.
    rounds = [
        {product: measure(product, shape, n, options) for product, n in sizes.items()}
        for _ in range(options.rounds)
    ]
    figure = "hop" if shape == "chain" else "rate"
    values = {
        product: statistics.median(getattr(each[product], figure) for each in rounds) for product in sizes
    }
    speeds = {product: 1 / value if figure == "hop" else value for product, value in values.items()}
    print(f"\n{shape}")
    for product, value in values.items():
        best = max(
            (rival for rival in RIVALS.get(product, ()) if rival in speeds), key=speeds.get, default=None
        )
        rivals = [rival for rival in (best, "airflow") if rival in speeds and product in RIVALS]
        ratios = ", ".join(f"{speeds[product] / speeds[rival]:,.1f}x {NAMES[rival]}" for rival in rivals)
        shown = f"{value:9.2f} ms/hop " if figure == "hop" else f"{value:9,.0f} tasks/s"
        print(f"  {NAMES[product]:28} N={sizes[product]:<7,} {shown}  {ratios}", flush=True)


def memory(options):
    print("\nmemory of an async catchup")
    for runs in (20_000, 200_000):
        result = tideloop("catchup", n := max(2, round(runs * options.scale)), "async")
        print(f"  {5 * n:>9,} tasks: peak {result.peak_mb:.1f} MB, {result.rate:,.0f} tasks/s", flush=True)


def daemon(options):
    print("\nthe daemon")
    with sandbox(1) as box:
        box.add("start")
        began = time.time()
        with box.start(*serve(box)) as process:
            box.wait_for(box.times)
            print(f"  empty home to first task: {box.times()[0] - began:.2f} s")
            time.sleep(2)
            share = cpu_share(process, 60 * options.scale)
            print(f"  idle: {total_memory_mb(process):.0f} MB, {share:.2f}% of a core")
            for command in (("dags", "list"), ("dags", "trigger", "start")):
                times = []
                for _ in range(5):
                    began = time.monotonic()
                    box.output(TIDELOOP, *command)
                    times.append(time.monotonic() - began)
                print(f"  tideloop {' '.join(command)}: {statistics.median(times):.2f} s")


OTHERS = {
    part.__name__: part
    for part in (
        estate.estate,
        slow_files.slow_files,
        services.queues,
        services.service,
        memory,
        daemon,
        waiting.files,
        waiting.wake,
        waiting.http,
        history.backfill,
        history.clear,
        history.takeover,
        shapes.shapes,
        pressure.latency,
        pressure.slow_disk,
        commands.commands,
        console.pages,
        console.browser,
        console.consoles,
        console.web_stack,
        folders.folder,
        folders.providers,
        folders.libraries,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"of {', '.join([*SIZES, *OTHERS])}; default: the first three",
    )
    parser.add_argument("--rounds", type=int, default=1, help="report the median of this many")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size by this")
    parser.add_argument("--airflow", metavar="PATH", help="also run this `airflow` command, of Airflow 3")
    parser.add_argument(
        "--airflow-db", metavar="URL", help="a scratch PostgreSQL database for it, which is emptied"
    )
    parser.add_argument("--restate", metavar="PATH", help="in `queues`, also run this `restate-server`")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*SIZES, *OTHERS}:
        parser.error(f"unknown part: {', '.join(unknown)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for part in options.parts or list(SIZES)[:3]:
        if part in SIZES:
            compare(part, options)
        else:
            OTHERS[part](options)


if __name__ == "__main__":
    main()
