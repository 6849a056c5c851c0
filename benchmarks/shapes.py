"""Unusual shapes of work, each at two sizes: the cost of a task should not grow with their number."""

import os
import resource
import sys
from importlib.util import find_spec

from measure import sandbox, serve

SIZES = {
    "mapped": 10_000,
    "deep": 1000,
    "dense": 1000,
    "templates": 300,
    "templates_process": 50,
    "xcom": 20,
    "xcom_process": 10,
    "logs": 50,
    "logs_process": 30,
    "retries": 1000,
    "past": 1000,
    "dags": 1000,
    "pandas_file": 100,
    "pandas_task": 20,
}


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(shape, n):
    with sandbox(n, BENCH_SHAPE=shape) as box:
        box.add("shapes")
        before = cpu_seconds()
        peak = box.run(*serve(box, "--until-idle"))
        if len(times := box.times()) != n:
            sys.exit(f"{shape} should leave {n} stamps, and left {len(times)}.")
    last = f", the reduce {1000 * (times[-1] - times[-2]):.0f} ms" if shape == "mapped" else ""
    rate = (n - 1) / (times[-1] - times[0])
    return f"N={n:<8,} {rate:8,.0f}/s, {cpu_seconds() - before:5.1f} s of CPU, {peak:4.0f} MB{last}"


def shapes(options):
    print("\nshapes")
    for shape in os.environ.get("BENCH_SHAPES", " ".join(SIZES)).split():
        if shape.startswith("pandas") and not find_spec("pandas"):
            print(f"  {shape:18} needs pandas")
            continue
        for factor in (1, 10):
            n = max(10, round(SIZES[shape] * factor * options.scale))
            print(f"  {shape:18} {measure(shape, n)}", flush=True)
