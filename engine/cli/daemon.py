"""The daemon: an engine that owns its process, with signals, a port and a report on the terminal."""

import asyncio
import signal
import socket
from collections.abc import Awaitable
from contextlib import aclosing, suppress

from ..authoring.configuration import conf
from ..model.accounts import ADMIN
from ..model.errors import EngineStopped, HomeError, counted
from ..model.settings import Settings, load_settings
from ..service.engine import DaemonEngine, services_of
from ..service.services import Services
from ..service.wire import OtherRelease
from ..web.port import Port
from .daemon_log import set_up_logging
from .daemon_report import DaemonReport, say
from .listening import listen, listen_when_free
from .loop import run_loop
from .supervisor import can_tasks_outlive


def run_daemon(dags: str | None, unpause: bool, host: str, port: int, until_idle: bool) -> int:
    """Serve until a signal comes or, with `until_idle`, until nothing is left to do. Return the exit code."""
    settings = load_settings()
    listener = listen(host, port, settings.home)
    if listener is not None:
        host, port = listener.getsockname()[:2]
    set_up_logging()
    base_url = settings.base_url
    if base_url == Settings().base_url:
        base_url = _address_for_people(host, port)
    engine = DaemonEngine(dags=dags, unpause=unpause, base_url=base_url)
    return run_loop(_serve(engine, listener, host, port, until_idle))


async def _serve(
    engine: DaemonEngine, listener: socket.socket | None, host: str, port: int, until_idle: bool
) -> int:
    services = services_of(engine)
    status = services.status
    home = engine.settings.home
    report = DaemonReport(services)
    _stop_on_signals(engine)
    async with aclosing(Port(engine)) as web, engine:
        if engine.is_stopping:
            return 0
        if status.is_leader and status.folder is None:
            raise HomeError(
                "There is no DAG folder. Pass one, as in `tideloop serve ./dags`, or set TIDELOOP_DAGS_FOLDER."
            )
        if listener is not None:
            web.open(listener)
        if status.is_leader:
            say(f"Serving {status.folder} from the home {home}")
        else:
            say(f"Another process is already running the home {home}. Standing by to take over.")
        await _say_how_to_log_in(services, _console_address(engine.settings, host, port))
        say(f"Health check: {_address(host, port)}/api/v2/monitor/health")
        jobs = [engine.stopped(), report.follow()]
        if listener is None:
            jobs.append(_take_over_port(engine, web, host, port))
        if until_idle:
            jobs.append(engine.wait_until_idle())
        await _until_first_ends(*jobs)
    report.sum_up()
    return 1 if until_idle and report.failed else 0


async def _take_over_port(engine: DaemonEngine, web: Port, host: str, port: int) -> None:
    """Open the port once this daemon leads, so that of several standbys the one that leads gets it."""
    while not engine.is_leader:
        await asyncio.sleep(0.05)
    web.open(await listen_when_free(host, port))
    say(f"Took over the home, and the port {port}.")
    await engine.stopped()


def _stop_on_signals(engine: DaemonEngine) -> None:
    """Have SIGTERM stop the daemon and spare its tasks, and Ctrl-C end them too. A second signal waits no longer."""

    def on_interrupt() -> None:
        now = engine.is_stopping
        if running := engine.count_working():
            grace = engine.settings.grace_before_ending
            when = "now" if now else f"unless they finish within {grace:g} s. Ctrl-C again ends them now"
            say(f"Stopping, and ending {counted(running, 'running task')} {when}.")
        else:
            say("Stopping.")
        engine.stop(now=now)

    def on_terminate() -> None:
        leaves_tasks = can_tasks_outlive(engine.settings)
        if not engine.is_stopping:
            say(_describe_drain(engine, leaves_tasks))
        engine.drain(leaves_tasks=leaves_tasks, now=engine.is_stopping)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, on_interrupt)
    loop.add_signal_handler(signal.SIGTERM, on_terminate)


def _describe_drain(engine: DaemonEngine, leaves_tasks: bool) -> str:
    awaited = engine.count_working(only_bound=leaves_tasks)
    left = engine.count_working() - awaited
    sentences = ["Stopping."]
    if left:
        sentences.append(
            f"Leaving {counted(left, 'task')} running for the next daemon, or for `tideloop stop`."
        )
    if awaited:
        grace = engine.settings.shutdown_grace
        limit = "" if grace is None else f" up to {grace:g} s"
        sentences.append(
            f"Draining: waiting{limit} for {counted(awaited, 'task')} that cannot outlive the daemon. "
            "A second signal ends the wait."
        )
    return " ".join(sentences)


async def _until_first_ends(*jobs: Awaitable[None]) -> None:
    """Run the jobs until one of them ends, and then cancel the others."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _address(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _address_for_people(host: str, port: int) -> str:
    """Return the address under a name that a browser can open."""
    if host == "127.0.0.1":
        host = "localhost"
    elif host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return _address(host, port)


def _console_address(settings: Settings, host: str, port: int) -> str:
    """Return the address to print for the console.

    A `base_url` from a copied airflow.cfg may still lead to Airflow, which must not be sent a login link.
    """
    is_airflows = settings.base_url == conf.given("api", "base_url")
    return _address_for_people(host, port) if is_airflows else settings.base_url


async def _say_how_to_log_in(services: Services, base_url: str) -> None:
    say(f"Console: {base_url}")
    accounts = services.accounts
    # A standby must stay up even if its leader cannot answer it, as during an upgrade.
    with suppress(EngineStopped, OtherRelease):
        if password := await accounts.first_admin():
            say(f"  Log in as {ADMIN} with the password {password}. It is shown only this once.")
        if any(user.name == ADMIN for user in await accounts.users()):
            link = await accounts.login_link(ADMIN, base_url)
            say(f"  This link logs in once, within 15 minutes: {link}")
