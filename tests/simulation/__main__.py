"""Run a range of seeds, or tell one seed's whole history."""

import argparse
import sys
import tempfile
import time
from collections import Counter

from . import survival, world
from .machine import simulated

parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("--seeds", type=int, default=1000, help="how many")
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--tell", type=int, metavar="SEED", help="print every event of this seed")
parser.add_argument(
    "--survival", action="store_true", help="simulate attempts in processes, and their workers"
)
options = parser.parse_args()
seeds = range(options.first, options.first + options.seeds) if options.tell is None else [options.tell]
simulate = survival.simulate if options.survival else world.simulate
counts, failed = Counter(), 0
with tempfile.TemporaryDirectory() as home, simulated():
    for done, seed in enumerate(seeds, 1):
        ended = simulate(
            seed, home, None if options.tell is None else lambda line: sys.__stdout__.write(f"{line}\n")
        )
        counts += ended.counts
        if broken := ended.broken if options.survival else ended.referee.broken:
            failed += 1
            print(f"Seed {seed} breaks the promise {broken[0][0]!r}:", *broken[0][1], flush=True)
        if done % 2500 == 0:
            print(f"{done:,} seeds done", flush=True)
print(f"{failed:,} of {len(seeds):,} seeds failed, in {time.process_time():.0f} CPU-seconds.")
print(", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
sys.exit(bool(failed))
