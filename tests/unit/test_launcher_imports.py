"""Each fork copies what the launcher holds, so the launcher leaves out what only the engine needs."""

import subprocess
import sys


def test_the_launcher_holds_neither_the_loop_nor_the_store():
    program = "import sys, tideloop.engine.executors.worker.boot; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "tideloop.engine.executors.process.forkserver" in modules
    assert not modules & {"asyncio", "ssl", "sqlite3"}
