"""The `airflow` command that tasks find on their PATH. It is a script in the home, and runs our CLI against that."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

_START = "from tideloop.engine.cli.main import main; main('airflow')"


def write_airflow_command(home: str) -> None:
    """Write the script for this Python. An engine must start on a full disk too, so that is no error."""
    script = Path(home, "bin", "airflow")
    call = shlex.join([sys.executable, "-P", "-c", _START])
    text = os.fsencode(f'#!/bin/sh\nTIDELOOP_HOME={shlex.quote(home)} exec {call} "$@"\n')
    with suppress(OSError):
        if script.exists() and script.read_bytes() == text:
            return
        script.parent.mkdir(exist_ok=True)
        draft = script.with_name(".airflow")
        draft.write_bytes(text)
        draft.chmod(0o700)
        draft.replace(script)


def path_with_airflow(home: str) -> str | None:
    """Return a PATH that starts with the script's folder. None if it does already, or the home has no script."""
    folder = f"{home}/bin"
    path = os.environ.get("PATH", os.defpath)
    if path.startswith(folder + os.pathsep) or not os.path.exists(f"{folder}/airflow"):
        return None
    return folder + os.pathsep + path
