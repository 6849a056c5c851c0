"""One home under load, and the faults that are done to it. It only ever signals its own descendants."""

import errno
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import psutil

from support.dask_cluster import Cluster
from support.project import TIDELOOP, is_alive
from tideloop.engine.executors.process.process_tree import adopt_orphans
from tideloop.engine.model.errors import TideloopError
from tideloop.engine.service.client import Client, remote

HERE = Path(__file__).parent
LEASE = 4


class User(threading.Thread):
    """Gives commands all the time, and remembers those that were acknowledged."""

    def __init__(self, home):
        super().__init__(daemon=True)
        self.home, self.leaving = str(home), threading.Event()
        self.triggered, self.variables, self.cleared = [], [], []

    def run(self):
        for turn in count():
            if self.leaving.wait(0.05):
                return
            if client := Client.connect(self.home):
                with closing(client), suppress(TideloopError, OSError):
                    self.act(client, f"n{turn}")

    def act(self, client, name):
        client.call(remote.config.set_variable(name, name))
        self.variables.append(name)
        if random.random() < 0.1 and not client.call(remote.history.runs("manual", state="queued")):
            client.call(remote.runs.trigger("manual", run_id=name, conf={"run": name}))
            self.triggered.append(name)
        elif random.random() < 0.03 and (older := self.triggered[-9:-3]):
            run = random.choice(older)
            found = client.call(remote.history.find_run("manual", run_id=run))
            if found and found.state == "success":
                client.call(remote.repair.clear("manual", task_ids=["last"], run_id=run))
                self.cleared.append(run)


class Strays:
    """Every orphan below this process becomes its child, so none goes unseen."""

    def __init__(self, patience):
        adopt_orphans()
        self.overdue, self.expected = [], set()
        self._patience, self._seen = patience, {}

    def look(self, under=()):
        """Return whether there are any. The children of the processes `under` count too."""
        found = [child for child in psutil.Process().children() if child.pid not in self.expected]
        found += [child for parent in under for child in parent.children()]
        self._seen = {process: self._seen.get(process, time.monotonic()) for process in found}
        for process, since in self._seen.items():
            with suppress(psutil.Error, ChildProcessError):
                if not is_alive(process.pid):
                    os.waitpid(process.pid, os.WNOHANG)
                elif time.monotonic() > since + self._patience:
                    self.overdue.append(" ".join(process.cmdline())[:80])
                    for doomed in (*process.children(recursive=True), process):
                        doomed.kill()
        return bool(found)


class Lane:
    workload = "workload.py"

    def __init__(self, folder, plan, plants, patience):
        self.folder, self.plan, self.plants, self.patience = folder, plan, plants, patience
        self.disk, self.dags, self.output = folder / "disk", folder / "dags", folder / "daemon.log"
        self.home, self.trace, self.slow = self.disk / "home", folder / "trace", folder / "slow"
        self.done, self.mishaps = Counter(), []
        self.worker_kills = []
        """For each, the times of the kill and of the recovery."""
        self.user, self.strays = User(self.home), Strays(patience / 4)
        self.daemon = self.cluster = None
        self.start_time = 1.0
        self.env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | {
            "TIDELOOP_HOME": str(self.home),
            "TIDELOOP_ADMIN_PASSWORD": "only for the campaign",
            "TIDELOOP_TASKS_OUTLIVE_DAEMON": "true",
            "WITNESS": str(folder),
            "TMPDIR": str(folder / "tmp"),
        }
        now = datetime.now(UTC).replace(microsecond=0).isoformat()
        hourly = ["1980-01-01T00:00:00+00:00", 3600, None]
        self.schedules = {"processes": hourly, "coroutines": hourly, "ticks": [now, 1, None]}

    def set_up(self, stack: ExitStack):
        for folder in (self.disk, self.dags, self.folder / "locks", self.folder / "tmp"):
            folder.mkdir(parents=True)
        if "full_disk" in self.plan:  # this process has a mount namespace of its own
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "campaign", self.disk], check=True)
        if "slow_disk" in self.plan:
            library = self.folder / "slow_disk.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "slow_disk.c"], check=True)
            self.env |= {"LD_PRELOAD": str(library), "SLOW_DISK": str(self.slow)}
        if any("dask" in fault for fault in self.plan):
            self.cluster = stack.enter_context(Cluster(self.folder, TMPDIR=self.env["TMPDIR"]))
            self.mend_cluster()
            self.schedules["remote"] = self.schedules["processes"]
            self.env |= {
                "TIDELOOP_DASK_ADDRESS": self.cluster.address,
                "TIDELOOP_DASK_LEASE": str(LEASE),
                "TIDELOOP_DASK_ENVIRONMENT": "WITNESS",
            }
        self.trace.touch()
        self.save_schedules()
        for name in ("witness.py", self.workload):
            shutil.copy(HERE / name, self.dags)
        self.cli("pools", "set", "narrow", "2", "two at a time")
        stack.callback(lambda: self.daemon and self.end_daemon())

    def run(self):
        faults = list(Counter(self.plan).elements())
        random.shuffle(faults)
        self.user.start()
        for fault in faults:
            while not self.mishaps and getattr(self, fault)() is False:
                self.strays.look()
            self.done[fault] += 1
            self.strays.look()
            if self.mishaps:
                break
        if not self.user.is_alive():
            self.mishaps.append("The user's commands ended in an error.")
        self.user.leaving.set()
        self.drain()

    def drain(self):
        """Give each schedule an end a little way on, and let one last daemon finish everything."""
        if self.daemon is not None:
            self.end_daemon(signal.SIGTERM)
        self.user.join()
        with closing(sqlite3.connect(f"{self.home.as_uri()}/tideloop.db?mode=ro", uri=True)) as store:
            latest = dict(
                store.execute("SELECT dag_id, max(logical_date) / 1000000 FROM run GROUP BY dag_id")
            )
        for dag, (start, step, _) in self.schedules.items():
            end = latest.get(dag, datetime.fromisoformat(start).timestamp()) + (0 if step == 1 else 2 * step)
            self.schedules[dag] = [start, step, datetime.fromtimestamp(end, UTC).isoformat()]
        self.save_schedules()
        self.start_daemon("--until-idle")
        if not self.wait(lambda: self.mend_cluster() or self.daemon.poll() is not None):
            self.mishaps.append("The last daemon never became idle.")
        self.end_daemon()
        workers = self.cluster.workers.values() if self.cluster else ()
        self.wait(lambda: not self.strays.look([worker for worker in workers if worker.poll() is None]))

    def save_schedules(self):
        (self.dags / "schedules.json").write_text(json.dumps(self.schedules))

    def cli(self, *arguments):
        return subprocess.run([TIDELOOP, *arguments], env=self.env, stdout=subprocess.PIPE, text=True).stdout

    def wait(self, condition):
        deadline = time.monotonic() + self.patience
        while not (value := condition()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return value

    def start_daemon(self, *flags):
        program = (
            [sys.executable, "-P", HERE / "plants.py", ",".join(self.plants)] if self.plants else [TIDELOOP]
        )
        with self.output.open("a") as output:
            self.daemon = psutil.Popen(
                [*program, "serve", self.dags, "--unpause", "--port", "0", *flags],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.strays.expected.add(self.daemon.pid)

    def end_daemon(self, signum=signal.SIGKILL):
        daemon, self.daemon = self.daemon, None
        if daemon.poll() is None:
            daemon.send_signal(signum)
            if not self.wait(lambda: daemon.poll() is not None):
                self.mishaps.append("A daemon did not stop.")
                daemon.kill()
                daemon.wait()
        self.strays.expected.discard(daemon.pid)

    def next_attempt(self, *dags):
        """Wait until a daemon runs and one of these DAGs begins an attempt, and return its process."""
        began, is_new = time.monotonic(), self.daemon is None
        with self.trace.open() as trace:
            trace.seek(0, os.SEEK_END)
            if is_new:
                self.start_daemon()

            def look():
                self.mend_cluster()
                lines = (line.split() for line in trace.readlines())
                pids = [words[6] for words in lines if words[0] == "begin" and words[1] in dags]
                return int(pids[-1]) if pids else self.daemon.poll() is not None

            pid = self.wait(look)
        if isinstance(pid, bool):
            self.mishaps.append(f"A daemon exited with {self.daemon.poll()}." if pid else f"{dags} stalled.")
            return None
        if is_new and "remote" not in dags:
            self.start_time = time.monotonic() - began
        return next((each for each in psutil.Process().children(recursive=True) if each.pid == pid), None)

    def get_busy(self, *dags):
        self.next_attempt(*dags or ("processes", "manual", "coroutines"))
        time.sleep(random.uniform(0, 1))

    def kill_above(self, place, dag="processes"):
        """Kill an attempt's process or an ancestor: 0 is itself, 1 its parent, -2 the launcher, -1 the worker."""
        with suppress(psutil.Error):
            if process := self.next_attempt(dag):
                line = [process, *process.parents()]
                top = next((n for n, each in enumerate(line) if each.pid in self.strays.expected), 0)
                if top >= 3:
                    line[:top][place].kill()
                    return True
        return False

    def mend_cluster(self):
        if (cluster := self.cluster) is None:
            return
        if cluster.scheduler is None or cluster.scheduler.poll() is not None:
            cluster.start_scheduler()
        for name in ("a", "b"):
            if name not in cluster.workers or cluster.workers[name].poll() is not None:
                cluster.start_worker(name, threads=2)
        members = cluster.scheduler, *cluster.workers.values(), self.daemon
        self.strays.expected = {process.pid for process in members if process}

    def busy_worker(self):
        with suppress(psutil.Error):
            if process := self.next_attempt("remote"):
                return next(
                    (each for each in self.cluster.workers.values() if each in process.parents()), None
                )
        return None

    # The faults. One that returns False has missed its aim, and is tried again.

    def kill_daemon(self):
        """One time in six it is killed while it starts and recovers. Its successor starts at once."""
        if self.daemon is None and random.random() < 1 / 6:
            self.start_daemon()
            time.sleep(random.uniform(0.3, 1.1) * self.start_time)
        else:
            self.get_busy(*["remote"] * bool(self.cluster))
        if self.daemon.poll() is not None:
            self.mishaps.append(f"A daemon exited with {self.daemon.poll()}.")
        self.end_daemon()

    def stop_daemon(self):
        self.get_busy()
        self.end_daemon(signal.SIGTERM)

    def kill_task(self):
        return self.kill_above(0)

    def kill_file_process(self):
        return self.kill_above(1)

    def kill_launcher(self):
        return self.kill_above(-2)

    def kill_worker(self):
        return self.kill_above(-1)

    def full_disk(self):
        """Half the time the daemon is killed meanwhile, and another is started on the full disk."""
        self.get_busy()
        assert os.path.ismount(self.disk)
        complaints = self.output.read_text().count("commit_failed")
        with (self.disk / "ballast").open("wb", buffering=0) as ballast:

            def is_felt():
                try:
                    while True:
                        ballast.write(bytes(1 << 20))
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                return self.output.read_text().count("commit_failed") > complaints

            # SQLite reuses its log, so it may be some time until a commit needs more room.
            deadline = time.monotonic() + 10
            self.wait(lambda: is_felt() or time.monotonic() > deadline)
            was_felt = is_felt()
            time.sleep(random.uniform(0, 1))
            if self.daemon.poll() is not None:
                self.mishaps.append(f"A daemon exited with {self.daemon.poll()} on a full disk.")
            if random.random() < 0.5:
                self.end_daemon()
                self.start_daemon()
                time.sleep(self.start_time * 1.5)
                if self.daemon.poll() is not None:  # it may refuse to start
                    self.end_daemon()
            os.remove(ballast.name)
        if self.daemon is not None and self.wait_for_refusal():
            self.end_daemon()
        return was_felt

    def wait_for_refusal(self):
        """Whether a daemon that met the full disk as it started is on its way out."""
        size = self.trace.stat().st_size
        self.wait(lambda: self.daemon.poll() is not None or self.trace.stat().st_size > size)
        return self.daemon.poll() is not None

    def slow_disk(self):
        """Half the time it ends with a kill, which then is likely to fall inside a commit."""
        self.get_busy()
        self.slow.touch()
        time.sleep(random.uniform(1, 3))
        if random.random() < 0.5:
            self.end_daemon()
        self.slow.unlink()

    def kill_dask_task(self):
        return self.kill_above(0, "remote")

    def kill_dask_launcher(self):
        return self.kill_above(-2, "remote")

    def kill_dask_worker(self):
        if worker := self.busy_worker():
            self.cluster.kill(worker)
        return bool(worker)

    def freeze_dask_worker(self):
        """As a broken network does, for longer than the lease. Half the time the daemon is killed too."""
        if worker := self.busy_worker():
            name = next(name for name, each in self.cluster.workers.items() if each is worker)
            (sign := self.folder / f"frozen-{name}").touch()
            worker.suspend()
            if random.random() < 0.5:
                self.end_daemon()
                self.start_daemon()
            time.sleep(LEASE * random.uniform(0.5, 2))
            worker.resume()
            sign.unlink()
        return bool(worker)

    def kill_dask_scheduler(self):
        self.get_busy("remote")
        self.cluster.kill(self.cluster.scheduler)
