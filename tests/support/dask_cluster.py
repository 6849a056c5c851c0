"""A real `dask scheduler` and its `dask worker`s, on loopback."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from support.project import eventually

DASK = str(Path(sys.executable).with_name("dask"))


class Cluster:
    def __init__(self, folder, protocol="tcp", **environment):
        self.folder, self.protocol = Path(folder), protocol
        self.address, self.scheduler, self.workers = None, None, {}
        # A worker is another machine, so it gets nothing of the engine's environment.
        self.environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | {
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
            **environment,
        }
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            self.kill(process)

    def start_scheduler(self):
        """A second one takes the address of the first."""
        file = self.folder / "scheduler.json"
        file.unlink(missing_ok=True)
        port = self.address.rpartition(":")[2] if self.address else "0"
        self.scheduler = self._start("scheduler", "scheduler", "--port", port, "--scheduler-file", file)
        eventually(lambda: file.exists() and file.read_text().rstrip().endswith("}"), 120)
        self.address = json.loads(file.read_text())["address"]
        return self

    def start_worker(self, name, *flags, threads=1, nanny=False):
        """Its tasks see its name as WORKER."""
        arguments = (
            "worker",
            self.address,
            "--nanny" if nanny else "--no-nanny",
            "--nthreads",
            threads,
            *flags,
        )
        self.workers[name] = self._start(name, *arguments, WORKER=name)
        return self.workers[name]

    def wait_for_workers(self):
        eventually(lambda: all("Registered to" in self.log(name) for name in self.workers), 120)
        return self

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def kill(self, process):
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()

    def _start(self, name, *arguments, **environment):
        local = "--host", "127.0.0.1", "--protocol", self.protocol
        quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        with (self.folder / f"{name}.log").open("w") as log:
            process = psutil.Popen(
                [DASK, *map(str, arguments), *local, *quiet],
                cwd=self.folder,
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._started.append(process)
        return process
