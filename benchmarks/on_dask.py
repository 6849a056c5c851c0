"""The Dask executor beside bare Dask, on a scheduler and single-thread workers on loopback."""

import ast
import statistics
import sys
import tempfile
import time
from itertools import pairwise

from distributed import Client
from measure import HERE, sandbox, serve

sys.path.append(str(HERE.parent / "tests"))
from support.dask_cluster import Cluster

CRUNCHES, HOPS, WIDTH = 12, 200, 600


def on_tideloop(address, workload, n):
    settings = {"TIDELOOP_DEFAULT_EXECUTOR": "dask", "TIDELOOP_DASK_ADDRESS": address} if address else {}
    with sandbox(n, TIDELOOP_DASK_ENVIRONMENT="BENCH_*", **settings) as box:
        box.add(workload)
        box.run(*serve(box, "--until-idle"))
        return box.times() if workload == "crunch" else box.result(workload, n)


def bare_crunch(client):
    """The function is taken from the DAG file's text, since importing that file needs Airflow's names."""
    body = ast.parse((HERE / "workloads/crunch.py").read_text()).body
    names = {"time": time, "__name__": "__main__"}
    exec(ast.unparse(next(node for node in body if isinstance(node, ast.FunctionDef))), names)
    with sandbox(CRUNCHES) as box:
        client.gather(client.map(names["crunch"], [str(box.stamps)] * CRUNCHES, pure=False))
        return box.times()


def scaling(cluster, client):
    spans = []
    for times in (on_tideloop(cluster.address, "crunch", CRUNCHES), bare_crunch(client)):
        if len(times) != 2 * CRUNCHES:
            sys.exit(f"{CRUNCHES} tasks should have run, and {len(times) // 2} did.")
        spans.append(times[-1] - times[0])
    return spans


def bare_overhead(client):
    """Each task of the chain is submitted when the last has ended, as a scheduler has to."""
    stamps = [client.submit(time.time, pure=False).result() for _ in range(HOPS)]
    hop = statistics.median(later - earlier for earlier, later in pairwise(stamps))
    stamps = sorted(client.gather([client.submit(time.time, pure=False) for _ in range(WIDTH)]))
    return hop * 1000, WIDTH / (stamps[-1] - stamps[0])


def main():
    with tempfile.TemporaryDirectory(prefix="bench") as folder, Cluster(folder) as cluster:
        with Client(cluster.start_scheduler().address) as client:
            spans = []
            for name in ("a", "b"):
                cluster.start_worker(name)
                client.wait_for_workers(len(cluster.workers))
                spans.append(scaling(cluster, client))
            print(f"{CRUNCHES} CPU-bound tasks, on one worker and on two")
            for name, one, two in zip(("Tideloop on Dask", "bare Dask"), *spans, strict=True):
                print(f"  {name:22}{one:6.2f} s {two:6.2f} s   {one / two:.2f}x", flush=True)
            figures = {"bare Dask": bare_overhead(client)}
        for name, address in (("Tideloop on Dask", cluster.address), ("Tideloop, no Dask", None)):
            figures[name] = (
                on_tideloop(address, "chain", HOPS).hop,
                on_tideloop(address, "fanout", WIDTH).rate,
            )
    print(f"Tasks that do nothing, on two workers: a chain of {HOPS}, and {WIDTH} side by side")
    for name, (hop, rate) in figures.items():
        print(f"  {name:22}{hop:6.1f} ms a hop {rate:6.0f} tasks/s")


if __name__ == "__main__":
    main()
