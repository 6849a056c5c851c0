"""The daemon: an Engine that owns its process, with signals, a port and a report on the terminal."""

import asyncio
import logging
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

from ..authoring.host import HOST
from ..execution.capture import AttemptHandler, mask_all_output, masked
from ..model.errors import HomeError, TideloopError
from ..service.engine import Engine
from ..web import health
from .loop import run_loop
from .output import as_text
from .report import Report


def run_daemon(dags: str | None, unpause: bool, host: str, port: int, until_idle: bool) -> int:
    engine = Engine(dags=dags, unpause=unpause)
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

    report = Report(engine)
    async with engine:
        if engine.is_leader and engine.folder is None:
            raise HomeError(
                "There is no DAG folder. Pass one, as in `tideloop serve ./dags`, or set TIDELOOP_DAGS_FOLDER."
            )
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, on_signal)
        server = await asyncio.start_server(partial(health.answer, engine), sock=listener.dup())
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        if engine.is_leader:
            report.say(f"Serving {engine.folder} from the home {engine.settings.home}")
        else:
            report.say(
                f"Another process is already running the home {engine.settings.home}. Standing by to take over."
            )
        report.say(f"Health check: http://{address}:{port}{health.PATHS[0].decode()}")
        ends = [engine.stopped(), *([engine.wait_until_idle()] if until_idle else [])]
        waits = [asyncio.ensure_future(work) for work in (*ends, report.follow())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            server.close()
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
    report.sum_up()
    return 1 if until_idle and report.failed else 0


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
