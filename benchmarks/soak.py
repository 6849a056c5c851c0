"""A real daemon runs a million tasks while its file is edited and its runs are cleared and cleaned.

It exits with 1 if memory, descriptors, threads, processes or the store's files grew.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress
from datetime import UTC, datetime

from measure import TIDELOOP, Sandbox

from tideloop.engine.model.errors import AirflowNotFoundException
from tideloop.engine.service.client import Client, remote

TASKS_PER_RUN = 49
GAUGES = {
    "memory, MB": 0.05,
    "descriptors": 0.25,
    "threads": 0.5,
    "processes": 0.5,
    "WAL, MB": 1,
    "store, MB": 1,
}
"""By what share each may rise. The counts are small, and move with whatever is running at that moment."""


def sample(daemon, home):
    sizes = [(home / name).stat().st_size / 1e6 for name in ("tideloop.db-wal", "tideloop.db")]
    memory = daemon.memory_info().rss / 1e6
    return memory, daemon.num_fds(), daemon.num_threads(), len(daemon.children(recursive=True)), *sizes


def soak(root, tasks, daemon):
    """A sample for each round, and a round for each 200th of the tasks."""
    home, file = root / "home", root / "dags" / "soak.py"
    source, samples, cleared, cleaned = file.read_text(), [], 0, 0
    while (client := Client.connect(str(home))) is None:
        assert daemon.poll() is None, (root / "output").read_text()
        time.sleep(0.1)

    def finished():
        """Catchup makes a run for each minute, oldest first, and none fails."""
        with suppress(AirflowNotFoundException):
            for run in client.call(remote.history.runs("bulk", state="success", limit=1)):
                since = run.logical_date - datetime(2000, 1, 1, tzinfo=UTC)
                return int(since.total_seconds() // 60 - 16) * TASKS_PER_RUN
        return 0

    with closing(client):
        for edition in range(1, 201):
            began = datetime.now(UTC)
            while finished() < tasks * edition / 200:
                time.sleep(0.1)
            samples.append(sample(daemon, home))
            (draft := root / "draft").write_text(source.replace("EDITION = 0", f"EDITION = {edition}"))
            draft.replace(file)
            client.call(remote.config.set_variable("edition", edition))
            for run in client.call(
                remote.history.runs("bulk", state=("success", "running")[edition % 2], limit=2)
            ):
                cleared += len(client.call(remote.repair.clear("bulk", run_id=run.run_id)))
            assert not client.call(remote.history.runs("bulk", state="failed", limit=1))
            cleaned += client.call(remote.cleaning.clean(began)).runs
        print(f"{finished():,} tasks, 200 edits, {cleared:,} tasks cleared, {cleaned:,} runs cleaned")
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument(
        "--leak", action="store_true", help="have most tasks leak 200 bytes, to see the check fail"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Each edit renames a task, which would otherwise hold the runs for half a minute.
        box = Sandbox(folder, 0, SOAK_LEAK="1" * options.leak, TIDELOOP_DEPLOY_GRACE="0.2")
        box.add("soak")
        with box.start(TIDELOOP, "serve", box.dags, "--unpause", "--port", "0") as daemon:
            samples = soak(box.folder, options.tasks, daemon)
    print(
        "| The median in each fifth of the run | 1 | 2 | 3 | 4 | 5 | Highest |\n|---|---|---|---|---|---|---|"
    )
    grown = []
    for (name, allowed), series in zip(GAUGES.items(), zip(*samples, strict=True), strict=True):
        fifths = [statistics.median(series[start : start + 40]) for start in range(0, 200, 40)]
        print(f"| {name} | {' | '.join(f'{value:.0f}' for value in (*fifths, max(series)))} |")
        grown += [name] if fifths[-1] > fifths[1] * (1 + allowed) else []  # the first is warming up
    sys.exit(f"These grew: {'; '.join(grown)}" if grown else None)


if __name__ == "__main__":
    main()
