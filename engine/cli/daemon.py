"""The daemon: an engine that owns its process, with signals, a port and a report on the terminal."""

import asyncio
import signal
import socket
from collections.abc import Awaitable
from contextlib import aclosing, suppress

from ..authoring.configuration import conf
from ..model.accounts import ADMIN
from ..model.errors import EngineStopped, HomeError, TideloopError
from ..model.settings import Settings, load_settings
from ..service.engine import DaemonEngine, services_of
from ..service.services import Services
from ..service.wire import OtherRelease
from ..web.port import Port
from .daemon_log import set_up_logging
from .daemon_report import DaemonReport, say
from .loop import run_loop


def run_daemon(dags: str | None, unpause: bool, host: str, port: int, until_idle: bool) -> int:
    """Serve until a signal comes or, with `until_idle`, until nothing is left to do. Return the exit code."""
    base_url = load_settings().base_url
    with _listen(host, port) as listener:
        set_up_logging()
        if base_url == Settings().base_url:
            base_url = _address_for_people(listener)
        engine = DaemonEngine(dags=dags, unpause=unpause, base_url=base_url)
        return run_loop(_serve(engine, listener, until_idle))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise TideloopError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port."
        ) from None


async def _serve(engine: DaemonEngine, listener: socket.socket, until_idle: bool) -> int:
    services = services_of(engine)
    status = services.status
    home = engine.settings.home
    report = DaemonReport(services)
    port = Port(engine, listener)
    async with aclosing(port), engine:
        if status.is_leader and status.folder is None:
            raise HomeError(
                "There is no DAG folder. Pass one, as in `tideloop serve ./dags`, or set TIDELOOP_DAGS_FOLDER."
            )
        _stop_on_signals(engine)
        port.open()
        if status.is_leader:
            say(f"Serving {status.folder} from the home {home}")
        else:
            say(f"Another process is already running the home {home}. Standing by to take over.")
        await _say_how_to_log_in(services, _console_address(engine.settings, listener))
        say(f"Health check: {_address(*listener.getsockname()[:2])}/api/v2/monitor/health")
        jobs = [engine.stopped(), report.follow()]
        if until_idle:
            jobs.append(engine.wait_until_idle())
        await _until_first_ends(*jobs)
    report.sum_up()
    return 1 if until_idle and report.failed else 0


def _stop_on_signals(engine: DaemonEngine) -> None:
    """Have the first signal stop the engine with its grace period, and a second one stop it at once."""
    is_stopping = False

    def on_signal() -> None:
        nonlocal is_stopping
        if not is_stopping:
            grace = engine.settings.shutdown_grace
            say(f"Stopping. Running tasks get {grace:g} s; a second signal ends them now.")
        engine.stop(now=is_stopping)
        is_stopping = True

    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, on_signal)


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


def _address_for_people(listener: socket.socket) -> str:
    """Return the listener's address under a name that a browser can open."""
    host, port = listener.getsockname()[:2]
    if host == "127.0.0.1":
        host = "localhost"
    elif host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return _address(host, port)


def _console_address(settings: Settings, listener: socket.socket) -> str:
    """Return the address to print for the console.

    A `base_url` from a copied airflow.cfg may still lead to Airflow, which must not be sent a login link.
    """
    is_airflows = settings.base_url == conf.given("api", "base_url")
    return _address_for_people(listener) if is_airflows else settings.base_url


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
