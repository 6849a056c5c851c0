"""Running one workload on one product, and reading its figures from the stamps that its tasks leave."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

HERE = Path(__file__).parent
TIDELOOP = str(Path(sys.executable).with_name("tideloop"))
TASKS = {"catchup": lambda n: 5 * n, "bash": lambda n: 5 * n, "chain": lambda n: n, "fanout": lambda n: n + 2}


@dataclass
class Result:
    rate: float
    """Tasks a second, from the first stamp to the last."""
    hop: float
    """The median gap between stamps, in milliseconds."""
    peak_mb: float


class Sandbox:
    def __init__(self, folder, n, **env):
        self.folder = Path(folder)
        self.dags, self.stamps = self.folder / "dags", self.folder / "stamps"
        self.dags.mkdir()
        self.stamps.touch()
        self.env = {
            key: value for key, value in os.environ.items() if not key.startswith(("TIDELOOP", "AIRFLOW"))
        }
        self.env |= {
            "TIDELOOP_HOME": f"{folder}/home",
            "TIDELOOP_TASKS_OUTLIVE_DAEMON": "false",
            "BENCH_N": str(n),
            "BENCH_STAMPS": str(self.stamps),
        } | env

    def add(self, workload):
        return shutil.copy(HERE / "workloads" / f"{workload}.py", self.dags)

    @contextmanager
    def start(self, *command, **options):
        with (self.folder / "output").open("a") as output:
            process = psutil.Popen(
                command, cwd=self.folder, env=self.env, stdout=output, stderr=output, **options
            )
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait()

    def run(self, *command):
        """Run to the end, and return the peak resident memory of the main process in MB."""
        peak = 0
        with self.start(*command) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.1)
            if process.returncode:
                sys.exit(f"{command} failed:\n{(self.folder / 'output').read_text()[-3000:]}")
        return peak / 1e6

    def output(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=True).stdout

    def times(self):
        return sorted(float(line.split()[0]) for line in self.stamps.read_text().splitlines())

    def wait_for(self, condition, seconds=600, every=0.01):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                sys.exit(f"Timed out:\n{(self.folder / 'output').read_text()[-3000:]}")
            time.sleep(every)

    def result(self, shape, n, peak_mb=0):
        times = self.times()
        if len(times) != TASKS[shape](n):
            sys.exit(f"{shape} should run {TASKS[shape](n)} tasks, and ran {len(times)}.")
        hop = statistics.median(later - earlier for earlier, later in pairwise(times))
        return Result(len(times) / (times[-1] - times[0]), hop * 1000, peak_mb)


@contextmanager
def sandbox(n, **env):
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        yield Sandbox(folder, n, **env)


def serve(box, *flags):
    return TIDELOOP, "serve", str(box.dags), "--unpause", "--port", "0", *flags


def tideloop(shape, n, tasks, **env):
    """`tasks` is "async" or "thread" for the native workload, or "process" for the unchanged Airflow file."""
    with sandbox(n, BENCH_SHAPE=shape, BENCH_SYNC="1" if tasks == "thread" else "", **env) as box:
        file = box.add(shape if tasks == "process" else "native")
        embedded = sys.executable, str(HERE / "drivers/embedded.py"), file
        peak = box.run(*(embedded if tasks == "thread" else serve(box, "--until-idle")))
        runs = json.loads(
            box.output(TIDELOOP, "dags", "list-runs", shape, "--state", "success", "-o", "json")
        )
        if len(runs) != (expected := n if shape in ("catchup", "bash") else 1):
            sys.exit(f"Tideloop shows {len(runs)} successful runs of {shape}, not {expected}.")
        return box.result(shape, n, peak)


def peer(name, shape, n, *arguments):
    """The driver exits with an error unless the peer itself shows everything as succeeded."""
    with sandbox(n) as box:
        peak = box.run(
            sys.executable, str(HERE / f"drivers/on_{name}.py"), shape, str(n), *map(str, arguments)
        )
        return box.result(shape, n, peak)


def total_memory_mb(process):
    """PSS where the system has it, so that pages which forks share count once."""
    infos = []
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            infos.append(each.memory_full_info())
    return sum(getattr(info, "pss", info.uss) for info in infos) / 1e6


def cpu_share(process, seconds):
    """Percent of one core, over all its processes, living and ended."""

    def used():
        return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds * 100
