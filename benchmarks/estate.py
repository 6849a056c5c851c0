"""A folder shaped like a production one, from the start of the scheduler to the last task, beside Airflow."""

import json
import statistics
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil
from measure import HERE, TIDELOOP, sandbox, serve, total_memory_mb
from on_airflow import running_airflow

FILES = 40
TASKS_IN_A_FILE = 5
LISTED = "sklearn.linear_model"
# Airflow's workers fork from a process that has imported its plugins.
AIRFLOW_PRELOAD = f"""
import airflow.providers.amazon.aws.hooks.s3
import airflow.providers.cncf.kubernetes.operators.pod
import airflow.providers.google.cloud.operators.bigquery
import pandas
import {LISTED}
"""


class Figures(NamedTuple):
    seconds: float
    peak_mb: float
    hops: list[float]
    """The milliseconds from the end of each task to the start of the next."""


def estate(options):
    files = max(2, round(FILES * options.scale))
    print(f"\na production-shaped folder of {files} files, from the start to the last task")
    peer = _on_airflow(options, files) if options.airflow else None
    if peer:
        print(f"  {'Airflow, tuned and preloaded':42} {peer.seconds:5.1f} s, peak {peer.peak_mb:5,.0f} MB")
    for name, listed in ((f"Tideloop, {LISTED} listed", LISTED), ("Tideloop, nothing listed", "")):
        own = _on_tideloop(files, listed)
        ratios = (
            peer
            and f"  {peer.seconds / own.seconds:.1f}x Airflow, {own.peak_mb / peer.peak_mb:.0%} of its memory"
        )
        print(f"  {name:42} {own.seconds:5.1f} s, peak {own.peak_mb:5,.0f} MB{ratios or ''}", flush=True)
    pause = 12 * options.scale
    print(f"one of those files, with tasks of {pause:g} s: from the end of a task to the start of the next")
    results = {"Airflow": _on_airflow(options, 1, pause)} if options.airflow else {}
    results["Tideloop"] = _on_tideloop(1, LISTED, pause)
    for name, result in results.items():
        print(f"  {name:42} {statistics.median(result.hops):5.0f} ms, at worst {max(result.hops):.0f} ms")


def _on_tideloop(files, listed, pause=0):
    with sandbox(files, BENCH_PAUSE=str(pause), TIDELOOP_PRELOAD_MODULES=listed) as box:
        _write(box, files)
        began = time.time()
        with box.start(*serve(box, "--until-idle")) as daemon:
            figures = _follow(box, files, began, [daemon])
            daemon.wait()
        runs = json.loads(box.output(TIDELOOP, "dags", "list-runs", "--state", "success", "-o", "json"))
        if len(runs) != files:
            sys.exit(f"Tideloop shows {len(runs)} successful runs, not {files}.")
        return figures


def _on_airflow(options, files, pause=0):
    with sandbox(files, BENCH_PAUSE=str(pause)) as box:
        _write(box, files)
        with running_airflow(box, options.airflow, options.airflow_db, preload=AIRFLOW_PRELOAD) as peer:
            figures = _follow(box, files, peer.began, peer.processes)
            peer.wait_for_successes(f"team_{files - 1:03}", 1)
            return figures


def _write(box, files):
    box.output(sys.executable, HERE / "workloads/production.py", box.dags, str(files))


def _follow(box, files, began, processes):
    """Wait for the last task. Measuring memory takes CPU from the product, so it is done once a second."""
    samples = [0.0]

    def is_done():
        with suppress(psutil.Error):  # A process has ended while it was being measured.
            samples.append(sum(map(total_memory_mb, processes)))
        return len(box.times()) >= 2 * TASKS_IN_A_FILE * files

    box.wait_for(is_done, every=1)
    stamps = {label: float(moment) for moment, label in map(str.split, box.stamps.read_text().splitlines())}
    hops = [
        1000 * (stamps[f"start:team_{file:03}:{task + 1}"] - stamps[f"end:team_{file:03}:{task}"])
        for file in range(files)
        for task in range(TASKS_IN_A_FILE - 1)
    ]
    return Figures(max(stamps.values()) - began, max(samples), hops)
