"""`tideloop tasks logs`."""

import sys
import time
from functools import partial

import click

from ..model.logs import LogKey
from ..model.states import FINISHED
from ..service.client import Client, remote
from . import options
from .leader import leader
from .lookup import find_run_ref
from .output import FOR_PROGRAMS, show

_CHUNK_BYTES = 1 << 20
_SECONDS_BETWEEN_READS = 0.1


@click.command(cls=options.Command)
@options.dag_id
@click.argument("task_id")
@click.argument("run", required=False)
@click.option("-n", "--try-number", type=int, help="Default: the latest.")
@options.flag("-f", "--follow", help="Go on printing, through its retries, until the task has finished.")
@options.map_index
@options.output
def logs(
    dag_id: str,
    task_id: str,
    run: str | None,
    map_index: int,
    try_number: int | None,
    follow: bool,
    output: str,
) -> None:
    """Print the log of a try, in RUN or else the latest run."""
    with leader() as client:
        run_ref = find_run_ref(client, dag_id, run)
        if output in FOR_PROGRAMS:
            text = client.call(remote.logs.log(run_ref, task_id, try_number, map_index=map_index))
            show([{"task_id": task_id, "log": text}], output)
            return
        find_log = partial(remote.logs.find_log, run_ref, task_id, map_index=map_index)
        log = client.call(find_log(try_number))
        offset = _print_from(client, log, 0)
        while follow and client.has_daemon:
            # The state is read first, so that the reads after it get all that a finished task wrote.
            task = client.call(remote.history.task_instance(run_ref, task_id, map_index=map_index))
            latest = client.call(find_log())
            offset = _print_from(client, log, offset)
            if latest != log:
                if try_number is not None:
                    return
                log = latest
                offset = _print_from(client, log, 0)
            if task.state in FINISHED:
                return
            time.sleep(_SECONDS_BETWEEN_READS)


def _print_from(client: Client, log: LogKey, offset: int) -> int:
    """Print a log's bytes from `offset` to its present end, and return where that end is."""
    while True:
        chunk = client.call(remote.logs.read_log(log, offset, _CHUNK_BYTES))
        sys.stdout.buffer.write(chunk.data)
        sys.stdout.buffer.flush()
        offset = chunk.end
        if offset >= chunk.size:
            return offset
