"""Compare random DAGs and schedules with real Airflow, which is asked only about seeds that it has not answered yet."""

import argparse
import asyncio
import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

from . import in_tideloop, recordings, schedules_in_tideloop
from .comparison import Comparison
from .generator import generate

BATCH = 100


def seed_range(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def compare_dags(airflow, seeds, folder):
    """Yield each seed with its marks and its faults."""
    recordings.record(folder, airflow, seeds)
    answers = recordings.read(folder, airflow)
    for start in range(0, len(seeds), BATCH):
        with tempfile.TemporaryDirectory() as root:
            outcomes = asyncio.run(in_tideloop.play(Path(root), airflow, seeds[start : start + BATCH]))
        for seed, ours in outcomes.items():
            comparison = Comparison(airflow, seed, answers[seed], ours)
            yield seed, comparison.marks, comparison.faults


def compare_schedules(airflow, count):
    for seed, theirs in enumerate(recordings.ask_about_schedules(airflow, count)):
        yield seed, *schedules_in_tideloop.compare(airflow, seed, theirs)


def report(title, results):
    """Print the faults and count the marks. Return whether there is no fault."""
    counts = Counter()
    for seed, marks, faults in results:
        counts.update(["compared", *(mark.name for mark in marks), *["FAULTY"] * bool(faults)])
        for fault in faults:
            print(f"{title}, seed {seed}: {fault}", flush=True)
    print(f"{title}:", ", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
    return "FAULTY" not in counts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=seed_range, help="of DAGs, such as 7 or 0-999")
    parser.add_argument("--airflow", type=int, choices=(2, 3), help="only this one")
    parser.add_argument("--schedules", type=int, default=0, metavar="N", help="also compare N schedules")
    parser.add_argument(
        "--cache", type=Path, default=Path(".venv/differential"), help="where the answers are kept"
    )
    parser.add_argument("--show", action="store_true", help="print the DAG files, and run nothing")
    parser.add_argument(
        "--keep", action="store_true", help="add the seeds to the sample, and record that again"
    )
    options = parser.parse_args()
    logging.disable()
    seeds = [seed for some in options.seeds for seed in some]
    results = []
    for airflow in [options.airflow] if options.airflow else (2, 3):
        if options.show:
            print(*(generate(airflow, seed) for seed in seeds), sep="\n")
        elif options.keep:
            recordings.renew_sample(airflow, seeds)
        else:
            results.append(report(f"Airflow {airflow}, DAGs", compare_dags(airflow, seeds, options.cache)))
            results.append(
                report(f"Airflow {airflow}, schedules", compare_schedules(airflow, options.schedules))
            )
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
