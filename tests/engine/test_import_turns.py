"""Tasks that import a library at the same time take turns."""

import subprocess
import sys

import pytest

SCRIPT = """
import os
from tideloop.engine.loading.late_imports import Turns

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # One core gives two turns.
Turns._are_cores_busy = lambda _: True
turns = Turns()

def in_fork(work):
    if not os.fork():
        work()
        os._exit(0)
    os.wait()

def say_who_waits():
    print(*[name for name in ("sklearn", "polars") if turns.take(name, patience=0.01)], end=";", flush=True)

def take_the_other():
    turns.take("sklearn", patience=0)
    in_fork(say_who_waits)
    turns.give_back()
    in_fork(say_who_waits)

turns.take("sklearn", patience=0)
in_fork(take_the_other)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has turns.")
def test_an_import_waits_only_while_the_turns_of_its_own_library_are_taken():
    said = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert said.stdout == "sklearn;;"
