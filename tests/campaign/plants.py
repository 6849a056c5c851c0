"""A daemon with faults planted in it, to show that each check can fail: `plants.py NAME,... serve ...`."""

import asyncio
import os
import sys
import time

from tideloop.engine.cli.main import main
from tideloop.engine.core.scheduler import Scheduler
from tideloop.engine.executors.dask.leases import Lease
from tideloop.engine.executors.worker import local
from tideloop.engine.model.requests.runs import StartRun
from tideloop.engine.model.states import TaskState
from tideloop.engine.runtime.attempt_process import AttemptProcess
from tideloop.engine.runtime.dispatch import Dispatcher
from tideloop.engine.runtime.receipts import Receipt
from tideloop.engine.runtime.survivors import Survivors
from tideloop.engine.store.batch import Batch
from tideloop.engine.store.database import Database
from tideloop.engine.store.history import History

IS_LAST = "--until-idle" in sys.argv
HOUR = 3_600_000_000


def before(owner, name, change):
    original = getattr(owner, name)
    setattr(owner, name, lambda self, *rest, **named: (change(self), original(self, *rest, **named))[1])


def in_launcher(code):
    local.BOOT = local.BOOT.replace("; main(", f"; {code}; main(")


def acknowledge_unwritten():
    commit, began = Database.commit, []

    async def pretend(self, batch, *rest):
        if batch.tasks and not began:
            began.append(time.monotonic())
        if IS_LAST or not began or time.monotonic() < began[0] + 0.2:
            await commit(self, batch, *rest)
        await asyncio.sleep(0)

    Database.commit = pretend


def drop_xcoms():
    before(Batch, "rows", lambda batch: setattr(batch, "xcoms", []))


def drop_callbacks():
    in_launcher(
        "import tideloop.engine.execution.run as a; real = a.call_back; "
        "a.call_back = lambda callbacks, *rest: real([], *rest)"
    )


def run_cursor_ahead():
    def shift(batch):
        batch.cursors = [(dag, start + HOUR, end + HOUR) for dag, start, end in batch.cursors]

    before(Batch, "rows", shift)


def forget_successes():
    tasks = History.tasks

    def forgetful(self, *arguments):
        rows = tasks(self, *arguments)
        for row in rows:
            if row.task_id == "first" and row.state is TaskState.SUCCESS:
                row.state = TaskState.RUNNING
        return rows

    History.tasks = forgetful


def spare_children():
    in_launcher(
        "import tideloop.engine.executors.process.process_tree as f; f.kill_descendants = lambda spare=(): None"
    )
    local.outlast = lambda folder: asyncio.sleep(0)


def ignore_leases():
    Lease.time_left = lambda self: 1.0
    Lease.outlast = lambda self: asyncio.sleep(0)


def take_up_nothing():
    Survivors._claim = lambda *_: False


def take_up_no_callbacks():
    is_for = Survivors._is_for
    Survivors._is_for = lambda self, attempt, survivor: attempt.is_working and is_for(self, attempt, survivor)


def ignore_receipts():
    """Replies are also held back, so that a kill is likely to fall between a commit and its answer."""
    reply = AttemptProcess.reply
    Receipt.find = lambda _: None

    def reply_late(self, number, request, *rest):
        delay = 0.3 if isinstance(request, StartRun) else 0
        asyncio.get_running_loop().call_later(delay, reply, self, number, request, *rest)

    AttemptProcess.reply = reply_late


def mask_nothing():
    in_launcher("import tideloop.engine.model.masking as m; m.Masker.mask = lambda self, text: text")


def pin_nothing():
    in_launcher("import tideloop.engine.model.own_files as f; f.pin = lambda: None")


def recover_nothing():
    Scheduler.recover = lambda *_: None


def raise_in_the_engine():
    if not IS_LAST:
        before(Dispatcher, "forget", lambda _: 1 / 0)


def misindex_the_store():
    """As a torn write would, it leaves an index at odds with its table."""
    import sqlite3

    if IS_LAST:
        store = sqlite3.connect(f"{os.environ['TIDELOOP_HOME']}/tideloop.db", isolation_level=None)
        store.executescript(
            "CREATE INDEX planted ON run (run_id); PRAGMA writable_schema = ON;"
            "UPDATE sqlite_schema SET sql = 'CREATE INDEX planted ON run (run_type)' WHERE name = 'planted';"
        )
        store.close()


if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        globals()[name]()
    main()
