"""The fault campaign: real daemons under mixed load are killed, starved of disk and robbed of their helpers.

    python tests/campaign/run.py              1,000 kills of the daemon, and every other fault
    python tests/campaign/run.py --survival   1,000 restarts, upgrades and killed workers, under long tasks
    python tests/campaign/run.py --plants     plant a fault for each check, and see that the check finds it

It needs Linux, a C compiler for the slow disk, and `unshare` for the small private filesystem that it fills.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from campaign.checks import CHECKS, judge
from campaign.lane import Lane
from campaign.survival import SurvivalLane

HELPERS = dict.fromkeys(("kill_task", "kill_file_process", "kill_launcher", "kill_worker", "stop_daemon"), 25)
DASK = (
    "kill_dask_task",
    "kill_dask_launcher",
    "kill_dask_worker",
    "freeze_dask_worker",
    "kill_dask_scheduler",
)
LANES = (
    {"kill_daemon": 400},
    {"kill_daemon": 300, **HELPERS},
    {"kill_daemon": 200, "full_disk": 25, "slow_disk": 25},
    {"kill_daemon": 100, **dict.fromkeys(DASK, 20)},
)
SURVIVAL_LANES = (
    {"kill_daemon": 310, "stop_daemon": 130, "upgrade": 100},  # Here no try at all may fail.
    {"kill_daemon": 90, "stop_daemon": 20, "upgrade": 30, "kill_worker": 320},
)
"""A plan that has upgrades is carried out under long tasks."""
KILLS = {"kill_daemon": 6}
RESTARTS = {"kill_daemon": 5, "upgrade": 3}
PLANTS = {
    "acknowledge_unwritten": (KILLS, {"lost_command", "doubled_interval", "repeated_attempt"}),
    "drop_xcoms": (KILLS, {"lost_xcom"}),
    "drop_callbacks": (KILLS, {"lost_callback"}),
    "run_cursor_ahead": (KILLS, {"skipped_interval"}),
    "forget_successes": (KILLS, {"repeated_task"}),
    "spare_children": (KILLS | {"kill_task": 2}, {"overlap", "left_behind"}),
    "ignore_leases": ({"freeze_dask_worker": 10}, {"overlap"}),
    "take_up_nothing": (RESTARTS, {"lost_try"}),
    "take_up_no_callbacks": (RESTARTS, {"doubled_callback"}),
    "ignore_receipts": (RESTARTS, {"doubled_call"}),
    "mask_nothing": ({"upgrade": 1}, {"damaged_log"}),
    "pin_nothing": ({"upgrade": 3}, {"mixed_versions"}),
    "recover_nothing": ({"kill_daemon": 2}, {"unfinished_run"}),
    "raise_in_the_engine": (KILLS, {"crash"}),
    "misindex_the_store": ({"kill_daemon": 2}, {"damaged_store"}),
}
"""For each planted fault, what is done to its daemon and the checks that must then fail."""
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def run_lane(plan, plants=(), seed=0, patience=120):
    """Each lane is a process, which adopts its own orphans. Its folder is kept if anything is found."""
    folder = tempfile.mkdtemp(prefix="campaign-")
    order = json.dumps([folder, plan, plants, seed, patience])
    command = [*PRIVATE_MOUNTS * ("full_disk" in plan), sys.executable, __file__, "--lane", order]
    found, figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    if plants or not found:
        shutil.rmtree(folder)
    return found, figures, folder


def be_lane(folder, plan, plants, seed, patience):
    random.seed(seed)
    lane = (SurvivalLane if "upgrade" in plan else Lane)(Path(folder), plan, plants, patience)
    with ExitStack() as stack:
        lane.set_up(stack)
        lane.run()
        found, figures = judge(lane)
    print(json.dumps([found, lane.done | Counter(figures)]))


def campaign(lanes, share, seed, at_once):
    print(f"seed {seed}", flush=True)
    began, totals, is_sound = time.monotonic(), Counter(), True
    plans = [{fault: max(1, round(times * share)) for fault, times in plan.items()} for plan in lanes]
    with ThreadPoolExecutor(at_once) as pool:
        for found, figures, folder in pool.map(
            lambda n: run_lane(plans[n], seed=seed + n), range(len(plans))
        ):
            totals.update(figures)
            is_sound = is_sound and not found
            for check, faults in found.items():
                print(f"FAILED {check}: {len(faults)} in {folder}", *faults[:5], sep="\n    ", flush=True)
    for name, number in totals.items():
        print(f"{name.replace('_', ' '):24}{number:8,}")
    print(f"{'every check held' if is_sound else 'FAILED'}, in {(time.monotonic() - began) / 60:.1f} minutes")
    return is_sound


def show_checks_failing(seed, names):
    unproved, is_sound = set() if names else {check.__name__ for check in CHECKS}, True
    for plant in names or PLANTS:
        plan, expected = PLANTS[plant]
        found, _, _ = run_lane(plan, [plant], seed, patience=30)
        unproved -= expected & found.keys()
        is_sound = is_sound and expected <= found.keys()
        verdict = "caught" if expected <= found.keys() else f"MISSED by {expected - found.keys()}; caught"
        print(f"{plant:24}{verdict} by {', '.join(found) or 'nothing'}", flush=True)
    print(f"never seen to fail: {', '.join(unproved) or 'none'}")
    return is_sound and not unproved


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--share", type=float, default=1, help="do this share of each fault, such as 0.1")
    parser.add_argument("--at-once", type=int, default=2, help="how many of the homes to run at a time")
    parser.add_argument("--survival", action="store_true")
    parser.add_argument("--plants", nargs="*", metavar="NAME", help="all, unless some are named")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the order of faults")
    parser.add_argument("--lane", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.lane:
        be_lane(*options.lane)
    elif options.plants is not None:
        sys.exit(not show_checks_failing(options.seed, options.plants))
    else:
        lanes = SURVIVAL_LANES if options.survival else LANES
        sys.exit(not campaign(lanes, options.share, options.seed, options.at_once))
