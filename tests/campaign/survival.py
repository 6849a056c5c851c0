"""A lane of long tasks under restarts, upgrades and killed workers. It has little load, so that each event is cheap."""

import compileall
import random
import shutil
import signal
import time
from contextlib import suppress

import psutil

from campaign.lane import Lane, Strays
from support.project import ROOT

SECRET = "only-for-the-campaign"
VERSIONS = ("old", "newer")


class Bystander:
    """Stands in for the user, who has no commands to give here."""

    triggered = variables = cleared = ()

    def __getattr__(self, name):
        return self

    def __call__(self):
        return True


class SurvivalLane(Lane):
    workload = "long_tasks.py"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.user = Bystander()
        self.strays = Strays(self.patience * 0.75)  # A worker rightly stays for as long as its longest task.
        self.schedules = {"long": self.schedules["processes"]}
        self.site = self.folder / "site"
        self.env |= {"PYTHONPATH": str(self.site), "INSTALLED": VERSIONS[0]}

    def set_up(self, stack):
        for version in VERSIONS:
            for package in ("engine", "operators", "sensors"):
                shutil.copytree(ROOT / package, self.folder / version / "tideloop" / package)
            (self.folder / version / "tideloop/engine/installed.py").write_text(f"VERSION = {version!r}")
            compileall.compile_dir(self.folder / version, quiet=1)
        (self.folder / VERSIONS[0]).rename(self.site)
        super().set_up(stack)
        self.cli("variables", "set", "api_token", SECRET)

    def get_busy(self, *_):
        self.next_attempt("long")
        time.sleep(random.uniform(0, 0.1))

    def upgrade(self):
        """The package is replaced where it lies, under the tasks that the last daemon has left."""
        self.get_busy()
        self.end_daemon(random.choice((signal.SIGTERM, signal.SIGKILL)))
        old = self.env["INSTALLED"]
        [new] = set(VERSIONS) - {old}
        self.site.rename(self.folder / old)
        (self.folder / new).rename(self.site)
        self.env["INSTALLED"] = new

    def kill_worker(self):
        """It is the daemon's own or one that it has taken over. One time in five the daemon dies with it."""
        self.get_busy()
        parents = psutil.Process(), self.daemon
        killed_at = time.time()
        with suppress(psutil.Error, IndexError):
            children = [child for parent in parents for child in parent.children()]
            random.choice([child for child in children if "worker.boot" in " ".join(child.cmdline())]).kill()
            if random.random() < 0.2:
                self.end_daemon()
            self.get_busy()
            self.worker_kills.append((killed_at, time.time()))
            return True
        return False
