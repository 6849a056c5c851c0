"""`tideloop stop`."""

import time
from contextlib import closing, suppress

import click

from ..model.errors import EngineStopped, HomeError, counted
from ..model.settings import Settings, load_settings
from ..service.client import Client, remote
from ..service.home import LockFile, is_led
from . import options

_PAUSE = 0.02
_TAKEOVER = 0.2
"""Seconds within which a standby has taken a free home."""


@click.command()
@options.flag("--now", help="Do not wait for running tasks to finish.")
def stop(now: bool) -> None:
    """Stop the daemon and end its tasks, also those that an earlier daemon left running."""
    settings = load_settings()
    client = _connect(settings.home)
    if client is not None:
        with closing(client):
            _stop_leader(client, settings, now)
        time.sleep(_TAKEOVER)
        if is_led(settings.home):
            click.echo("A standby has taken over. Run `tideloop stop` again to stop that too.")
        return
    ended = _end_left_tasks(settings)
    click.echo(
        f"No daemon is running. Ended {counted(ended, 'task')} that the last one left."
        if ended
        else "No daemon is running."
    )


def _end_left_tasks(settings: Settings) -> int:
    if not settings.workers_folder.exists():
        return 0
    import asyncio

    from ..executors import subprocesses
    from ..executors.process.launcher import end_left_tasks

    with closing(LockFile(settings.home, "leader.lock")) as lock:
        if not lock.try_lock():
            raise HomeError("A daemon has just started. Run `tideloop stop` again.")
        for left in subprocesses.left_by_dead_engines(settings.home):
            subprocesses.end_all_of(left)
        return asyncio.run(end_left_tasks(settings))


def _connect(home: str) -> Client | None:
    """Connect to the leader, also if it is still starting. Return None if there is none."""
    while (client := Client.connect(home)) is None and is_led(home):
        time.sleep(_PAUSE)
    return client


def _stop_leader(client: Client, settings: Settings, now: bool) -> None:
    pid = client.greeting.pid
    if not client.has_daemon:
        raise HomeError(f"No daemon is running, but a command (process {pid}) is. End it with Ctrl-C.")
    with suppress(EngineStopped):  # It was stopping already.
        if running := client.call(remote.control.stop_daemon(now)):
            when = "now" if now else f"unless they finish within {settings.grace_before_ending:g} s"
            click.echo(f"Ending {counted(running, 'running task')} {when}.")
        client.wait_until_closed()
    while _is_leading(pid, settings.home):
        time.sleep(_PAUSE)
    click.echo(f"The daemon (process {pid}) has stopped, and so have its tasks.")


def _is_leading(pid: int, home: str) -> bool:
    """Say whether this leader still holds the home. It stops answering before it has ended its processes."""
    client = Client.connect(home)
    if client is None:
        return is_led(home)
    with closing(client):
        return client.greeting.pid == pid
