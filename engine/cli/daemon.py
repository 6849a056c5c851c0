"""The daemon: an Engine that owns its process, with signals, a port and a report on the terminal."""

import asyncio
import logging
import signal
import socket
import sys
from contextlib import aclosing, suppress

from ..authoring.configuration import conf
from ..authoring.host import HOST
from ..execution.capture import AttemptHandler, mask_all_output, masked
from ..model.errors import EngineStopped, HomeError, TideloopError
from ..model.settings import Settings, load_settings
from ..service.accounts import ADMIN
from ..service.engine import Engine
from ..web.port import Port
from .loop import run_loop
from .output import as_text
from .report import Report


def run_daemon(dags: str | None, unpause: bool, host: str, port: int, until_idle: bool) -> int:
    base_url = load_settings().base_url
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise TideloopError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port."
        ) from None
    _set_up_logging()
    with listener:
        if base_url == Settings().base_url:
            base_url = _address(listener, for_people=True)
        engine = Engine(dags=dags, unpause=unpause, base_url=base_url)
        engine.is_embedded = False
        return run_loop(_serve(engine, listener, until_idle))


async def _serve(engine: Engine, listener: socket.socket, until_idle: bool) -> int:
    signalled = asyncio.Event()

    def on_signal() -> None:
        if not signalled.is_set():
            report.say(
                f"Stopping. Running tasks get {engine.settings.shutdown_grace:g} s; a second signal ends them now."
            )
        engine.stop(now=signalled.is_set())
        signalled.set()

    report, port = Report(engine), Port(engine, listener)
    async with aclosing(port), engine:
        if engine.is_leader and engine.folder is None:
            raise HomeError(
                "There is no DAG folder. Pass one, as in `tideloop serve ./dags`, or set TIDELOOP_DAGS_FOLDER."
            )
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, on_signal)
        port.open()
        if engine.is_leader:
            report.say(f"Serving {engine.folder} from the home {engine.settings.home}")
        else:
            report.say(
                f"Another process is already running the home {engine.settings.home}. Standing by to take over."
            )
        await _say_how_to_log_in(engine, report, _console_address(engine.settings, listener))
        report.say(f"Health check: {_address(listener)}/api/v2/monitor/health")
        ends = [engine.stopped(), *([engine.wait_until_idle()] if until_idle else [])]
        waits = [asyncio.ensure_future(work) for work in (*ends, report.follow())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
    report.sum_up()
    return 1 if until_idle and report.failed else 0


def _address(listener: socket.socket, for_people: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    if for_people:
        host = {"127.0.0.1": "localhost"}.get(
            host, socket.gethostname() if host in ("0.0.0.0", "::") else host
        )
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _console_address(settings: Settings, listener: socket.socket) -> str:
    """A `base_url` from a copied airflow.cfg may still lead to Airflow, which must not be sent a login link."""
    is_airflows = settings.base_url == conf.given("api", "base_url")
    return _address(listener, for_people=True) if is_airflows else settings.base_url


async def _say_how_to_log_in(engine: Engine, report: Report, base_url: str) -> None:
    report.say(f"Console: {base_url}")
    with suppress(EngineStopped):
        if password := await engine.first_admin():
            report.say(f"  Log in as {ADMIN} with the password {password}. It is shown only this once.")
        if any(user.name == ADMIN for user in await engine.users()):
            report.say(
                f"  This link logs in once, within 15 minutes: {await engine.login_link(ADMIN, base_url)}"
            )


class _Console(logging.Handler):
    """Sends what a task logs to that task's log, and the rest to stderr."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._to_attempt = AttemptHandler()

    def emit(self, record: logging.LogRecord) -> None:
        if HOST.get() is not None and record.name != "tideloop":
            self._to_attempt.emit(record)
            return
        with suppress(OSError, ValueError):
            print(
                as_text(masked(self.format(record))),
                file=getattr(sys.stderr, "stream", sys.stderr),
                flush=True,
            )


def _set_up_logging() -> None:
    mask_all_output()
    logging.basicConfig(level=logging.INFO, handlers=[_Console()])
    for chatty in ("watchfiles", "distributed.batched"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
